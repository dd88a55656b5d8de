"""The predictions table: reading it, and refusing one that cannot be judged."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from mastos.cohort.cases import class_labels, is_synthetic
from mastos.cohort.consistency import one_site_a_patient, one_spelling, with_site
from mastos.cohort.grades import classes_by_grade, read_grade
from mastos.cohort.names import key
from mastos.cohort.scores import fractions_at_a_site, outside, percentages, readers_in_columns
from mastos.cohort.settings import IN_A_SET
from mastos.cohort.tables import ID_COLUMNS, Table, read_table
from mastos.core.arrays import Array, Bools, Floats, Ints
from mastos.core.errors import Problem, bad_input, raise_all
from mastos.stats.ranks import codes
from mastos.validation.identity import CopiedRatings, file_hashes, people, without_copied_ratings

# Leaves room for probabilities that were rounded to two decimals.
_SUM_SLACK = 0.025
_PROBABILITY = re.compile(r"prob(?:ability)?(?:[_ ](?:of[_ ])?(\w.*))?", re.IGNORECASE)
_POSITIVE_AND_NEGATIVE = (("1", "0"), ("true", "false"), ("yes", "no"), ("pos", "neg"), ("positive", "negative"))
_SURELY_PERCENT, _MOSTLY_FRACTIONS = 10, 0.8
CALLS, SETS = "predicted", "prediction_set"
_OTHER_NAMES_FOR_CALLS = ("predicted_class", "predicted_label", "prediction", "pred", "y_pred", "call")
EMPTY = "(empty)"


@dataclass(frozen=True)
class Predictions:
    """Cases with what was predicted and what is true, for a classifier or a scorer."""

    path: Path
    frame: pd.DataFrame
    """The table's text, with `cohort` and `file_sha256` filled in."""
    names: tuple[str, ...]
    """The classes, or the readers."""
    predicted: Floats
    """Cases × classes, or cases × 1 for a score. NaN where the case failed."""
    truth: Array
    """Cases × names: whether it is the class, or the reader's score (NaN if not rated)."""
    person: Ints
    """Rows of one patient share a number, and so do rows that are copies of each other."""
    copied_readers: tuple[CopiedRatings, ...] = ()
    """Ratings that repeat the model's scores. `truth` has NaN in their place."""

    def __len__(self) -> int:
        return len(self.frame)

    def take(self, rows: Bools | Ints) -> "Predictions":
        """Return the rows that a mask or an array of indices selects."""
        predicted, truth, person = self.predicted[rows], self.truth[rows], self.person[rows]
        return replace(self, frame=self.frame.iloc[rows], predicted=predicted, truth=truth, person=person)

    @property
    def classifies(self) -> bool:
        """Whether the table is a classifier's, and not a scorer's."""
        return bool(self.truth.dtype == bool)

    @property
    def failed(self) -> Bools:
        """Which cases have no prediction."""
        return np.isnan(self.predicted[:, 0])

    @property
    def states_calls(self) -> bool:
        """Whether a classifier's table says which class it calls each case."""
        return self.classifies and CALLS in self.frame and bool((self.frame[CALLS].to_numpy() != "").any())

    @cached_property
    def called(self) -> Ints:
        """The index of each scored case's class in the column `predicted`, or else of its most probable one."""
        if self.states_calls:
            index = {name: number for number, name in enumerate(self.names)}
            return np.array([index.get(call, -1) for call in self.frame[CALLS].tolist()], dtype=np.intp)
        return self.predicted.argmax(axis=1)

    @property
    def withheld(self) -> Bools:
        """Which of the cases without a prediction the model says that it withheld."""
        if "status" not in self.frame:
            return np.zeros(len(self), dtype=bool)
        return self.failed & (self.frame["status"].to_numpy() == "withheld")

    @cached_property
    def sets(self) -> Bools | None:
        """Cases × classes: whether the class is in the prediction set. None unless that column holds sets of them."""
        cells = self.frame.reindex(columns=[SETS], fill_value="")[SETS]
        members = {cell: {key(name) for name in cell.split(IN_A_SET) if name.strip()} for cell in cells.unique()}
        named, classes = set().union(*members.values()), [key(name) for name in self.names]
        if not (self.classifies and named and named <= set(classes)):
            return None
        return np.array([[name in members[cell] for name in classes] for cell in cells])

    @cached_property
    def patient(self) -> Ints:
        """Each row's `person`, numbered from 0 without gaps."""
        return codes(self.person)

    @cached_property
    def patients(self) -> int:
        """The number of distinct patients."""
        return int(self.patient.max(initial=-1)) + 1

    @cached_property
    def scored(self) -> "Predictions":
        """The cases that have a prediction."""
        return self.take(~self.failed) if self.failed.any() else self

    @cached_property
    def rated(self) -> "Predictions":
        """The cases whose truth is known: all of a classifier's, and those that some reader scored."""
        known = np.flatnonzero(np.isfinite(self.truth).any(axis=1))
        return self if len(known) == len(self) else self.take(known)

    @cached_property
    def external(self) -> "Predictions":
        """The held-out cases."""
        return self.take((self.frame["cohort"] != "internal").to_numpy())

    @cached_property
    def internal(self) -> "Predictions":
        """The development cases, which were predicted out-of-fold."""
        return self.take((self.frame["cohort"] == "internal").to_numpy())

    def column(self, name: str) -> Array:
        """Return a column's text, with `EMPTY` for an empty cell."""
        cells = self.frame[name].to_numpy(str)
        return np.where(cells == "", EMPTY, cells)

    def groups(self, column: str) -> dict[str, "Predictions"]:
        """Return the cases under each value of a column."""
        if column not in self._groups:
            values = self.column(column)
            members = pd.Series(values).groupby(values).indices
            self._groups[column] = {str(name): self.take(rows) for name, rows in members.items()}
        return self._groups[column]

    @cached_property
    def _groups(self) -> dict[str, dict[str, "Predictions"]]:
        """The cache of `groups`, since a policy divides the cases by site again and again."""
        return {}


