"""Which breast a result is of."""

import re
from collections.abc import Iterable, Mapping

LEFT, RIGHT = "left", "right"
COLUMN = re.compile(r"((breast|tumou?r|image)_)?(side|laterality)|breast")
_SPELLINGS = dict.fromkeys(("l", "lt", LEFT), LEFT) | dict.fromkeys(("r", "rt", RIGHT), RIGHT)
_UNSTATED = ("", "na", "n/a", "unknown")


def side_named(cell: str) -> str:
    """Return `left`, `right`, or nothing for a cell that states none. Any other text stays as it is."""
    plain = cell.casefold().removesuffix("breast").strip(" .")
    return "" if plain in _UNSTATED else _SPELLINGS.get(plain, cell)


def side_of(rows: Iterable[Mapping[str, str]], headers: Iterable[str] = ()) -> str:
    """Return the side that a case's rows and its images' headers state. Where they differ, it names them all."""
    cells = [cell for row in rows for column, cell in row.items() if COLUMN.fullmatch(column)]
    return " and ".join(sorted({*map(side_named, [*cells, *headers])} - {""}))


def side_in(case_id: str, patient_id: str) -> str:
    """Return the side that an ID such as `D1-0001_L` or `P_00016_LEFT_CC` names after its patient's."""
    words = re.split(r"[\W_]+", case_id.removeprefix(patient_id).casefold())
    return " and ".join(sorted({_SPELLINGS[word] for word in words if word in _SPELLINGS}))
