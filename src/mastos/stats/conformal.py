"""Conformal prediction: what out-of-fold answers say about how far a new answer can be wrong."""

import math

import numpy as np

from mastos.core.arrays import Floats, Ints

# Limits are rounded outwards, so that none is a patient's own value.
_STEP = 1e-3


def _limit(errors: Floats, coverage: float) -> float:
    """Return the error that a new case exceeds with a chance of at most 1 − `coverage`. Too few cases set none."""
    rank = math.ceil((len(errors) + 1) * coverage - 1e-9)
    if rank > len(errors):
        return math.inf
    return round(math.ceil(np.sort(errors)[rank - 1] / _STEP) * _STEP, 3)


def class_thresholds(probabilities: Floats, labels: Ints, coverage: float) -> tuple[float, ...]:
    """Return for each class the probability from which it must be in a set, so that it covers its own cases.

    A class with too few cases for that promise gets 0, and so is in every set.
    """
    limits = (_limit(1 - own[labels == number], coverage) for number, own in enumerate(probabilities.T))
    return tuple(round(max(0.0, 1 - limit), 3) for limit in limits)


def _angle(percent: Floats) -> Floats:
    """A counted share errs least near 0 and 100%. On this scale, its error is about the same everywhere."""
    return np.arcsin(np.sqrt(percent / 100))


def score_margin(scores: Floats, references: Floats, coverage: float) -> float | None:
    """Return the margin for `score_range` that holds this share of references, or None if they are too few."""
    known = np.isfinite(scores) & np.isfinite(references)
    margin = _limit(np.abs(_angle(scores[known]) - _angle(references[known])), coverage)
    return margin if math.isfinite(margin) else None


def score_range(scores: Floats, margin: float) -> tuple[Floats, Floats]:
    """Return the lowest and the highest percentage within the margin of each score."""
    low, high = (100 * np.sin(np.clip(_angle(scores) + step, 0, np.pi / 2)) ** 2 for step in (-margin, margin))
    return low, high
