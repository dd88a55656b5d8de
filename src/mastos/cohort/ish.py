"""HER2's in situ hybridisation in a table of receptors. A column counts by its values, so `FISH done` does not."""

import re
from collections.abc import Iterator
from typing import Literal

import pandas as pd

from mastos.cohort.markers import EQUIVOCAL, ISH, MISSING, YES_OR_NO, Status, ish_result, word
from mastos.cohort.tables import Table
from mastos.runtime.errors import Problem

Coding = Literal["results", "flags", "copies"]
"""Words and ratios; yes and no, or 1 and 0, for amplified or not; or HER2's copies in a cell."""

_HER2 = r"her.?2|erbb.?2"
_NAMES_ISH = re.compile(rf"{ISH.pattern}|({_HER2}).*(amp|in.situ|gene|ratio|cep|cop|signal)|^(ratio|amp)[a-z]*$")
_NAMES_A_STEP = re.compile(
    r"done|perform|test|sent|order|request|requir|need|avail|date|method|lab|cells|comment|note|remark|(?<![a-z])id"
)
_NAMES_A_RESULT = re.compile(r"amp|result|status|pos")
_NAMES_ANOTHER_GENE = re.compile(r"myc|ccnd|cyclin|fgfr|egfr|top2|mdm|esr1|pik3|(?<![a-z])met(?![a-z])")
_SAYS_ISH = re.compile(rf"amplif|^ratio|her2/cep|{ISH.pattern}")
_NUMBER = r"\d*\.?\d+"
# ASCO and CAP (2018): under 4 copies is not amplified and 6 or more is, unless the ratio says otherwise.
_FEW_COPIES, _MANY_COPIES = 4, 6
_REMEDY = "If it holds HER2's ISH, name it `her2_ish` and write amplified or not amplified. Otherwise remove it."


def read_ish(
    table: Table, others: pd.DataFrame, ihc: pd.Series, where: str, problems: list[Problem]
) -> tuple[pd.Series, list[str]]:
    """Return each row's ISH status, and the columns that gave it.

    `others` are the tidied cells of one site's rows, without the columns that are known to be something else.
    """
    worded, measured = [], []
    used = []
    for column, cells in others.items():
        filled = cells[cells.map(word) != Status(None, MISSING)]
        if not (filled == "+").any():
            # A dash is a negative only where a plus is a positive. Otherwise the test was not done.
            filled = filled[filled != "-"]
        try:
            coding = _coding(column, filled, ihc)
        except ValueError as doubt:
            rows, name = tuple(filled.index), table.headers.get(column, column)
            problems.append(Problem("ISH results with one reading", f"{doubt}{where}", _REMEDY, table.path, rows, name))
            continue
        if coding:
            used.append(column)
            statuses = {row: _status(cell, coding, column, ihc[row]) for row, cell in filled.items()}
            is_number = filled.str.fullmatch(_NUMBER) & (coding != "flags")
            worded += [(row, status) for row, status in statuses.items() if not is_number[row]]
            measured += [(row, status) for row, status in statuses.items() if is_number[row]]
    by_word, by_number = (dict(_agreed(own)) for own in (worded, measured))
    # The laboratory's conclusion weighs the copies and the IHC too, so it outranks the ratio.
    return pd.Series([by_word.get(row) or by_number.get(row) for row in others.index], others.index, object), used


def _agreed(statuses: list[tuple[int, Status]]) -> Iterator[tuple[int, Status]]:
    by_row: dict[int, list[Status]] = {}
    for row, status in statuses:
        if status != Status(None, EQUIVOCAL):
            by_row.setdefault(row, []).append(status)
    for row, own in by_row.items():
        unread = [status for status in own if status.positive is None]
        agree = len({status.positive for status in own}) == 1
        yield row, unread[0] if unread else own[0] if agree else Status(None, "has ISH results that disagree")


