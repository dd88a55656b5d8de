"""Scores from 0 to 100 as people write them: as numbers or ranges, and with a column or a row for each reader."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from mastos.cohort.markers import percent, tidy
from mastos.cohort.names import key
from mastos.cohort.tables import Table
from mastos.runtime.arrays import Floats
from mastos.runtime.errors import Problem, bad_input, raise_all

WIDEST_RANGE = 25
_WHO = ("reader", "reader_id", "reader_name", "reader_number", "rater", "rater_id", "pathologist", "observer")
_WHAT = ("reader_score", "reader_value", "reader_rating", "rater_score", "pathologist_score", "rating")
# With the site, these tell the rows of one image from those of the next.
_ROW = ("site", "case_id", "file", "region", "core")


def readers_in_columns(table: Table, has_model_score: bool) -> Table:
    """Return the table with a `reader_<name>` column for each reader, where it has a row for each.

    Without `has_model_score`, a column `score` may hold the readers' scores.
    """
    frame = table.frame
    who = next((column for column in _WHO if column in frame), None)
    what = next((column for column in (*_WHAT, *([] if has_model_score else ["score"])) if column in frame), None)
    row = frame[[column for column in _ROW if column in frame]].agg("\n".join, axis=1)
    has_own_columns = any(column.startswith("reader_") and column not in (*_WHO, *_WHAT) for column in frame)
    if who and what and not has_own_columns and (who.startswith("reader") or row.duplicated().any()):
        return _spread(table, row, who, what, has_model_score)
    if who and (who.startswith("reader_") or (not has_own_columns and not what)):
        expected = "a `reader_<name>` column for each reader, or the long layout with `reader` and `reader_score`"
        remedy = "Rename it if it is a covariate, or put each reader's score beside it in `reader_score`."
        raise bad_input(expected, "readers' names without their scores", remedy, table.path, column=table.headers[who])
    return table


def _spread(table: Table, row: pd.Series, who: str, what: str, has_model_score: bool) -> Table:
    names, scores = table.text(who).map(lambda name: key(name).removeprefix("reader_")), table.text(what)
    others = table.frame.drop(columns=[who, what])
    layout = "the long layout, with a row for each reader,"
    problems = [*table.problems(names[(names == "") & (scores != "")], who, "the reader's name", "Fill it in.")]
    twice = (scores != "") & (scores.replace("", None).groupby([row, names]).transform("nunique") > 1)
    problems += table.problems(names[twice], who, f"{layout} to have one score by each for a case", "Keep one.")
    for column in others:
        if (torn := table.text(column).replace("", None).groupby(row).transform("nunique") > 1).any():
            remedy = "Correct it or, if it describes the reading and not the case, remove the column."
            expected = f"{layout} to repeat the case's other cells"
            problems.append(Problem(expected, "some that differ", remedy, table.path, tuple(row.index[torn]), column))
    if has_model_score and not row.duplicated().any():
        same_case = names.groupby([others["site"], others["patient_id"], table.text("score")]).transform("nunique") > 1
        if same_case.mean() > 0.5:
            found, remedy = "a case_id for each reader's row", "Give the rows of one case the same case_id."
            rows = tuple(row.index[same_case])
            problems.append(Problem(f"{layout} to repeat the case_id", found, remedy, table.path, rows, "case_id"))
    raise_all(problems)

    def first(cells: pd.Series) -> pd.Series:
        return cells.replace("", None).groupby(row).transform("first").fillna("").astype(str)

    readers = {f"reader_{name}": first(scores.where(names == name, "")) for name in names.unique() if name}
    frame = others.apply(first).assign(**readers)[~row.duplicated()]
    return replace(table, frame=frame, headers=table.headers | {column: column for column in readers})


def outside(table: Table, columns: list[str], values: Floats, top: float) -> Iterator[Problem]:
    for column, faulty in zip(columns, ((values < 0) | (values > top * (1 + 1e-6))).T, strict=True):
        if faulty.any():
            cells, remedy = table.frame[column][faulty], "Correct it. Leave the cell empty where there is no value."
            yield Problem(f"0 to {top:g}", repr(cells.iloc[0]), remedy, table.path, tuple(cells.index), column)


def percentages(table: Table, columns: list[str], problems: list[Problem]) -> Floats:
    """Return scores from 0 to 100, with each range as its midpoint."""
    table = _with_midpoints(table, columns, problems)
    values = np.column_stack([table.numbers(column, problems, percent=1) for column in columns])
    problems += outside(table, columns, values, 100)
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
            problems += fractions_at_a_site(table, column, pd.Series(own, table.frame.index))
    return np.minimum(values, 100)


def _with_midpoints(table: Table, columns: list[str], problems: list[Problem]) -> Table:
    frame, count = table.frame.copy(), 0
    for column in columns:
        cells = frame[column][frame[column].str.contains(r"[<>≤≥~]|\d ?%? ?(?:[-–—−]|to) ?\d")]
        spans = {row: span for row, cell in cells.items() if (span := percent(tidy(cell)))}
        wide = [row for row, span in spans.items() if span.high - span.low > WIDEST_RANGE]
        expected = f"a score, or a range of at most {WIDEST_RANGE} points"
        problems += table.problems(cells[wide], column, expected, "Write the score itself, or leave it empty.")
        frame.loc[list(spans), column] = [f"{(span.low + span.high) / 2}%" for span in spans.values()]
        count += len(spans)
    if count:
        print(f"{table.path.name}: {count} scores are ranges, and each is taken at its midpoint.")
    return replace(table, frame=frame)


def fractions_at_a_site(table: Table, column: str, values: pd.Series, fewest: int = 10) -> Iterator[Problem]:
    """As when two hospitals' sheets were joined."""
    bare = values[~table.frame[column].str.endswith("%")].dropna()
    for site, own in bare.groupby(table.text("site")):
        if len(own) >= fewest and own.max() <= 1 and (own % 1).any():
            found, remedy = f"nothing above 1 at {site!r}, like fractions", "Write percentages, with the % sign."
            yield Problem("percentages", found, remedy, table.path, tuple(own.index), column)
