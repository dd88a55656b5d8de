"""Shares of cases, with intervals that treat the patient as the unit."""

import numpy as np
from scipy import special

from mastos.core.arrays import Array, Bools, Ints
from mastos.stats.intervals import LOGIT, UPPER_QUANTILE, Estimate, jackknife_of_mean, jackknife_of_sums, score_interval
from mastos.stats.ranks import codes


def proportion(hit: Array, patients: Ints) -> Estimate:
    """Return the share of hits, with Clopper and Pearson's interval on Korn and Graubard's effective sample size."""
    if not len(hit):
        return Estimate()
    jackknife = jackknife_of_mean(hit, codes(patients))
    share, size, variance = jackknife.value, float(len(jackknife.without)), jackknife.spread()[0]
    if variance > 1e-24:
        size = min(size, share * (1 - share) / variance * size / (size - 1))
    return Estimate(share, *exact_interval(share * size, (1 - share) * size))


def exact_interval(hits: float, misses: float) -> tuple[float, float]:
    """Return Clopper and Pearson's interval for the share of hits among independent trials."""
    low = special.betaincinv(hits, misses + 1, 1 - UPPER_QUANTILE) if hits > 0 else 0
    high = special.betaincinv(hits + 1, misses, UPPER_QUANTILE) if misses > 0 else 1
    return float(low), float(high)


def balanced_accuracy(truth: Bools, right: Bools, patient: Ints) -> Estimate:
    """Return the mean of the classes' sensitivities. `truth` is cases × classes, and `right` is for each case.

    The interval is the wider, at each end, of a jackknife on the logit scale and a score interval.
    """
    if not truth.size or not truth.any(axis=0).all():
        return Estimate()
    count = truth.shape[1]
    terms = np.column_stack([truth & right[:, None], truth]).astype(float)
    jackknife = jackknife_of_sums(lambda sums: (sums[:, :count] / sums[:, count:]).mean(axis=1), terms, patient)
    spread = sum(1 / len(np.unique(patient[members])) for members in truth.T) / count**2
    bounds = score_interval(jackknife.value, lambda theta: theta * (1 - theta) * spread)
    return jackknife.interval(LOGIT, least_freedom=np.inf).covering(*bounds)
