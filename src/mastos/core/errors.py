"""The two ways in which work stops: the input is wrong, or the machine is."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

MOST_PROBLEMS_SHOWN = 200


@dataclass(frozen=True)
class Problem:
    """One thing wrong with the input, with what a person needs to mend it."""

    expected: str
    found: str
    remedy: str
    file: Path | str | None = None
    rows: tuple[int, ...] = ()
    column: str | None = None

    def __str__(self) -> str:
        place = [str(self.file)] if self.file else []
        if self.rows:
            shown = ", ".join(map(str, self.rows[:12]))
            more = f" and {len(self.rows) - 12} more" if len(self.rows) > 12 else ""
            place.append(f"{'rows' if len(self.rows) > 1 else 'row'} {shown}{more}")
        if self.column:
            place.append(f"column {self.column}")
        prefix = f"{', '.join(place)}: " if place else ""
        return f"{prefix}expected {self.expected}, found {self.found}. {self.remedy}"


class InputError(Exception):
    """Bad input (exit code 2). Within a cohort it becomes one case's status."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return str(self.problems[0])
        lines = [f"{len(self.problems)} problems:"]
        lines += [f"  - {problem}" for problem in self.problems[:MOST_PROBLEMS_SHOWN]]
        if len(self.problems) > MOST_PROBLEMS_SHOWN:
            lines.append(f"  ... and {len(self.problems) - MOST_PROBLEMS_SHOWN} more")
        return "\n".join(lines)


class MachineError(Exception):
    """A fault of the machine or a service (exit code 3). Never stored as a case's status."""


class UnloadableModelError(MachineError):
    """A model that was loaded for some case, and is bad input itself. That is no fault of the case."""

    def __init__(self, cause: InputError) -> None:
        super().__init__(cause)
        self.cause = cause


def first_line(error: Exception) -> str:
    """Return the start of a library's error, on one line."""
    return " ".join(str(error).split())[:200] or type(error).__name__


def is_out_of_memory(error: BaseException | None) -> bool:
    """Return whether a GPU ran out of memory. MPS has no exception for that, and MONAI wraps it in another."""
    return error is not None and ("out of memory" in str(error) or is_out_of_memory(error.__cause__))


def bad_input(
    expected: str,
    found: str,
    remedy: str,
    file: Path | str | None = None,
    rows: Iterable[int] = (),
    column: str | None = None,
) -> InputError:
    """Return an InputError for one problem: what was expected, what was found, the remedy, and where it is."""
    return InputError(Problem(expected, found, remedy, file, tuple(rows), column))


def raise_all(problems: Iterable[Problem]) -> None:
    """Raise every problem at once, if there are any."""
    if distinct := list(dict.fromkeys(problems)):
        raise InputError(*distinct)


def refuse_file_as_folder(folder: Path) -> None:
    """Raise InputError if a file stands where `--out` names a folder, or one of its parents."""
    for place in (*folder.parents, folder):
        if place.exists() and not place.is_dir():
            raise bad_input("a folder", "a file", "Give another --out.", place)


def require_file(path: Path, remedy: str = "Check the path.") -> Path:
    """Return the path if it is a file, and otherwise raise InputError."""
    if not path.is_file():
        raise bad_input("a file", "a folder" if path.is_dir() else "nothing there", remedy, path)
    return path
