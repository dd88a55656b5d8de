"""The search for the size at which a cohort is likely to pass.

The chance need not rise with the size: it drops where a site becomes large enough to be judged alone. So a coarse scan
goes over all sizes, one curve is fitted to every cohort so far, and further cohorts go where they settle the answer.
"""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from mastos.core.arrays import Bools
from mastos.stats.intervals import Z
from mastos.stats.power_curve import PowerCurve, fit_power_curve
from mastos.validation.planning.cohorts import Cohorts
from mastos.validation.planning.expectations import MOST_PATIENTS
from mastos.validation.planning.trials import Outcome, Trials
from mastos.validation.policy import Policy
from mastos.validation.results import Result

HOLDS_UP_TO = 1.25
"""The chance must hold up to this many times the planned size, so that a few more patients cannot spoil it."""
# Round numbers, each 2 to 5% above the last.
_MANTISSAS = (*range(100, 200, 5), *range(200, 400, 10), *range(400, 1000, 20))
_SIZES = sorted({round(m * scale) for m in _MANTISSAS for scale in (0.1, 1, 10)} | {MOST_PATIENTS})
_SCAN_RATIO, _MOST_STEPS_SCANNED, _FEWEST_A_SIZE = 1.5, 4, 4
# For each round, the standard errors that are added to the curve. Early rounds give doubtful sizes their chance. The
# last go by the answer's own rule, which takes one off, because too small a cohort is the worse mistake.
_ROUNDS, _CAUTIOUS = (1, 1, 0.5, 0, 0, 0, -0.5, -1, -1, -1), -1
_ROUNDS_FOR_DIPS, _MOST_EXTRA_ROUNDS = 2, 3
_COHORTS_A_ROUND, _WORK_A_ROUND = 100, 5000
_NEAR = 1.12


@dataclass(frozen=True)
class Point:
    """One size on the power curve."""

    patients: int
    chance: float
    """The chance of a pass, by the curve through all simulated cohorts."""
    low: float
    high: float
    cohorts: int
    """The cohorts that were simulated at just this size, which may be none."""
    passed: int
    held_back_by: str | None
    """The check that held most of those cohorts back, or for the planned size, most of those near it."""


@dataclass(frozen=True)
class Finding:
    """What the search found."""

    power: float
    planned: Point | None
    """The size that gives the power, or None if none does."""
    patients_low: int | None
    patients_high: int | None
    """The 95% range of the size that just gives the power. An end is None if it lies beyond the largest size."""
    curve: list[Point]
    dips: list[tuple[int, int | None]]
    """Pairs of larger sizes between which the chance is under the power again. With None, it never recovers."""
    obstacles: dict[str, float]
    """The share of cohorts that each check held back, the largest first: near the planned size, or at the largest."""
    obstacles_among: int
    at_largest: dict[str, Result]
    """A result of each check that held back a cohort of the largest size."""
    always_fails: list[str]
    """The overall checks that failed every cohort of the largest size, so that the model itself misses their bars."""
    simulated: int


