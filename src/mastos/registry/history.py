"""The history: one MLflow run for each look, promotion, rollback, monitoring, export and evidence. Aggregates only."""

import datetime
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from mastos.core.errors import bad_input
from mastos.core.hashing import hash_value
from mastos.core.programs import who
from mastos.registry.connection import Registry
from mastos.registry.models import aliased
from mastos.registry.names import distinct_name, numbered, plain_name
from mastos.report.text import printable
from mastos.study.cohort_reuse import changes, cohort_reuse
from mastos.study.gate import Judged
from mastos.study.held_out import take_stock
from mastos.study.looks import Look, ledger_of, now, parse_look
from mastos.study.study import Endpoint
from mastos.validation.elsewhere import Evidence
from mastos.validation.evidence_file import parse_evidence
from mastos.validation.results import Result

FORMAT_VERSION = "2"
Action = Literal["gate", "promote", "rollback", "monitor", "export", "evidence"]
MOVING, INTERRUPTED, LOOKED = "moving", "interrupted", "looked"
_ACTION_OF_COMMAND = {
    "dvc repro": "repro",
    "mastos stage": "repro",
    "dvc exp run": "experiment",
    "mastos gate": "gate",
    "mastos predict": "predict",
    "mastos evaluate": "evaluate",
    None: "found",
}
_MONITORED_TAG, _POLICY_TAG = "mastos.monitored", "mastos.policy_sha256"
_LOOK_TAG, _EVIDENCE_TAG = "mastos.look", "mastos.elsewhere"
_TAG_LENGTH = 4000
DONE = {"promote": "promoted", "rollback": "rolled back"}


@dataclass(frozen=True)
class Event:
    """One entry of an endpoint's history."""

    time: datetime.datetime
    user: str
    action: str
    outcome: str
    version: str = ""
    note: str = ""
    look: Look | None = None
    run_id: str | None = None
    unsettled: bool = False
    policy: str = ""
    """For an export, the hash of the policy that went out."""
    evidence: Evidence | None = None


def begin(registry: Registry, endpoint: Endpoint, action: Action, look: Look | None = None) -> str:
    """Open a run. Until `finish`, it reads as interrupted."""
    if look:
        # The ledger outlives the embedded registry, and a change of the study's name.
        ledger_of(endpoint).keep([look])
    return _create_run(registry, endpoint, action, look)


def _create_run(registry: Registry, endpoint: Endpoint, action: str, look: Look | None) -> str:
    time, user = (look.time, look.user) if look else (now(), who(endpoint.root))
    tags = {"mastos.format": FORMAT_VERSION, "action": action, "outcome": INTERRUPTED, "mlflow.user": user}
    if look:
        judged = look.model_dump(include={"verdict", "evidence", "synthetic"}, exclude_none=True)
        tags |= {name: str(value).lower() for name, value in judged.items()}
        tags |= _in_pieces(_LOOK_TAG, look.model_dump_json())
    experiment = registry.experiment(endpoint.model_name)
    return str(registry.client.create_run(experiment, int(time.timestamp() * 1000), tags, action).info.run_id)


def _in_pieces(name: str, text: str) -> dict[str, str]:
    """MLflow cuts a tag at 8,000 characters, which a policy and a hundred sites can pass."""
    starts = range(0, len(text), _TAG_LENGTH)
    return {f"{name}.{number:03}": text[start : start + _TAG_LENGTH] for number, start in enumerate(starts)}


def _from_pieces(name: str, tags: dict[str, str]) -> Any:
    text = "".join(tags[key] for key in sorted(tags) if key.startswith(f"{name}."))
    return json.loads(text) if text else None


def mark(registry: Registry, run_id: str, **tags: str) -> None:
    """Set tags on an open run."""
    from mlflow.entities import RunTag

    registry.client.log_batch(run_id, tags=[RunTag(key, value) for key, value in tags.items()])


def finish(registry: Registry, run_id: str, outcome: str, **tags: str) -> None:
    """Close a run with its outcome."""
    mark(registry, run_id, outcome=outcome, **tags)
    registry.client.set_terminated(run_id)


def metric_names(results: Sequence[Result]) -> list[str]:
    """Return a name for each result that MLflow accepts, and that no other result has."""
    names = []
    for result in results:
        own = [result.subject, result.group if result.by else None]
        names.append(".".join([plain_name(result.title.lower())[:100], *map(distinct_name, filter(None, own))]))
    # A policy may hold one check twice, with other options.
    return numbered(names)


