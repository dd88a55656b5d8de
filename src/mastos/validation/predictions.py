"""The predictions table: reading it, and refusing one that cannot be judged."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from mastos.cohort.cases import class_labels, is_synthetic
from mastos.cohort.consistency import one_site_a_patient, one_spelling, with_site
from mastos.cohort.tables import ID_COLUMNS, Table, read_table
from mastos.runtime.arrays import Array, Bools, Floats, Ints
from mastos.runtime.errors import Problem, bad_input, raise_all
from mastos.stats.ranks import codes
from mastos.validation.identity import file_hashes, people

# Leaves room for probabilities that were rounded to two decimals.
_SUM_SLACK = 0.025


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

    def __len__(self) -> int:
        return len(self.frame)

    def take(self, rows: Bools | Ints) -> "Predictions":
        return Predictions(
            self.path, self.frame.iloc[rows], self.names, self.predicted[rows], self.truth[rows], self.person[rows]
        )

    @property
    def classifies(self) -> bool:
        return bool(self.truth.dtype == bool)

    @property
    def failed(self) -> Bools:
        return np.isnan(self.predicted[:, 0])

    @cached_property
    def patient(self) -> Ints:
        """`person`, numbered from 0 without gaps."""
        return codes(self.person)

    @property
    def patients(self) -> int:
        return int(self.patient.max(initial=-1)) + 1

    @cached_property
    def scored(self) -> "Predictions":
        return self.take(~self.failed)

    @cached_property
    def rated(self) -> "Predictions":
        """The cases whose truth is known: all of a classifier's, and those that some reader scored."""
        return self.take(np.flatnonzero(np.isfinite(self.truth).any(axis=1)))

    @cached_property
    def external(self) -> "Predictions":
        return self.take((self.frame["cohort"] != "internal").to_numpy())

    @cached_property
    def internal(self) -> "Predictions":
        return self.take((self.frame["cohort"] == "internal").to_numpy())

    def column(self, name: str) -> Array:
        return self.frame[name].replace("", "(empty)").to_numpy(str)

    def groups(self, column: str) -> dict[str, "Predictions"]:
        values = self.column(column)
        return {str(name): self.take(rows) for name, rows in pd.Series(values).groupby(values).indices.items()}


def read_predictions(path: Path, patient_ids_per_site: bool = False, groups: tuple[str, ...] = ()) -> Predictions:
    """`groups` are the columns that a policy divides the cases by."""
    table = read_table(path, ID_COLUMNS)
    problems = table.missing_columns(groups, "The policy groups by it. Add the column, or correct the policy.")
    for column in ID_COLUMNS:
        problems += table.problems(table.frame[column][table.frame[column] == ""], column, "an ID", "Fill it in.")
    if patient_ids_per_site:
        table = replace(table, frame=table.frame.assign(**{c: with_site(table.frame, c) for c in ID_COLUMNS[:2]}))
    cases = table.frame["case_id"]
    remedy = "Give one prediction a case: combine its views, and remove copies."
    problems += table.problems(cases[cases.duplicated(keep=False) & (cases != "")], "case_id", "each case once", remedy)
    for column in dict.fromkeys(("patient_id", "site", *groups)):
        problems += one_spelling(table, column) if column in table.frame and column != "cohort" else []

    cohort = table.frame["cohort"].str.casefold() if "cohort" in table.frame else "external"
    frame = table.frame.assign(cohort=cohort, synthetic=is_synthetic(table, problems).map({True: "true", False: ""}))
    unknown = ~frame["cohort"].isin(["internal", "external"])
    remedy = "Mark out-of-fold rows internal, and held-out rows external."
    problems += table.problems(table.text("cohort")[unknown], "cohort", "internal or external", remedy)
    # A patient on both sides is leakage, which the verdict reports.
    for side in ("internal", "external"):
        problems += one_site_a_patient(
            table.where(frame["cohort"] == side), "`patient_ids_per_site: true` in the policy"
        )

    has_classes = "label" in frame and any(column.startswith("p_") for column in frame)
    if not has_classes and not ("score" in frame and any(column.startswith("reader_") for column in frame)):
        raise bad_input(
            "`label` with `p_<class>` columns, or `score` with `reader_<name>` columns",
            ", ".join(list(table.headers.values())[:12]),
            "Add or rename them.",
            path,
        )
    names, predicted, truth = _classes(table, problems) if has_classes else _scores(table, problems)
    raise_all(problems)
    predicted[np.isnan(predicted).any(axis=1)] = np.nan
    frame = frame.assign(file_sha256=file_hashes(table))
    return Predictions(path, frame, names, predicted, truth, people(frame, predicted, truth))


