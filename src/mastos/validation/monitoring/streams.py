"""What is watched: for each stream, the cases that it counts, its test, and the figure that a person reads."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy
from scipy import special

from mastos.core.arrays import Bools, Floats, Ints
from mastos.stats import sequential
from mastos.stats.auroc import auroc
from mastos.stats.intervals import Estimate, jackknife_of_mean
from mastos.stats.proportions import proportion
from mastos.stats.ranks import pair_counts
from mastos.validation.agreement import readers_mean
from mastos.validation.monitoring.cases import Cases, as_numbers

Kind = Literal["input", "mix", "unanswered", "performance", "calibration"]
Unit = Literal["share", "points", "distance", "number"]
Test = Callable[[Ints, Ints, Ints], Floats]
"""From some cases, their steps and their strata to the p of a change at each start."""

RATES = {"input": 0.0075, "mix": 0.005, "unanswered": 0.005, "headline": 0.025, "truth": 0.006, "policy": 0.0015}
"""How the false-alarm rate is shared. The headline figure gets most, because a fall in it is the hardest to see."""
_LEADING_COMPONENTS, _PATIENTS_A_COMPONENT = 8, 4
# A class that is rarer than this weighs no more, or its few patients would drown the others.
_LEAST_SHARE = 0.1


@dataclass(frozen=True)
class Stream:
    """One thing that is watched for a change."""

    name: str
    title: str
    kind: Kind
    rate: float
    """Its part of the false-alarm rate, for all groups together."""
    among: Bools
    """The cases that it counts."""
    test: Test
    figure: Callable[[Ints, Ints], Estimate]
    """From some cases, and those that they are compared with, to the figure for the former."""
    unit: Unit = "number"
    is_headline: bool = False

    @property
    def is_a_distance(self) -> bool:
        """Whether its figure says how far some cases lie from others, and so is none for the baseline itself."""
        return self.unit == "distance"


def streams_of(cases: Cases) -> list[Stream]:
    """Return all that is watched of a classifier or a scorer."""
    own = _of_a_classifier(cases) if cases.table.classifies else _of_a_scorer(cases)
    return [*_of_the_input(cases), *_of_the_unanswered(cases), *own]


def _normal_scores(values: Floats) -> Floats:
    return special.ndtri(scipy.stats.rankdata(values) / (len(values) + 1))


def _rises(values: Floats | Bools, ranked: bool = False, or_falls: bool = False) -> Test:
    """Return the test of whether the cases' values rise. Those without a bound are `ranked`."""
    numbers = values.astype(float)

    def test(rows: Ints, step: Ints, stratum: Ints) -> Floats:
        own = _normal_scores(numbers[rows]) if ranked else numbers[rows]
        p = sequential.rise(own, step, stratum)
        return 2 * np.minimum(p, sequential.rise(-own, step, stratum)) if or_falls else p

    return test


def _share(hit: Bools) -> Callable[[Ints, Ints], Estimate]:
    return lambda rows, _: proportion(hit[rows], rows)


def _mean(values: Floats) -> Callable[[Ints, Ints], Estimate]:
    return lambda rows, _: jackknife_of_mean(values[rows], np.arange(len(rows))).interval()


