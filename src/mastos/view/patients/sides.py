"""Which breast a result is of."""

import re
from collections.abc import Iterable

import pandas as pd

from mastos.cohort.tables import ID_COLUMNS

LEFT, RIGHT = "left", "right"
_COLUMN = re.compile(r"((breast|tumou?r|image)_)?(side|laterality)|breast|left_?(or_)?right(_breast)?")
_SPELLINGS = dict.fromkeys(("l", "lt", LEFT), LEFT) | dict.fromkeys(("r", "rt", RIGHT), RIGHT)
_IN_AN_ID = re.compile(rf"(?<=[\W_])({'|'.join(_SPELLINGS)})(?:cc|mlo|ml|lm)?(?=[\W_]|$)|^({LEFT}|{RIGHT})(?=[\W_])")
_PLACEHOLDERS = ("-", "?", "na", "n/a", "nan", "none", "null", "unknown")


def stated(cell: str) -> str:
    """Return a cell, or an empty string for one that only says that nothing is known."""
    return "" if cell.casefold() in _PLACEHOLDERS else cell


def side_named(cell: str) -> str:
    """Return `left`, `right`, or nothing for a cell that states none. Any other text stays as it is."""
    return _SPELLINGS.get(cell.casefold().removesuffix("breast").strip(" ."), stated(cell))


def side_columns(rows: pd.DataFrame) -> list[str]:
    """Return the columns that give the side, by their name or because they hold nothing but sides."""

    def holds_sides(column: str) -> bool:
        values = set(map(side_named, rows[column].unique())) - {""}
        return column not in ID_COLUMNS and bool(values) and values <= {LEFT, RIGHT}

    return [column for column in rows if _COLUMN.fullmatch(column) or holds_sides(column)]


def side_of(cells: Iterable[str], case_id: str, patient_id: str) -> str:
    """Return the side that cells or headers state, or else an ID such as `D1-0001_L`. If they differ, it names all."""
    in_the_id = _IN_AN_ID.findall((case_id.replace(patient_id, "_", 1) if patient_id else case_id).casefold())
    sides = set(map(side_named, cells)) - {""} or {_SPELLINGS[inner or first] for inner, first in in_the_id}
    return " and ".join(sorted(sides))
