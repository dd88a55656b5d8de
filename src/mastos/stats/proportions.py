"""Shares of cases, and other means of values between 0 and 1."""

from scipy import special

from mastos.runtime.arrays import Array, Ints
from mastos.stats.intervals import UPPER_QUANTILE, Estimate, jackknife_of_mean
from mastos.stats.ranks import codes


def proportion(hit: Array, patients: Ints) -> Estimate:
    """Clopper and Pearson's interval on an effective sample size (Korn and Graubard), at most the patients."""
    if not len(hit):
        return Estimate()
    jackknife = jackknife_of_mean(hit, codes(patients))
    share, size, variance = jackknife.value, float(len(jackknife.without)), jackknife.spread()[0]
    if variance > 1e-24:
        size = min(size, share * (1 - share) / variance * size / (size - 1))
    hits, misses = share * size, (1 - share) * size
    low = special.betaincinv(hits, misses + 1, 1 - UPPER_QUANTILE) if hits > 0 else 0
    high = special.betaincinv(hits + 1, misses, UPPER_QUANTILE) if misses > 0 else 1
    return Estimate(share, float(low), float(high))
