"""The Ki67 case table's own columns: slides, their annotations, and the readers' scores."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from mastos.cohort.consistency import one_value_each
from mastos.cohort.files import is_assisted, locate
from mastos.cohort.scores import percentages
from mastos.cohort.tables import Table
from mastos.core.errors import Problem
from mastos.core.files import holds_text
from mastos.pathology.slides.rows import read_slides, scale_problems
from mastos.study.store import Row

if TYPE_CHECKING:
    from shapely.geometry.base import BaseGeometry

    from mastos.pathology.ki67.nuclei.annotations import Annotations
    from mastos.pathology.slides.slide import Slide

MARKS = ("annotations", "tumour_mask")
SIGNED_AREA = "every cell in this area was signed off"
"""The mark of annotations that a review exported."""


def read_inputs(table: Table, problems: list[Problem]) -> pd.DataFrame:
    """Return the slides, their marks and the readers' scores, parsed, and add their faults to `problems`."""
    inputs = read_slides(table, problems).assign(**{column: locate(table, column) for column in MARKS})
    problems += scale_problems(table)
    readers = [column for column in table.frame if column.startswith("reader_")]
    cases = table.frame["case_id"]
    if table.text("site").nunique() > 1:
        cases = table.frame["site"] + "/" + cases
    for column, values in zip(readers, percentages(table, readers, problems).T if readers else [], strict=True):
        inputs[column] = pd.Series(values, inputs.index).map(lambda value: "" if pd.isna(value) else f"{value:g}")
        remedy = "Rows that share a case_id are one tumour, with one score. Give each its own case_id."
        problems += one_value_each(table, cases, inputs[column], "score for case", remedy)
    return inputs


def core_of(slide: "Slide", row: Row) -> "BaseGeometry | None":
    """Return the outline of the row's core, if it is of a tissue microarray."""
    from mastos.pathology.slides.region import core_outline

    return core_outline(Path(row["region"]), slide) if slide.core else None


def marks_of(slide: "Slide", row: Row) -> "Annotations":
    """Return what is marked on the row's slide, within its core or region. A review may have added to the region."""
    from mastos.pathology.ki67.nuclei.annotations import read_annotations
    from mastos.pathology.slides.region import read_region

    annotations, tumour_mask = (Path(row[column]) if row.get(column) else None for column in MARKS)
    marks = read_annotations(slide, annotations, tumour_mask, core_of(slide, row))
    if not row.get("region") or (annotations and holds_text(annotations, SIGNED_AREA)):
        return marks
    return marks.within(read_region(Path(row["region"]), slide))


def can_judge(row: Row) -> bool:
    """Return whether the marks can judge a model. Corrections of a model's own count would flatter it."""
    return not any(is_assisted(Path(row[column])) for column in MARKS if row.get(column))


def marks_identity(row: Row) -> list[str]:
    """Return all of a row that decides its marks. A COCO file knows an image by its name."""
    return [
        Path(row["file"]).name,
        row.get("core", ""),
        *(row.get(f"{column}_sha256", "") for column in ("region", *MARKS)),
    ]
