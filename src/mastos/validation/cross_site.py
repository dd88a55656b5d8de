"""How a kind of classifier travels between cohorts. It trains throwaway models, and feeds no gated one."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any

import numpy as np
import scipy

from mastos.cohort.split import FEWEST_PATIENTS_A_CLASS
from mastos.core.arrays import Array, Bools, Floats, Ints
from mastos.core.workers import Work, run_each
from mastos.stats.auroc import auroc, auroc_jackknife, auroc_value, patients_a_side
from mastos.stats.folds import assign_folds
from mastos.stats.intervals import Jackknife, defined
from mastos.stats.ranks import codes

FORMAT_VERSION = 1
FOLDS = 5
MERGED = "all merged"
FitPredict = Callable[[tuple[Ints, Ints]], Floats]
"""Train on the first rows, and give class probabilities for the second."""


@dataclass(frozen=True)
class Cohorts:
    """The cases of a cross-site study: each one's class index, patient and cohort, and the names of the classes."""

    labels: Ints
    patients: Array
    cohort: Array
    classes: tuple[str, ...]

    @property
    def truth(self) -> Bools:
        """Whether each case is of each class, as cases × classes."""
        return np.eye(len(self.classes), dtype=bool)[self.labels]

    def can_train(self, rows: Bools) -> bool:
        """Return whether the rows hold enough patients of every class to train on."""
        return all(len(set(self.patients[rows & is_class])) >= FEWEST_PATIENTS_A_CLASS for is_class in self.truth.T)

    def measurable(self, rows: Bools, stratum: Ints | None = None, fewest: int = 1) -> list[int]:
        """Return the classes that have `fewest` patients on each side. Two classes have one AUROC between them."""
        patient, own = codes(self.patients[rows]), None if stratum is None else stratum[rows]
        offered = range(len(self.classes)) if len(self.classes) > 2 else [1]
        return [k for k in offered if min(patients_a_side(self.truth[rows, k], patient, own)) >= fewest]


def cross_site_study(cases: Cohorts, fit_predict: FitPredict, seed: int, work: Work = "plain") -> dict[str, Any]:
    """Train on each cohort and on all, test on each, leave each out in turn, and return the figures for JSON."""
    members = {str(name): cases.cohort == name for name in np.unique(cases.cohort)}
    sets = members | ({MERGED: np.ones(len(cases.labels), dtype=bool)} if len(members) > 1 else {})
    fold = assign_folds(codes(cases.cohort) * len(cases.classes) + cases.labels, cases.patients, FOLDS, seed)
    predicted = {name: np.empty(cases.truth.shape) for name, rows in sets.items() if cases.can_train(rows)}
    # A person may appear at two sites under two IDs, so leaving a site out leaves its people out.
    others = {name: ~np.isin(cases.patients, cases.patients[rows]) for name, rows in members.items()}
    left_out = [name for name in members if cases.can_train(others[name])]

    folded = [(name, fold == held) for name in predicted for held in np.unique(fold)]
    jobs = [(sets[name] & ~held, held) for name, held in folded] + [(others[n], members[n]) for n in left_out]
    indices = [(np.flatnonzero(training), np.flatnonzero(test)) for training, test in jobs]
    results = run_each(fit_predict, indices, "cross-site models", work)
    for (name, held), probabilities in zip(folded, results, strict=False):
        predicted[name][held] = probabilities
    alone = dict(zip(left_out, results[len(folded) :], strict=True))

    matrix = {
        train: {test: _cell(cases, probabilities, rows, fold) for test, rows in sets.items()}
        for train, probabilities in predicted.items()
    }
    return {
        "format_version": FORMAT_VERSION,
        "patients": {name: len(set(cases.patients[rows])) for name, rows in sets.items()},
        "matrix": matrix,
        "comparisons": [c for test in sets for c in _comparisons(cases, test, sets[test], fold, predicted, matrix)],
        "leave_one_out": {name: _left_out(cases, rows, alone.get(name)) for name, rows in members.items()},
    }


def _cell(cases: Cohorts, probabilities: Floats, rows: Bools, fold: Ints) -> dict[str, Any]:
    areas, partial = [], False
    for held in (rows & (fold == number) for number in range(FOLDS)):
        classes = cases.measurable(held)
        partial |= len(classes) < (len(cases.classes) if len(cases.classes) > 2 else 1)
        if classes:
            areas.append(float(np.mean([auroc_value(cases.truth[held, k], probabilities[held, k]) for k in classes])))
    mean, sd = (float(np.mean(areas)), float(np.std(areas, ddof=1))) if len(areas) > 1 else (None, None)
    return {"mean": mean, "sd": sd, "folds": areas, "partial": partial}


def _comparisons(
    cases: Cohorts, test: str, rows: Bools, fold: Ints, predicted: Mapping[str, Floats], matrix: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Compare each pair of training cohorts on one test cohort, pairing cases only within their own fold."""
    classes = cases.measurable(rows, fold, fewest=FEWEST_PATIENTS_A_CLASS)
    if not classes:
        return
    patient = codes(cases.patients[rows])
    areas: dict[str, Jackknife] = {
        train: auroc_jackknife(cases.truth[rows][:, classes], probabilities[rows][:, classes], patient, fold[rows])
        for train, probabilities in predicted.items()
    }
    for first, second in combinations(predicted, 2):
        difference = areas[first] - areas[second]
        by_folds = scipy.stats.mannwhitneyu(matrix[first][test]["folds"], matrix[second][test]["folds"])
        figures = asdict(difference.interval()) | {"paired_p": difference.p_value(), "mann_whitney_p": by_folds.pvalue}
        yield {"test": test, "first": first, "second": second} | {k: defined(v) for k, v in figures.items()}


def _left_out(cases: Cohorts, rows: Bools, probabilities: Floats | None) -> dict[str, Any]:
    classes = cases.measurable(rows)
    if probabilities is None or not classes:
        reason = "The other cohorts are too small to train on." if probabilities is None else "It has one class only."
        return {"value": None, "low": None, "high": None, "note": reason}
    estimate = auroc(cases.truth[rows][:, classes], probabilities[:, classes], cases.patients[rows])
    absent = [name for index, name in enumerate(cases.classes) if index not in cases.labels[rows]]
    note = f"Leaves out {', '.join(absent)}." if absent else ""
    return {key: defined(value) for key, value in asdict(estimate).items()} | {"note": note}
