"""The bar that a study is held to: its own, or that of the branch which it is to be merged into."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from mastos.cohort.settings import CohortSettings
from mastos.runtime.errors import bad_input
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
    path = run.policy.relative_to(run.root).as_posix()
    policy = validate(Policy, _at(run.root, revision, path), f"{revision}:{path}")
    return Bar(policy, base.external_sites, ["Judged by the base branch's policy and external sites."], own_code=False)
