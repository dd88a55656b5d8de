"""95% intervals that treat the patient as the unit."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from mastos.core.arrays import Array, Floats, Ints

UPPER_QUANTILE = 0.975
Z = float(special.ndtri(UPPER_QUANTILE))


def defined(value: float | np.floating[Any]) -> float | None:
    """Return the value as a float, or None if it is NaN or infinite, as JSON needs."""
    return float(value) if np.isfinite(value) else None


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval, with NaN for whatever is undefined."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan

    def covering(self, low: float, high: float) -> "Estimate":
        """Return the estimate with its interval widened to hold another one too."""
        return Estimate(self.value, float(np.fmin(self.low, low)), float(np.fmax(self.high, high)))


@dataclass(frozen=True)
class Scale:
    """A transform under which a statistic is nearly normal."""

    slope: Callable[[Any], Any]
    forward: Callable[[Any], Any]
    back: Callable[[Any], Any]


LINEAR = Scale(lambda x: 1.0, lambda x: x, lambda x: x)
LOGIT = Scale(lambda x: 1 / (x * (1 - x)), special.logit, special.expit)
FISHER = Scale(lambda x: 1 / (1 - x * x), np.arctanh, np.tanh)


@dataclass(frozen=True)
class Jackknife:
    """A statistic, and its value with each patient left out in turn."""

    value: float
    without: Floats

    def __sub__(self, other: "Jackknife") -> "Jackknife":
        return Jackknife(self.value - other.value, self.without - other.without)

    def spread(self) -> tuple[float, float]:
        """Return the variance and its degrees of freedom, which are few when few patients carry most of it."""
        count = len(self.without)
        if count < 2:
            return np.nan, np.nan
        squares = (self.without - self.without.mean()) ** 2
        total, unevenness = squares.sum(), ((squares - squares.mean()) ** 2).sum()
        freedom = min(count - 1, 2 * total**2 / unevenness) if unevenness > 0 else count - 1
        return float(total * (count - 1) / count), float(freedom)

    def interval(self, scale: Scale = LINEAR, least_freedom: float = 1, comparisons: int = 1) -> Estimate:
        """Return the value with its t interval on the scale, at `least_freedom` degrees of freedom or more.

        With several `comparisons`, it is widened by Bonferroni's rule, so that all of theirs hold together at 95%.
        """
        variance, freedom = self.spread()
        freedom = max(freedom, min(least_freedom, len(self.without) - 1))
        if variance < 1e-24:
            return Estimate(self.value, self.value, self.value)
        value, quantile = np.float64(self.value), 1 - (1 - UPPER_QUANTILE) / comparisons
        with np.errstate(divide="ignore", invalid="ignore"):
            reach = special.stdtrit(freedom, quantile) * np.sqrt(variance) * scale.slope(value)
            centre = scale.forward(value)
            return Estimate(self.value, float(scale.back(centre - reach)), float(scale.back(centre + reach)))

    def p_value(self) -> float:
        """Return the two-sided p against a true value of 0."""
        variance, freedom = self.spread()
        return float(2 * special.stdtr(freedom, -abs(self.value) / np.sqrt(variance))) if variance > 1e-24 else np.nan

    def error_bounds(self, least_step: float = 0) -> tuple[float, float]:
        """Return Fay and Feuer's gamma interval, for a mean of errors that are never negative and mostly small.

        A small sample has often missed the large errors, so the upper end allows for one more patient as bad
        as its worst, or as `least_step`.
        """
        variance = self.spread()[0]
        step = max(float((self.value - self.without).max(initial=0)), least_step)

        def quantile(mean: float, variance: float, level: float) -> float:
            if variance < 1e-24 or mean <= 0:
                return mean
            return float(special.gammaincinv(mean**2 / variance, level) * variance / mean)

        low = quantile(self.value, variance, 1 - UPPER_QUANTILE)
        return low, quantile(self.value + step, variance + step**2, UPPER_QUANTILE)


def score_interval(value: float, variance_at: Callable[[float], float]) -> tuple[float, float]:
    """Return the range of true values in [0, 1] from which `value` is at most Z of their standard errors away."""

    def end(outside: float) -> float:
        inside = value
        for _ in range(40):
            middle = (inside + outside) / 2
            if (middle - value) * (middle - value) <= Z**2 * variance_at(middle):
                inside = middle
            else:
                outside = middle
        return outside

    return end(0.0), end(1.0)


def jackknife_of_sums(statistic: Callable[[Floats], Floats], terms: Floats, patient: Ints) -> Jackknife:
    """Jackknife a statistic of the column sums of `terms` (cases × terms). It gets many rows of sums at once."""
    own = np.zeros((patient.max(initial=-1) + 1, terms.shape[1]))
    np.add.at(own, patient, terms)
    total = own.sum(axis=0, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        return Jackknife(float(statistic(total)[0]), statistic(total - own))


def jackknife_of_mean(values: Array, patient: Ints) -> Jackknife:
    """Return the jackknife of the mean over cases."""
    terms = np.column_stack([values, np.ones(len(values))])
    return jackknife_of_sums(lambda sums: sums[:, 0] / sums[:, 1], terms, patient)


def independent_difference(first: Estimate, second: Estimate) -> Estimate:
    """Return the difference of estimates from different patients. Zou and Donner's MOVER keeps their asymmetry."""
    difference = first.value - second.value
    below = math.hypot(first.value - first.low, second.high - second.value)
    above = math.hypot(first.high - first.value, second.value - second.low)
    return Estimate(difference, difference - below, difference + above)
