"""Measures of a classifier: of its ranking, its calls, its probabilities and its prediction sets."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from mastos.cohort.names import key
from mastos.core.arrays import Bools, Ints
from mastos.core.errors import bad_input
from mastos.stats import calibration
from mastos.stats.auroc import auroc, in_some_pair, patients_a_side
from mastos.stats.intervals import Estimate, independent_difference, jackknife_of_mean
from mastos.stats.proportions import balanced_accuracy, proportion
from mastos.validation.policy import PAIRS
from mastos.validation.predictions import Predictions
from mastos.validation.results import FEWEST_A_SIDE, Measure, Sample


def _classes(sample: Sample) -> list[int]:
    """Return the index of the class that the check names, or else of every class."""
    names, wanted = [key(name) for name in sample.rows.names], sample.check.class_
    if wanted in (None, "each"):
        return list(range(len(names)))
    if key(str(wanted)) not in names:
        expected = f"the policy's `class` among {', '.join(sample.rows.names)}"
        raise bad_input(expected, repr(wanted), "Correct the policy.", sample.rows.path)
    return [names.index(key(str(wanted)))]


def rarest_sides(rows: Predictions, stratum: Ints | None = None) -> list[int]:
    """Return for each class the patients on its smaller side: those with the class, or those without it."""
    return [min(patients_a_side(positive, rows.patient, stratum)) for positive in rows.truth.T]


def _patients(rows: Predictions, chosen: Bools) -> int:
    return len(np.unique(rows.patient[chosen]))


def averaged_classes(rows: Predictions, sides: list[int], is_subgroup: bool) -> tuple[list[int], int, str]:
    """Return the classes that a mean over classes takes in, their rarest side, and a note on the others."""
    everyone = range(len(sides))
    common = [k for k in everyone if sides[k] >= FEWEST_A_SIDE] if is_subgroup else []
    kept = common or [k for k in everyone if sides[k] > 0]
    left_out = ", ".join(f"{rows.names[k]} ({sides[k]})" for k in everyone if k not in kept)
    note = f"Leaves out, for too few patients a side: {left_out}." if left_out and kept else ""
    counted = kept if is_subgroup else everyone
    return kept, min((sides[k] for k in counted), default=0), note


def _aurocs_wanted(sample: Sample) -> list[tuple[str | None, list[int], int, str]]:
    """Return for each AUROC its subject, the classes to average, their rarest side and a note."""
    sides = rarest_sides(sample.rows, sample.stratum)
    if sample.check.class_:
        return [(sample.rows.names[k], [k], sides[k], "") for k in _classes(sample)]
    return [(None, *averaged_classes(sample.rows, sides, sample.is_subgroup))]


def macro_auroc(rows: Predictions, classes: list[int], stratum: Ints | None = None) -> Estimate:
    """Return the mean AUROC of the classes with these indices, each against the rest."""
    if len(classes) == len(rows.names) == 2:
        # The two classes' AUROCs are one figure, not two pieces of evidence.
        classes = [1]
    return auroc(rows.truth[:, classes], rows.predicted[:, classes], rows.patient, stratum)


def _auroc_of_pairs(sample: Sample, title: str) -> Iterator[Measure]:
    """Measure each pair of classes, since two that cannot be told apart may both look good against the rest."""
    rows = sample.rows
    for first, second in combinations(range(len(rows.names)), 2):
        own = rows.truth[:, [first, second]].any(axis=1)
        positive, patient = rows.truth[own, first], rows.patient[own]
        pair = rows.predicted[own][:, [first, second]] + 1e-12
        stratum = None if sample.stratum is None else sample.stratum[own]
        estimate = auroc(positive, pair[:, 0] / pair.sum(axis=1), patient, stratum)
        subject = f"{rows.names[first]} against {rows.names[second]}"
        yield Measure(title, estimate, rows.patients, subject, min(patients_a_side(positive, patient, stratum)))


def _auroc(sample: Sample) -> list[Measure]:
    rows, stratum, within = sample.rows, sample.stratum, sample.check.within
    title, measures = f"AUROC within {within}" if within else "AUROC", []
    if sample.check.class_ == PAIRS:
        return list(_auroc_of_pairs(sample, title))
    for subject, classes, rarest, note in _aurocs_wanted(sample):
        patients = rows.patients
        if stratum is not None and classes:
            patients = _patients(rows, np.any([in_some_pair(rows.truth[:, k], stratum) for k in classes], axis=0))
        measures.append(Measure(title, macro_auroc(rows, classes, stratum), patients, subject, rarest, note=note))
    return measures


def _auroc_drop(sample: Sample) -> list[Measure]:
    rows, internal, measures = sample.rows, sample.internal, []
    for subject, classes, rarest, note in _aurocs_wanted(sample):
        drop = independent_difference(macro_auroc(internal, classes), macro_auroc(rows, classes, sample.stratum))
        note = note if len(internal) else "The table has no internal rows."
        measures.append(Measure("Drop from internal AUROC", drop, rows.patients, subject, rarest, note=note))
    return measures


def _balanced_accuracy(sample: Sample) -> list[Measure]:
    """Measure over every class that is present, however rare. Otherwise one call for all could beat chance."""
    rows, notes = sample.rows, []
    rarest, present = averaged_classes(rows, rarest_sides(rows), sample.is_subgroup)[1], rows.truth.any(axis=0)
    estimate, right = Estimate(), rows.truth[np.arange(len(rows)), rows.called]
    if present.sum() > 1:
        estimate = balanced_accuracy(rows.truth[:, present], right, rows.patient)
    if len(rows) > 1 and np.ptp(rows.called) == 0:
        notes.append(f"All {len(rows)} cases are called {rows.names[rows.called[0]]}.")
    if len(rows) and not present.all():
        notes.append(f"No case is {' or '.join(np.array(rows.names)[~present])}.")
    bar = sample.check.bar(max(int(present.sum()), 2))
    return [Measure("Balanced accuracy", estimate, rows.patients, None, rarest, note=" ".join(notes), bar=bar)]


def _called(sample: Sample, index: int) -> Bools:
    """Return which cases count as called the class: by the check's own threshold, or else by the model's calls."""
    if sample.check.threshold is None:
        return sample.rows.called == index
    return sample.rows.predicted[:, index] >= sample.check.threshold


def _rate(sample: Sample) -> list[Measure]:
    rows, check, measures = sample.rows, sample.check, []
    for index in _classes(sample):
        name, positive, called = rows.names[index], rows.truth[:, index], _called(sample, index)
        title, among, said = {
            "sensitivity": ("Sensitivity", positive, f"{name} cases are called so"),
            "specificity": ("Specificity", ~positive, f"other cases are not called {name}"),
            "ppv": ("Positive predictive value", called, f"cases called {name} are so"),
            "npv": ("Negative predictive value", ~called, f"cases not called {name} are of another class"),
        }[check.check]
        right = (called == positive)[among]
        note = f"{right.sum()} of {len(right)} {said}"
        note += "." if check.threshold is None else f", at a probability of {check.threshold:g}."
        estimate, bar = proportion(right, rows.patient[among]), check.bar(len(rows.names))
        measures.append(Measure(title, estimate, rows.patients, name, _patients(rows, among), note=note, bar=bar))
    return measures


def _net_benefit(sample: Sample) -> list[Measure]:
    """Measure net benefit, which must clear the policy's bar and also exceed that of acting on every case."""
    rows, sides, threshold, measures = sample.rows, rarest_sides(sample.rows), sample.check.threshold, []
    assert threshold is not None
    for index in _classes(sample):
        positive, called = rows.truth[:, index], _called(sample, index)
        over_none, over_all = calibration.net_benefit(positive, called, threshold, rows.patient)
        about, title = (rows.patients, rows.names[index], sides[index]), f"Net benefit at a risk of {threshold:g}"
        measures.append(Measure(title, over_none, *about))
        measures.append(Measure(f"{title}, over acting on all", over_all, *about, bar=(0, math.inf)))
    return measures


