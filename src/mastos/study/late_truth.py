"""The labels and readers' scores that come after a prediction: reading them, and finding their cases."""

import re
from dataclasses import dataclass, replace

import pandas as pd

from mastos.cohort.cases import class_labels
from mastos.cohort.consistency import one_value_each
from mastos.cohort.grades import GRADE_COLUMNS, grade_classes, read_grade, with_grade_labels
from mastos.cohort.names import bare
from mastos.cohort.scores import percentages, readers_in_columns
from mastos.cohort.tables import Table
from mastos.core.errors import Problem, bad_input, raise_all
from mastos.study.store import UNANSWERED
from mastos.validation.monitoring.cases import FOLDER

OTHER_GRADE = "(another grade)"
"""The label of a case whose grade is none of the model's classes, and which cannot be judged."""


@dataclass(frozen=True)
class Truth:
    """Where a table may hold the truth for one model."""

    classes: tuple[str, ...]
    """Without any, the truth is the readers' scores."""
    columns: tuple[str, ...]
    """The columns that may hold a classifier's label. The first that is filled counts."""
    graded: bool = False

    @property
    def in_words(self) -> str:
        """The columns that are looked for."""
        return f"a column `{self.columns[0]}`" if self.classes else "a `reader_<name>` column for each reader"

    def read(self, table: Table) -> pd.DataFrame:
        """Return the rows' `label` or `reader_<name>` columns, as far as there are any, with NaN where it is unknown.

        The table of a scorer must have a column for each reader, and not a row.
        """
        problems: list[Problem] = []
        found = self._labels(table, problems) if self.classes else _ratings(table, problems)
        raise_all(problems)
        return found

    def _labels(self, table: Table, problems: list[Problem]) -> pd.DataFrame:
        grades, sources = grade_classes(self.classes, self.graded), []
        if grades and any(re.fullmatch(GRADE_COLUMNS, column) and column != "label" for column in table.frame):
            # Each row is a case of its own here, and those of one case are compared later.
            rows = table.frame.drop(columns="label", errors="ignore").assign(site="", case_id=table.frame.index)
            graded = with_grade_labels(replace(table, frame=rows.astype(str)), grades).frame
            sources.append(graded["label"].mask(graded["exclude_reason"] != "", OTHER_GRADE))
        for column in reversed([column for column in self.columns if column in table.frame]):
            labels = class_labels(table, self.classes, column)
            labels = labels.where(labels.isin(self.classes) | (table.text(column) != ""), "")
            is_other = ~labels.isin([*self.classes, ""])
            is_a_grade = is_other & labels.map(lambda cell: bool(grades and read_grade(cell))).astype(bool)
            remedy = "Correct it, or leave it empty while the truth is not known."
            problems += table.problems(labels[is_other & ~is_a_grade], column, " or ".join(self.classes), remedy)
            sources.insert(0, labels.mask(is_a_grade, OTHER_GRADE))
        if not sources:
            return pd.DataFrame(index=table.frame.index)
        return pd.concat(sources, axis=1).replace("", None).bfill(axis=1).iloc[:, 0].to_frame("label")

    def joined(self, table: Table, results: pd.DataFrame) -> tuple[pd.DataFrame, int]:
        """Return a separate table's truth under the index of the results, and how many of its cases are not there."""
        if not (by := next((column for column in ("case_id", "patient_id") if column in table.frame), None)):
            raise bad_input("a column `case_id` or `patient_id`", "neither", "Add it, as in the results.", table.path)
        table = table if self.classes else readers_in_columns(table, has_model_score=False)
        if (truth := self.read(table)).columns.empty:
            found = f"only {', '.join(list(table.headers.values())[:12])}"
            raise bad_input(self.in_words, found, "Add or rename the column.", table.path)
        table, truth = table.where(is_known := truth.notna().any(axis=1)), truth[is_known]
        has_sites = (table.text("site") != "").all() and (results["site"] != "").all()
        given, own = (_keys(frame, by, has_sites) for frame in (table.frame.reindex(columns=[by, "site"]), results))
        given = _as_in(given, own)
        problems = [*table.problems(table.frame[by][table.frame[by] == ""], by, "an ID", "Fill it in.")]
        for column, values in truth.items():
            cells = values.astype(object).where(values.notna(), "").astype(str)
            problems += one_value_each(table, given, cells, f"{column} for", "Keep the one that is right.")
        answered = results.assign(id=own)[~results["status"].isin(UNANSWERED)]
        if by == "patient_id" and self.classes:
            # A patient's label serves all her cases of one time.
            answered = answered.drop_duplicates(answered.columns.intersection(["id", FOLDER]))
        shared = given.isin(answered["id"][answered["id"].duplicated()])
        remedy = "Give `case_id` and `site` if they tell them apart, or write the truth into each predictions.csv."
        expected = "an ID that only one answered case of the results has"
        problems += table.problems(table.frame[by][shared], by, expected, remedy)
        raise_all(problems)
        return truth.groupby(given).first().reindex(own).set_axis(results.index), given[~given.isin(own)].nunique()


def _ratings(table: Table, problems: list[Problem]) -> pd.DataFrame:
    readers = [column for column in table.frame if column.startswith("reader_")]
    return pd.DataFrame(percentages(table, readers, problems) if readers else None, table.frame.index, readers)


def _keys(frame: pd.DataFrame, by: str, has_sites: bool) -> pd.Series:
    return frame["site"].map(bare).astype(str) + "/" + frame[by] if has_sites else frame[by]


def _as_in(given: pd.Series, known: pd.Series) -> pd.Series:
    """Return each ID as `known` spells it, if just one there is the same but for case or leading zeros.

    A spreadsheet makes 7 of 007.
    """

    def plain(ids: pd.Series) -> pd.Series:
        return ids.str.casefold().str.replace(r"(^|/)0+(?=\d+$)", r"\1", regex=True)

    distinct = known.drop_duplicates()
    spelling = distinct.set_axis(plain(distinct))
    spelling = spelling[~spelling.index.duplicated(keep=False)]
    return given.where(given.isin(known), plain(given).map(spelling).fillna(given)).astype(str)
