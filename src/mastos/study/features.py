"""The stages that a task's endpoints share, which fill its case stores, and the reading of what they left."""

from typing import Any

import pandas as pd

from mastos.cohort.tables import read_stored, write_table
from mastos.core.errors import bad_input
from mastos.core.files import read_json, write_json
from mastos.core.hashing import hash_file
from mastos.study.store import OK, CaseStore, Inputs, follow_moved_cases, prune
from mastos.study.study import Endpoint
from mastos.study.task import Result, Task
from mastos.study.workspace import COHORTS, Workspace


def prepare(endpoints: list[Endpoint]) -> None:
    """Run the task's own stage before its features."""
    task = endpoints[0].task
    task.prepare(list(endpoints), endpoints[0].task_output(str(task.preparation)))


def run(endpoints: list[Endpoint], cohort: str) -> None:
    """Fill the cohort's store with every image that an endpoint uses, and write each endpoint's features table."""
    first, (other,) = endpoints[0], set(COHORTS) - {cohort}
    task = first.task
    keys = {
        name: {key for own in endpoints for key in _store(task, own, name).keys(own.read_manifest(name))}
        for name in COHORTS
    }
    store, waiting = _store(task, first, cohort), first.task_output(".moving")
    follow_moved_cases(store.folder, keys[cohort], first.task_output(task.store, other), keys[other], waiting)
    parts = []
    for endpoint in endpoints:
        parts.append(inputs := _store(task, endpoint, cohort).fill(endpoint.read_manifest(cohort)))
        unused = [entry.reason for entry in inputs.entries if entry.reason]
        withheld = sum(entry.is_withheld for entry in inputs.entries)
        if cohort == "development" and not inputs.by_case:
            raise bad_input("some usable development images", "none", f"The first: {unused[0]}")
        path = endpoint.output("features", f"{cohort}.csv")
        write_table(path, task.features_table(endpoint, inputs))
        write_json(path.with_suffix(".json"), _seal(endpoint, cohort))
        counts = f"{len(unused) - withheld} failed" + (f", {withheld} withheld" if withheld else "")
        print(f"{endpoint.name}, {cohort}: {len(inputs.rows)} rows, {inputs.new} measured now, {counts}")
        if unused:
            print(f"The reasons are in {path}")
    prune(store.folder, store.finish(_each_once(Inputs.joined(parts)) if len(parts) > 1 else parts[0]))


def _each_once(inputs: Inputs[Result]) -> Inputs[Result]:
    is_first = ~pd.Series([(entry.row["case_id"], entry.key) for entry in inputs.entries]).duplicated().to_numpy()
    entries = [entry for entry, kept in zip(inputs.entries, is_first, strict=True) if kept]
    return Inputs(inputs.rows[is_first], entries, inputs.extractor)


def _store(task: Task[Any, Result], workspace: Workspace[Any], cohort: str) -> CaseStore[Result]:
    folder = workspace.task_output(task.store, cohort)
    return CaseStore(folder, task.extractor(workspace, cohort), workspace.hash_memo)


def _seal(workspace: Workspace[Any], cohort: str) -> dict[str, str]:
    table = workspace.output("features", f"{cohort}.csv")
    return {"manifest_sha256": hash_file(workspace.manifest(cohort)), "sha256": hash_file(table)}


def stored_inputs(task: Task[Any, Result], workspace: Workspace[Any], cohort: str) -> Inputs[Result]:
    """Return a cohort as the features stage left it, if that is untouched and of today's manifest and settings."""
    path = workspace.output("features", f"{cohort}.csv")
    listed = read_stored(path)
    inputs = _store(task, workspace, cohort).open(workspace.read_manifest(cohort))
    if (
        inputs is None
        or read_json(path.with_suffix(".json")) != _seal(workspace, cohort)
        or {entry.key for entry in inputs.entries if entry.reason} != set(listed["key"][listed["status"] != OK])
    ):
        raise bad_input("features of today's manifest and settings", "others", "Run `dvc repro --force`.", path)
    return inputs
