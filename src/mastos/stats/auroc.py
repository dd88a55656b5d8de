"""AUROC: of one class or macro, over all pairs or only those within a stratum."""

import numpy as np

from mastos.core.arrays import Array, Bools, Floats, Ints
from mastos.stats.intervals import LOGIT, Estimate, Jackknife, score_interval
from mastos.stats.ranks import codes, pair_counts


def auroc_value(positive: Bools, score: Floats) -> float:
    """Return the AUROC without an interval, or NaN if one side has no case."""
    ordered, pairs = pair_counts(positive, score)
    return float(ordered.sum() / pairs.sum()) if pairs.any() else np.nan


def in_some_pair(positive: Bools, stratum: Ints) -> Bools:
    """Return which cases lie in a stratum that has both positive and negative ones."""
    return np.isin(stratum, np.intersect1d(stratum[positive], stratum[~positive]))


def patients_a_side(positive: Bools, patient: Ints, stratum: Ints | None = None) -> tuple[int, int]:
    """Return how many patients have a positive case, and how many a negative one, that is part of some pair."""
    paired = np.ones(len(positive), dtype=bool) if stratum is None else in_some_pair(positive, stratum)
    return len(np.unique(patient[paired & positive])), len(np.unique(patient[paired & ~positive]))


def auroc_jackknife(positive: Bools, scores: Floats, patient: Ints, stratum: Ints | None = None) -> Jackknife:
    """Return the mean AUROC of the columns (cases × classes), with exact leave-one-patient-out values.

    With `stratum`, a column's AUROC is the mean over the strata, each weighed by its patients. Weighing by pairs
    would let one large site outvote any number of small ones.
    """
    stratum = np.zeros_like(patient) if stratum is None else stratum
    # A member is one patient within one stratum.
    _, first, member = np.unique(stratum * (patient.max() + 1) + patient, return_index=True, return_inverse=True)
    home = stratum[first]
    patients = np.bincount(home)

    def weighed(ordered: Floats, pairs: Floats, size: Ints) -> Floats:
        """Return each stratum's weighted AUROC and its weight, which are 0 where it has no pair."""
        weight = size * (pairs > 0)
        return np.array([weight * ordered / np.maximum(pairs, 1), weight])

    values, withouts = [], []
    for is_class, score in zip(positive.T, scores.T, strict=True):
        counts, own_counts = pair_counts(is_class, score, stratum), pair_counts(is_class, score, member)
        ordered, pairs = (np.bincount(stratum, count) / 2 for count in counts)
        # A pair of two cases of one patient is counted at both ends, but leaves only once.
        lost_ordered, lost_pairs = (np.bincount(member, a - own / 2) for a, own in zip(counts, own_counts, strict=True))
        whole = weighed(ordered, pairs, patients)
        change = weighed(ordered[home] - lost_ordered, pairs[home] - lost_pairs, patients[home] - 1) - whole[:, home]
        area, weight = whole.sum(axis=1)
        area_change, weight_change = (np.bincount(patient[first], part) for part in change)
        left = np.where(weight + weight_change > 0, weight + weight_change, np.nan)
        values.append(area / weight if weight else np.nan)
        withouts.append((area + area_change) / left)
    return Jackknife(float(np.mean(values)), np.mean(withouts, axis=0))


def _patients_by_stratum(chosen: Bools, patient: Ints, stratum: Ints) -> Ints:
    span = patient.max() + 1
    return np.bincount(np.unique((stratum * span + patient)[chosen]) // span, minlength=stratum.max() + 1)


def auroc(positive: Bools, scores: Floats, patients: Array, strata: Array | None = None) -> Estimate:
    """Return the AUROC with its interval, or the macro average for two-dimensional input (cases × classes).

    The interval is the wider, at each end, of a jackknife over patients on the logit scale and Newcombe's
    score interval. The second keeps a small or perfectly separated sample from looking certain.
    """
    if not positive.size:
        return Estimate()
    positive, scores = positive.reshape(len(positive), -1), scores.reshape(len(scores), -1)
    patient = codes(patients)
    stratum = np.zeros_like(patient) if strata is None else codes(strata)
    # The positive and the negative patients, each as classes × strata.
    m, n = (np.array([_patients_by_stratum(own, patient, stratum) for own in side.T]) for side in (positive, ~positive))
    weight = _patients_by_stratum(np.ones(len(patient), dtype=bool), patient, stratum) * (m * n > 0)
    if not weight.any(axis=1).all():
        return Estimate()
    per_pair = (weight / weight.sum(axis=1, keepdims=True) / len(weight)) ** 2 / np.maximum(m * n, 1)
    fixed, growing = float(per_pair.sum()), float((per_pair * ((m + n) / 2 - 1)).sum())

    def variance_at(theta: float) -> float:
        shape = (1 - theta) / (2 - theta) + theta / (1 + theta)
        return theta * (1 - theta) * (fixed + shape * growing)

    jackknife = auroc_jackknife(positive, scores, patient, stratum)
    # The logit already allows for a variance that rests on a few misranked patients.
    return jackknife.interval(LOGIT, least_freedom=np.inf).covering(*score_interval(jackknife.value, variance_at))


def roc_curve(positive: Bools, score: Floats) -> tuple[Floats, Floats, Floats]:
    """Return thresholds from high to low, with the false and true positive rates of `score >= threshold`."""
    levels, index = np.unique(-score, return_inverse=True)
    false, true = (np.bincount(index, side, len(levels)).cumsum() / side.sum() for side in (~positive, positive))
    return -levels, false, true
