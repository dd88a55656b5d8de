"""The gallery of lesions, for checking their outlines by eye, and mammography's section of the report."""

from pathlib import Path
from typing import Any

import pandas as pd

from mastos.core.bundle import Card
from mastos.core.methods import Methods
from mastos.report import pages

EXPLANATIONS = "explanations.html"

_HERE = "mastos.mammography"
_OUTLINED_BY = {
    "contour": "the most probable closed contour",
    "region_growing": "region growing",
    "ellipse": "an ellipse",
}
_FAMILIES = {
    "svm": "a support vector machine",
    "naive_bayes": "naive Bayes",
    "logistic": "ridge logistic regression on the features' ranks",
    "random_forest": "a random forest",
}


def grad_cam_name(case_id: str, key: str, suffix: str) -> str:
    """Return the name of the Grad-CAM picture of a case's view, whose key may start with the case's name."""
    return f"{pages.file_name(case_id)}-{key.rpartition('-')[2][:8]}.grad-cam{suffix}"


def write_gallery(folder: Path, listed: pd.DataFrame, synthetic: bool) -> None:
    """Write the page of a store's outlines. Failed lesions come first, and then withheld and flagged ones."""
    lesions = sorted(
        listed.to_dict("records"), key=lambda own: (bool(own["overlay"]), not own["reason"], not own.get("flags"))
    )
    link = EXPLANATIONS if (folder / EXPLANATIONS).exists() else None
    values = {"lesions": lesions, "synthetic": synthetic, "explanations": link}
    pages.write_page(folder / "index.html", f"{_HERE}:gallery.html", **values)


def report_section(name: str, analysis: dict[str, Any]) -> str:
    """Return the report's comparison of the classifiers, or of the network's arms, and the LASSO's coefficients."""
    from mastos.report import plots, wording

    lasso = [plots.coefficients(*entry) for entry in analysis["lasso"].items()]
    return pages.render_page(f"{_HERE}:{analysis['kind']}.html", name=name, a=analysis, lasso=lasso, say=wording)


def methods(card: Card) -> Methods:
    """Return how a classifier of lesions, or of a table of their features, was made."""
    params, count = card.params, len(card.preprocessing["features"])
    if card.preprocessing["input"] == "table":
        preparation, predictors = "", f"The model was given {count} features of each case, from a ready table."
    else:
        lesion = card.preprocessing["lesion"]
        radiomics = lesion["radiomics"]
        preparation = (
            "A lesion's mask was used where one was given. Otherwise a mass was outlined from its box or seed point by "
            f"{_OUTLINED_BY[lesion['segmentation']['method']]}, and calcifications by their hull. Each lesion and its "
            f"surroundings were resampled to pixels of {radiomics['pixel_mm']:g} mm, and scaled between their 1st and "
            "99th percentiles. A view was withheld where its mark did not seem to hold a lesion."
        )
        predictors = (
            f"Each view gave {count} features: those of PyRadiomics on {radiomics['bins']} grey levels, "
            f"{'with' if radiomics['wavelets'] else 'without'} wavelets"
            f"{', and measures of the margin' if lesion['margin'] else ''}."
        )
        if moved_mm := params["features"]["perturbation_mm"]:
            predictors += (
                f" Each fit dropped the features whose ICC was under {params['model']['min_stability']:g} when the "
                f"masks were changed by {moved_mm:g} mm."
            )
    training, imbalance = _fusion(params["fusion"]) if params["method"] == "fusion" else _radiomics(params["model"])
    return Methods(preparation, predictors, training, imbalance, unused=() if preparation else ("features",))


def _radiomics(model: dict[str, Any]) -> tuple[str, str]:
    """Return how the classifiers were chosen, and what was done about unequal classes."""
    offered = [_FAMILIES[name] for name in model["classifiers"]]
    offered += ["their weighted mean"] if model["blend"] and len(offered) > 1 else []
    training = (
        "A case's features were the mean over its views, and a missing one got a middle value from training. "
        f"Within each fit, {model['inner_folds']} inner folds tuned and calibrated the candidates, and chose among "
        f"them by macro AUROC. The candidates were: {'; '.join(offered)}."
    )
    against_rest = " and ".join(_FAMILIES[name] for name in model["classifiers"] if name in ("svm", "naive_bayes"))
    if against_rest:
        training += (
            f" For {against_rest}, the features were standardised, filtered at a correlation of "
            f"{model['max_correlation']:g}, and selected by a LASSO with {model['lasso_folds']}-fold cross-validation."
        )
    training += " The final model is the same procedure on all development cases."
    if against_rest and model["smote"]:
        return training, f"For {against_rest}, SMOTE evened the classes within each training set, before calibration."
    return training, "The classes were neither resampled nor weighted."


def _fusion(fusion: dict[str, Any]) -> tuple[str, str]:
    """Return how the joined networks were trained, and what was done about unequal classes."""
    side_mm = fusion["crop"]["pixel_mm"] * fusion["crop"]["side_px"]
    training = (
        f"A LASSO logistic regression chose among the features' ranks within each fit. A pretrained CNN saw a square "
        f"of {side_mm:g} mm around the lesion, at {fusion['crop']['pixel_mm']:g} mm a pixel. It trained alone, and "
        f"then for {fusion['joint_share']:.0%} of the steps together with the chosen features. In all, that was "
        f"{fusion['epochs']:g} epochs or {fusion['min_steps']} steps of {fusion['batch']} views, whichever is longer, "
        "without early stopping. A case's views were averaged as logits, and calibrated on the out-of-fold "
        "predictions, whose own calibration is therefore a little too good."
    )
    return training, "The classes were neither resampled nor weighted."