def log_evidence(registry: Registry, run_id: str, judged: Judged) -> None:
    """Log a verdict's figures, its model's parameters and the verdict itself to a run."""
    import pandas as pd
    from mlflow.entities import Metric, Param

    figures = {
        name + suffix: value
        for name, result in zip(metric_names(judged.verdict.checks), judged.verdict.checks, strict=True)
        for suffix, value in (("", result.estimate), (".low", result.low), (".high", result.high))
        if value is not None
    }
    stamp = int(now().timestamp() * 1000)
    params = pd.json_normalize(judged.bundle.card.params).iloc[0]
    registry.client.log_batch(
        run_id,
        metrics=[Metric(name, value, stamp, 0) for name, value in figures.items()],
        params=[Param(name, str(value)) for name, value in params.items()],
    )
    registry.client.log_dict(run_id, judged.verdict.to_json(), "verdict.json")


def record_monitoring(registry: Registry, endpoint: Endpoint, record: dict[str, Any], note: str) -> bool:
    """Add a run with the aggregates of monitor.json, unless the history has these very ones. Return whether it did."""
    from mlflow.entities import Metric

    digest, experiment = hash_value(record), registry.experiment(endpoint.model_name)
    if registry.client.search_runs([experiment], f"tags.`{_MONITORED_TAG}` = '{digest}'"):
        return False
    run_id, stamp = begin(registry, endpoint, "monitor"), int(now().timestamp() * 1000)
    streams = record["streams"]
    names = numbered(f"{distinct_name(own['stream'])}.{distinct_name(own['site'] or 'all')}" for own in streams)
    metrics = [
        Metric(name, figure["estimate"], stamp, folder)
        for name, own in zip(names, streams, strict=True)
        for folder, figure in enumerate([own["validation"], *own["by_folder"]])
        if figure["estimate"] is not None
    ]
    registry.client.log_batch(run_id, metrics=metrics)
    registry.client.log_dict(run_id, record, "monitor.json")
    tags = {"version": record["version"], "note": note[:2000], _MONITORED_TAG: digest}
    finish(registry, run_id, "alarm" if record["alarm"] else "no alarm", **tags)
    return True


def record_export(registry: Registry, endpoint: Endpoint, version: str, policy: str, note: str) -> None:
    """Add a run which says that a version left the study with the policy of this hash."""
    finish(
        registry, begin(registry, endpoint, "export"), "exported", version=version, note=note, **{_POLICY_TAG: policy}
    )


def record_evidence(registry: Registry, endpoint: Endpoint, version: str, evidence: Evidence) -> None:
    """Add a run with one file from another hospital."""
    stored = {"file": evidence.file.model_dump(mode="json"), "held_out_sites": evidence.held_out_sites}
    run_id = begin(registry, endpoint, "evidence")
    mark(registry, run_id, **_in_pieces(_EVIDENCE_TAG, json.dumps(stored)))
    finish(registry, run_id, evidence.file.verdict, version=version, note=evidence.note)


def _evidence_of(tags: dict[str, str]) -> Evidence | None:
    # An interrupted run may have only some of the pieces.
    if tags["outcome"] == INTERRUPTED or not (stored := _from_pieces(_EVIDENCE_TAG, tags)):
        return None
    return Evidence(parse_evidence(stored["file"], None), tuple(stored["held_out_sites"]), tags.get("note", ""))


def evidence_in(events: Sequence[Event], bundle: str) -> list[Evidence]:
    """Return the evidence about one bundle, oldest first. A file that two people added at once is there once."""
    found = [event.evidence for event in sorted(events, key=lambda event: event.time) if event.evidence]
    return list({own.file.id: own for own in found if own.file.model == bundle}.values())


def event_of(run: Any) -> Event:
    """Return the event that an MLflow run of any released format records."""
    tags = run.data.tags
    if (version := tags["mastos.format"]) not in ("1", FORMAT_VERSION):
        raise bad_input(f"history of format 1 to {FORMAT_VERSION}", f"format {version}", "Upgrade Mastos.")
    stored = _from_pieces(_LOOK_TAG, tags)
    look = parse_look(stored, None, by_gate_command=tags["action"] != "repro") if stored else None
    time = look.time if look else datetime.datetime.fromtimestamp(run.info.start_time / 1000, datetime.UTC)
    return Event(
        time,
        tags["mlflow.user"],
        tags["action"],
        tags["outcome"],
        tags.get("version", ""),
        tags.get("note", ""),
        look,
        run.info.run_id,
        policy=tags.get(_POLICY_TAG, ""),
        evidence=_evidence_of(tags),
    )


