"""Measures of a scorer against its readers."""

import numpy as np

from mastos.runtime.arrays import Floats, Ints
from mastos.stats import agreement
from mastos.stats.intervals import Estimate
from mastos.stats.proportions import proportion
from mastos.stats.ranks import codes
from mastos.validation.measure import Measure, Measurer, Question
from mastos.validation.predictions import Predictions

MEAN = "readers' mean"
# The International Ki67 Working Group's low category is "5% or less". At other cut-offs the value itself is high.
_LOW_INCLUDES = 5.0
Figures = dict[str, Estimate]


def readers_mean(rows: Predictions) -> Floats:
    rated = np.isfinite(rows.truth).sum(axis=1)
    return np.nansum(rows.truth, axis=1) / np.where(rated, rated, np.nan)


def category(scores: Floats, cutoffs: tuple[float, ...]) -> Ints:
    return np.sum([scores > cut if cut == _LOW_INCLUDES else scores >= cut for cut in cutoffs], axis=0, dtype=int)


def _figures(question: Question, score: Floats, reference: Floats, patient: Ints) -> Figures:
    check = question.check
    if check.check == "icc":
        return {"ICC": agreement.icc(np.column_stack([score, reference]), patient)}
    if check.check == "bias":
        return {"Bias": agreement.bias(score - reference, patient)}
    if check.check == "limits_of_agreement":
        lower, upper = agreement.limits_of_agreement(score - reference, patient)
        return {"Lower limit of agreement": lower, "Upper limit of agreement": upper}
    if check.check == "kappa":
        first, second = category(score, check.cutoffs), category(reference, check.cutoffs)
        power = 2 if check.weights == "quadratic" else 1
        return {"Weighted kappa": agreement.weighted_kappa(first, second, len(check.cutoffs) + 1, patient, power)}
    return {
        f"Agreement at {cut:g}%": proportion(category(score, (cut,)) == category(reference, (cut,)), patient)
        for cut in check.cutoffs
    }


def _against_readers(question: Question) -> list[Measure]:
    rows, each = question.rows, question.check.against == "each"
    references = dict(zip(rows.names, rows.truth.T, strict=True)) if each else {MEAN: readers_mean(rows)}
    measures = []
    # A reader of other cohorts or sites is not one with too few ratings here.
    for name, reference in ({n: r for n, r in references.items() if np.isfinite(r).any()} or references).items():
        rated = np.isfinite(reference)
        patient = codes(rows.patient[rated])
        figures = _figures(question, rows.predicted[rated, 0], reference[rated], patient)
        count, optional = len(np.unique(patient)), len(references) > 1
        measures += [Measure(title, estimate, count, name, optional=optional) for title, estimate in figures.items()]
    return measures


MEASURERS: dict[str, Measurer] = dict.fromkeys(
    ("icc", "bias", "limits_of_agreement", "kappa", "agreement"), _against_readers
)
