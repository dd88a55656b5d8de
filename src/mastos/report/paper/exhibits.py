"""A table or a figure of the report, which is both a file of its own and a part of the document."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from mastos.report.figures import Picture


@dataclass(frozen=True)
class Table:
    """A table, with its numbers in full for the CSV file and rounded for print."""

    name: str
    caption: str
    values: pd.DataFrame
    header: Sequence[str]
    printed: Sequence[Sequence[str]]
    note: str = ""
    totals: Sequence[int] = ()
    """The printed rows that are set in bold."""
    faint: Sequence[int] = ()
    """The printed rows that are set in grey."""


@dataclass(frozen=True)
class Plot:
    """A figure with its caption."""

    name: str
    caption: str
    picture: Picture


def once(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """Return the rows with their first cell left empty where it repeats that of the row above."""
    return [[row[0] if not at or row[0] != rows[at - 1][0] else "", *row[1:]] for at, row in enumerate(rows)]
