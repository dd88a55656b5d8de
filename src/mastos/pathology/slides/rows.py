"""The columns of a case table that name a slide, its scale and its region, and what all slide tasks do with them."""

import math
import re
from abc import ABC
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import pandas as pd

from mastos.cohort.cases import true_or_false
from mastos.cohort.files import locate
from mastos.cohort.tables import Table
from mastos.core.errors import Problem
from mastos.pathology.slides.cores import ROW, with_cores
from mastos.pathology.slides.source import NEED_CONVERTING
from mastos.report.pages import file_name
from mastos.study.store import Extractor, Result, Row
from mastos.study.task import Columns, Option, Task, read_files
from mastos.study.workspace import Params

if TYPE_CHECKING:
    from mastos.pathology.slides.opening import SlideInput

SUITE = Path(__file__).with_name("defaults") / "slides.json"
READERS = ("imagecodecs", "numpy", "openslide-bin", "pillow", "scikit-image", "simplejpeg", "tifffile", "wsidicom")
"""The libraries that have a part in reading a slide."""
READING_VERSION = 2
"""Raise it when a slide's outlines, stated scale or format would now be read otherwise, or be refused."""
_NEVER_SCALED = (".png", ".jpg", ".jpeg", ".bmp", ".webp")


class SlideTask(Task[Params, Result], ABC):
    """A task whose rows are slides, or the cores of tissue microarrays."""

    input_columns: ClassVar[tuple[str, ...]] = ("mpp", "header_is_wrong")
    options: ClassVar = {
        "mpp": Option(("mpp",)),
        "header_is_wrong": Option(("header_is_wrong",)),
        "region": Option(("region",), per_image=True),
    }

    def expand_rows(self, rows: pd.DataFrame, table: Path, may_add_cases: bool) -> pd.DataFrame:
        return with_cores(rows, table, may_add_cases).set_index(ROW).rename_axis(None)


class SlideExtractor(Extractor[Result], ABC):
    """An extractor that reads a slide within its region, with all the cores that it can get."""

    columns: ClassVar[tuple[str, ...]] = ("file", "region")
    label, work = "slides", "slides"

    def name(self, row: Row) -> str:
        return f"{file_name(image_name(row))}-{self.key(row)[:10]}"

    def title(self, row: Row) -> str:
        return image_title(row)


def read_slides(table: Table, problems: list[Problem]) -> pd.DataFrame:
    """Return the columns `file`, `mpp`, `header_is_wrong` and `region`, parsed, and add their faults to `problems`."""
    files = read_files(table, problems)
    mpp, overruled = table.numbers("mpp", problems), true_or_false(table, "header_is_wrong", problems)
    remedy = "State the slide's true µm per pixel, in the `mpp` column or with --mpp."
    problems += table.problems(
        table.text("mpp")[overruled & (table.text("mpp") == "")], "mpp", "a scale in place of the header's", remedy
    )
    scale = {"mpp": mpp, "header_is_wrong": overruled.map({True: "true", False: ""}).astype(str)}
    return files.assign(**scale, region=locate(table, "region"))


def example_row(file: str) -> pd.DataFrame:
    """Return a synthetic row with the columns that a served model takes."""
    optional = {"mpp": math.nan, "header_is_wrong": None, "region": None, "core": None}
    return pd.DataFrame([{"case_id": "synthetic", "file": file} | optional])


def slide_guide(stain: str) -> Columns:
    """Return a slide's columns, explained for another hospital."""
    return {
        ("file",): f"The {stain} slide: a scanner's own file such as .svs or .ndpi, DICOM, TIFF, PNG or JPEG.",
        ("mpp",): "µm per pixel, only for a file that does not hold its scale, such as PNG or JPEG.",
        ("region",): "Optional. A file from QuPath, ImageScope or ASAP that outlines the tissue to read.",
    }


def scale_problems(table: Table) -> list[Problem]:
    """Return the rows that lack a scale by their file's name. One whose header turns out to lack it fails alone."""
    unscaled = table.text("file").str.lower().str.endswith(_NEVER_SCALED) & (table.text("mpp") == "")
    remedy = "PNG and JPEG hold no scale: state their µm per pixel."
    return list(table.problems(table.text("mpp")[unscaled], "mpp", "a scale", remedy))


def image_name(row: Row) -> str:
    """Return the name for a row's own files: its slide's, followed by its core's."""
    path = Path(row["file"])
    name = path.name if path.is_dir() else path.stem
    core = re.sub(r"[^\w-]", "_", row.get("core", "") if row.get("region") else "")
    return f"{name}-{core}" if core else name


def image_title(row: Row, column: str = "file") -> str:
    """Return what a page calls a row's image."""
    core = row.get("region") and row.get("core")
    return Path(row[column]).name + (f", core {core}" if core else "")


def stated_mpp(row: Row) -> float | None:
    """Return the scale that the row states, if it does."""
    mpp = math.nan if row.get("mpp", "") == "" else float(row["mpp"])
    return None if math.isnan(mpp) else mpp


def slide_input(row: Row) -> "SlideInput":
    """Return the row's slide, with its scale and its region."""
    from mastos.pathology.slides.opening import SlideInput

    region = Path(row["region"]) if row.get("region") else None
    synthetic, header_is_wrong = (row.get(column) == "true" for column in ("synthetic", "header_is_wrong"))
    return SlideInput(Path(row["file"]), stated_mpp(row), region, synthetic, header_is_wrong, row.get("core", ""))


def first_identity(row: Row) -> list[object]:
    """Return what decided a slide's reading in release 0.1.0, under which its bags are keyed."""
    region = row.get("region") and (row.get("region_sha256") or "missing")
    return [row["file_sha256"], stated_mpp(row), region or None, row.get("synthetic") == "true"]


def slide_identity(row: Row) -> list[object]:
    """Return all of a row that decides what is read from its slide, or drawn of it."""
    name = row["file"].lower()
    may_be_overruled = stated_mpp(row) and not name.endswith(_NEVER_SCALED)
    # Encoding a cohort can take days, so a slide that is simply read whole keeps its key.
    if row.get("region") or may_be_overruled or name.endswith(tuple(NEED_CONVERTING)):
        return [*first_identity(row), READING_VERSION, row.get("header_is_wrong") == "true", row.get("core", "")]
    return first_identity(row)