def read_predictions(path: Path, patient_ids_per_site: bool = False, groups: tuple[str, ...] = ()) -> Predictions:
    """Read a predictions table, or raise InputError with every fault. It must have the columns in `groups`."""
    return predictions_in(read_table(path, ID_COLUMNS), patient_ids_per_site, groups)


def predictions_in(table: Table, patient_ids_per_site: bool = False, groups: tuple[str, ...] = ()) -> Predictions:
    """Return the predictions in a table that has been read, and perhaps cut down to some of its rows."""
    table, path = _with_class_columns(table), table.path
    has_classes = "label" in table.frame and any(column.startswith("p_") for column in table.frame)
    if not has_classes:
        table = readers_in_columns(table, has_model_score=True)
    problems = table.missing_columns(groups, "The policy groups by it. Add the column, or correct the policy.")
    for column in ID_COLUMNS:
        problems += table.problems(table.frame[column][table.frame[column] == ""], column, "an ID", "Fill it in.")
    if patient_ids_per_site:
        ids = {column: with_site(table.frame, column) for column in ("case_id", "patient_id")}
        table = replace(table, frame=table.frame.assign(**ids))
    cases = table.frame["case_id"]
    remedy = "Give one prediction a case: combine its views, and remove copies."
    problems += table.problems(cases[cases.duplicated(keep=False) & (cases != "")], "case_id", "each case once", remedy)
    # IDs often hold the site's name, and are mended with it.
    problems += list(one_spelling(table, "site")) or one_spelling(table, "patient_id")
    for column in groups:
        problems += one_spelling(table, column) if column in table.frame and column != "cohort" else []

    cohort = table.frame["cohort"].str.casefold() if "cohort" in table.frame else "external"
    frame = table.frame.assign(cohort=cohort, synthetic=is_synthetic(table, problems).map({True: "true", False: ""}))
    unknown = ~frame["cohort"].isin(["internal", "external"])
    remedy = "Mark out-of-fold rows internal, and held-out rows external."
    problems += table.problems(table.text("cohort")[unknown], "cohort", "internal or external", remedy)
    # A patient on both sides is leakage, which the verdict reports.
    setting = "`patient_ids_per_site: true` in the policy"
    for side in ("internal", "external"):
        problems += one_site_a_patient(table.where(frame["cohort"] == side), setting)

    if not has_classes and not ("score" in frame and any(column.startswith("reader_") for column in frame)):
        expected = "`label` with `p_<class>` columns, or `score` with `reader_<name>` columns"
        remedy = "Add or rename them. For two classes, one column will do if its name says whose probability it is."
        raise bad_input(expected, ", ".join(list(table.headers.values())[:12]), remedy, path)
    names, predicted, truth = _classes(table, problems) if has_classes else _scores(table, problems)
    failed, frame = np.isnan(predicted).any(axis=1), frame.assign(file_sha256=file_hashes(table))
    if has_classes and (calls := _calls(table, names, problems)) is not None:
        # A case that the model declines to call has no answer, whatever its probabilities.
        failed, frame = failed | (calls == "").to_numpy(), frame.assign(**{CALLS: calls})
    elif has_classes and CALLS in frame:
        frame = frame.assign(**{CALLS: ""})
    raise_all(problems)
    predicted[failed] = np.nan
    person = people(frame, predicted, truth)
    if has_classes:
        return Predictions(path, frame, names, predicted, truth, person)
    truth, copied = without_copied_ratings(frame, names, predicted[:, 0], truth)
    return Predictions(path, frame, names, predicted, truth, person, copied)


