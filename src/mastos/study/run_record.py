"""The folder that `mastos predict` writes: what `view` and `monitor` read, and the care that no result is lost."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from mastos.cohort.feature_table import feature_columns
from mastos.cohort.tables import as_floats, read_stored, write_table
from mastos.core.authorship import keep_receipts_in, remove_if_written
from mastos.core.bundle import Bundle
from mastos.core.errors import bad_input
from mastos.core.files import PARTIAL, alone_in, atomic, read_json, remove, write_json
from mastos.core.hashing import hash_file
from mastos.core.unversioned import keep_folder_out_of_git
from mastos.study.store import UNANSWERED, key_of
from mastos.study.task import find_task

FORMAT_VERSION = 1
_COORDINATES_VERSION = 1
RECORD, PREDICTIONS, ROWS, PICTURES = "run.json", "predictions.csv", "inputs.csv", "overlays"
COORDINATES = "input_coordinates.csv"
"""Where each case lies in the model's summary of its input. The record gives its version and its hash."""


def stamp(file: str) -> str:
    """Return a file's size and time, which spare reading a whole slide to know that it is the same."""
    path = Path(file)
    return f"{path.stat().st_size} bytes at {path.stat().st_mtime_ns}" if path.is_file() else ""


@contextmanager
def results_folder(folder: Path, bundle: Bundle, rows: pd.DataFrame, overwrite: bool) -> Iterator[Path]:
    """Hold the folder for one run, and yield the place for its pictures.

    Without `overwrite`, the run must give every earlier answer again. So a job can be resumed, extended or mended.
    """
    keep_folder_out_of_git(folder, (RECORD, PREDICTIONS, ROWS, COORDINATES, PICTURES, ".lock"))
    with alone_in(folder):
        if not overwrite and (loss := _what_would_be_lost(folder, bundle, rows)):
            remedy = "Give another --out, or replace them with --overwrite. Reviews are kept either way."
            raise bad_input("a folder without other results", loss, remedy, folder)
        if not (folder / RECORD).exists():
            _write_record(folder, bundle, None)
        elif _task_of(folder) != bundle.card.task:
            for store in [folder / PICTURES, *(folder / PICTURES).glob("[!.]*/")]:
                drop_stale(store, [])
        keep_receipts_in(folder / PICTURES)
        yield folder / PICTURES


def _task_of(folder: Path) -> str | None:
    record = read_json(folder / RECORD)
    return record.get("task") if isinstance(record, dict) and "format_version" in record else None


def _what_would_be_lost(folder: Path, bundle: Bundle, rows: pd.DataFrame) -> str | None:
    if not (folder / RECORD).exists():
        taken = [name for name in (PREDICTIONS, ROWS, COORDINATES, PICTURES) if (folder / name).exists()]
        return f"{' and '.join(taken)} from elsewhere" if taken else None
    if not _task_of(folder):
        return f"a {RECORD} from elsewhere"
    if not (folder / PREDICTIONS).exists():
        return None
    if read_json(folder / RECORD).get("predictions_sha256") != hash_file(folder / PREDICTIONS):
        return f"a {PREDICTIONS} that may have been edited"
    earlier = read_stored(folder / PREDICTIONS)
    earlier = earlier[~earlier["status"].isin(UNANSWERED)]
    if (earlier["model"] != bundle.id).any():
        return f"those of another model, for {len(earlier)} cases"
    paths = find_task(bundle.card.task).path_columns
    before, now = _by_case(read_stored(folder / ROWS), paths), _by_case(_listed(rows), paths)
    lost = [case for case in earlier["case_id"] if before.get(case) != now.get(case)]
    return f"those of {len(lost)} cases, such as {lost[0]!r}, that are now absent or given otherwise" if lost else None


def _by_case(rows: pd.DataFrame, paths: Iterable[str]) -> dict[str, set[frozenset[tuple[str, str]]]]:
    """Return each case's rows as their filled cells. A file is known by its hash, so it may have moved."""
    cells = rows.drop(columns=[*paths, "file_stamp"], errors="ignore").astype(object)
    cases: dict[str, set[frozenset[tuple[str, str]]]] = {}
    for row in cells.where(cells.notna(), "").to_dict("records"):
        filled = frozenset((column, str(cell)) for column, cell in row.items() if cell != "")
        cases.setdefault(row["case_id"], set()).add(filled)
    return cases


def _listed(rows: pd.DataFrame) -> pd.DataFrame:
    """A row of ready features is known by its hash."""
    if "file_sha256" in rows and feature_columns(rows):
        return rows.drop(columns=[*feature_columns(rows), "file"], errors="ignore")
    return rows.assign(file_stamp=rows["file"].map(stamp))


def drop_stale(store: Path, in_use: Iterable[str]) -> None:
    """Remove the files that Mastos wrote about images that this run no longer has, and none of a user's own.

    `in_use` are the names, or the keys, of the other images and of the pages.
    """
    kept = set(map(key_of, in_use))
    for path in store.glob("*.*"):
        if path.name.startswith(PARTIAL):
            remove(path)
        elif key_of(path.name) not in kept:
            remove_if_written(path)


def write_results(
    folder: Path, bundle: Bundle, rows: pd.DataFrame, predictions: pd.DataFrame, coordinates: pd.DataFrame | None
) -> None:
    """Write the results. A folder without predictions counts as unfinished, so the old go first and the new last."""
    with atomic(folder / PREDICTIONS) as temporary:
        write_table(temporary, predictions)
        (folder / PREDICTIONS).unlink(missing_ok=True)
        write_table(folder / ROWS, _listed(rows))
        if coordinates is None:
            (folder / COORDINATES).unlink(missing_ok=True)
        else:
            write_table(folder / COORDINATES, coordinates.reset_index())
        _write_record(folder, bundle, hash_file(temporary))


def _write_record(folder: Path, bundle: Bundle, predictions_sha256: str | None) -> None:
    record = {"format_version": FORMAT_VERSION, "task": bundle.card.task, "score": bundle.card.params.get("score")}
    record |= {"model": bundle.id, "predictions_sha256": predictions_sha256}
    if (folder / COORDINATES).exists():
        record["coordinates"] = {"format_version": _COORDINATES_VERSION, "sha256": hash_file(folder / COORDINATES)}
    write_json(folder / RECORD, record)


def read_coordinates(folder: Path, record: dict[str, Any]) -> pd.DataFrame | None:
    """Return the cases' coordinates by `case_id`, or None if the folder has none, or not those that were written."""
    stated, path = record.get("coordinates"), folder / COORDINATES
    if stated and (version := stated["format_version"]) != _COORDINATES_VERSION:
        raise bad_input(f"format {_COORDINATES_VERSION}", f"format {version}", "Upgrade Mastos.", path)
    if stated and path.is_file() and hash_file(path) == stated["sha256"]:
        return as_floats(read_stored(path).set_index("case_id"))
    return None


def read_record(folder: Path) -> tuple[dict[str, Any], pd.DataFrame]:
    """Return the record of a finished run, and the rows that it was given."""
    record = read_json(folder / RECORD)
    if (version := record.get("format_version")) != FORMAT_VERSION:
        raise bad_input(f"format {FORMAT_VERSION}", f"format {version}", "Upgrade Mastos.", folder / RECORD)
    if not (folder / PREDICTIONS).exists():
        raise bad_input("finished results", "a run that was stopped", "Run the same `mastos predict` again.", folder)
    return record, read_stored(folder / ROWS)
