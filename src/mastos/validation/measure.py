"""What a check measures on one group of cases, before any bar is applied."""

from collections.abc import Callable
from dataclasses import dataclass

from mastos.stats.intervals import Estimate
from mastos.validation.policy import Check
from mastos.validation.predictions import Predictions

FEWEST_A_SIDE = 10


@dataclass(frozen=True)
class Measure:
    title: str
    estimate: Estimate
    patients: int
    subject: str | None = None
    """The class, reader or cut-off, where a check measures several."""
    rarest_side: int | None = None
    """Patients on the smaller side of the rarest class measured."""
    optional: bool = False
    """One of several readers: with too few patients it is left unjudged, like a small group."""
    note: str = ""


@dataclass(frozen=True)
class Question:
    check: Check
    rows: Predictions
    """The group's external cases that have a prediction."""
    internal: Predictions
    is_subgroup: bool = False


Measurer = Callable[[Question], list[Measure]]