def _with_class_columns(table: Table) -> Table:
    """Read `prob_x` as `p_x`. A bare `probability` is that of the positive class, where the labels show which it is."""
    if "label" not in table.frame or any(column.startswith("p_") for column in table.frame):
        return table
    labels = {key(label): label for label in table.text("label").unique() if label}
    positive = next((labels[yes] for yes, no in _POSITIVE_AND_NEGATIVE if set(labels) == {yes, no}), None)
    matches = {column: _PROBABILITY.fullmatch(header) for column, header in table.headers.items()}
    names = {column: f"p_{name}" for column, match in matches.items() if match and (name := match[1] or positive)}
    if len(set(map(key, names.values()))) < len(names):
        return table
    for column, name in names.items():
        print(f"{table.path.name}: the column {table.headers[column]} is read as {name}.")
    frame = table.frame.rename(columns={column: key(name) for column, name in names.items()})
    return replace(table, frame=frame, headers=table.headers | {key(name): name for name in names.values()})


def _classes(table: Table, problems: list[Problem]) -> tuple[tuple[str, ...], Floats, Array]:
    columns = [column for column in table.frame if column.startswith("p_")]
    names = tuple(table.headers[column][len("p_") :].strip() for column in columns)
    predicted = _probabilities(table, columns, problems)
    if len(names) == 1:
        names, predicted = (_other_class(table, names[0]), *names), np.column_stack([1 - predicted, predicted])
    labels = class_labels(table, names)
    remedy = "Every case needs its true class, and every class a `p_<class>` column."
    problems += table.problems(labels[~labels.isin(names)], "label", " or ".join(names), remedy)
    if (off := np.abs(predicted.sum(axis=1) - 1) > _SUM_SLACK).any():
        found, rows = f"a sum of {predicted[off][0].sum():.3g}", tuple(table.frame.index[off])
        remedy = "Give every class's probability, or leave them all empty for a failed case."
        problems.append(Problem("probabilities that sum to 1", found, remedy, table.path, rows))
    return names, predicted, labels.to_numpy(str)[:, None] == np.array(names)


def _calls(table: Table, names: tuple[str, ...], problems: list[Problem]) -> pd.Series | None:
    """Return the table's own calls, spelt as its classes are, or None if it makes none."""
    for column in (CALLS, *_OTHER_NAMES_FOR_CALLS):
        calls = class_labels(table, names, column)
        calls = calls.where(calls.isin(names) | (table.text(column) != ""), "")
        filled = calls[calls != ""]
        # Under another name than `predicted`, a column of many values holds something else, such as probabilities.
        is_other = column != CALLS and filled.nunique() > len(names) and filled.isin(names).mean() < 0.5
        if filled.empty or is_other:
            continue
        remedy = "Write the class that the model calls. If the column holds something else, rename it."
        problems += table.problems(filled[~filled.isin(names)], column, " or ".join(names), remedy)
        if column != CALLS:
            print(f"{table.path.name}: the column {table.headers[column]} is read as {CALLS}.")
        return calls
    return None


def _probabilities(table: Table, columns: list[str], problems: list[Problem]) -> Floats:
    """Return fractions. Bare numbers are percentages where a row sums to 100, or a lone column goes far past 1."""
    values = np.column_stack([table.numbers(column, problems, percent=0.01) for column in columns])
    bare = ~table.frame[columns].apply(lambda cells: cells.str.endswith("%")).to_numpy(bool)
    scaled = np.where(bare, values / 100, values)
    if len(columns) > 1:
        in_percent = np.abs(scaled.sum(axis=1) - 1) <= _SUM_SLACK
    else:
        in_percent = np.full(len(values), (values > _SURELY_PERCENT).any())
        if in_percent.any() and (values[bare] <= 1).mean() > _MOSTLY_FRACTIONS:
            cells, remedy = table.frame[columns[0]][bare[:, 0] & (values[:, 0] > 1)], "Correct it, or add % to all."
            problems += table.problems(cells, columns[0], "0 to 1, like most of the column", remedy)
        elif in_percent.any():
            problems += fractions_at_a_site(table, columns[0], pd.Series(values[:, 0], table.frame.index), fewest=3)
    values = np.where(in_percent[:, None], scaled, values)
    problems += outside(table, columns, values, 1)
    return np.minimum(values, 1)


def _other_class(table: Table, name: str) -> str:
    """Return the name of the second class, from the labels, for a table with one column of probabilities."""
    labels = class_labels(table, (name,))
    others = labels[~labels.isin([name, ""])]
    if classes_by_grade((name,)) and (grades := others.map(read_grade)).notna().all():
        others = "grade_" + grades
    if others.map(key).nunique() != 1 or not (labels == name).any():
        found = f"only p_{name}, for the labels {', '.join(labels.unique()[:6])}"
        raise bad_input("a `p_<class>` column for every class, or for one of two", found, "Add the others.", table.path)
    return str(others.iloc[0])


def _scores(table: Table, problems: list[Problem]) -> tuple[tuple[str, ...], Floats, Array]:
    readers = [column for column in table.frame if column.startswith("reader_")]
    score, ratings = np.hsplit(percentages(table, ["score", *readers], problems), [1])
    return tuple(table.headers[column][len("reader_") :].strip() for column in readers), score, ratings
