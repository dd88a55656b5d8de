"""The one reader and writer of tables. Cells are text until a caller asks for numbers."""

import math
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mastos.cohort.layout import find_layout
from mastos.cohort.names import key
from mastos.cohort.sheets import read_sheets
from mastos.core.errors import InputError, Problem, bad_input, raise_all, require_file
from mastos.core.files import atomic
from mastos.core.unversioned import keep_file_out_of_git

File = str | os.PathLike[str]

ID_COLUMNS = ("case_id", "patient_id", "site")
TRAINED_ON = "trained_on"
"""The column in which `mastos predict` says whether the model was trained on a case's `file`, or at its `site`."""
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "<na>"})
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_IS_NUMBER = re.compile(_NUMBER)
_INVISIBLE = "[\u00ad\u200b\u200e\u200f\u2060\ufeff]"
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
# What a spreadsheet would run as a formula is written behind an apostrophe, which reading takes off again.
_FORMULA = re.compile(rf"(?!{_NUMBER}$)'*[=+\-@].", re.DOTALL)


@dataclass(frozen=True)
class Table:
    """A table as it was read from a user's file, which can point to the row and column of any problem."""

    path: Path
    frame: pd.DataFrame
    """Text cells under normalised names, indexed by the file's row numbers."""
    headers: dict[str, str]
    """Each name as the file spells it."""
    decimal_comma: bool = False
    repeated_headers: tuple[int, ...] = ()
    """The rows that gave the header again."""

    def where(self, keep: Any) -> "Table":
        """Return the table with only the rows that the boolean mask keeps."""
        return replace(self, frame=self.frame[keep])

    def text(self, column: str) -> pd.Series:
        """Return a column's cells, empty where they say NA or the like, and all empty if it is absent."""
        if column not in self.frame:
            return pd.Series("", index=self.frame.index, dtype=str)
        cells = self.frame[column]
        return cells.mask(cells.str.casefold().isin(_MISSING), "")

    def numbers(self, column: str, problems: list[Problem], percent: float | None = None) -> pd.Series:
        """Return a column as numbers, with NaN where empty. `percent` is what `1%` is worth, if it is allowed."""
        cells = self.frame[column].tolist() if column in self.frame else [""] * len(self.frame)
        values = [self._number(cell, percent) for cell in cells]
        if None in values:
            unread = self.frame[column][[value is None for value in values]]
            remedy = "Write digits with a decimal point and no unit or thousands mark, or leave it empty."
            problems += self.problems(unread, column, "a number", remedy)
        return pd.Series(values, index=self.frame.index, dtype=float)

    def _number(self, cell: str, percent: float | None) -> float | None:
        scale = 1.0
        if not _IS_NUMBER.fullmatch(cell):
            if cell.casefold() in _MISSING:
                return math.nan
            if percent and cell.endswith("%"):
                cell, scale = cell[:-1].strip(), percent
            if THOUSANDS.fullmatch(cell) and not (self.decimal_comma or percent):
                return None
            if not _IS_NUMBER.fullmatch(cell := cell.replace(",", ".").replace("−", "-")):
                return None
        return value if math.isfinite(value := float(cell) * scale) else None

    def problems(self, cells: pd.Series, column: str, expected: str, remedy: str) -> Iterator[Problem]:
        """Yield one problem for each distinct value among the offending cells, with all of its rows."""
        for value, rows in cells.groupby(cells.to_numpy(), sort=False).groups.items():
            found = repr(str(value)) if value != "" else "an empty cell"
            yield Problem(expected, found, remedy, self.path, tuple(map(int, rows)), self.headers.get(column, column))

    def missing_columns(self, columns: Sequence[str], remedy: str = "Add or rename the column.") -> list[Problem]:
        """Return a problem for each of the columns that the table lacks."""
        names = list(self.headers.values())
        found = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
        return [Problem(f"a column `{c}`", f"only {found}", remedy, self.path) for c in columns if c not in self.frame]


