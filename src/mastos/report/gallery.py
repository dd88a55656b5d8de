"""A page of lesion overlays, for checking the outlines by eye."""

import re
from pathlib import Path

import pandas as pd

from mastos.report.pages import write_page


def file_name(case_id: str) -> str:
    """An ID as a harmless part of a file's name."""
    return re.sub(r"[^\w-]", "_", case_id).lstrip("-")[:48]


def write_gallery(path: Path, lesions: pd.DataFrame, synthetic: bool) -> None:
    """`lesions` has `case_id`, `image`, `reason`, and in `overlay` the name of a picture beside the page."""
    write_page(
        path,
        "gallery.html",
        lesions=lesions.sort_values("overlay", key=lambda names: names != "", kind="stable").to_dict("records"),
        synthetic=synthetic,
    )
