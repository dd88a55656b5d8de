"""Gate, promote and roll back. A stored verdict is never trusted, and nothing here can be forced."""

import json
import os
from dataclasses import dataclass
from typing import Any

from mastos.core.bundle import open_bundle
from mastos.core.compute import scratch_folder
from mastos.core.errors import InputError, bad_input
from mastos.registry import history
from mastos.registry.access import require_gate_shut_out
from mastos.registry.bar import bar_for
from mastos.registry.champion import keep_manifest, run_champion
from mastos.registry.connection import Registry, connect, is_shared
from mastos.registry.elsewhere import follow_the_champion
from mastos.registry.models import BUNDLE_TAG, CHAMPION, aliased, download, is_exposed, register, versions
from mastos.registry.reference import keep_reference
from mastos.report import elsewhere
from mastos.study.cohort_reuse import under_other_names
from mastos.study.freshness import require_current
from mastos.study.gate import Judged
from mastos.study.index import refresh_index
from mastos.study.looks import ledger_of
from mastos.study.study import Endpoint, read_study
from mastos.study.unjudged import require_predicted

_EARLIER_TAG = "mastos.earlier_champions"


def earlier_tag(earlier: list[str]) -> dict[str, str]:
    """Return the tag for a version that is about to become champion after these, oldest first."""
    return {_EARLIER_TAG: json.dumps(earlier)}


def earlier_champions(registry: Registry, champion: Any | None, events: list[history.Event]) -> list[str]:
    """Return the versions that rollbacks would restore, the next one last. Deleted ones are left out.

    An older Mastos kept them in the history alone. That is believed once, and then written into the champion's tag.
    """
    if champion is None:
        return []
    known = {str(version.version): version for version in versions(registry, champion.name)}
    if _EARLIER_TAG in champion.tags:
        return [number for number in json.loads(champion.tags[_EARLIER_TAG]) if number in known]
    if any(_EARLIER_TAG in version.tags for version in known.values()):
        # The alias was moved by hand or by an older Mastos, so no protected record says what this version followed.
        return []
    line = [number for number in history.succession(events) if number in known]
    while line and line[-1] == str(champion.version):
        line.pop()
    registry.client.set_model_version_tag(champion.name, champion.version, _EARLIER_TAG, json.dumps(line))
    return line


def previous_champion(registry: Registry, endpoint: Endpoint, champion: Any) -> str | None:
    """Return the version that a rollback would restore, if there is one. This writes nothing to the registry."""
    known = {str(version.version) for version in versions(registry, champion.name)} - {str(champion.version)}
    if _EARLIER_TAG in champion.tags:
        line = json.loads(champion.tags[_EARLIER_TAG])
    else:
        line = history.succession(history.read_history(registry, endpoint))
    return next((number for number in reversed(line) if number in known), None)


@dataclass(frozen=True)
class Decision:
    """What `gate` or `promote` decided, and on what."""

    judged: Judged
    notes: list[str]
    accepted: bool
    message: str = ""


@dataclass(frozen=True)
class _Trial:
    judged: Judged
    notes: list[str]
    champion: Any | None
    """The version that was champion when the comparison began."""
    run_id: str


def _number(version: Any | None) -> str | None:
    return str(version.version) if version else None