def _class_by_class(sample: Sample) -> list[Measure]:
    """Measure the calibration of each class. Two classes have one figure between them."""
    rows, sides, measures = sample.rows, rarest_sides(sample.rows), []
    one_figure = len(rows.names) == 2 and sample.check.class_ is None
    for index in [1] if one_figure else _classes(sample):
        positive, probability, name = rows.truth[:, index], rows.predicted[:, index], rows.names[index]
        if sample.check.check == "calibration_slope":
            slope = calibration.calibration_slope(positive, probability, rows.patient)
            subject = None if one_figure else name
            measures.append(Measure("Calibration slope", slope, rows.patients, subject, sides[index]))
        else:
            gap = calibration.calibration_in_the_large(positive, probability, rows.patient)
            note = f"It expects {probability.mean():.0%} of cases, and {positive.mean():.0%} are." if len(rows) else ""
            measures.append(Measure("Calibration-in-the-large", gap, rows.patients, name, note=note))
    return measures


def _overconfidence(sample: Sample) -> list[Measure]:
    rows, note = sample.rows, ""
    gap = calibration.overconfidence(rows.truth, rows.predicted, rows.patient)
    if len(rows):
        claimed = rows.predicted.max(axis=1).mean()
        note = f"The most probable class is given {claimed:.0%} on average, and is true in {claimed - gap.value:.0%}."
    return [Measure("Overconfidence", gap, rows.patients, note=note)]


