"""Sequential tests for a change in a stream of patients, which arrive in batches after a finite baseline.

Each patient has a `step`: 0 in the baseline, and otherwise the number of the batch. After each batch, and for each
batch at which a change could have begun, the patients from there on are compared with all before them. That is the
change-point form of a self-starting CUSUM (Hawkins, Qiu and Kang). Each comparison asks how likely the difference is if
the patients had come in any order, so the baseline's own error and the size of each batch are allowed for.
"""

from functools import lru_cache

import numpy as np
from scipy import special

from mastos.core.arrays import Floats, Ints
from mastos.stats.ranks import codes

HORIZON = 24
"""The number of batches for which a false-alarm rate is stated."""
FEWEST = 5
"""The fewest patients on either side of a comparison."""

_FIRST_START = 0.5
_SIMULATIONS = 40_000
_LEAST_SKEW = 1e-3


def spending(looks: int) -> Floats:
    """Return the share of the false-alarm rate that each look may use. Any `HORIZON` in a row use at most all of it.

    Early looks get more, because they have only the baseline to compare with.
    """
    return np.diff(np.sqrt(np.arange(looks + 1) / HORIZON))


def start_weights(sizes: Ints) -> Floats:
    """Return how a look's rate is shared among the batches at which a change could have begun.

    `sizes` counts the patients of the baseline and of each batch so far. The first start gets half, since a model
    that does worse than in its baseline has often done so from the beginning.
    """
    before = np.cumsum(sizes)[:-1]
    is_possible = (sizes[1:] > 0) & (before >= FEWEST) & (sizes.sum() - before >= FEWEST) & (sizes[-1] > 0)
    weights = is_possible.astype(float)
    if (count := int(is_possible.sum())) > 1:
        weights *= (1 - _FIRST_START) / (count - 1)
        weights[is_possible.argmax()] = _FIRST_START
    return weights


def _from_each_start(by_step: Floats) -> Floats:
    """Return for each batch the sum over it and all later ones. The first axis is the step."""
    return np.cumsum(by_step[::-1], axis=0)[::-1][1:]


def _window_sizes(step: Ints, stratum: Ints) -> Floats:
    """Return the patients from each batch on, as batches × strata."""
    strata = stratum.max() + 1
    counts = np.bincount(step * strata + stratum, minlength=(step.max() + 1) * strata)
    return _from_each_start(counts.reshape(-1, strata).astype(float))


def rise(values: Floats, step: Ints, stratum: Ints) -> Floats:
    """Return for each batch the p of values being this much higher from it on, within each stratum.

    The sum's first three moments over all orders of the patients are exact, and its tail is a gamma distribution's.
    With a correction for the widest gap between two values, that holds for rare events and small batches too.
    """
    stratum = codes(stratum)
    size = np.bincount(stratum).astype(float)
    centred = values - (np.bincount(stratum, values) / size)[stratum]
    later = _window_sizes(step, stratum)
    pairs = later * (size - later) / size / np.maximum(size - 1, 1)
    variance = pairs @ np.bincount(stratum, centred**2)
    third = (pairs * (size - 2 * later) / np.maximum(size - 2, 1)) @ np.bincount(stratum, centred**3)
    excess = _from_each_start(np.bincount(step, centred).astype(float)) - np.diff(np.sort(values)).max(initial=0) / 2
    spread = np.sqrt(np.maximum(variance, 1e-20))
    # A tail that is lighter than the normal one is not counted on.
    skew = np.maximum(third / spread**3, _LEAST_SKEW)
    shape = 4 / skew**2
    p = special.gammaincc(shape, np.maximum(shape + 2 * excess / spread / skew, 0))
    return np.where(variance > 1e-20, p, 1.0)


