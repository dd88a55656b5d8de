"""The pages of H&E slides, for checking by eye what was read and where the model looked."""

from pathlib import Path
from typing import Any

import pandas as pd

from mastos.report import pages

TOP_TILES_FILE = "top_tiles.csv"

_HERE = "mastos.pathology.subtype"


def write_quality_page(store: Path, listed: pd.DataFrame, synthetic: bool) -> None:
    """Write the page of each slide's tissue and tiles. Unusable and damaged slides come first."""
    slides = listed.to_dict("records")
    for slide in slides:
        slide["picture"] = name if (store / (name := f"{slide['key']}.qc.jpg")).exists() else ""
    slides.sort(key=lambda slide: (not slide["reason"], slide["unreadable_tiles"] == "0", not slide["left_out"]))
    pages.write_page(store / "index.html", f"{_HERE}:slide_quality.html", slides=slides, synthetic=synthetic)


def write_attention_page(path: Path, slides: list[dict[str, Any]], classes: tuple[str, ...], attends: bool) -> None:
    """Write the page of heat maps. Held-out slides come first."""
    slides = sorted(slides, key=lambda slide: slide["cohort"] == "internal")
    synthetic = any(slide["synthetic"] == "true" for slide in slides)
    shown = {"slides": [slide for slide in slides if slide["name"]], "classes": classes, "attends": attends}
    unplaced = sum(not slide["name"] for slide in slides)
    pages.write_page(path, f"{_HERE}:attention.html", **shown, unplaced=unplaced, synthetic=synthetic)


def report_section(name: str, analysis: dict[str, Any]) -> str:
    """Return the report's tables of the folds and the covariates."""
    from mastos.report import wording

    return pages.render_page(f"{_HERE}:bags.html", name=name, a=analysis, say=wording)
