"""Turning a column of measurements, such as age, into a few bands that can serve as groups."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from mastos.cohort.tables import Table
from mastos.core.arrays import Floats
from mastos.validation.predictions import EMPTY, Predictions

MOST_VALUES = 12
"""A column of numbers with more values than this is taken for a measurement, not for codes or grades."""
_LEAST_NUMERIC_SHARE = 0.9
# As in ">89", "90+" or "63 years".
_AROUND_A_NUMBER = re.compile(r"^[<>≤≥=~ ]+|(?<=\d) ?(\+|y|yrs?|years?|mm|cm)$", re.IGNORECASE)


def in_bands(rows: Predictions, column: str | None, bands: tuple[float, ...] | None = None) -> Predictions:
    """Return the rows with the name of a band in place of each measurement in the column.

    Without `bands`, measurements are divided into thirds. With an empty list of them, they stay as they are,
    and so do the codes of sites, and of columns such as `scanner_id`.
    """
    if column is None or column == "site" or bands == () or (bands is None and column.endswith("_id")):
        return rows
    cells, (numbers, filled) = rows.frame[column], _numbers(rows, column)
    if not (bands or _is_measured(numbers, filled)):
        return rows
    edges = sorted(set(bands or _thirds(numbers.dropna().to_numpy())))
    names = [f"under {edges[0]:.12g}", *(f"{low:.12g} to under {high:.12g}" for low, high in pairwise(edges))]
    band = np.array([*names, f"{edges[-1]:.12g} or more"])[np.searchsorted(edges, numbers, side="right")]
    banded = cells.where(filled, "").mask(numbers.notna(), band)
    return replace(rows, frame=rows.frame.assign(**{column: banded}))


def measurements(rows: Predictions, column: str) -> pd.Series | None:
    """Return a column's numbers, with NaN where a cell has none, or None if it holds codes or categories."""
    numbers, filled = _numbers(rows, column)
    return numbers if _is_measured(numbers, filled) and not column.endswith("_id") else None


def _numbers(rows: Predictions, column: str) -> tuple[pd.Series, pd.Series]:
    """Return the number in each cell, and whether the cell is filled."""
    cells = rows.frame[column]
    bare = cells.map({cell: _AROUND_A_NUMBER.sub("", cell) for cell in cells.unique()}).astype(str)
    table = Table(rows.path, pd.DataFrame({"cells": bare}), {})
    return table.numbers("cells", [], percent=1), table.text("cells") != ""


def _is_measured(numbers: pd.Series, filled: pd.Series) -> bool:
    return bool(numbers.nunique() > MOST_VALUES and numbers.count() >= _LEAST_NUMERIC_SHARE * filled.sum())


def _thirds(values: Floats) -> list[float]:
    """Return the tertiles, rounded to a fifth of their distance or finer, so that they are easy to read."""
    tertiles, (least, second) = np.quantile(values, [1 / 3, 2 / 3]), np.unique(values)[:2]
    decimals = int(np.ceil(-np.log10((np.ptp(tertiles) or second - least) / 5)))
    # Where a third or more share the least value, as with counts of nodes, they are a band of their own.
    return [float(max(round(edge, decimals), second)) for edge in tertiles]


def in_order(names: Iterable[str]) -> list[str]:
    """Return the names of groups in alphabetical order, but those of bands in the order of their numbers."""

    def order(name: str) -> tuple[bool, bool, float, str]:
        lowest = re.fullmatch(r"(-?\d+(?:\.\d+)?(?:e[+-]\d+)?) (?:to under .*|or more)", name)
        return name == EMPTY, not name.startswith("under "), float(lowest[1]) if lowest else 0, name

    return sorted(names, key=order)
