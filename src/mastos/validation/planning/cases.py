"""What every source of simulated cases gives."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import scipy

from mastos.core.arrays import Array, Floats, Ints

Random = np.random.Generator


@dataclass(frozen=True)
class Cases:
    """Simulated cases, with `predicted` and `truth` as in a predictions table."""

    patient: Ints
    """The number of each case's patient, from 0."""
    predicted: Floats
    truth: Array
    columns: dict[str, Array] = field(default_factory=dict)
    """Further columns of the table, as text."""


class Source(Protocol):
    """A model and its patients, from which any number of cases can be drawn."""

    @property
    def names(self) -> tuple[str, ...]:
        """The classes, or the readers."""

    def draw(self, random: Random, site: Ints) -> Cases:
        """Return the cases of new patients, of whom `site` gives each one's site, numbered from 0."""

    def assumptions(self) -> list[str]:
        """Return what the cases take for granted, as sentences."""


def population(dimensions: int, count: int) -> Floats:
    """Return standard normal points that are spread more evenly than random ones, and are always the same.

    Figures of a whole population are computed on these, so that they carry next to no error of simulation.
    """
    return scipy.stats.qmc.MultivariateNormalQMC(np.zeros(dimensions), rng=np.random.default_rng(0)).random(count)


def in_percent(shares: Iterable[float], names: Iterable[str] | None = None) -> str:
    """Return shares as a list in words, each after its name if there are names."""
    said = [f"{100 * share:.3g}%" for share in shares]
    return ", ".join(said if names is None else (f"{name} ({own})" for name, own in zip(names, said, strict=True)))
