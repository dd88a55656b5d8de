"""A score in percent as every screen and page shows it: rounded once, and never across a cut-off."""

from collections.abc import Mapping, Sequence
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

import pandas as pd

from mastos.cohort.scores import SAMPLED, SAMPLING_ERROR
from mastos.validation.policy import CLINICAL_CUTOFFS

SCORED_BY = {"global": "global score", "hot_spot": "hot-spot score", "weighted": "weighted global score"}


def rounded(exact: float, decimals: int = 2) -> float:
    """Return a score with the two decimals of the predictions table, or with fewer. A half is rounded up."""
    # Nine decimals only take off the error of floating point, which would otherwise decide a tie.
    return float(Decimal(f"{exact:.9f}").quantize(Decimal(10) ** -decimals, ROUND_HALF_UP))


def percent(exact: float, cutoffs: Sequence[float] = CLINICAL_CUTOFFS) -> str:
    """Return an unrounded score with one decimal, or with the table's two where one would cross a cut-off.

    80 of 267 cells are 29.96%, which is intermediate. 30.0% would be high.
    """
    short, stored = rounded(exact, 1), rounded(exact)
    return f"{short:.1f}%" if _sides(short, cutoffs) == _sides(stored, cutoffs) else f"{stored:.2f}%"


def _sides(score: float, cutoffs: Sequence[float]) -> list[bool]:
    """A score is low up to and with the first clinical cut-off, and high from each of the others on."""
    return [score > cut if cut == CLINICAL_CUTOFFS[0] else score >= cut for cut in cutoffs]


def number_in(row: Mapping[str, Any], column: str) -> float | None:
    """Return a number of a row, whose cells may be text, or None if it is empty or absent."""
    cell = row.get(column, "")
    return None if pd.isna(cell) or cell == "" else float(cell)


def score_in(row: Mapping[str, Any], column: str = "score", cutoffs: Sequence[float] = CLINICAL_CUTOFFS) -> str:
    """Return a score of a predictions row as text, without rounding the table's two decimals a second time."""
    if (stored := number_in(row, column)) is None:
        return ""
    positive, negative = (number_in(row, f"{kind}_cells") or 0 for kind in ("positive", "negative"))
    if positive + negative and stored == number_in(row, "global_score"):
        return percent(100 * positive / (positive + negative), cutoffs)
    # 12.95 may have been 12.946 or 12.954.
    return f"{stored:.2f}%" if f"{stored:.2f}".endswith("5") else percent(stored, cutoffs)


def sample_in(row: Mapping[str, Any]) -> str:
    """Return what a reader must know of a row's sample, or an empty string if all was counted."""
    if (share := number_in(row, SAMPLED)) is None:
        return ""
    error = number_in(row, SAMPLING_ERROR)
    within = f" The full count lies within {error:.2f} points of it, 19 times in 20." if error is not None else ""
    return f"The score is from a sample of {share:.0%} of the tissue's windows.{within} A sample gives no hot spot."
