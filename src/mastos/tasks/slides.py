"""The columns of a case table that name a slide, its scale and its region."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from mastos.cohort.files import locate, with_hashes
from mastos.cohort.tables import Table
from mastos.runtime.errors import Problem, raise_all

if TYPE_CHECKING:
    from mastos.imaging.slides.opening import SlideInput

COLUMNS = ("file", "mpp", "region", "region_sha256")
_NEVER_SCALED = (".png", ".jpg", ".jpeg", ".bmp", ".webp")


def read_slides(table: Table, problems: list[Problem]) -> pd.DataFrame:
    raise_all(table.missing_columns(["file"], "Name each row's slide there."))
    files = locate(table, "file")
    problems += table.problems(files[files == ""], "file", "a path", "Fill it in, or give the row an `exclude_reason`.")
    return pd.DataFrame({"file": files, "mpp": table.numbers("mpp", problems), "region": locate(table, "region")})


def slide_rows(table: Table, read: Callable[[Table, list[Problem]], pd.DataFrame]) -> pd.DataFrame:
    """Manifest rows for a user's table, with the columns that `read` parses, and the hashes of their files."""
    problems: list[Problem] = []
    inputs = read(table, problems)
    raise_all(problems)
    others = table.frame.drop(columns=list(inputs), errors="ignore")
    return pd.concat(
        [others, with_hashes(inputs, inputs.columns.intersection(["file", "region", "slide_file"]).tolist())], axis=1
    )


def example_row(file: str) -> pd.DataFrame:
    return pd.DataFrame([{"case_id": "synthetic", "file": file, "mpp": math.nan, "region": None}])


def scale_problems(table: Table) -> list[Problem]:
    """As far as names tell. A slide whose header turns out to lack a scale fails alone."""
    unscaled = table.text("file").str.lower().str.endswith(_NEVER_SCALED) & (table.text("mpp") == "")
    remedy = "PNG and JPEG hold no scale: state their µm per pixel."
    return list(table.problems(table.text("mpp")[unscaled], "mpp", "a scale", remedy))


def stated_mpp(row: dict[str, Any]) -> float | None:
    """From a manifest row whose numbers may be text."""
    mpp = math.nan if row.get("mpp", "") == "" else float(row["mpp"])
    return None if math.isnan(mpp) else mpp


def slide_input(row: dict[str, Any]) -> "SlideInput":
    from mastos.imaging.slides.opening import SlideInput

    region = Path(row["region"]) if row.get("region") else None
    return SlideInput(Path(row["file"]), stated_mpp(row), region, row.get("synthetic") == "true")


def slide_identity(row: dict[str, Any]) -> list[Any]:
    """All of a row that decides what is read from its slide, or drawn of it."""
    region = row.get("region") and (row.get("region_sha256") or "missing")
    return [row["file_sha256"], stated_mpp(row), region or None, row.get("synthetic") == "true"]
