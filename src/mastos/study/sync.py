"""`mastos sync`: bring a study's files in line with its tasks, its endpoints and this Mastos."""

import hashlib
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.representer import RoundTripRepresenter

from mastos.core import plugins
from mastos.core.errors import Problem, bad_input
from mastos.core.files import read_text, write_text
from mastos.core.settings import read_yaml
from mastos.study.pipeline import dvc_files
from mastos.study.study import SYNC, Study, study_from
from mastos.study.task import DEFAULTS, find_task

WORKFLOW = Path(".github", "workflows", "model-gate.yml")
_MONITOR_WORKFLOW = WORKFLOW.with_name("monitor.yml")

_HEADING = """\
# `mastos sync` writes the stages that run `mastos stage`, from params.yaml. Any stages of your own stay as they are.
# A stage's file in fingerprints/ changes with its code, its libraries, and the settings that apply to it.
"""
_USERS_KEYS = ("frozen", "desc", "meta")
# The SHA-256 of each policy, suite or workflow that a release gave a new study, and that has changed since.
_EARLIER_DEFAULTS = {
    "ac576edf30b98cd25aa0714b78a1cba69eec4b8743ecd5b6c02307a14d811aef",
    "81328fac43ebe3d185fe2899d9513a281973fa663cf710eec6a63de5e4e3b7c7",
    "fe0c64cfce635071bf3197664e0fa5b4d38a17077af31949d0a46d13a2c2e9db",
}


class _SpellingNull(RoundTripRepresenter):
    """Spells an empty value as `null`. A subclass keeps that from the process's other users of ruamel, such as DVC."""


_SpellingNull.add_representer(type(None), lambda out, _: out.represent_scalar("tag:yaml.org,2002:null", "null"))


def _yaml() -> YAML:
    yaml = YAML()
    yaml.Representer, yaml.width, yaml.preserve_quotes = _SpellingNull, 200, True
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def read_with_comments(path: Path) -> Any:
    """Return a YAML file's contents with its comments, once it is known to be valid."""
    read_yaml(path)
    return _yaml().load(read_text(path))


def _text(contents: Any) -> str:
    _yaml().dump(contents, stream := io.StringIO())
    return stream.getvalue()


def _with_comments_of(old: str, new: str) -> str:
    """Return the new text with each comment of the old one above the same line, if that line is still there."""
    lines = new.splitlines(keepends=True)
    for comments, below in re.findall(r"((?:^ *#.*\n\s*?)+)(^ *[^#\s].*\n)", old, re.MULTILINE):
        if lines.count(below) == 1:
            place = lines.index(below)
            lines[place:place] = [line for line in comments.splitlines(True) if line.strip() and line not in lines]
    return "".join(lines)


def sync(root: Path, params: Any = None) -> tuple[Study, list[str]]:
    """Return the study and what was done to it, in sentences. Nothing is written unless params.yaml is in order.

    `params` are contents to write in the place of params.yaml.
    """
    path, is_given = root / "params.yaml", params is not None
    params = params if is_given else read_with_comments(path)
    added = list(_complete(params)) if isinstance(params, dict) else []
    study = study_from(root, YAML(typ="safe", pure=True).load(text := _text(params)))
    pipelines = {file: _updated(file, contents) for file, contents in _wanted_pipelines(study).items()}
    said = [f"Added {', '.join(added)} to params.yaml, with the defaults."] if added else []
    if added or is_given:
        write_text(path, text)
    for file, contents in pipelines.items():
        if contents == {}:
            file.unlink()
            said.append(f"Removed {_name(study, file)}. Its outputs, its policy and any dvc.lock stay.")
            if not any(file.parent.iterdir()):
                file.parent.rmdir()
        elif contents:
            write_text(file, _with_comments_of(read_text(file) if file.exists() else "", _HEADING + _text(contents)))
            said.append(f"Wrote {_name(study, file)}.")
    for task in study.tasks.values():
        task.data.mkdir(parents=True, exist_ok=True)
    return study, [*said, *_update_defaults(study)]


def stale_files(study: Study) -> Iterator[tuple[Problem, bool]]:
    """Yield a problem for each file that `sync` would change, and whether `dvc repro` must stop for it."""
    needed = {study.root / "dvc.yaml", *(own.pipeline for own in (study.tasks | study.endpoints).values())}
    for file, contents in _wanted_pipelines(study).items():
        if _own_stages(read_yaml(file) if file.exists() else {}) != contents["stages"]:
            found = "others" if file.exists() else "no such file"
            yield Problem("the stages of this study's tasks and endpoints", found, SYNC, file), file in needed
    for file, default in _defaults(study).items():
        if file.exists() and _is_earlier_default(file, default):
            yield Problem("this release's default, or your own", "that of an earlier release", SYNC, file), False


def _name(study: Study, path: Path) -> str:
    return path.relative_to(study.root).as_posix()


def default_section(name: str) -> Any:
    """Return a task's section of params.yaml with every default, and with comments if the task has them."""
    task = find_task(name)
    if task.params_file:
        return read_with_comments(task.params_file)[name]
    return CommentedMap(task.params_type().model_dump(mode="json", by_alias=True))


