"""Gate, promote and roll back. A stored verdict is never trusted, and nothing here can be forced."""

import os
from dataclasses import dataclass
from typing import Any

from mastos.bundle.bundle import open_bundle
from mastos.registry import history
from mastos.registry.bar import bar_for
from mastos.registry.champion import keep_manifest, run_champion
from mastos.registry.connection import Registry, connect, is_shared
from mastos.registry.models import BUNDLE_TAG, CHAMPION, aliased, register
from mastos.report.index import write_index
from mastos.runtime.errors import InputError, bad_input
from mastos.tasks.currency import require_current
from mastos.tasks.gate import Judged, judge
from mastos.tasks.study import StudyTask


@dataclass(frozen=True)
class Decision:
    judged: Judged
    notes: list[str]
    accepted: bool
    message: str = ""


@dataclass(frozen=True)
class _Trial:
    judged: Judged
    notes: list[str]
    champion: str | None
    """The version that was champion when the comparison began."""
    run_id: str


def _number(version: Any | None) -> str | None:
    return str(version.version) if version else None


def _try(registry: Registry, run: StudyTask, action: history.Action, base: str | None = None) -> _Trial:
    events = history.catch_up(registry, run)
    try:
        bar = bar_for(run, base)
        require_current(run, bar.own_code)
        champion = aliased(registry, run.model_name)
        is_rival = champion and champion.tags.get(BUNDLE_TAG) != open_bundle(run.output("model")).id
        rival = run_champion(registry, run, champion) if is_rival else None
        judged = judge(run, bar.policy, rival, bar.sites)
    except InputError as error:
        # What was expected names no case. What was found might.
        note = "Expected " + "; ".join(dict.fromkeys(p.expected for p in error.problems if not p.rows)) + "."
        history.finish(registry, history.begin(registry, run, action), "refused", note=note[:1000])
        raise
    look = judged.look()
    notes = [*bar.notes, *history.notes_on(events, look)]
    notes += [f"Compared with the champion, version {_number(champion)}."] * (rival is not None)
    if rival and rival.training is None:
        notes.append(
            "The list of the champion's training cases is neither in this study nor on its remote, so none of them "
            "is left out of the comparison. That can only favour the champion."
        )
    kind = "the study's own" if registry.artifact_root else "the team's"
    notes += [f"There is no champion in {kind} registry to compare with."] * (champion is None)
    notes += ["The cross-site study has also read the held-out sites."] * run.output(
        "cross_site", "results.json"
    ).exists()
    run_id = history.begin(registry, run, action, look)
    history.log_evidence(registry, run_id, judged)
    judged.write(run.output("gate"), notes)
    write_index(run.root / "outputs", run.study.study, run.study.tasks)
    return _Trial(judged, notes, _number(champion), run_id)


def gate(run: StudyTask, base: str | None = None) -> Decision:
    if not is_shared() and _is_real_data_in_ci(run):
        remedy = "A runner's own registry has no champion to compare with. Set MLFLOW_TRACKING_URI."
        raise bad_input("the team's MLflow server for a gate in CI", "the embedded registry", remedy)
    with connect(run.root) as registry:
        trial = _try(registry, run, "gate", base)
        passed = trial.judged.verdict.verdict == "pass"
        history.finish(registry, trial.run_id, "passed" if passed else "refused")
    return Decision(trial.judged, trial.notes, passed)


def _is_real_data_in_ci(run: StudyTask) -> bool:
    in_ci = os.environ.get("CI", "").lower() in ("true", "1")
    return in_ci and not open_bundle(run.output("model")).card.provenance.synthetic


def promote(run: StudyTask) -> Decision:
    # Outside GitHub Actions, a synthetic model may try the machinery out in CI.
    if not is_shared() and (os.environ.get("GITHUB_ACTIONS") == "true" or _is_real_data_in_ci(run)):
        remedy = "A champion stored on a runner is lost with it. Set MLFLOW_TRACKING_URI to the team's server."
        raise bad_input("an MLflow server for a promotion in CI", "the embedded registry", remedy)
    with connect(run.root) as registry:
        trial = _try(registry, run, "promote")
        accepted, message = _crown(registry, run, trial)
    return Decision(trial.judged, trial.notes, accepted, message)


def _crown(registry: Registry, run: StudyTask, trial: _Trial) -> tuple[bool, str]:
    verdict, name = trial.judged.verdict, run.model_name
    if verdict.verdict != "pass":
        history.finish(registry, trial.run_id, "refused")
        return False, f"Not promoted: the verdict is {verdict.verdict}."
    keep_manifest(run, trial.judged.bundle.card.provenance)
    version = register(registry, name, trial.judged.bundle, trial.run_id, verdict.evidence)
    tags = {"evidence": verdict.evidence, "mastos.evidence_run": trial.run_id}
    if version == trial.champion == _number(aliased(registry, name)):
        _tag(registry, name, version, tags)
        history.finish(registry, trial.run_id, "already champion", version=version)
        return True, f"Version {version} of {name} is already the champion."
    if not _move(registry, name, trial.run_id, trial.champion, version, tags):
        return False, "Not promoted: the champion changed since the comparison. Run `mastos promote` again."
    history.finish(registry, trial.run_id, history.DONE["promote"])
    return True, f"Promoted: models:/{name}@{CHAMPION} is now version {version}."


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


def rollback(run: StudyTask) -> str:
    name = run.model_name
    with connect(run.root) as registry:
        line = history.succession(history.catch_up(registry, run))
        champion = aliased(registry, name)
        previous = next((version for version in reversed(line) if version != _number(champion)), None)
        if not previous:
            found = f"none before version {champion.version}" if champion else "no champion at all"
            raise bad_input(f"an earlier champion of {name}", found, "Nothing was changed.")
        run_id = history.begin(registry, run, "rollback")
        if not _move(registry, name, run_id, _number(champion), previous, {}):
            raise bad_input("the champion to stay put", "it changed meanwhile", "See `mastos history`, and run again.")
        history.finish(registry, run_id, history.DONE["rollback"], note=f"From version {_number(champion)}.")
    return f"Rolled back: models:/{name}@{CHAMPION} is now version {previous}."
