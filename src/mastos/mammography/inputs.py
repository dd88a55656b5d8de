"""The columns of a case table that say where a lesion is on a mammogram."""

import math
from pathlib import Path
from typing import Any

import pandas as pd

from mastos.cohort.files import locate
from mastos.cohort.tables import Table
from mastos.core.errors import Problem
from mastos.core.formats import has_no_scale
from mastos.study.store import Row

BOX = ("box_x", "box_y", "box_width", "box_height")
SEED = ("seed_x", "seed_y")
NUMBERS = ("spacing_mm", "spacing_y_mm", "mask_segment", *BOX, *SEED)
LESION_TYPES = ("mass", "calcification", "distortion", "asymmetry")
LESION_GUIDE = {
    ("file",): "The mammogram, as DICOM, PNG or TIFF.",
    ("spacing_mm",): "The size of a pixel in mm, only for a file that does not hold it, such as PNG.",
    ("mask",): "The lesion's mask, as a picture of the mammogram's size, NIfTI, NRRD or DICOM SEG.",
    BOX: "Or a box around the lesion: its top left corner and its size, in pixels.",
    SEED: "Or, less reliably, a point near the lesion's middle.",
    ("lesion_type",): f"One of {', '.join(LESION_TYPES)}. An empty cell means a mass.",
}
_SYNONYMS = {"calcifications": "calcification", "calc": "calcification", "architectural distortion": "distortion"}


def read_lesions(table: Table, problems: list[Problem]) -> pd.DataFrame:
    """Return the columns that name a mammogram and its lesion, parsed, and add their faults to `problems`."""
    kinds = table.text("lesion_type").str.casefold().replace(_SYNONYMS)
    remedy = "Correct it, or leave it empty for a mass."
    unknown = table.text("lesion_type")[~kinds.isin([*LESION_TYPES, ""])]
    problems += table.problems(unknown, "lesion_type", " or ".join(LESION_TYPES), remedy)
    numbers = {column: table.numbers(column, problems) for column in NUMBERS}
    lesions = pd.DataFrame(
        {"file": locate(table, "file"), "mask": locate(table, "mask"), "lesion_type": kinds, **numbers}
    )

    def report(faulty: pd.Series, expected: str, found: str, remedy: str) -> None:
        if faulty.any():
            problems.append(Problem(expected, found, remedy, table.path, tuple(table.frame.index[faulty])))

    given = pd.DataFrame({column: table.text(column) != "" for column in ("mask", *NUMBERS)})
    for group in (BOX, SEED):
        some = given[list(group)]
        report(some.any(axis=1) & ~some.all(axis=1), f"all of {', '.join(group)}", "only some", "Fill in the others.")
    report(lesions["mask_segment"] % 1 > 0, "a whole number in `mask_segment`", "a fraction", "Correct it.")
    remedy = f"Give `mask`, or {', '.join(BOX)}, or {', '.join(SEED)}."
    report(~given[["mask", *BOX, *SEED]].any(axis=1), "a mask, a box or a seed point", "none", remedy)
    unscaled = (lesions["file"].map(has_no_scale).astype(bool) | given["spacing_y_mm"]) & ~given["spacing_mm"]
    remedy = "State the pixel size in mm, in the `spacing_mm` column or with --spacing-mm."
    report(unscaled, "a pixel spacing", "none (PNG, TIFF, PGM and JPEG hold none)", remedy)
    return lesions


def lesion_arguments(row: Row) -> dict[str, Any]:
    """Return the row as the fields of a `Lesion`."""

    def numbers(*columns: str) -> tuple[float, ...] | None:
        values = tuple(math.nan if row.get(column, "") == "" else float(row[column]) for column in columns)
        return None if any(map(math.isnan, values)) else values

    segment = numbers("mask_segment")
    return {
        "file": Path(row["file"]),
        "mask": Path(row["mask"]) if row.get("mask") else None,
        "mask_segment": int(segment[0]) if segment else None,
        "spacing_mm": numbers("spacing_y_mm", "spacing_mm") or numbers("spacing_mm", "spacing_mm"),
        "box": numbers(*BOX),
        "seed": numbers(*SEED),
        "calcification": row.get("lesion_type") == "calcification",
        "may_be_isodense": row.get("lesion_type") in ("distortion", "asymmetry"),
    }
