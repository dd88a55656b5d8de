"""Pages of slides, for checking by eye what was read and where the model looked."""

from pathlib import Path
from typing import Any

import pandas as pd

from mastos.cohort.tables import write_table
from mastos.report import wording
from mastos.report.pages import write_page

TOP_TILES_FILE = "top_tiles.csv"


def write_quality_page(store: Path, listed: pd.DataFrame, synthetic: bool) -> None:
    """Failed and damaged slides come first."""
    slides = listed[["case_id", "image", "key", "reason", "tiles", "unreadable_tiles"]].to_dict("records")
    for slide in slides:
        slide["picture"] = name if (store / (name := f"{slide['key']}.qc.jpg")).exists() else ""
    slides.sort(key=lambda slide: (not slide["reason"], slide["unreadable_tiles"] == "0"))
    write_page(store / "index.html", "slide_quality.html", slides=slides, synthetic=synthetic)


def write_count_page(store: Path, listed: pd.DataFrame, predictions: pd.DataFrame) -> None:
    """Failed and flagged cases come first. The list of slides is stored beside the page."""
    write_table(store / "slides.csv", listed)
    cases = predictions.astype(object).where(predictions.notna(), "").to_dict("records")
    slides = {case: own.to_dict("records") for case, own in listed.groupby("case_id")}
    cases.sort(key=lambda case: (not case["reason"], not case["flags"]))
    synthetic = any(case["synthetic"] == "true" for case in cases)
    write_page(store / "index.html", "counts.html", cases=cases, slides=slides, synthetic=synthetic, say=wording)


def write_attention_page(path: Path, slides: list[dict[str, Any]]) -> None:
    slides = sorted(slides, key=lambda slide: slide["cohort"] == "internal")
    write_page(path, "attention.html", slides=slides, synthetic=any(s["synthetic"] == "true" for s in slides))