def _try(
    registry: Registry, endpoint: Endpoint, action: history.Action, events: list[history.Event], base: str | None = None
) -> _Trial:
    try:
        require_predicted(endpoint)
        bar = bar_for(endpoint, base)
        require_current(endpoint, same_code=base is None)
        champion = aliased(registry, endpoint.model_name)
        is_rival = champion and champion.tags.get(BUNDLE_TAG) != open_bundle(endpoint.output("model")).id
        rival = run_champion(registry, endpoint, champion) if is_rival else None
        judged = bar.judge(endpoint, rival)
    except InputError as error:
        # What was expected names no case. What was found might.
        note = "Expected " + "; ".join(dict.fromkeys(p.expected for p in error.problems if not p.rows)) + "."
        history.finish(registry, history.begin(registry, endpoint, action), "refused", note=note[:1000])
        raise
    look = judged.look({"command": "mastos gate", "by_base": base is not None})
    notes = [*bar.notes, *history.notes_on(events, look)]
    ledger = ledger_of(endpoint)
    notes += under_other_names([*ledger.read(), look], ledger.others())
    if rival is not None:
        notes.append(f"Compared with the champion, version {_number(champion)}.")
    if rival and rival.training is None:
        notes.append(
            "The list of the champion's training cases is neither in this study nor on its remote, so none of them "
            "is left out of the comparison. That can only favour the champion."
        )
    if champion is None:
        kind = "the study's own" if registry.artifact_root else "the team's"
        notes.append(f"There is no champion in {kind} registry to compare with.")
    run_id = history.begin(registry, endpoint, action, look)
    history.log_evidence(registry, run_id, judged)
    evidence = history.evidence_in(events, judged.bundle.id)
    judged.write(endpoint.output("gate"), notes, evidence)
    refresh_index(read_study(endpoint.root))
    return _Trial(judged, [*elsewhere.warning(evidence), *notes], champion, run_id)


def gate(endpoint: Endpoint, base: str | None = None) -> Decision:
    """Judge the endpoint's model beside the champion, or by the revision `base`, and record the look."""
    if not is_shared() and _is_real_data_in_ci(endpoint):
        remedy = "A runner's own registry has no champion to compare with. Set MLFLOW_TRACKING_URI."
        raise bad_input("the team's MLflow server for a gate in CI", "the embedded registry", remedy)
    with connect(endpoint.root) as registry:
        trial = _try(registry, endpoint, "gate", history.catch_up(registry, endpoint), base)
        passed = trial.judged.verdict.verdict == "pass"
        history.finish(registry, trial.run_id, "passed" if passed else "refused")
    return Decision(trial.judged, trial.notes, passed)


def _is_real_data_in_ci(endpoint: Endpoint) -> bool:
    in_ci = os.environ.get("CI", "").lower() in ("true", "1")
    return in_ci and not open_bundle(endpoint.output("model")).card.provenance.synthetic


def promote(endpoint: Endpoint) -> Decision:
    """Make the endpoint's model the champion if it passes the gate, and record what happened."""
    # Outside GitHub Actions, a synthetic model may try the machinery out in CI.
    if not is_shared() and (os.environ.get("GITHUB_ACTIONS") == "true" or _is_real_data_in_ci(endpoint)):
        remedy = "A champion stored on a runner is lost with it. Set MLFLOW_TRACKING_URI to the team's server."
        raise bad_input("an MLflow server for a promotion in CI", "the embedded registry", remedy)
    with connect(endpoint.root) as registry:
        notes = require_gate_shut_out(registry, endpoint.model_name)
        events, champion = history.catch_up(registry, endpoint), aliased(registry, endpoint.model_name)
        notes += _protect(registry, endpoint, champion, earlier_champions(registry, champion, events))
        trial = _try(registry, endpoint, "promote", events)
        accepted, message = _set_champion(registry, endpoint, trial, events)
        follow_the_champion(registry, endpoint, events)
    return Decision(trial.judged, [*trial.notes, *notes], accepted, message)


def _set_champion(
    registry: Registry, endpoint: Endpoint, trial: _Trial, events: list[history.Event]
) -> tuple[bool, str]:
    verdict, bundle, name = trial.judged.verdict, trial.judged.bundle, endpoint.model_name
    if verdict.verdict != "pass":
        history.finish(registry, trial.run_id, "refused")
        return False, f"Not promoted: the verdict is {verdict.verdict}."
    keep_manifest(endpoint, bundle.card.provenance)
    version, champion = register(registry, name, bundle, verdict.evidence), _number(trial.champion)
    tags = {"evidence": verdict.evidence, "mastos.evidence_run": trial.run_id} | keep_reference(endpoint, bundle)
    if version == champion == _number(aliased(registry, name)):
        _tag(registry, name, version, tags)
        history.finish(registry, trial.run_id, "already champion", version=version)
        return True, f"Version {version} of {name} is already the champion."
    earlier = earlier_champions(registry, trial.champion, events)
    # A champion whose files were damaged is replaced by its own bundle, and is nothing to roll back to.
    if trial.champion and trial.champion.tags.get(BUNDLE_TAG) != bundle.id:
        earlier.append(str(champion))
    if not _move(registry, name, trial.run_id, champion, version, tags | earlier_tag(earlier)):
        return False, "Not promoted: the champion changed since the comparison. Run `mastos promote` again."
    history.finish(registry, trial.run_id, history.DONE["promote"])
    return True, f"Promoted: models:/{name}@{CHAMPION} is now version {version}."


