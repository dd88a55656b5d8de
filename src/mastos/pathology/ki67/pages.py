"""Ki67's gallery of counts, and its section of the report."""

from pathlib import Path
from typing import Any

import pandas as pd

from mastos.cohort.scores import SAMPLED, SAMPLING_ERROR
from mastos.core.bundle import Card
from mastos.core.methods import Methods
from mastos.report import pages, scores

COUNTED = {
    "all nuclei": "This model counts all nuclei, stromal cells and lymphocytes too, unless it is given a tumour region "
    "(--region, or the `region` column).",
    "all nuclei in the region": "This model counts all nuclei in the region, stromal cells and lymphocytes too.",
}
"""What a reader must be told, by what a model counted."""

_HERE = "mastos.pathology.ki67"
_COHORTS = {"development": "Development", "external": "Held out"}


def write_count_page(listed: pd.DataFrame, folder: Path, predictions: pd.DataFrame) -> list[str]:
    """Write the page of each case's count, and return its name. Cases with a reason or a flag come first."""
    cases = predictions.astype(object).where(predictions.notna(), "").to_dict("records")
    cases.sort(key=lambda case: (not case["reason"], not case["flags"]))
    slides = {case: own.to_dict("records") for case, own in listed.groupby("case_id")}
    values = {"cases": cases, "slides": slides, "synthetic": any(case["synthetic"] == "true" for case in cases)}
    pages.write_page(folder / "index.html", f"{_HERE}:counts.html", **values, say=scores, remarks=remarks(predictions))
    return ["index.html"]


def remarks(predictions: pd.DataFrame) -> list[str]:
    """Return what a reader must be told about what these predictions counted, and how far they may be off."""
    said = [said for counted, said in COUNTED.items() if (predictions["counted"] == counted).any()]
    if count := predictions[SAMPLED].notna().sum():
        said.append(
            f"Cases scored from a sample, and so without a hot spot: {count}. See the column {SAMPLING_ERROR}. "
            "`mastos predict` with --sampling-margin 0 and the same --out counts the rest."
        )
    if predictions["score"].notna().any() and predictions["error_low"].isna().all():
        said.append("This model has no validated error, so it cannot say which scores lie too near a cut-off.")
    elif count := (predictions["spans_cutoffs"].fillna("") != "").sum():
        said.append(f"Cases whose validated error spans a cut-off: {count}. See the column spans_cutoffs.")
    return said


def report_section(name: str, analysis: dict[str, Any]) -> str:
    """Return the report's tables of the readers and the marks, with the curves of the cascade's networks."""
    from mastos.report import plots, wording

    curves: dict[str, str] = {}
    for part, curve, title, x, y in (
        ("nuclei", "precision_by_recall", "SCNet, at IoU 0.5", "Recall", "Precision"),
        ("classes", "sensitivity_by_false_positive_rate", "PS-ViT's ROC", "1 − specificity", "Sensitivity"),
    ):
        if lines := {_COHORTS[own["cohort"]]: own[part][curve] for own in analysis.get("networks", []) if own[part]}:
            curves[title] = plots.even_curves(title, x, y, lines)
    return pages.render_page(f"{_HERE}:nuclei.html", name=name, a=analysis, curves=curves, say=wording)


def methods(card: Card) -> Methods:
    """Return how a scorer counts, and how its networks were trained if it has any."""
    params, windows = card.params, card.params["windows"]
    preparation = (
        "Slides were white-balanced, and corrected where their counterstain or their nuclei's size was unusual. "
        f"They were read in windows of {windows['size_um']:g} µm, with an overlap of {windows['overlap_um']:g} µm. "
        "Artefacts were left out, and the score was withheld where they, a faint counterstain, an implausible scale "
        "or a possible control would have spoilt it."
    )
    if margin := windows.get("sampling_margin"):
        preparation += (
            " In a case with one slide and no annotations, windows were counted in a stratified random order, until "
            f"the score was known within {margin:g} points and lay clear of the cut-offs."
        )
    counted = "all nuclei, within any given region" if params["model"] == "deconvolution" else "the tumour nuclei"
    predictors = f"The model was given the images alone. The score is the percentage of positives among {counted}"
    if params["score"]["readers_scored"] == "hot_spot":
        predictors += (
            f", in the most positive circle of {params['score']['hot_spot_cells']} cells, where a case has one."
        )
    elif params["score"]["readers_scored"] == "weighted":
        predictors += ", over all of a case's slides, with each part weighted by its area."
    else:
        predictors += ", over all of a case's slides."
    reference = "Where a case had no reader's score but all its cells were marked, those counted as its reader."
    if params["model"] == "deconvolution":
        thresholds = params["deconvolution"]
        training = (
            f"Nothing was trained. A nucleus has an optical density of {thresholds['nucleus_threshold']:g} or more "
            f"above its surroundings, and is positive from a mean DAB density of {thresholds['dab_threshold']:g} on."
        )
        return Methods(preparation, predictors, training, reference=reference)
    training = (
        "It learnt from the marked cells of the annotated development cases, and never from the readers' scores. Each "
        "class's threshold was set so that as many training cells were found as were marked. It was trained once on "
        "all those cases, and once without each fold that has annotations, to score that fold."
    )
    return Methods(preparation, predictors, training, reference=reference, unused=("deconvolution",))
