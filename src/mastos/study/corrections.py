"""Corrections from a review, on their way into a study. What was made with the model in view never judges a model."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from mastos.cohort.files import is_assisted, locate, missing_files, tissue_hashes, with_hashes
from mastos.cohort.tables import Table, read_table
from mastos.core.errors import Problem, raise_all
from mastos.core.hashing import hash_value
from mastos.report.scores import number_in
from mastos.study.study import Endpoint

TABLE, FOLDER = "corrections.csv", "corrections"
FILES = {"annotations": ".geojson", "mask": ".png"}
"""The columns of the table that name a file in the folder, with its suffix."""
REJECTED = "mask rejected in review"
_MARKS = ("annotations", "tumour_mask", "mask", "region")
_PLACE = ("mask_segment", "box_x", "box_y", "box_width", "box_height", "seed_x", "seed_y")


def lesion_of(row: Mapping[str, Any]) -> str:
    """Return a name for the lesion that a row marks, which tells it from others on its image. A slide has none."""
    mask, place = row.get("mask_sha256", ""), [number_in(row, column) for column in _PLACE]
    return hash_value([mask, place])[:12] if mask or any(number is not None for number in place) else ""


def assisted_truth(table: Table, rows: pd.DataFrame, external: pd.Series) -> Iterator[Problem]:
    """Yield a problem for each held-out row whose marks were made with a model in view."""
    remedy = "It would judge the model by its own answers. Clear it, or mark the image without the model in view."
    for column in rows.columns.intersection(_MARKS):
        named = rows[column][external & (rows[column] != "")]
        assisted = named.isin([path for path in named.unique() if is_assisted(Path(path))])
        expected = "a held-out case's own marks, made without the model"
        yield from table.problems(table.text(column)[named.index[assisted]], column, expected, remedy)


def with_corrections(endpoint: Endpoint, rows: pd.DataFrame, external: pd.Series) -> pd.DataFrame:
    """Return the rows with the corrections of their images. One whose mask was rejected gets an `exclude_reason`."""
    rows = rows.assign(exclude_reason="")
    if not (endpoint.data / TABLE).exists() or "file" not in rows:
        return rows
    table = read_table(endpoint.data / TABLE, ("case_id", "file_sha256", "signed"))
    raise_all(problem for column in FILES for problem in missing_files(table, column))
    stated = table.frame.assign(**{column: locate(table, column) for column in FILES}, lesion=table.text("lesion"))
    given, unused = with_hashes(rows, rows.columns.intersection(["file", "mask"]).tolist(), endpoint.hash_memo), 0
    given_hashes, stated_hashes = tissue_hashes(given), tissue_hashes(stated)
    # The newest wins, where two reviews have one image.
    for number, entry in stated.sort_values("signed", kind="stable").iterrows():
        own = given[given_hashes == stated_hashes[number]]
        if "mask" in rows:
            own = _same_lesion(own, entry, stated[stated_hashes == stated_hashes[number]])
        fitting = {index: _fitting(row, entry, bool(external[index])) for index, row in own.iterrows()}
        for index, columns in fitting.items():
            for column, value in columns.items():
                rows[column] = rows.get(column, "")
                rows.loc[
                    rows["case_id"] == rows["case_id"][index] if column.startswith("reader_") else index, column
                ] = value
        unused += not any(fitting.values())
    print(f"{TABLE}: {len(stated) - unused} of its {len(stated)} images are used.")
    if unused:
        print("The others are held out, have marks or scores of their own, or fit no single row of the case table.")
    return rows


def _same_lesion(rows: pd.DataFrame, entry: pd.Series, entries: pd.DataFrame) -> pd.DataFrame:
    """Return which of a mammogram's rows an entry corrects. `entries` are all those about that mammogram.

    If no row marks the lesion as it was reviewed, it is the only row of the image or else of the case, provided that
    no other lesion of that was reviewed.
    """
    if any(exact := [lesion_of(row) == entry["lesion"] for row in rows.to_dict("records")]):
        return rows[exact]
    if len(rows) > 1:
        rows, entries = (own[own["case_id"] == entry["case_id"]] for own in (rows, entries))
    return rows if len(rows) == entries["lesion"].nunique() == 1 else rows[:0]


def _fitting(row: pd.Series, entry: pd.Series, held_out: bool) -> dict[str, Any]:
    """Return the part of a correction that may go into its row. The table's own marks and scores stay."""
    free = {column: value for column, value in entry.items() if value and not row.get(column)}
    taken: dict[str, Any] = {column: value for column, value in free.items() if column.startswith("reader_")}
    if not held_out:
        taken |= {column: free[column] for column in ("annotations", "exclude_reason") if column in free}
    if entry["mask"] and not (held_out and is_assisted(Path(entry["mask"]))):
        taken |= {"mask": entry["mask"], "mask_segment": math.nan, "exclude_reason": ""}
    return taken
