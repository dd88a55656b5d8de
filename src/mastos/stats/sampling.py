"""A sample that is drawn unit by unit, and how well a share is known from it.

Each unit has `traits`, such as its place or its colour, which are known before it is drawn. The more they say about
what is measured, the smaller is the error. The error is estimated from the sample, so it holds if they say nothing.
"""

import numpy as np
from scipy import special

from mastos.core.arrays import Floats, Ints

_GOLDEN_STEP = (5**0.5 - 1) / 2
# A sample that grows until its error is small enough tends to stop where that is underestimated. 0.975 would not do.
_QUANTILE = 0.985


def lined_up(traits: Floats) -> Ints:
    """Return the units' numbers in a line on which neighbours are alike, so that each stretch of it is a stratum.

    The units are halved by the trait that varies most, again and again. Two halves are joined at their nearest ends.
    """

    def line(units: Ints) -> Ints:
        if len(units) <= 2:
            return units
        own = traits[units]
        first, second = map(line, np.array_split(units[own[:, own.var(axis=0).argmax()].argsort(kind="stable")], 2))
        gaps = ((traits[first[[-1, 0]], None] - traits[second[[0, -1]]]) ** 2).sum(axis=2)
        turns_first, turns_second = divmod(int(gaps.argmin()), 2)
        return np.concatenate([first[::-1] if turns_first else first, second[::-1] if turns_second else second])

    return line(np.arange(len(traits)))


def even_turns(units: int, random: np.random.Generator) -> Ints:
    """Return the places on a line in an order whose first ones, however many, are spread evenly over it.

    It starts at random, so that every unit is as likely to be drawn as any other, and a sample needs no weights.
    """
    return (np.argsort(np.arange(units) * _GOLDEN_STEP % 1) + random.integers(units)) % units


def effective_units(totals: Floats) -> float:
    """Return how many units of one size are worth as much as units of these sizes."""
    return float(totals.sum() ** 2 / max((totals**2).sum(), 1))


def sampling_error(hits: Floats, totals: Floats, places: Ints, population: int) -> float:
    """Return how far the sample's share of hits may lie from that of all `population` units, at least 19 times in 20.

    The variance is from the differences between neighbours on the line, as is usual for a systematic sample. The
    error of fewer than three units is infinite.
    """
    if (units := effective_units(totals)) < 3:
        return np.inf
    excess = (hits - totals * hits.sum() / totals.sum())[np.argsort(places)]
    # The second term is for a trend along the line, which the random start turns into an error.
    variance = (np.diff(excess) ** 2).sum() / 2 + (excess[-1] - excess[0]) ** 2 / 12
    spread = np.sqrt(variance * (1 - len(hits) / population)) / totals.sum()
    return float(special.stdtrit(2 * units / 3, _QUANTILE) * spread)