def _complete(params: Any) -> Iterator[str]:
    """Add the sections and keys that the study's tasks have and params.yaml lacks, and yield their names."""
    if "seed" not in params:
        # DVC looks for it.
        params.insert(min(2, len(params)), "seed", 0)
        yield "seed"
    tasks = params.get("tasks")
    for name in tasks if isinstance(tasks, list) else []:
        if isinstance(name, str) and name in plugins.installed(plugins.TASKS):
            if not params.get(name):
                params[name] = default_section(name)
                params.yaml_set_comment_before_after_key(name, before="\n")
                yield name
            yield from _add_missing(params[name], default_section(name), name)


def _add_missing(section: Any, defaults: Any, prefix: str) -> Iterator[str]:
    if isinstance(section, CommentedMap) and isinstance(defaults, dict):
        for place, (key, value) in enumerate(defaults.items()):
            if key in section:
                yield from _add_missing(section[key], value, f"{prefix}.{key}")
            else:
                tokens = defaults.ca.items.get(key, ()) if isinstance(defaults, CommentedMap) else ()
                comments = [token.value.partition("\n")[0] for token in tokens if hasattr(token, "value")]
                # A comment cannot stand within braces.
                section.fa.set_block_style()
                section.insert(min(place, len(section)), key, value, next(filter(None, comments), None))
                yield f"{prefix}.{key}"


def _wanted_pipelines(study: Study) -> dict[Path, dict[str, Any]]:
    """DVC reads every pipeline file that it finds, so one that is left over would make `dvc pull` miss its outputs."""
    return {file: {"stages": {}} for file in sorted(study.root.glob("pipelines/*/dvc.yaml"))} | dvc_files(study)


def _body(stage: Any) -> Any:
    return stage.get("do", stage)


def _stages(stored: Any) -> dict[str, Any]:
    return stored.get("stages") or {} if isinstance(stored, dict) else {}


def _own_stages(stored: Any) -> dict[str, Any]:
    """Return the stages that Mastos wrote, without what a user may add to them, as by `dvc freeze`."""
    own = {}
    for name, stage in _stages(stored).items():
        if isinstance(stage, dict) and str(_body(stage).get("cmd")).startswith("mastos stage "):
            body = {key: value for key, value in _body(stage).items() if key not in _USERS_KEYS}
            own[name] = {**stage, "do": body} if "do" in stage else body
    return own


def _updated(file: Path, wanted: dict[str, Any]) -> dict[str, Any] | None:
    """Return the file's new contents, which are empty if it is to go. Return None if it is up to date."""
    stored = (read_with_comments(file) if file.exists() else None) or {}
    if file.exists() and _own_stages(read_yaml(file)) == wanted["stages"]:
        return None
    own = _own_stages(stored)
    users = {name: stage for name, stage in _stages(stored).items() if name not in own}
    for name in wanted["stages"].keys() & users.keys():
        raise bad_input(f"a stage `{name}` that Mastos wrote", "one of your own", "Rename it, or delete it.", file)
    for name in wanted["stages"].keys() & own.keys():
        added = _body(stored["stages"][name])
        _body(wanted["stages"][name]).update({key: added[key] for key in _USERS_KEYS if key in added})
    if not (wanted["stages"] or users) and file.parent.parent.name == "pipelines":
        return {}
    rest = {key: value for key, value in stored.items() if users or key != "vars"}
    if "plots" in wanted and isinstance(rest.get("plots"), list):
        known = {name for plot in rest["plots"] for name in (plot if isinstance(plot, dict) else [plot])}
        rest["plots"] += [plot for plot in wanted["plots"] if known.isdisjoint(plot)]
    return wanted | rest | {"stages": wanted["stages"] | users}


def _defaults(study: Study) -> dict[Path, Path]:
    """Return the files that start as a copy of a default, and that a user may edit."""
    folder = study.root / "validation"
    files = {endpoint.policy: endpoint.task.policy for endpoint in study.endpoints.values()}
    files |= {folder / "expectations" / p.name: p for own in study.tasks.values() for p in own.task.expectations}
    files |= {folder / name: DEFAULTS / name for name in ("by_class.vega.json", "curves.vega.json")}
    # A study that is not on GitHub has deleted its workflow.
    workflows = (WORKFLOW, _MONITOR_WORKFLOW) if (study.root / WORKFLOW).exists() else ()
    return files | {study.root / workflow: DEFAULTS / workflow.name for workflow in workflows}


def _is_earlier_default(file: Path, default: Path) -> bool:
    text = read_text(file)
    return text != read_text(default) and hashlib.sha256(text.encode()).hexdigest() in _EARLIER_DEFAULTS


def _update_defaults(study: Study) -> Iterator[str]:
    for file, default in _defaults(study).items():
        name = _name(study, file)
        if not file.exists():
            write_text(file, read_text(default))
            yield f"Wrote {name}."
        elif _is_earlier_default(file, default):
            write_text(file, read_text(default))
            yield f"Brought {name} up to date. It was the default of an earlier release, and had not been edited."
        elif read_text(file) != read_text(default):
            lacking = _checks(default) - _checks(file) if file.parent.name == "policies" else set()
            lack = f" It has none of these default checks: {', '.join(sorted(lacking))}." if lacking else ""
            yield f"Kept {name}, which was edited.{lack} The default is {default}."


def _checks(policy: Path) -> set[str]:
    from mastos.validation.policy import read_policy

    return {check.check for check in read_policy(policy).checks}