class _Search:
    def __init__(self, cohorts: Cohorts, policy: Policy, power: float, seed: int, count: int | None) -> None:
        least = max(policy.min_patients, len(cohorts.sites), _SIZES[0])
        self.sizes = np.array([least, *(size for size in _SIZES if size > least)])
        judged_alone = [(cohorts.site_sizes(size) >= policy.min_patients).sum() for size in self.sizes.tolist()]
        self.stretch = np.concatenate([[0], np.cumsum(np.diff(judged_alone) != 0)])
        self.trials, self.power, self._count = Trials(cohorts, policy, seed), power, count
        self.shown = len(self.sizes)

    def at(self, index: int) -> list[Outcome]:
        return self.trials.outcomes.get(int(self.sizes[index]), [])

    def simulate(self, index: int, share: float = 1) -> list[Outcome]:
        """Add that share of a round of cohorts at one size. A round is smaller where each cohort costs more."""
        size, before = int(self.sizes[index]), len(self.at(index))
        done = self.trials.run(size, 0 if before else 1)
        full = self._count / len(_ROUNDS) if self._count else min(_COHORTS_A_ROUND, _WORK_A_ROUND / done[0].work)
        return self.trials.run(size, before + max(round(share * full), _FEWEST_A_SIZE) - len(done))

    def fit(self) -> PowerCurve:
        outcomes = [self.at(index) for index in range(len(self.sizes))]
        passed = np.array([sum(outcome.passed for outcome in own) for own in outcomes])
        return fit_power_curve(self.sizes, passed, np.array(list(map(len, outcomes))), self.stretch)

    def scan(self) -> None:
        """Go up through the sizes, until cohorts pass with every group judged, as those of the largest size do."""
        ends_well = all(outcome.passed for outcome in self.simulate(len(self.sizes) - 1, 0))
        coarse = np.unique(np.log(self.sizes / self.sizes[0]) // np.log(_SCAN_RATIO), return_index=True)[1]
        steps = np.flatnonzero(np.diff(self.stretch)) + 1
        steps = steps[np.linspace(0, len(steps) - 1, min(len(steps), _MOST_STEPS_SCANNED)).round().astype(int)]
        settled = 0
        for index in sorted({*coarse.tolist(), *steps.tolist()} - {len(self.sizes) - 1}):
            outcomes = self.simulate(index, 0)
            if any(outcome.passed for outcome in outcomes):
                outcomes = self.simulate(index, 0.08)
            is_settled = all(outcome.passed and outcome.judged_all for outcome in outcomes)
            settled = settled + 1 if is_settled else 0
            if ends_well and settled == 2:
                self.shown = index + 1
                return

    def window(self, index: int) -> slice:
        return slice(index, int(np.searchsorted(self.sizes, HOLDS_UP_TO * self.sizes[index], "right")))

    def first(self, curve: PowerCurve, errors: float) -> int | None:
        """Return the first size that reaches the power with that many standard errors added, and then holds it."""
        holds = curve.chance(max(errors, 0)) >= self.power
        reaching = np.flatnonzero(curve.chance(errors) >= self.power).tolist()
        return next((index for index in reaching if holds[self.window(index)].all()), None)

    def refine(self) -> None:
        for errors in _ROUNDS:
            curve = self.fit()
            candidates = (self.first(curve, own) for own in (errors, max(errors, 0), 1))
            if (index := next((own for own in candidates if own is not None), None)) is None:
                return
            doubtful = index + int(curve.chance(_CAUTIOUS)[self.window(index)].argmin())
            self.simulate(doubtful if curve.chance(_CAUTIOUS)[doubtful] < self.power else index)

    def look_for_dips(self) -> None:
        """Simulate past the answer: where a dip seems to end, or else where one is most likely."""
        for _ in range(_ROUNDS_FOR_DIPS):
            curve = self.fit()
            if (index := self.first(curve, _CAUTIOUS)) is None:
                return
            later = np.arange(self.window(index).stop, self.shown)
            if (under := later[curve.chance()[later] < self.power]).size:
                self.simulate(int(under[-1]), 0.5)
            elif (doubtful := later[curve.chance(_CAUTIOUS)[later] < self.power]).size:
                self.simulate(int(doubtful[curve.chance(_CAUTIOUS)[doubtful].argmin()]), 0.5)

    def answer(self) -> int | None:
        """Return the planned size, after making sure that it rests on cohorts of its own and not only on the curve."""
        for _ in range(_MOST_EXTRA_ROUNDS):
            index = self.first(self.fit(), _CAUTIOUS)
            if index is None or len(self.at(index)) > 3 * _FEWEST_A_SIZE:
                return index
            self.simulate(index, 0.4)
        return self.first(self.fit(), _CAUTIOUS)

    def near(self, index: int) -> list[Outcome]:
        is_near = np.abs(np.log(self.sizes / self.sizes[index])) <= np.log(_NEAR)
        own = np.flatnonzero(is_near & (self.stretch == self.stretch[index]))
        return [outcome for other in own.tolist() for outcome in self.at(other)] or self.simulate(index, 0.4)

    def dips(self, curve: PowerCurve, index: int) -> list[tuple[int, int | None]]:
        """Return each run of larger sizes under the power, if it lies more than a standard error under it."""
        under: Bools = curve.chance() < self.power
        under[:index], under[self.shown :] = False, False
        runs = np.flatnonzero(np.diff(under, prepend=False, append=False)).reshape(-1, 2)
        return [
            (int(self.sizes[start - 1]), int(self.sizes[stop]) if stop < len(self.sizes) else None)
            for start, stop in runs
            if (curve.chance(1)[start:stop] < self.power).any()
        ]

    def points(self, curve: PowerCurve) -> list[Point]:
        points = []
        for index, chances in enumerate(np.column_stack([curve.chance(errors) for errors in (0, -Z, Z)]).tolist()):
            (chance, low, high), own = chances, self.at(index)
            passed, hardest = sum(outcome.passed for outcome in own), next(iter(_obstacles(own)), None)
            points.append(Point(int(self.sizes[index]), chance, low, high, len(own), passed, hardest))
        return points


def _obstacles(outcomes: list[Outcome]) -> dict[str, float]:
    counts = Counter(name for outcome in outcomes for name in outcome.obstacles)
    return {name: count / len(outcomes) for name, count in counts.most_common()}


def _always_failing(outcomes: list[Outcome]) -> list[str]:
    failing = [[name for name, r in own.obstacles.items() if r.status == "fail" and not r.by] for own in outcomes]
    return [name for name in failing[0] if all(name in own for own in failing)]


def find_size(cohorts: Cohorts, policy: Policy, power: float, seed: int, count: int | None = None) -> Finding:
    """Return the smallest size at which the gate passes that share of the cohorts, with the curve around it.

    About `count` cohorts go into the search after its scan. By default that follows from what one of them costs.
    """
    search, index = _Search(cohorts, policy, power, seed, count), None
    search.scan()
    largest = len(search.sizes) - 1
    # A small cohort may pass a model that misses a bar, because it has too few cases to show that. That is no plan.
    if not (always_fails := _always_failing(search.at(largest))):
        search.refine()
        search.look_for_dips()
        index = search.answer()
        if index is None:
            search.simulate(largest)
    among = search.at(largest) if index is None else search.near(index)
    curve = search.fit()
    points, obstacles = search.points(curve), _obstacles(among)
    if index is not None:
        points[index] = replace(points[index], held_back_by=next(iter(obstacles), None))
    ends = [None if index is None else search.first(curve, errors) for errors in (Z, -Z)]
    low, high = (None if end is None else points[end].patients for end in ends)
    return Finding(
        power=power,
        planned=None if index is None else points[index],
        patients_low=low,
        patients_high=high,
        curve=points if index is None else points[: max(search.shown, search.window(index).stop)],
        dips=[] if index is None else search.dips(curve, index),
        obstacles=obstacles,
        obstacles_among=len(among),
        at_largest={name: result for outcome in search.at(largest) for name, result in outcome.obstacles.items()},
        always_fails=always_fails,
        simulated=sum(map(len, search.trials.outcomes.values())),
    )
