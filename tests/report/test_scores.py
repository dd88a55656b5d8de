from fractions import Fraction
from math import floor

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mastos.pathology.ki67.nuclei.statistics import category
from mastos.report.scores import percent, rounded, score_in


@pytest.mark.parametrize(
    ("positive", "cells", "shown"),
    [
        (57, 440, "13.0%"),
        (80, 267, "29.96%"),
        (49, 400, "12.3%"),
        (63, 1250, "5.04%"),
        (62, 1250, "5.0%"),
        (0, 9, "0.0%"),
    ],
)
def test_a_score_is_rounded_once(positive, cells, shown):
    score = rounded(100 * positive / cells)
    row = {"score": score, "global_score": score, "positive_cells": positive, "negative_cells": cells - positive}
    assert percent(100 * positive / cells) == score_in({name: str(cell) for name, cell in row.items()}) == shown


def test_a_stored_tie_is_not_rounded_again():
    assert [score_in({"score": cell}) for cell in ("12.95", "12.96", "19.97", "")] == ["12.95%", "13.0%", "19.97%", ""]


@given(st.sampled_from([5, 14, 20, 30]), st.integers(100, 30_000), st.integers(-3, 3))
@example(30, 20_000, -1)
def test_what_is_shown_lies_on_the_side_of_each_cut_off_that_the_table_says(cut, cells, off):
    positive = cut * cells // 100 + off
    stored, shown = rounded(100 * positive / cells), percent(100 * positive / cells)[:-1]
    assert (category(float(shown)), float(shown) >= cut or cut == 5) == (category(stored), stored >= cut or cut == 5)
    scale = 10 ** len(shown.partition(".")[2])
    assert Fraction(shown) == Fraction(floor(Fraction(100 * positive * scale, cells) + Fraction(1, 2)), scale)
