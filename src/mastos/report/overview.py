"""What any report shows of the held-out cases at a glance: a few figures, and the plots."""

from mastos.report import plots
from mastos.report.figures import Picture
from mastos.validation.context import Figure
from mastos.validation.predictions import Predictions

_DIFFERENCES = ("bias", "limits_of_agreement")
_KEY_CHECKS = ("balanced_accuracy", "sensitivity", *_DIFFERENCES)


def key_figures(described: dict[str, list[Figure]]) -> list[Figure]:
    """Return the figures that a reader asks for first, as far as they can be computed."""
    figures = [described["external"][0], *(own for own in described["further"] if own["check"] in _KEY_CHECKS)]
    return [figure for figure in figures if figure["estimate"] is not None]


def pictures(table: Predictions, described: dict[str, list[Figure]]) -> dict[str, Picture]:
    """Return the plots of the held-out cases by name. A plot that these cases cannot fill is left out."""
    rows = table.external.scored.rated
    if not len(rows):
        return {}
    if not rows.classifies:
        points = plots.agreement_points(rows)
        levels = {own["title"]: own["estimate"] for own in key_figures(described) if own["check"] in _DIFFERENCES}
        return {"agreement": plots.scatter(points), "bland_altman": plots.bland_altman(points, levels)}
    if rows.truth.any(axis=0).sum() < 2:
        return {"confusion_matrix": plots.confusion(rows)}
    return {
        "roc": plots.roc(rows),
        "confusion_matrix": plots.confusion(rows),
        "calibration": plots.calibration(rows),
        "precision_recall": plots.precision_recall(rows),
        "decision_curve": plots.decision_curves(rows),
    }
