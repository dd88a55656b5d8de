"""What a check measures on a group of cases, and how that is judged against its bar."""

import math
from dataclasses import dataclass
from typing import Literal

from scipy import special

from mastos.core.arrays import Ints
from mastos.stats.intervals import Estimate, Z, defined
from mastos.validation.policy import Check
from mastos.validation.predictions import Predictions

Status = Literal["pass", "fail", "insufficient", "not_judged", "not_checked"]
ALL = "all"
FEWEST_A_SIDE = 10
FEWEST_TO_FAIL = 5
"""A group with fewer patients counts only in the pool: among many such groups, some look bad by chance."""
# An interval this many times narrower than the distance to the bar clears it four times in five.
_FOR_80_PERCENT_POWER = 1 + float(special.ndtri(0.8)) / Z
# Beyond this many times the present cohort, the figure only says that the estimate lies on the bar.
_MOST_GROWTH = 20


@dataclass(frozen=True)
class Measure:
    """One figure that a check measured on one group of cases, before any bar is applied."""

    title: str
    estimate: Estimate
    patients: int
    """The number of patients whom the figure says something about."""
    subject: str | None = None
    """The class, reader or cut-off, where a check measures several."""
    rarest_side: int | None = None
    """Patients on the smaller side of the rarest class measured."""
    optional: bool = False
    """Whether too few patients leave it unjudged, as for one of several readers or one side of a cut-off."""
    is_a_side: bool = False
    """Whether it is one side of a cut-off, which can hold the verdict back with only half of `min_patients`."""
    note: str = ""
    bar: tuple[float, float] | None = None
    """The bar, where it depends on what was measured and so replaces the check's."""

    def has_enough(self, min_patients: int) -> bool:
        """Return whether the figure rests on enough patients, in all and on each side of a class, to pass."""
        return self.patients >= min_patients and (self.rarest_side is None or self.rarest_side >= FEWEST_A_SIDE)

    def misses(self, bar: tuple[float, float]) -> bool:
        """Return whether the estimate itself lies outside the measure's own bar, or else outside this one."""
        low, high = self.bar or bar
        return self.estimate.value < low or self.estimate.value > high

    def clears(self, bar: tuple[float, float]) -> bool:
        """Return whether the whole interval lies within the measure's own bar, or else within this one."""
        low, high = self.bar or bar
        return low <= self.estimate.low and self.estimate.high <= high


@dataclass(frozen=True)
class Sample:
    """The cases that a check is to measure."""

    check: Check
    rows: Predictions
    """The group's external cases that have a prediction."""
    internal: Predictions
    is_subgroup: bool = False
    stratum: Ints | None = None
    """Each row's stratum, if cases are to be compared only with others of their own."""


@dataclass(frozen=True, kw_only=True)
class Result:
    """One line of a verdict: a figure with its interval, its bar and its status."""

    check: str
    group: str = ALL
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    patients: int
    status: Status
    title: str
    by: str | None = None
    subject: str | None = None
    at_least: float | None = None
    at_most: float | None = None
    more_patients: int | None = None
    """Roughly how many more would settle it, if they resembled these."""
    note: str = ""
    required: bool = True
    """If false, it can fail the model, but holds none back."""
    rarest_side: int | None = None
    """For a figure about a class, the patients on the side that limits it."""


def judge(
    check: str,
    measure: Measure,
    bar: tuple[float, float],
    min_patients: int,
    by: str | None = None,
    group: str = ALL,
    required: bool = True,
) -> Result:
    """Judge a measure against its bar. A measure on too few patients can fail, but cannot pass."""
    estimate, notes, bar = measure.estimate, [measure.note], measure.bar or bar
    needed = float(min_patients)
    if measure.patients < min_patients:
        notes.append(f"Fewer than {min_patients} patients.")
    if measure.rarest_side is not None and measure.rarest_side < FEWEST_A_SIDE:
        notes.append(f"Fewer than {FEWEST_A_SIDE} patients on one side of a class.")
        needed = max(needed, FEWEST_A_SIDE * max(measure.patients, 1) / max(measure.rarest_side, 0.5))

    status: Status
    if by and measure.patients < min(FEWEST_TO_FAIL, min_patients):
        status = "not_judged"
    elif estimate.high < bar[0] or estimate.low > bar[1]:
        status = "fail"
    elif measure.is_a_side and 2 * measure.patients >= min_patients and measure.misses(bar):
        status = "insufficient"
    elif not measure.has_enough(min_patients):
        status = "not_judged" if by or measure.optional else "insufficient"
    else:
        status = "pass" if measure.clears(bar) else "insufficient"
    if status == "insufficient" and not required:
        status = "not_judged"

    more = None
    # More patients like these would never bring a pass to an estimate that misses the bar.
    is_hopeless = measure.misses(bar) or (math.isnan(estimate.value) and measure.patients >= min_patients)
    if required and status in ("insufficient", "not_judged") and not is_hopeless:
        growth = _growth_to_settle(estimate, bar)
        total = max(needed, measure.patients * growth) if growth <= _MOST_GROWTH else 0
        more = math.ceil(total - measure.patients) if total > measure.patients else None
    return Result(
        check=check,
        group=group,
        estimate=defined(estimate.value),
        low=defined(estimate.low),
        high=defined(estimate.high),
        patients=measure.patients,
        status=status,
        title=measure.title,
        by=by,
        subject=measure.subject,
        at_least=defined(bar[0]),
        at_most=defined(bar[1]),
        more_patients=more,
        note=" ".join(filter(None, notes)),
        required=required,
        rarest_side=measure.rarest_side,
    )


def _growth_to_settle(estimate: Estimate, bar: tuple[float, float]) -> float:
    """Return the factor on the patients that would move the interval off each bar that it straddles."""
    growth = 0.0
    for limit in bar:
        if estimate.low <= limit <= estimate.high:
            reach = estimate.value - estimate.low if limit < estimate.value else estimate.high - estimate.value
            gap = abs(estimate.value - limit)
            growth = max(growth, (_FOR_80_PERCENT_POWER * reach / gap) ** 2 if gap > 1e-9 else math.inf)
    return growth