def read_table(path: Path, required: Sequence[str], hints: Sequence[str] = ()) -> Table:
    """Read the table under the row that names most of the `required` and `hints` columns."""
    layout = find_layout(read_sheets(path), {*required, *hints})
    names = [key(_unguard(name)) for name in layout.header]
    rows = {number: [_unguard(cell) for cell in cells] for number, cells in layout.body}
    frame = pd.DataFrame(list(rows.values()), list(rows), names, dtype=str).drop(columns="", errors="ignore")
    # An accent may be one character or two, and pasted text brings invisible ones. A path must stay as it is.
    for column in frame.columns.intersection([*ID_COLUMNS, "label"]):
        frame[column] = frame[column].str.normalize("NFC").str.replace(_INVISIBLE, "", regex=True).str.strip()
    headers = {name: _unguard(spelt) for name, spelt in zip(names, layout.header, strict=True) if name}
    table = Table(path, frame, headers, layout.sheet.name == ";", layout.repeated_headers)
    raise_all(table.missing_columns(required))
    return table


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _guard(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """Write CSV, with numbers at full precision and undefined values empty."""
    text = frame.select_dtypes(exclude=["number", "bool"])
    guarded = pd.concat([frame.drop(columns=text.columns), text.map(_guard)], axis=1)[frame.columns]
    with atomic(path) as temporary:
        guarded.rename(columns=_guard).to_csv(temporary, index=False, lineterminator="\n")


def with_named_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with any named index, such as `case_id`, among its columns."""
    names = [name for name in frame.index.names if name and name not in frame]
    return frame.reset_index(names) if names else frame


@contextmanager
def as_file(table: pd.DataFrame | File | None, name: str) -> Iterator[Any]:
    """Yield a table's path, or None for none. A DataFrame becomes a file, so that both meet the same checks."""
    if not isinstance(table, pd.DataFrame):
        yield None if table is None else Path(table)
        return
    with tempfile.TemporaryDirectory() as scratch:
        # pandas reads whole numbers as floats once their column has an empty cell.
        with_named_index(table).convert_dtypes(convert_floating=False).to_csv(
            path := Path(scratch, f"{name}.csv"), index=False
        )
        try:
            yield path
        except InputError as error:
            own = (replace(p, file=f"the DataFrame `{name}`, as CSV") if p.file == path else p for p in error.problems)
            raise InputError(*own) from None


def write_result(path: Path, frame: pd.DataFrame, overwrite: bool = False) -> None:
    """Write a table where a user asked for it, keep it out of git, and replace another only with `overwrite`."""
    if path.suffix.lower() in (".xlsx", ".xls"):
        raise bad_input("a name for a CSV file", path.suffix, "End it in .csv.", path)
    if path.exists() and not path.is_file():
        raise bad_input("a name for a CSV file", "a folder, pipe or device", "Give another --out.", path)
    keep_file_out_of_git(path)
    with atomic(path) as temporary:
        write_table(temporary, frame)
        if path.is_file() and not overwrite and path.read_bytes() != temporary.read_bytes():
            remedy = "It may have been corrected by hand. Give another --out, or replace it with --overwrite."
            raise bad_input("a new file", "an earlier one with other contents", remedy, path)


def read_stored(path: Path) -> pd.DataFrame:
    """Read back, as text, a table that a stage wrote."""
    require_file(path, "Run `dvc repro` or `dvc pull`.")
    stored = pd.read_csv(path, dtype=object, keep_default_na=False)
    # One pass over all cells is quicker than one for each of a feature table's columns.
    cells = np.frompyfunc(_unguard, 1, 1)(stored.to_numpy())
    return pd.DataFrame(cells, stored.index, stored.columns.map(_unguard), dtype=str)


def as_floats(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the text of a stored table as numbers, exactly as they were written."""
    return cells.replace("", "nan").astype(float)
