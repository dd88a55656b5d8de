from fractions import Fraction

import pandas as pd
import pytest

from mastos.pathology.ki67.review.weighted import Field, WeightedCount
from tests.support.nuclei import planted
from tests.support.viewer import Tab, counted


def test_a_pathologists_fields_give_their_area_weighted_sum(reference):
    table = pd.read_csv(reference / "ki67" / "weighted_scores" / "Ki67_pathologist_scores.txt", sep="\t")
    for _, slide in table.groupby("filenames"):
        shares = slide.groupby("name")["Surface_Area"].sum().to_dict()
        counts = [Fraction(share).limit_denominator(5000) for share in slide["exp_perc"]]
        fields = [
            Field(f"{level} 1", *own.as_integer_ratio()) for level, own in zip(slide["name"], counts, strict=True)
        ]
        expected = (slide["exp_perc"] * slide["Surface_Area"]).sum()
        assert WeightedCount(shares, tuple(fields)).score == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("shares", "planned"),
    [
        ({"medium": 100}, "medium medium medium medium"),
        ({"low": 50, "high": 50}, "low low high high"),
        ({"low": 5, "high": 95}, "low high high high"),
        ({"negligible": 1, "low": 1, "medium": 1, "high": 97}, "negligible low medium high"),
    ],
)
def test_four_fields_are_planned_and_every_level_gets_one(shares, planned):
    assert " ".join(own.level for own in WeightedCount(shares).fields) == planned


def test_a_levels_fields_weigh_alike_and_one_that_is_gone_not_at_all():
    fields = (Field("low 1", 10, 100), Field("low 2", 10, 50), Field("medium 1", 99, 100), Field("high 1", 60, 100))
    assert WeightedCount({"low": 80, "high": 20}, fields).score == pytest.approx(0.8 * 15 + 0.2 * 60)
    assert WeightedCount({"negligible": 50, "low": 50}, fields).score is None


def test_a_field_ends_at_its_hundredth_cell(tmp_path):
    tab = Tab(counted(tmp_path, planted(60, 60)[0]), aided=False)
    assert "add up to 100%" in tab.send("shares", shares={"low": 60}).text
    tab.do("shares", shares={"low": 100})
    cells = [{"x": 5 + n % 11 * 9, "y": 5 + n // 11 * 9, "positive": n < 7, "field": "low 2"} for n in range(101)]
    assert [tab.send("add", **cell).status_code for cell in cells] == [200] * 100 + [422]
    assert "Ki67 7.0% intermediate, weighted global score" in tab.sign(score=50).report
