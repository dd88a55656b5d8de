"""Scores from 0 to 100 as people write them: as numbers or ranges, and with a column or a row for each reader."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from mastos.cohort.consistency import one_value_each
from mastos.cohort.markers import Span, percent, tidy
from mastos.cohort.names import bare, key
from mastos.cohort.tables import Table
from mastos.core.arrays import Floats
from mastos.core.errors import Problem, bad_input, raise_all

WIDEST_RANGE = 25
SAMPLED, SAMPLING_ERROR = "sampled_share", "sampling_error"
"""The columns of a score from a sample: how much of the slide was counted, and how many points that may be off."""
ERRORS_FROM_A_CUTOFF = 1.5
"""A sample is judged many times as it grows, so it must clear a cut-off by more than its error."""
_RANGE = re.compile(r"[<>≤≥~]|\d ?%? ?(?:[-–—−]|to) ?\d")
_LONG = "the long layout, with a row for each reader,"
_WHO = re.compile(
    r"(reader|rater|pathologist|observer|scorer)(_(id|idx|index|name|no\.?|nr|num|number|code|initials|#))?"
)
_SUMMARY = re.compile(r"reader_(mean|average|avg|median|min|max|sd|std|count)")
_WHAT = ("reader_score", "reader_value", "reader_rating", "rater_score", "pathologist_score", "rating")
# With the site, these tell the rows of one image from those of the next.
_ROW = ("site", "case_id", "file", "region", "core")


def readers_in_columns(table: Table, has_model_score: bool) -> Table:
    """Return the table with a `reader_<name>` column for each reader, where it has a row for each.

    Without `has_model_score`, a column `score` may hold the readers' scores.
    """
    frame = table.frame
    readers = [column for column in frame if column.startswith("reader_")]
    for column in filter(_SUMMARY.fullmatch, readers if len(readers) > 1 else []):
        found, remedy = "a summary of the readers, which would count as one more", "Rename it, or remove it."
        raise bad_input("one reader's scores", found, remedy, table.path, column=table.headers[column])
    if not (who := next(filter(_WHO.fullmatch, frame), None)):
        return table
    own_columns = [column for column in readers if column != who]
    what = next((column for column in (*_WHAT, *([] if has_model_score else ["score"])) if column in frame), None)
    row = pd.Series(frame.groupby([column for column in _ROW if column in frame] or who).ngroup(), frame.index)
    is_long = who.startswith("reader") or row.duplicated().any()
    if not what and len(own_columns) == 1 and is_long:
        (what,) = own_columns
    if what and has_model_score and not row.duplicated().any():
        _require_shared_case_ids(table, who)
    if what and is_long and (row.duplicated().any() or set(own_columns) <= {what}):
        return _pivot_readers(table, row, who, what)
    if who.startswith("reader_") or (not what and not own_columns and (who == "reader" or has_model_score)):
        expected = "a `reader_<name>` column for each reader, or the long layout with `reader` and `reader_score`"
        remedy = "Rename it if it is a covariate, or put each reader's score beside it in `reader_score`."
        raise bad_input(expected, "readers' names without their scores", remedy, table.path, column=table.headers[who])
    return table


def _require_shared_case_ids(table: Table, who: str) -> None:
    """Refuse a case_id for each reader's row, which would count one case once for each of its readers."""
    alike = [table.frame["site"], table.frame["patient_id"], table.text("score")]
    if (same_case := table.text(who).groupby(alike).transform("nunique") > 1).mean() > 0.5:
        found, remedy = "a case_id for each reader's row", "Give the rows of one case the same case_id."
        rows = same_case.index[same_case]
        raise bad_input(f"{_LONG} to repeat the case_id", found, remedy, table.path, rows, "case_id")


def _pivot_readers(table: Table, row: pd.Series, who: str, what: str) -> Table:
    given, scores = table.text(who), table.text(what)
    names = given.map({name: key(name).removeprefix("reader_") for name in given.unique()})
    others = table.frame.drop(columns=[who, what])
    problems = [*table.problems(names[(names == "") & (scores != "")], who, "the reader's name", "Fill it in.")]
    bare_names = names.map({name: bare(name) for name in names.unique()})
    problems += one_value_each(table, bare_names, names, "spelling of the reader", "Spell it one way.")
    twice = (scores != "") & (scores.replace("", None).groupby([row, names]).transform("nunique") > 1)
    problems += table.problems(names[twice], who, f"{_LONG} to have one score by each for a case", "Keep one.")
    for column in others:
        if (differing := table.text(column).replace("", None).groupby(row).transform("nunique") > 1).any():
            remedy = "Correct it or, if it describes the reading and not the case, remove the column."
            expected, rows = f"{_LONG} to repeat the case's other cells", tuple(row.index[differing])
            problems.append(Problem(expected, "some that differ", remedy, table.path, rows, column))
    raise_all(problems)

    def first(cells: pd.Series) -> pd.Series:
        return cells.replace("", None).groupby(row).transform("first").fillna("").astype(str)

    readers = {f"reader_{name}": first(scores.where(names == name, "")) for name in names.unique() if name}
    frame = others.apply(first).assign(**readers)[~row.duplicated()]
    return replace(table, frame=frame, headers=table.headers | {column: column for column in readers})


def outside(table: Table, columns: list[str], values: Floats, top: float) -> Iterator[Problem]:
    """Yield a problem for each of the columns whose `values` (rows × columns) do not lie between 0 and `top`."""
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
            found = "nothing above 1, like fractions"
            remedy = "Write percentages from 0 to 100. If they already are, add the % sign."
            problems.append(Problem("percentages", found, remedy, table.path, column=column))
        elif not fractions:
            problems += fractions_at_a_site(table, column, pd.Series(own, table.frame.index))
    return np.minimum(values, 100)


def ranges(cells: pd.Series) -> dict[int, Span]:
    """Return, by row, the scores that are written as a range, such as `<5` or `10-15%`."""
    spans = {cell: percent(tidy(cell)) for cell in cells.unique().tolist() if _RANGE.search(cell)}
    return {row: span for row, cell in cells[cells.isin(spans)].items() if (span := spans[cell])}


def _with_midpoints(table: Table, columns: list[str], problems: list[Problem]) -> Table:
    frame, count = table.frame.copy(), 0
    for column in columns:
        cells, spans = frame[column], ranges(frame[column])
        wide = [row for row, span in spans.items() if span.high - span.low > WIDEST_RANGE]
        expected = f"a score, or a range of at most {WIDEST_RANGE} points"
        problems += table.problems(cells[wide], column, expected, "Write the score itself, or leave it empty.")
        frame.loc[list(spans), column] = [f"{(span.low + span.high) / 2}%" for span in spans.values()]
        count += len(spans)
    if count:
        print(f"{table.path.name}: {count} scores are ranges, and each is taken at its midpoint.")
    return replace(table, frame=frame)


def fractions_at_a_site(table: Table, column: str, values: pd.Series, fewest: int = 10) -> Iterator[Problem]:
    """Yield a problem for each site that gives fractions in a column of percentages, as when sheets were joined."""
    bare = values[~table.frame[column].str.endswith("%")].dropna()
    for site, own in bare.groupby(table.text("site")):
        if len(own) >= fewest and own.max() <= 1 and (own % 1).any():
            found, remedy = f"nothing above 1 at {site!r}, like fractions", "Write percentages, with the % sign."
            yield Problem("percentages", found, remedy, table.path, tuple(own.index), column)
