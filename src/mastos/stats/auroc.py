"""AUROC: of one class or macro, over all pairs or only those within a stratum."""

import numpy as np

from mastos.runtime.arrays import Array, Bools, Floats, Ints
from mastos.stats.intervals import LOGIT, Estimate, Jackknife, score_interval
from mastos.stats.ranks import codes, pair_counts


def auroc_value(positive: Bools, score: Floats) -> float:
    ordered, pairs = pair_counts(positive, score)
    return float(ordered.sum() / pairs.sum()) if pairs.any() else np.nan


def patients_a_side(positive: Bools, patient: Ints, stratum: Ints | None = None) -> tuple[int, int]:
    """How many patients have a positive case, and how many a negative one, that is part of some pair."""
    paired = np.ones(len(positive), dtype=bool)
    if stratum is not None:
        paired = np.isin(stratum, np.intersect1d(stratum[positive], stratum[~positive]))
    return len(np.unique(patient[paired & positive])), len(np.unique(patient[paired & ~positive]))


def auroc_jackknife(positive: Bools, scores: Floats, patient: Ints, stratum: Ints | None = None) -> Jackknife:
    """The mean AUROC of the columns (cases × classes), with exact leave-one-patient-out values."""
    own = patient if stratum is None else codes(stratum * (patient.max() + 1) + patient)
    values, withouts = [], []
    for is_class, score in zip(positive.T, scores.T, strict=True):
        ordered, pairs = pair_counts(is_class, score, stratum)
        # A pair of two cases of one patient is counted at both ends, but leaves only once.
        own_ordered, own_pairs = pair_counts(is_class, score, own)
        with np.errstate(divide="ignore", invalid="ignore"):
            values.append(ordered.sum() / pairs.sum())
            withouts.append(
                (ordered.sum() / 2 - np.bincount(patient, ordered - own_ordered / 2))
                / (pairs.sum() / 2 - np.bincount(patient, pairs - own_pairs / 2))
            )
    return Jackknife(float(np.mean(values)), np.mean(withouts, axis=0))


def auroc(positive: Bools, scores: Floats, patients: Array, strata: Array | None = None) -> Estimate:
    """AUROC with its interval. With two-dimensional input (cases × classes), the macro average.

    The interval is the wider, at each end, of a jackknife over patients on the logit scale and Newcombe's
    score interval. The second keeps a small or perfectly separated sample from looking certain.
    """
    if not positive.size:
        return Estimate()
    positive, scores = positive.reshape(len(positive), -1), scores.reshape(len(scores), -1)
    patient, stratum = codes(patients), None if strata is None else codes(strata)
    m, n = np.array([patients_a_side(column, patient, stratum) for column in positive.T]).T
    if min(m.min(), n.min()) == 0:
        return Estimate()

    def variance_at(theta: Floats) -> Floats:
        shape = (1 - theta) / (2 - theta) + theta / (1 + theta)
        by_class = (1 + np.outer(shape, (m + n) / 2 - 1)) / (m * n)
        return theta * (1 - theta) * by_class.sum(axis=1) / len(m) ** 2

    jackknife = auroc_jackknife(positive, scores, patient, stratum)
    # The logit already allows for a variance that rests on a few misranked patients.
    return jackknife.interval(LOGIT, least_freedom=np.inf).covering(*score_interval(jackknife.value, variance_at))


def roc_curve(positive: Bools, score: Floats) -> tuple[Floats, Floats, Floats]:
    """Thresholds from high to low, with the false and true positive rates of `score >= threshold`."""
    levels, index = np.unique(-score, return_inverse=True)
    false, true = (np.bincount(index, side, len(levels)).cumsum() / side.sum() for side in (~positive, positive))
    return -levels, false, true
