"""Corrections from a review, on their way into a study. What was made with the model in view never judges a model."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from mastos.cohort.files import content_hashes, locate, missing_files
from mastos.cohort.tables import Table, read_table
from mastos.imaging.assisted import is_assisted
from mastos.runtime.errors import Problem, raise_all
from mastos.tasks.study import StudyTask

TABLE, FOLDER = "corrections.csv", "corrections"
REJECTED = "mask rejected in review"
_MARKS = ("annotations", "tumour_mask", "mask", "region")


def assisted_truth(table: Table, rows: pd.DataFrame, external: pd.Series) -> Iterator[Problem]:
    remedy = "It would judge the model by its own answers. Clear it, or mark the image without the model in view."
    for column in rows.columns.intersection(_MARKS):
        named = rows[column][external & (rows[column] != "")]
        assisted = named.isin([path for path in named.unique() if is_assisted(Path(path))])
        expected = "a held-out case's own marks, made without the model"
        yield from table.problems(table.text(column)[named.index[assisted]], column, expected, remedy)


def with_corrections(run: StudyTask, rows: pd.DataFrame, external: pd.Series) -> pd.DataFrame:
    """Each goes to the rows of its image. A row whose mask was rejected gets an `exclude_reason`."""
    rows = rows.assign(exclude_reason="")
    if not (run.data / TABLE).exists() or "file" not in rows:
        return rows
    table = read_table(run.data / TABLE, ("case_id", "file", "file_sha256"))
    raise_all([*missing_files(table, "annotations"), *missing_files(table, "mask")])
    stated = table.frame.assign(**{column: locate(table, column) for column in ("annotations", "mask")})
    candidates = rows["file"][rows["file"].map(_name).isin(stated["file"].map(_name))]
    hashes = pd.Series(content_hashes(list(map(Path, candidates)), run.hash_memo), candidates.index, dtype=str)
    unused = 0
    for entry in stated.to_dict("records"):
        own = hashes.index[hashes == entry["file_sha256"]]
        # A mammogram may show two lesions.
        own = own[rows["case_id"][own] == entry["case_id"]] if "mask" in rows else own
        used = [_apply(rows, index, entry, bool(external[index])) for index in own]
        unused += not any(used)
    print(f"{TABLE}: {len(stated) - unused} of its {len(stated)} images are used.")
    if unused:
        print("The others are not in the case table, have annotations there, or are held out.")
    return rows


def _name(file: str) -> str:
    return Path(file).name


def _apply(rows: pd.DataFrame, index: int, entry: dict[str, str], held_out: bool) -> bool:
    def fill(where: object, column: str) -> None:
        rows[column] = rows.get(column, "")
        rows.loc[where, column] = entry[column]

    case, changed = rows["case_id"] == rows["case_id"][index], []
    for column in filter(entry.get, entry):
        is_free = column not in rows or not rows[column][index]
        if column.startswith("reader_") and is_free:
            fill(case, column)
        elif column == "annotations" and is_free and not held_out:
            fill(index, column)
        elif column == "mask" and not (held_out and is_assisted(Path(entry[column]))):
            fill(index, column)
            rows.loc[index, "mask_segment"] = float("nan")
        elif column == "exclude_reason" and not held_out:
            fill(index, column)
        elif not column.startswith("reader_") or rows[column][index] != entry[column]:
            continue
        changed.append(column)
    return bool(changed)