def _coding(column: str, cells: pd.Series, ihc: pd.Series) -> Coding | None:
    """None for a column that holds no ISH result. Raises ValueError, with the doubt, where that cannot be told."""
    if cells.empty or _NAMES_ANOTHER_GENE.search(column):
        return None
    readable, says_ish = cells.map(ish_result).notna() | cells.str.fullmatch(YES_OR_NO), cells.map(_SAYS_ISH.search)
    if not _NAMES_ISH.search(column):
        return _unnamed_coding(column, cells, readable, says_ish.notna(), ihc)
    numbers = cells[cells.str.fullmatch(_NUMBER)].astype(float)
    is_step = bool(_NAMES_A_STEP.search(column)) and not _NAMES_A_RESULT.search(column)
    if re.search(r"cop(y|ies)|signal", column) and "ratio" not in column:
        return None if re.search(r"ce[pn]|17", column) else "copies"
    if "ratio" in column or "cep" in column:
        if (numbers == 0).any():
            raise ValueError("0, which is no ratio")
        return "results"
    if cells.str.fullmatch(YES_OR_NO).all():
        if is_step:
            return None
        if _NAMES_A_RESULT.search(column) or (column == "her2_ish" and (numbers == 0).any()):
            if len(numbers) and not (numbers == 0).any() and "amp" not in column:
                raise ValueError("only 1, which may be a ratio or mean amplified")
            return "flags"
        raise ValueError(f"only {' and '.join(cells.unique())}, which may say whether the test was done")
    are_counts = len(numbers) == len(cells) and not (numbers % 1).any()
    if is_step and (readable.mean() <= 0.5 or are_counts) and not cells.str.contains("amplif|pos|neg").any():
        return None
    if len(numbers) and ((numbers == 0).any() or not (numbers % 1).any()) and not numbers.isin([0]).all():
        raise ValueError("whole numbers, which may be ratios or codes")
    return "results"


def _unnamed_coding(
    column: str, cells: pd.Series, readable: pd.Series, says_ish: pd.Series, ihc: pd.Series
) -> Coding | None:
    """For a column whose header does not speak of ISH."""
    if (says_ish & cells.str.contains(r"amplif|pos|neg|\d\.\d")).any():
        if not readable.all():
            raise ValueError(f"what looks like some, such as {cells[says_ish].iloc[0]!r}, among other text")
        return "results"
    if not readable.all() or cells.str.fullmatch(YES_OR_NO).all():
        return None
    equivocal, tested = ihc == Status(None, EQUIVOCAL), ihc.index.isin(cells.index)
    # ISH is done where IHC is 2+, and seldom elsewhere.
    follows_ihc = equivocal.sum() >= 2 and tested[equivocal].mean() > 0.8 and tested[~equivocal].mean() < 0.5
    if follows_ihc:
        raise ValueError("results for the cases whose IHC is 2+, under a name that does not say of what")
    if not re.search(_HER2, column):
        return None
    if cells.str.fullmatch(r"\d*\.\d*[1-9]\d*").any():
        raise ValueError("numbers that may be HER2/CEP17 ratios")
    said = cells.map(lambda cell: (word(cell) or Status(None)).positive)
    stained = ihc[cells.index].map(lambda status: status.positive)
    if (said.notna() & stained.notna() & (said != stained)).any():
        raise ValueError("HER2 results that contradict the column `her2`")
    return None


def _status(cell: str, coding: Coding, column: str, ihc: Status) -> Status:
    if coding == "copies" and re.fullmatch(_NUMBER, cell):
        undecided = _FEW_COPIES <= float(cell) < _MANY_COPIES
        return Status(None, EQUIVOCAL) if undecided else Status(float(cell) >= _MANY_COPIES)
    is_flag = YES_OR_NO.fullmatch(cell) and (coding == "flags" or not cell.startswith("1"))
    if is_flag or cell == "-":
        positive = cell[0] in "1yt"
        # These may also mean done and not done, so by themselves they overturn no IHC.
        is_sure = (
            "amp" in column or ihc.positive == positive or (ihc.positive is None and (coding == "flags" or cell == "-"))
        )
        doubt = f"ISH {cell!r} may be a result, or say whether it was done; write amplified or not amplified"
        return Status(positive) if is_sure else Status(None, doubt)
    return ish_result(cell) or Status(None, f"ISH {cell!r} is no result or ratio")