def _brier(sample: Sample) -> list[Measure]:
    rows = sample.rows
    return [Measure("Brier score", calibration.brier(rows.truth, rows.predicted, rows.patient), rows.patients)]


def _sets(sample: Sample) -> Bools:
    """Return the cases' prediction sets, which are empty in a group that has none."""
    rows = sample.rows
    return np.zeros_like(rows.truth) if rows.sets is None else rows.sets


def _set_coverage(sample: Sample) -> list[Measure]:
    rows, title, measures = sample.rows, "Coverage of prediction sets", []
    covered = _sets(sample)[rows.truth]
    if sample.check.class_ is None:
        note = f"{covered.sum()} of {len(rows)} sets hold the true class."
        return [Measure(title, proportion(covered, rows.patient), rows.patients, note=note)]
    for index in _classes(sample):
        name, among = rows.names[index], rows.truth[:, index]
        note = f"{covered[among].sum()} of {among.sum()} {name} cases have it in their set."
        estimate = proportion(covered[among], rows.patient[among])
        measures.append(Measure(title, estimate, rows.patients, name, _patients(rows, among), note=note))
    return measures


def _set_size(sample: Sample) -> list[Measure]:
    rows = sample.rows
    mean = jackknife_of_mean(_sets(sample).sum(axis=1), rows.patient).interval() if len(rows) else Estimate()
    return [Measure("Classes in a prediction set", mean, rows.patients)]


def _single_class(sample: Sample) -> list[Measure]:
    """Measure how often a prediction set holds just one class, or how often that class is then right."""
    rows, sets = sample.rows, _sets(sample)
    single = sets.sum(axis=1) == 1
    if sample.check.check == "single_class_share":
        return [Measure("Share of sets with one class", proportion(single, rows.patient), rows.patients)]
    right = sets[rows.truth][single]
    title, note = "Accuracy of sets with one class", f"{right.sum()} of {len(right)} are right."
    estimate = proportion(right, rows.patient[single])
    return [Measure(title, estimate, rows.patients, None, _patients(rows, single), note=note)]


MEASURERS = {
    "auroc": _auroc,
    "auroc_drop": _auroc_drop,
    "balanced_accuracy": _balanced_accuracy,
    **dict.fromkeys(("sensitivity", "specificity", "ppv", "npv"), _rate),
    "net_benefit": _net_benefit,
    "calibration_in_the_large": _class_by_class,
    "overconfidence": _overconfidence,
    "calibration_slope": _class_by_class,
    "brier": _brier,
    "set_coverage": _set_coverage,
    "set_size": _set_size,
    **dict.fromkeys(("single_class_share", "single_class_accuracy"), _single_class),
}
