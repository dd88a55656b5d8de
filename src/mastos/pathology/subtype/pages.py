"""The pages of H&E slides, for checking by eye what was read and where the model looked."""

from pathlib import Path
from typing import Any

import pandas as pd

from mastos.core.bundle import Card
from mastos.core.methods import Methods
from mastos.pathology.subtype.mil.settings import BLEND, MilSettings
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


def methods(card: Card) -> Methods:
    """Return how a model of bags was made. The bags say how they were encoded, which the settings may not."""
    from mastos.pathology.subtype.bags.card import CARD_FILE
    from mastos.pathology.subtype.bags.kind import MASTOS, BagKind

    kind = BagKind.stored(card.preprocessing["bags"])
    model = MilSettings.model_construct(**card.params["model"]).completed()
    preparation = ""
    if kind.tool == MASTOS:
        preparation = (
            f"The tissue of each slide was cut into tiles of {kind.tile_px} px at {kind.mpp:g} µm/px, without overlap "
            f"and {'with Macenko' if kind.stain == 'macenko' else 'without'} stain normalisation. The encoder "
            f"{kind.encoder}, which was not trained further, turned each tile into features."
        )
    predictors = f"The tiles of a case's slides formed one bag, with {kind.features} features for each tile."
    if budget := card.params["tiles"].get("budget"):
        predictors += f" At most {budget:,} tiles of a slide were used, spread evenly over its tissue."
    if model.shrink_sites and len(card.provenance.development_sites) > 1:
        predictors += " The features were shrunk along any directions that told the larger training sites apart."
    training = (
        "Each aggregator was trained several times, each time without two folds: one chose its epoch or its penalty, "
        "and the other tested it. Any probe was then fitted again at that penalty, without the test fold alone."
    )
    if model.architecture == BLEND:
        training += " The blend's weights and its calibration were fitted on the development folds."
    else:
        training += " The ensemble was calibrated on the development folds."
    imbalance = "Training treated the classes evenly, and calibration then restored their shares in development."
    # The bundle holds the study's encoder only if that made the bags.
    unused = () if CARD_FILE in card.files else ("encoder", "tiles")
    return Methods(preparation, predictors, training, imbalance, unused=unused)