def _bounded(table: Table, columns: list[str], top: float, problems: list[Problem]) -> Floats:
    values = np.column_stack([table.numbers(column, problems, percent=top / 100) for column in columns])
    for column, outside in zip(columns, ((values < 0) | (values > top * (1 + 1e-6))).T, strict=True):
        if outside.any():
            cells = table.frame[column][outside]
            remedy = "Correct it. Leave the cell empty where there is no value."
            problems.append(
                Problem(f"0 to {top:g}", repr(cells.iloc[0]), remedy, table.path, tuple(cells.index), column)
            )
    return np.minimum(values, top)


def _classes(table: Table, problems: list[Problem]) -> tuple[tuple[str, ...], Floats, Array]:
    columns = [column for column in table.frame if column.startswith("p_")]
    names = tuple(table.headers[column][2:].strip() for column in columns)
    if len(names) < 2:
        raise bad_input("a `p_<class>` column for every class", f"only {columns[0]}", "Add the others.", table.path)
    labels = class_labels(table, names)
    remedy = "Every case needs its true class, and every class a `p_<class>` column."
    problems += table.problems(labels[~labels.isin(names)], "label", " or ".join(names), remedy)
    predicted = _bounded(table, columns, 1, problems)
    if (off := np.abs(predicted.sum(axis=1) - 1) > _SUM_SLACK).any():
        found = f"a sum of {predicted[off][0].sum():.3g}"
        remedy = "Give every class's probability, or leave them all empty for a failed case."
        problems.append(
            Problem("probabilities that sum to 1", found, remedy, table.path, tuple(table.frame.index[off]))
        )
    return names, predicted, labels.to_numpy(str)[:, None] == np.array(names)


def percentages(table: Table, columns: list[str], problems: list[Problem]) -> Floats:
    values = _bounded(table, columns, 100, problems)
    small = [not (column > 1).any() and bool((column % 1 > 0).any()) for column in values.T]
    # One reader may have seen only low cases. A whole table of them, or the model alone, is another unit.
    for column, is_small, own in zip(columns, small, values.T, strict=True):
        fractions = is_small and (all(small) or np.isfinite(own).sum() >= 10)
        if fractions and not table.frame[column].str.endswith("%").any():
            remedy = "Write percentages from 0 to 100. If they already are, add the % sign."
            problems.append(
                Problem("percentages", "nothing above 1, like fractions", remedy, table.path, column=column)
            )
        elif not fractions:
            problems += _fractions_at_a_site(table, column, pd.Series(own, table.frame.index))
    return values


def _fractions_at_a_site(table: Table, column: str, values: pd.Series) -> Iterator[Problem]:
    """As when two hospitals' sheets were joined."""
    bare = values[~table.frame[column].str.endswith("%")].dropna()
    for site, own in bare.groupby(table.text("site")):
        if len(own) >= 10 and own.max() <= 1 and (own % 1).any():
            found, remedy = f"nothing above 1 at {site!r}, like fractions", "Write percentages, with the % sign."
            yield Problem("percentages", found, remedy, table.path, tuple(own.index), column)


def _scores(table: Table, problems: list[Problem]) -> tuple[tuple[str, ...], Floats, Array]:
    readers = [column for column in table.frame if column.startswith("reader_")]
    values = percentages(table, ["score", *readers], problems)
    return tuple(table.headers[column][7:].strip() for column in readers), values[:, :1], values[:, 1:]
