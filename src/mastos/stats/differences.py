"""Differences between two estimates."""

import math

from mastos.stats.intervals import Estimate, Jackknife


def independent_difference(first: Estimate, second: Estimate) -> Estimate:
    """For different patients. Combining the intervals' arms (Zou and Donner's MOVER) keeps their asymmetry."""
    difference = first.value - second.value
    return Estimate(
        difference,
        difference - math.hypot(first.value - first.low, second.high - second.value),
        difference + math.hypot(first.high - first.value, second.value - second.low),
    )


def paired_difference(first: Jackknife, second: Jackknife) -> Estimate:
    """For two models on the same patients."""
    return (first - second).interval()
