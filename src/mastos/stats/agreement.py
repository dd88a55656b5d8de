"""Agreement between scores. `patient` numbers the patients from 0 without gaps."""

import numpy as np

from mastos.runtime.arrays import Floats, Ints
from mastos.stats.intervals import FISHER, Estimate, Jackknife, Z, jackknife_of_mean, jackknife_of_sums

_FEWEST = 4


def icc_jackknife(ratings: Floats, patient: Ints) -> Jackknife:
    """ICC(2,1) of cases × raters, where ratings may be missing.

    It is one minus the ratio of two mean squared differences: between ratings of one case, and between
    ratings that share neither case nor rater. On a complete table that is Shrout and Fleiss's figure.
    """
    rated = np.isfinite(ratings)
    values = np.where(rated, ratings - ratings[rated].mean(), 0)
    count, raters = rated.sum(axis=1), ratings.shape[1]
    same_case = [count * (values**2).sum(axis=1) - values.sum(axis=1) ** 2, count * (count - 1)]

    def statistic(sums: Floats) -> Floats:
        n, first, second = (sums[:, start : start + raters] for start in range(0, 3 * raters, raters))
        case_squares, case_pairs = sums[:, -2], sums[:, -1]
        squares = n.sum(axis=1) * second.sum(axis=1) - first.sum(axis=1) ** 2 - (n * second - first**2).sum(axis=1)
        pairs = n.sum(axis=1) ** 2 - (n**2).sum(axis=1)
        return 1 - (case_squares / case_pairs) / ((squares - case_squares) / (pairs - case_pairs))

    return jackknife_of_sums(statistic, np.column_stack([rated, values, values**2, *same_case]), patient)


def _like_a_correlation(jackknife: Jackknife) -> Estimate:
    estimate = jackknife.interval(FISHER)
    if not np.isfinite(estimate.low):
        return estimate
    with np.errstate(divide="ignore", invalid="ignore"):
        reach = Z / np.sqrt(len(jackknife.without) - 3) * np.array([-1, 1])
        return estimate.covering(*np.tanh(np.arctanh(jackknife.value) + reach))


def icc(ratings: Floats, patient: Ints) -> Estimate:
    if patient.max(initial=0) + 1 < _FEWEST:
        return Estimate()
    return _like_a_correlation(icc_jackknife(ratings, patient))


def bias(differences: Floats, patient: Ints) -> Estimate:
    return jackknife_of_mean(differences, patient).interval()


def limits_of_agreement(differences: Floats, patient: Ints) -> tuple[Estimate, Estimate]:
    """Bland and Altman's limits: the mean difference, less and plus 1.96 standard deviations."""
    terms = np.column_stack([np.ones(len(differences)), differences, differences**2])

    def limit(sign: int) -> Estimate:
        def statistic(sums: Floats) -> Floats:
            n, first, second = sums.T
            return first / n + sign * 1.96 * np.sqrt(np.maximum(second - first**2 / n, 0) / (n - 1))

        return jackknife_of_sums(statistic, terms, patient).interval()

    return limit(-1), limit(1)


def weighted_kappa(first: Ints, second: Ints, categories: int, patient: Ints, power: int = 2) -> Estimate:
    if patient.max(initial=0) + 1 < _FEWEST:
        return Estimate()
    penalty = np.abs(np.subtract.outer(range(categories), range(categories))) ** power

    def statistic(sums: Floats) -> Floats:
        rows, columns = sums[:, 1 : 1 + categories], sums[:, 1 + categories :]
        return 1 - sums[:, 0] * rows.sum(axis=1) / ((rows @ penalty) * columns).sum(axis=1)

    terms = np.column_stack([penalty[first, second], np.eye(categories)[first], np.eye(categories)[second]])
    return _like_a_correlation(jackknife_of_sums(statistic, terms, patient))