def _of_the_input(cases: Cases) -> Iterator[Stream]:
    """A new scanner or stain mostly moves the leading components. A second test sees a shift in any of the others."""
    places, rate = cases.coordinates, RATES["input"] / 3
    is_placed = np.asarray(np.isfinite(places).all(axis=1))

    def moves(most: int) -> Test:
        return lambda rows, step, stratum: sequential.shift(
            places[rows, : min(most, max(len(rows) // _PATIENTS_A_COMPONENT, 1))], step, stratum
        )

    def distance(most: int) -> Callable[[Ints, Ints], Estimate]:
        return lambda rows, others: _distance(places[rows, :most], places[others, :most])

    if count := places.shape[1]:
        most = _LEADING_COMPONENTS
        yield Stream("input", "Shift of the input", "input", rate, is_placed, moves(most), distance(most), "distance")
    if count > _LEADING_COMPONENTS:
        title = "Shift in all components"
        yield Stream("input_in_full", title, "input", rate, is_placed, moves(count), distance(count), "distance")
    far = as_numbers(cases.table.frame[["unfamiliarity"]])[:, 0]

    def median(rows: Ints, _: Ints) -> Estimate:
        return Estimate(float(np.median(far[rows])))

    yield Stream("unfamiliarity", "Median unfamiliarity", "input", rate, np.isfinite(far), _rises(far, True), median)


def _distance(rows: Floats, others: Floats) -> Estimate:
    """Return how many standard deviations lie between two centres, less what chance alone would put there."""
    if min(len(rows), len(others)) < 2:
        return Estimate()
    own, theirs = rows.var(axis=0, ddof=1), others.var(axis=0, ddof=1)
    squares = (rows.mean(axis=0) - others.mean(axis=0)) ** 2 - own / len(rows) - theirs / len(others)
    pooled = (len(rows) * own + len(others) * theirs) / (len(rows) + len(others))
    return Estimate(float(np.sqrt(max((squares / np.maximum(pooled, 1e-12)).sum(), 0))))


def _of_the_unanswered(cases: Cases) -> Iterator[Stream]:
    table, rate = cases.table, RATES["unanswered"] / 3
    everyone, flagged = np.ones(len(table), dtype=bool), (table.frame["flags"] != "").to_numpy()
    for name, hit, among in (
        ("failed", table.failed & ~table.withheld, everyone),
        ("withheld", table.withheld, everyone),
        ("flagged", flagged, ~table.failed),
    ):
        yield Stream(name, f"Share {name}", "unanswered", rate, among, _rises(hit), _share(hit), "share")


def _of_a_classifier(cases: Cases) -> Iterator[Stream]:
    table, judged = cases.table, cases.is_judged
    truth, predicted, names = table.truth, table.predicted, table.names
    # With two classes, the second says all about the first.
    distinct = [1] if len(names) == 2 else list(range(len(names)))
    for index in distinct:
        called, name, rate = table.called == index, names[index], RATES["mix"] / len(distinct)
        test = _rises(called, or_falls=True)
        yield Stream(
            f"called.{name}", f"Share called {name}", "mix", rate, ~table.failed, test, _share(called), "share"
        )

    def misranks(rows: Ints, step: Ints, stratum: Ints) -> Floats:
        """Patients are compared within their true class, so that another mix of classes is no fall."""
        errors = np.sum([_misranking(truth[rows, k], predicted[rows, k]) for k in distinct], axis=0)
        return sequential.rise(errors, step, stratum * len(names) + truth[rows].argmax(axis=1))

    def area(rows: Ints, _: Ints) -> Estimate:
        present = [k for k in distinct if 0 < truth[rows, k].sum() < len(rows)]
        return auroc(truth[rows][:, present], predicted[rows][:, present], rows)

    yield Stream("auroc", "AUROC", "performance", RATES["headline"], judged, misranks, area, is_headline=True)
    rate = RATES["truth"] / (len(names) + len(distinct) + 2)
    for index, name in enumerate(names):
        right, among, title = table.called == index, judged & truth[:, index], f"Sensitivity for {name}"
        yield Stream(f"sensitivity.{name}", title, "performance", rate, among, _rises(~right), _share(right), "share")
    for index in distinct:
        gap, title = predicted[:, index] - truth[:, index], f"Calibration-in-the-large for {names[index]}"
        test = _rises(gap, or_falls=True)
        yield Stream(f"calibration_in_the_large.{names[index]}", title, "calibration", rate, judged, test, _mean(gap))
    gap = predicted.max(axis=1) - truth[np.arange(len(table)), predicted.argmax(axis=1)]
    yield Stream("overconfidence", "Overconfidence", "calibration", rate, judged, _rises(gap), _mean(gap))
    if table.sets is not None:
        holds, among = np.asarray((table.sets & truth).any(axis=1)), judged & table.sets.any(axis=1)
        title = "Coverage of prediction sets"
        yield Stream("set_coverage", title, "calibration", rate, among, _rises(~holds), _share(holds), "share")


def _misranking(positive: Bools, score: Floats) -> Floats:
    """Return each case's part in what the AUROC lacks of 1: the share of the other side that it is misranked with."""
    ordered, pairs = pair_counts(positive, score)
    side = np.where(positive, positive.mean(), 1 - positive.mean())
    return (pairs - ordered) / np.maximum(pairs, 1) / np.maximum(side, _LEAST_SHARE)


def _of_a_scorer(cases: Cases) -> Iterator[Stream]:
    table, judged = cases.table, cases.is_judged
    score, readers = table.predicted[:, 0], readers_mean(table)
    test = _rises(score, ranked=True, or_falls=True)
    yield Stream("score", "Mean score", "mix", RATES["mix"], ~table.failed, test, _mean(score), "points")

    # The mean of several readers lies nearer to any scorer than one reader does, and later cases often have only one.
    # So each case is held against one of its readers, who take turns.
    is_rated, one = np.isfinite(table.truth), np.full(len(table), np.nan)
    turn = np.arange(len(table)) % np.maximum(is_rated.sum(axis=1), 1)
    chosen = is_rated & (is_rated.cumsum(axis=1) == turn[:, None] + 1)
    one[chosen.any(axis=1)] = table.truth[chosen]
    error, distance = score - readers, np.abs(score - one)
    # Errors are larger near 50%. On this scale they are alike, so that another mix of scores is no fall.
    even = np.abs(np.arcsin(np.sqrt(score / 100)) - np.arcsin(np.sqrt(one / 100)))
    test, title = _rises(even, ranked=True), "Mean distance from a reader"
    yield Stream("error", title, "performance", RATES["headline"], judged, test, _mean(distance), "points", True)
    test = _rises(error, ranked=True, or_falls=True)
    yield Stream("bias", "Bias", "performance", RATES["truth"], judged, test, _mean(error), "points")
