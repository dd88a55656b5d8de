"""DeLong's variance and paired test, with Obuchowski's extension to several cases a patient."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from mastos.core.arrays import Array, Bools, Floats
from mastos.stats.ranks import codes, pair_counts


@dataclass(frozen=True)
class PairedTest:
    """The difference between two AUROCs, with its 95% interval and its z test."""

    difference: float
    low: float
    high: float
    z: float
    p: float


def delong(positive: Bools, scores: Floats, patients: Array | None = None) -> tuple[Floats, Floats]:
    """Return the AUROC of each column of `scores`, and their covariance matrix."""
    patient = np.arange(len(positive)) if patients is None else codes(patients)
    sides = [len(np.unique(patient[positive == side])) for side in (True, False)]
    count = scores.shape[1]
    if min(sides) < 2:
        return np.full(count, np.nan), np.full((count, count), np.nan)
    unbiased = np.where(positive, *(np.sqrt(size / (size - 1)) for size in sides))
    areas, influences = [], []
    for score in scores.T:
        ordered, pairs = pair_counts(positive, score)
        total = pairs[positive].sum()
        areas.append(ordered[positive].sum() / total)
        influences.append(np.bincount(patient, (ordered - areas[-1] * pairs) / total * unbiased))
    influence = np.array(influences, dtype=float)
    return np.array(areas), influence @ influence.T


def delong_test(positive: Bools, first: Floats, second: Floats, patients: Array | None = None) -> PairedTest:
    """Return the two-sided test of whether two scores of the same cases have the same AUROC."""
    areas, covariance = delong(positive, np.column_stack([first, second]), patients)
    difference = float(areas[0] - areas[1])
    variance = covariance[0, 0] + covariance[1, 1] - 2 * covariance[0, 1]
    error = float(np.sqrt(variance)) if variance > 1e-15 else np.nan
    z, reach = difference / error, float(special.ndtri(0.975)) * error
    return PairedTest(difference, difference - reach, difference + reach, z, float(2 * special.ndtr(-abs(z))))
