"""How features are filled in, ranked and scaled before a classifier sees them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mastos.core.arrays import Floats


def ranks_among(features: Floats, quantiles: Floats) -> Floats:
    """Return each value's place among its feature's `quantiles`, from 0 for the first to one less than their number.

    Places are read from both ends, so that tied values get the middle of theirs. An empty value stays empty.
    """
    ranks, places = np.empty(features.shape), np.arange(quantiles.shape[1], dtype=float)
    for index, (values, own) in enumerate(zip(features.T, quantiles, strict=True)):
        ranks[:, index] = np.interp(values, own, places) + np.interp(-values, -own[::-1], places[::-1])
    return ranks / 2


@dataclass(frozen=True)
class Scaling:
    """Calling it fills in empty features, turns them into ranks if it has quantiles, and then centres and scales."""

    fill: Floats
    quantiles: Floats
    """Features × levels. With no levels, the features keep their own scale."""
    centre: Floats
    scale: Floats

    @classmethod
    def plain(cls, fill: Floats, quantiles: Floats | None = None) -> Self:
        """Return the scaling that neither centres nor scales."""
        levels = np.empty((len(fill), 0)) if quantiles is None else quantiles
        return cls(fill, levels, np.zeros(len(fill)), np.ones(len(fill)))

    def standardising(self, features: Floats) -> Self:
        """Return the scaling that gives these rows a mean of 0 and a standard deviation of 1."""
        values = self._unscaled(features)
        return replace(self, centre=values.mean(axis=0), scale=np.where(np.ptp(values, axis=0), values.std(axis=0), 1))

    def __call__(self, features: Floats) -> Floats:
        return (self._unscaled(features) - self.centre) / self.scale

    def _unscaled(self, features: Floats) -> Floats:
        filled = np.where(np.isnan(features), self.fill, features)
        if not (levels := self.quantiles.shape[1]):
            return filled
        ends = [filled <= self.quantiles[:, 0], filled >= self.quantiles[:, -1]]
        return np.select(ends, [0, levels - 1], ranks_among(filled, self.quantiles))
