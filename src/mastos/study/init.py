"""`mastos init` and `mastos demo`: a new study, and synthetic cohorts for it."""

import re
import shutil
from collections.abc import Iterable
from functools import reduce
from operator import getitem
from pathlib import Path

from mastos.cohort.cases import find_table, is_synthetic
from mastos.cohort.tables import read_table
from mastos.core import compute
from mastos.core.errors import MachineError, bad_input
from mastos.core.files import atomic, read_text, write_text
from mastos.core.programs import dvc, git
from mastos.core.workers import run_each
from mastos.study.study import read_study
from mastos.study.sync import WORKFLOW, default_section, read_with_comments, sync
from mastos.study.task import DEFAULTS, find_task

_IGNORED = ("/data", "/outputs", "/.mlflow", "/.dvc-remote", "/.venv", "/dvc_plots")
_DEMO_SEED, _NOTICE = 0, "SYNTHETIC.txt"


def init_study(root: Path, tasks: list[str], demo: bool) -> None:
    """Make a study with these tasks, or with Mastos's own, in a folder that holds none."""
    params = read_with_comments(DEFAULTS / "params.yaml")
    tasks = [find_task(name).name for name in dict.fromkeys(tasks or params["tasks"])]
    if root.is_file():
        raise bad_input("a folder", "a file", "Choose another name.", root)
    names = ("dvc.yaml", "params.yaml", "data.dvc", ".dvc", WORKFLOW.as_posix(), "validation/dvc.yaml")
    if taken := [name for name in (*names, *(f"pipelines/{task}" for task in tasks)) if (root / name).exists()]:
        raise bad_input("a folder without a study", ", ".join(taken[:3]), "Choose a new folder.", root)
    if (root / ".git").exists() and git(root, "ls-files", "data"):
        remedy = "DVC must keep it instead: run `git rm -r --cached data`, or choose a new folder."
        raise bad_input("patient data out of git", "files that git tracks", remedy, root / "data")
    params["study"] = re.sub(r"[^A-Za-z0-9_-]+", "-", root.resolve().name).strip("-_") or "study"
    params["tasks"][:] = tasks
    if demo:
        fill_with_demo(root, tasks)
        for task in tasks:
            params[task] = default_section(task)
            params.yaml_set_comment_before_after_key(task, before="\n")
            for key, value in find_task(task).demo_params.items():
                *parents, last = key.split(".")
                reduce(getitem, parents, params[task])[last] = value
    write_text(root / WORKFLOW, read_text(DEFAULTS / WORKFLOW.name))
    sync(root, params)
    with (root / ".gitignore").open("a", encoding="utf-8") as ignore:
        ignore.write("\n# Patient data stays out of git: DVC keeps it.\n" + "\n".join(_IGNORED) + "\n")
    if git(root, "init", "--initial-branch=main") is None:
        raise MachineError(f"`git init` failed in {root}. Mastos needs git 2.28 or later.")
    dvc(root, "init")
    shutil.copyfile(DEFAULTS / "dvc-config", root / ".dvc" / "config")
    # `dvc init` staged its own empty version, which would leave a clone's analytics on.
    git(root, "add", ".dvc/config")
    dvc(root, "add", "data")


def add_tasks(root: Path, tasks: list[str]) -> list[str]:
    """Add tasks to a study, and return what `sync` then did."""
    tasks = [find_task(name).name for name in dict.fromkeys(tasks)]
    if present := [name for name in tasks if name in read_study(root).tasks]:
        raise bad_input("a task that the study lacks", ", ".join(present), "Nothing was changed.", root)
    params = read_with_comments(root / "params.yaml")
    params["tasks"].extend(tasks)
    return sync(root, params)[1]


def _is_demo(folder: Path) -> bool:
    table = find_table(folder) if (folder / _NOTICE).exists() else None
    return table is not None and bool(is_synthetic(read_table(table, ("case_id",)), []).all())


def fill_with_demo(root: Path, tasks: Iterable[str]) -> None:
    """Write a synthetic cohort for each task that has no data. A study with data of its own is refused."""
    for entry in sorted((root / "data").glob("[!.]*")):
        if not entry.is_dir() or (any(entry.iterdir()) and not _is_demo(entry)):
            remedy = "The demo never writes over data. Make it elsewhere: `mastos init DIR --demo`."
            raise bad_input("no data but the demo's", "your own", remedy, entry)
    folders = [root.absolute() / "data" / task for task in tasks]
    with compute.locally():
        run_each(_write_demo, [own for own in folders if not (own.is_dir() and any(own.iterdir()))], "cohorts")


def _write_demo(folder: Path) -> None:
    with atomic(folder) as temporary:
        find_task(folder.name).write_demo(temporary, _DEMO_SEED)
        write_text(temporary / _NOTICE, "Everything here is synthetic. No patient is behind it.\n")