def _protect(registry: Registry, endpoint: Endpoint, champion: Any | None, earlier: list[str]) -> list[str]:
    """Replace a champion whose files the gate can overwrite by a checked copy that it cannot, and say so.

    MLflow cannot move a version's files, so the copy is a new version, which takes the other's place for rollbacks.
    """
    if champion is None or not is_exposed(champion):
        return []
    with scratch_folder() as scratch:
        try:
            bundle = download(registry, champion, scratch)
        except InputError:
            # The comparison refuses it in turn, unless the study's own model is that very bundle.
            return [f"The files of version {champion.version} were no longer those that were registered."]
        copy = register(registry, endpoint.model_name, bundle, champion.tags.get("evidence", ""))
    run_id = history.begin(registry, endpoint, "promote")
    if not _move(registry, endpoint.model_name, run_id, _number(champion), copy, champion.tags | earlier_tag(earlier)):
        raise _champion_changed()
    note = f"Version {copy} took the place of version {champion.version}: the same model, where the gate cannot write."
    history.finish(registry, run_id, history.DONE["promote"], note=note)
    return [note]


def _champion_changed() -> InputError:
    return bad_input("the champion to stay put", "it changed meanwhile", "See `mastos history`, and run again.")


def _tag(registry: Registry, name: str, version: str, tags: dict[str, str]) -> None:
    for key, value in tags.items():
        registry.client.set_model_version_tag(name, version, key, value)


def _move(registry: Registry, name: str, run_id: str, expected: str | None, version: str, tags: dict[str, str]) -> bool:
    """Move the alias, in one write, after all that the new champion needs is in place.

    MLflow has no compare-and-swap, so the alias is read again as the very last thing before.
    """
    if _number(aliased(registry, name)) == expected:
        _tag(registry, name, version, tags)
        history.mark(registry, run_id, outcome=history.MOVING, version=version)
        if _number(aliased(registry, name)) == expected:
            registry.client.set_registered_model_alias(name, CHAMPION, version)
            return True
    history.finish(registry, run_id, "refused", note="The champion changed meanwhile.")
    return False


def rollback(endpoint: Endpoint) -> str:
    """Make the previous champion the champion again, and return a sentence that says so."""
    name = endpoint.model_name
    with connect(endpoint.root) as registry:
        events, champion = history.catch_up(registry, endpoint), aliased(registry, name)
        earlier = earlier_champions(registry, champion, events)
        if not earlier:
            found = f"none before version {champion.version}" if champion else "no champion at all"
            raise bad_input(f"an earlier champion of {name}", found, "Nothing was changed.")
        previous = registry.client.get_model_version(name, earlier.pop())
        with scratch_folder() as scratch:
            download(registry, previous, scratch)
        run_id = history.begin(registry, endpoint, "rollback")
        if not _move(registry, name, run_id, _number(champion), str(previous.version), earlier_tag(earlier)):
            raise _champion_changed()
        history.finish(registry, run_id, history.DONE["rollback"], note=f"From version {_number(champion)}.")
        notes = _protect(registry, endpoint, previous, earlier)
        follow_the_champion(registry, endpoint, events)
        restored = _number(aliased(registry, name))
    return " ".join([f"Rolled back: models:/{name}@{CHAMPION} is now version {restored}.", *notes])