def recorded(registry: Registry, endpoint: Endpoint) -> list[Event]:
    """Return the events that the registry holds, in any order, without the looks that only the ledger knows."""
    from mlflow.entities import ViewType

    experiment = registry.client.get_experiment_by_name(endpoint.model_name)
    events, token = [], None
    while experiment:
        # Deleting a run in MLflow's pages does not take it out of the history.
        page = registry.client.search_runs([experiment.experiment_id], run_view_type=ViewType.ALL, page_token=token)
        events += [event_of(entry) for entry in page if "mastos.format" in entry.data.tags]
        if not (token := page.token):
            break
    return events


def read_history(registry: Registry, endpoint: Endpoint) -> list[Event]:
    """Return the registry's events and the ledger's looks, oldest first. The ledger learns of the registry's looks."""
    events = recorded(registry, endpoint)
    known = [event.look for event in events if event.look]
    take_stock(endpoint)
    looks = ledger_of(endpoint).keep(known)
    # The registry may have heard of a run's predict stage before its gate stage ran.
    events = [event for event in events if event.look is None or event.look in looks]
    events += [
        Event(look.time, look.user, _ACTION_OF_COMMAND[look.command], LOOKED, look=look)
        for look in looks
        if look not in known
    ]
    if any(event.outcome == MOVING for event in events):
        # The command was killed around the one write that moves the alias, so the alias says how it ended.
        champion = aliased(registry, endpoint.model_name)
        arrived = str(champion.version) if champion else None
        events = [
            replace(e, outcome=DONE[e.action] if e.version == arrived else INTERRUPTED, unsettled=True)
            if e.outcome == MOVING
            else e
            for e in events
        ]
    return sorted(events, key=lambda event: event.time)


def catch_up(registry: Registry, endpoint: Endpoint) -> list[Event]:
    """Write down what `read_history` had to work out, before the alias moves again."""
    events = read_history(registry, endpoint)
    for event in events:
        if event.run_id is None or event.unsettled:
            finish(registry, event.run_id or _create_run(registry, endpoint, event.action, event.look), event.outcome)
    return events


def succession(events: list[Event]) -> list[str]:
    """Return the champions that led to the present one, which is last. A rollback takes one off the end."""
    line: list[str] = []
    for event in events:
        if event.outcome == DONE["promote"]:
            line.append(event.version)
        while event.outcome == DONE["rollback"] and line and line[-1] != event.version:
            line.pop()
    return line


def notes_on(events: list[Event], look: Look) -> list[str]:
    """Say how much use the cohort has had, and what changed since the last `gate` or `promote`."""
    earlier = [event for event in events if event.look]
    since = max((index for index, event in enumerate(earlier) if event.action in ("gate", "promote")), default=0)
    looks = [*(event.look for event in earlier if event.look), look]
    notes = cohort_reuse(looks, look.cohort)
    notes += [change for index in range(since + 1, len(looks)) for change in changes(looks[:index], looks[index])]
    own = {e.version for e in earlier if e.outcome == DONE["promote"] and e.look and e.look.bundle == look.bundle}
    return notes + [f"This model was version {v}, which was rolled back." for v in own - set(succession(events))]


def history_lines(events: list[Event], cohort: str = "") -> list[str]:
    """Spell the events out. The last lines are about this version of the cohort, or else that of the last look."""
    lines: list[str] = []
    looks: list[Look] = []
    for event in events:
        outcome = f"{event.outcome}, version {event.version}" if event.version else event.outcome
        lines.append(f"{event.time:%Y-%m-%d %H:%M:%S} UTC  {event.user}  {event.action}: {outcome}")
        details = [event.note] if event.note else []
        if event.evidence:
            details.insert(0, printable(f"from {event.evidence.source}, about model {event.evidence.file.model}"))
        if look := event.look:
            details += [*_details(look), *changes(looks, look)]
            looks.append(look)
        lines += [f"    {detail}" for detail in details]
    return lines + cohort_reuse(looks, cohort or looks[-1].cohort) if looks else lines


def _details(look: Look) -> list[str]:
    details = [] if look.command == "mastos gate" else [_way(look)]
    if look.verdict:
        kind = f"{look.evidence} evidence, synthetic" if look.synthetic else f"{look.evidence} evidence"
        details.append(f"{look.verdict} ({kind}): {look.headline}")
    seen = "results" if look.stage == "cross_site" else "model"
    return [*details, f"{seen} {look.bundle}, cohort {look.cohort}, commit {(look.commit or 'none')[:10]}"]


def _way(look: Look) -> str:
    if look.command is None:
        return f"the {look.stage} stage's results were in the outputs, with no record of their making"
    if look.stage is None:
        return f"by `{look.command}`, on {look.patients_seen} of the held-out patients"
    named = f" ({look.experiment})" if look.experiment else ""
    return f"by `{look.command}`{named}, at the {look.stage} stage"
