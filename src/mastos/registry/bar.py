"""The bar that a study is held to: its own, or that of the branch which it is to be merged into."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from mastos.cohort.settings import CohortSettings
from mastos.cohort.tables import read_stored
from mastos.runtime.errors import MachineError, bad_input
from mastos.runtime.privacy import disable_telemetry
from mastos.runtime.programs import git
from mastos.runtime.settings import read_yaml, validate
from mastos.tasks.study import Study, StudyTask
from mastos.validation.policy import Policy, read_policy


@dataclass(frozen=True)
class Bar:
    policy: Policy
    sites: tuple[str, ...] = ()
    """Where given, only these held-out sites count."""
    notes: list[str] = field(default_factory=list)
    own_code: bool = True


def _at(root: Path, revision: str, name: str) -> object:
    text = git(root, "show", "--end-of-options", f"{revision}:./{name}")
    if text is None:
        raise bad_input(f"{name} at {revision}", "no such file or revision", "Fetch the base branch (`git fetch`).")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / Path(name).name
        path.write_text(text, encoding="utf-8")
        return read_yaml(path)


def base_tasks(study: Study, revision: str) -> list[str]:
    """The tasks of the base revision, which a change may not leave unjudged."""
    params = _at(study.root, revision, "params.yaml")
    return list(params.get("tasks", [])) if isinstance(params, dict) else []


def _dropped_cases(run: StudyTask, revision: str) -> int:
    """Excluding or relabelling the hard cases would lower the bar too."""
    lock = f"pipelines/{run.task.name}/dvc.lock"
    if git(run.root, "show", "--end-of-options", f"{revision}:./{lock}") is None:
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        name, copy = run.manifest("external").relative_to(run.root).as_posix(), Path(scratch) / "external.csv"
        disable_telemetry()
        import dvc.api
        from dvc.exceptions import DvcException

        try:
            copy.write_bytes(
                dvc.api.read(name, str(run.root), rev=git(run.root, "rev-parse", f"{revision}^{{commit}}"), mode="rb")
            )
        except (DvcException, FileNotFoundError) as error:
            raise MachineError(
                f"The external manifest of {revision} is not in DVC's cache or remote. Push it."
            ) from error
        before, now = read_stored(copy), read_stored(run.manifest("external"))
    truth = [c for c in before if c in ("case_id", "label") or c.startswith("reader_")]
    # A scorer's marks are its reference too.
    truth += [] if run.task.classifies else [f"{column}_sha256" for column in run.task.path_columns[1:]]
    then, today = ({*map(tuple, rows.reindex(columns=truth, fill_value="").to_numpy())} for rows in (before, now))
    return len(then - today)


def bar_for(run: StudyTask, revision: str | None) -> Bar:
    if revision is None:
        return Bar(read_policy(run.policy))
    params, name = _at(run.root, revision, "params.yaml"), run.task.name
    if not isinstance(params, dict) or name not in params.get("tasks", []):
        return Bar(
            read_policy(run.policy),
            notes=["The base branch lacks this task, so its own policy applies."],
            own_code=False,
        )
    section = {key: value for key, value in params[name].items() if key in CohortSettings.model_fields}
    base, own = validate(CohortSettings, section, f"{revision}:params.yaml", name), run.params
    remedy = "A change is judged on the base branch's held-out cases. Change them in a pull request of their own."
    if lost := [site for site in base.external_sites if site not in own.external_sites]:
        raise bad_input(
            f"{', '.join(lost)} held out, as at {revision}", "it released", remedy, run.root / "params.yaml"
        )
    if base.split.hold_out_from not in (None, own.split.hold_out_from):
        raise bad_input(
            f"`hold_out_from: {base.split.hold_out_from}`, as at {revision}",
            "another",
            remedy,
            run.root / "params.yaml",
        )
    if (scored := params[name].get("score")) and not scored.items() <= own.model_dump()["score"].items():
        raise bad_input(f"`score` as at {revision}", "other settings", remedy, run.root / "params.yaml")
    if params.get("study") != run.study.study:
        expected = f"the study {params.get('study')!r}, whose champion is the one to match"
        raise bad_input(
            expected, repr(run.study.study), "Rename it in a pull request of its own.", run.root / "params.yaml"
        )
    if dropped := _dropped_cases(run, revision):
        raise bad_input(
            f"every held-out case of {revision}, with its label", f"{dropped} gone or changed", remedy, run.data
        )
    path = run.policy.relative_to(run.root).as_posix()
    policy = validate(Policy, _at(run.root, revision, path), f"{revision}:{path}")
    return Bar(policy, base.external_sites, ["Judged by the base branch's policy and external sites."], own_code=False)