def _whitened(rows: Floats, stratum: Ints) -> Floats:
    """Return the rows, centred within their strata, in orthonormal columns."""
    members = np.eye(stratum.max() + 1)[stratum]
    centred = rows - members @ (members.T @ rows / members.sum(axis=0)[:, None])
    variances, directions = np.linalg.eigh(centred.T @ centred)
    kept = variances > max(1e-9 * variances.max(initial=0), 1e-18)
    return centred @ (directions[:, kept] / np.sqrt(variances[kept]))


def shift(rows: Floats, step: Ints, stratum: Ints) -> Floats:
    """Return for each batch the p of the rows' centre having moved this far from it on, within each stratum.

    It is Hotelling's test on each row's direction from the centre, so that no single outlier can decide it.
    """
    stratum = codes(stratum)
    white = _whitened(rows, stratum)
    signs = _whitened(white / np.maximum(np.linalg.norm(white, axis=1, keepdims=True), 1e-12), stratum)
    size, later, dimensions = np.bincount(stratum), _window_sizes(step, stratum), signs.shape[1]
    if not 0 < dimensions < (freedom := len(rows) - len(size)):
        return np.ones(len(later))
    sums = _from_each_start(np.eye(step.max() + 1)[step].T @ signs)
    explained = np.square(sums).sum(axis=1) / np.maximum((later * (size - later) / size).sum(axis=1), 1e-9)
    return special.betaincc(dimensions / 2, (freedom - dimensions) / 2, np.minimum(explained, 1))


def look_p(p_by_start: Floats, weights: Floats) -> float:
    """Return one look's p, from that of each start and the `start_weights`, of which some must be above 0."""
    return min(float((p_by_start[weights > 0] / weights[weights > 0]).min()), 1.0)


def limits(sizes: Ints, rates: Floats, sharpen: bool = False) -> Floats:
    """Return for each batch the `look_p` under which it alarms, so that it adds at most its rate of false alarms.

    A batch without a comparison has 0, and leaves its rate to the next. No limit depends on a later batch.

    Args:
        sizes: The patients of the baseline and of each batch.
        rates: The chance of a false alarm that each batch may add.
        sharpen: Whether to allow for the looks seeing mostly the same patients, which raises the limits. That holds
            for `rise`, and takes a simulation.
    """
    is_look = np.array([start_weights(sizes[: look + 2]).any() for look in range(len(rates))], dtype=bool)
    bounds = np.zeros(len(rates))
    bounds[is_look] = np.diff(np.cumsum(rates)[is_look], prepend=0)
    return np.array(_simulated(tuple(sizes.tolist()), tuple(bounds.tolist()))) if sharpen else bounds


@lru_cache(maxsize=16)
def _simulated(counts: tuple[int, ...], bounds: tuple[float, ...]) -> tuple[float, ...]:
    """Return the limits at which seeded normal streams of these sizes raise as many false alarms as `bounds` allow."""
    sizes, total = np.array(counts), np.cumsum(counts)
    noise = np.random.default_rng(0).standard_normal((len(sizes), _SIMULATIONS), dtype=np.float32)
    sums = np.cumsum(noise * np.sqrt(sizes, dtype=np.float32)[:, None], axis=0)
    is_quiet, found = np.ones(_SIMULATIONS, dtype=bool), list(bounds)
    for look in np.flatnonzero(bounds) + 1:
        weights, p = start_weights(sizes[: look + 1]), np.ones(_SIMULATIONS)
        for weight in np.unique(weights[weights > 0]):
            starts = np.flatnonzero(weights == weight)
            earlier = (total[starts, None] / total[look]).astype(np.float32)
            z = (earlier * sums[look] - sums[starts]) / np.sqrt(float(total[look]) * earlier * (1 - earlier))
            p = np.minimum(p, special.ndtr(-z.max(axis=0).astype(float)) / weight)
        if (left := int(sum(bounds[:look]) * _SIMULATIONS) - int((~is_quiet).sum())) > 0:
            found[look - 1] = max(found[look - 1], float(np.partition(p[is_quiet], left - 1)[left - 1]))
        is_quiet &= p > found[look - 1]
    return tuple(found)
