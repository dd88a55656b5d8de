"""Measures of a classifier."""

import numpy as np

from mastos.cohort.names import key
from mastos.runtime.errors import bad_input
from mastos.stats.auroc import auroc, patients_a_side, roc_curve
from mastos.stats.calibration import brier, calibration_slope
from mastos.stats.differences import independent_difference
from mastos.stats.intervals import Estimate
from mastos.stats.proportions import proportion
from mastos.stats.ranks import codes
from mastos.validation.measure import FEWEST_A_SIDE, Measure, Measurer, Question
from mastos.validation.predictions import Predictions


def _classes(question: Question) -> list[int]:
    """The class that the check names, or else all of them."""
    names, wanted = [key(name) for name in question.rows.names], question.check.class_
    if wanted in (None, "each"):
        return list(range(len(names)))
    if key(str(wanted)) not in names:
        expected = f"the policy's `class` among {', '.join(question.rows.names)}"
        raise bad_input(expected, repr(wanted), "Correct the policy.", question.rows.path)
    return [names.index(key(str(wanted)))]


def rarest_sides(rows: Predictions, within: str | None = None) -> list[int]:
    stratum = codes(rows.column(within)) if within else None
    return [min(patients_a_side(positive, rows.patient, stratum)) for positive in rows.truth.T]


def _averages(question: Question) -> list[tuple[str | None, list[int], int, str]]:
    """The AUROCs to measure: subject, the classes to average, their rarest side, and who was left out."""
    rows, sides = question.rows, rarest_sides(question.rows, question.check.within)
    if question.check.class_:
        return [(rows.names[k], [k], sides[k], "") for k in _classes(question)]
    everyone = range(len(sides))
    common = [k for k in everyone if sides[k] >= FEWEST_A_SIDE] if question.is_subgroup else []
    kept = common or [k for k in everyone if sides[k] > 0]
    left_out = ", ".join(f"{rows.names[k]} ({sides[k]})" for k in everyone if k not in kept)
    note = f"Leaves out, for too few patients a side: {left_out}." if left_out and kept else ""
    counted = kept if question.is_subgroup else everyone
    return [(None, kept, min((sides[k] for k in counted), default=0), note)]


def macro_auroc(rows: Predictions, classes: list[int], within: str | None = None) -> Estimate:
    if len(classes) == len(rows.names) == 2:
        # The two classes' AUROCs are one figure, not two pieces of evidence.
        classes = [1]
    strata = rows.column(within) if within else None
    return auroc(rows.truth[:, classes], rows.predicted[:, classes], rows.patient, strata)


def _auroc(question: Question) -> list[Measure]:
    rows, within = question.rows, question.check.within
    title = f"AUROC within {within}" if within else "AUROC"
    return [
        Measure(title, macro_auroc(rows, classes, within), rows.patients, subject, rarest, note=note)
        for subject, classes, rarest, note in _averages(question)
    ]


def _auroc_drop(question: Question) -> list[Measure]:
    rows, internal, measures = question.rows, question.internal, []
    for subject, classes, rarest, note in _averages(question):
        drop = independent_difference(macro_auroc(internal, classes), macro_auroc(rows, classes))
        note = note if len(internal) else "The table has no internal rows."
        measures.append(Measure("Drop from internal AUROC", drop, rows.patients, subject, rarest, note=note))
    return measures


def _threshold(question: Question, index: int) -> float | None:
    """Fixed in development: by the policy, or else where the internal rows' Youden index peaks."""
    positive = question.internal.truth[:, index]
    if question.check.threshold is not None or positive.all() or not positive.any():
        return question.check.threshold
    thresholds, false, true = roc_curve(positive, question.internal.predicted[:, index])
    best = (true - false).argmax()
    # Halfway to the next lower score, so that two classes get one and the same cut.
    return float(thresholds[best : best + 2].mean())


def _rate(question: Question) -> list[Measure]:
    rows, name, measures = question.rows, question.check.check, []
    for index in _classes(question):
        side = rows.truth[:, index] == (name == "sensitivity")
        count = len(np.unique(rows.patient[side]))
        estimate, note = Estimate(), "No threshold: give `threshold`, or internal rows to fix it on."
        if (threshold := _threshold(question, index)) is not None:
            right = (rows.predicted[:, index] >= threshold) == rows.truth[:, index]
            estimate, note = (
                proportion(right[side], rows.patient[side]),
                f"Of {count} patients, at a threshold of {threshold:.3g}.",
            )
        measures.append(Measure(name.capitalize(), estimate, rows.patients, rows.names[index], count, note=note))
    return measures


def _calibration_slope(question: Question) -> list[Measure]:
    rows, sides = question.rows, rarest_sides(question.rows)
    one_figure = len(rows.names) == 2 and question.check.class_ is None
    return [
        Measure(
            "Calibration slope",
            calibration_slope(rows.truth[:, index], rows.predicted[:, index], rows.patient),
            rows.patients,
            None if one_figure else rows.names[index],
            sides[index],
        )
        for index in ([1] if one_figure else _classes(question))
    ]


def _brier(question: Question) -> list[Measure]:
    rows = question.rows
    return [Measure("Brier score", brier(rows.truth, rows.predicted, rows.patient), rows.patients)]


MEASURERS: dict[str, Measurer] = {
    "auroc": _auroc,
    "auroc_drop": _auroc_drop,
    "sensitivity": _rate,
    "specificity": _rate,
    "calibration_slope": _calibration_slope,
    "brier": _brier,
}
