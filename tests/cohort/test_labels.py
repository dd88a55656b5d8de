import pandas as pd
import pytest

from mastos.cohort.markers import her2, hormone_receptor


@pytest.fixture
def label(tmp_path, mastos):
    def run(rows, *options, rule="st-gallen"):
        lines = [f"{index:03},{row}" for index, row in enumerate(rows)]
        (tmp_path / "in.csv").write_text("\n".join(["patient_id,er,pr,her2,her2_ish,ki67", *lines]))
        done = mastos("labels", tmp_path / "in.csv", "--rule", rule, "--out", tmp_path / "out.csv", *options)
        return done if done.code else pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)

    return run


@pytest.mark.parametrize(
    ("row", "st_gallen", "receptors_only"),
    [
        ("pos,pos,neg,,13.9", "luminal_a", "luminal_a"),
        ("80%,+,1+,,14", "luminal_b", "luminal_a"),
        ("1%,<1%,0,,5", "luminal_b", "luminal_b"),
        ("pos,neg,neg,,", "luminal_b", "luminal_b"),
        ("pos,,3+,,", "luminal_b", "luminal_b"),
        ("pos,pos,neg,,<10%", "luminal_a", "luminal_a"),
        ("<1%,0,2+,amplified,", "her2_enriched", "her2_enriched"),
        ("-,-,3+,not amplified,", "tnbc", "tnbc"),
        ("neg,neg,1+,pos,", "her2_enriched", "her2_enriched"),
        ("pos,pos,neg,,", "Ki-67 is missing", "luminal_a"),
        ("pos,pos,neg,,10-20%", "spans the 14% cut", "luminal_a"),
        ("neg,pos,neg,,20", "ER-negative and PR-positive", "ER-negative and PR-positive"),
        ("neg,neg,2+,,20", "without an ISH", "without an ISH"),
        ("banana,neg,neg,,20", "'banana'", "'banana'"),
    ],
)
def test_both_rules(label, row, st_gallen, receptors_only):
    for rule, expected in (("st-gallen", st_gallen), ("receptors-only", receptors_only)):
        (found,) = label([row], rule=rule).itertuples()
        assert (found.patient_id, found.label_rule) == ("000", rule)
        assert (found.subtype, found.reason) == (expected, "") or (found.subtype == "" and expected in found.reason)


def test_another_cut_is_another_rule(label):
    (found,) = label(["pos,pos,neg,,15"], "--ki67-cut", 20).itertuples()
    assert (found.subtype, found.label_rule) == ("luminal_a", "st-gallen-ki67-20")


@pytest.mark.parametrize(
    ("expected", "cells"),
    [
        (True, ["Positive", "POS", "+ve", "80 %", ">1%", "≥1%", "1-10%", "3+", "positive (90%)", "90% pos", "1,5%"]),
        (False, ["Negative", "neg.", "−", "0", "0%", "< 1 %", "0.5%", "neg (<1%)"]),
        (None, ["", "[Not Evaluated]", "<5%", "150%", "negative (80%)", "Indeterminate"]),
    ],
)
def test_hormone_receptors_as_labs_write_them(expected, cells):
    assert {cell: hormone_receptor(cell).positive for cell in cells} == dict.fromkeys(cells, expected)


@pytest.mark.parametrize(
    ("expected", "cells"),
    [
        (True, ["3+", "3", "+++", "+", "Positive (3+)", "IHC 3+"]),
        (False, ["0", "1+", "-", "negative (1+)"]),
        (None, ["2+", "++", "Equivocal", "positive (2+)", "30%", "4+"]),
    ],
)
def test_her2_as_labs_write_it(expected, cells):
    assert {cell: her2(cell).positive for cell in cells} == dict.fromkeys(cells, expected)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["pos,pos,neg,,0.1", "pos,pos,neg,,0.35"], "fractions"),
        (["0.9,pos,neg,,20", "0,neg,neg,,20"], "fractions"),
        (["0.9,pos,neg,,20", "<1%,neg,neg,,20"], "fractions"),
        (["pos,pos,neg,,0.3", "pos,pos,neg,,0.45", "pos,pos,neg,,20"], "fractions"),
        (["pos,pos,1,,20", "pos,pos,0,,20"], "scores or no and yes"),
        (["8,pos,neg,,20", "2,neg,neg,,20"], "Allred"),
    ],
)
def test_columns_with_two_readings_are_refused(label, rows, cause):
    done = label(rows)
    assert done.code == 2
    assert cause in done.err


@pytest.mark.parametrize(("header", "code"), [("DDISH", 0), ("HER2 amplification", 0), ("Result 2", 2)])
def test_an_amplification_is_never_overlooked(mastos, tmp_path, header, code):
    (tmp_path / "a.csv").write_text(f"patient_id,er,pr,her2,{header}\n1,neg,neg,1+,amplified\n")
    done = mastos("labels", tmp_path / "a.csv", "--rule", "receptors-only", "--out", tmp_path / "b.csv")
    assert (done.code, "her2_enriched" in done.out, "her2_ish" in done.err) == (code, not code, bool(code))


def test_a_lone_plus_among_plus_scores_is_not_taken_for_positive(label):
    assert label(["neg,neg,+,,", "neg,neg,+++,,"])["subtype"].tolist() == ["", "her2_enriched"]


def test_tcga_receptors_give_the_counts_of_a_plain_filter(reference, tmp_path, mastos):
    table = pd.read_csv(reference / "tables" / "tcga_brca" / "labels.csv")
    table = table.set_axis(["patient_id", "site", "split", "pam50", "er", "pr", "her2", "her2_ish"], axis=1)
    table.to_csv(tmp_path / "in.csv", index=False)
    assert mastos("labels", tmp_path / "in.csv", "--rule", "receptors-only", "--out", tmp_path / "out.csv").code == 0
    settled = table["her2_ish"].where(table["her2_ish"].isin(["Positive", "Negative"]), table["her2"])
    triple = (table["er"] == "Negative") & (table["pr"] == "Negative") & (settled == "Negative")
    assert triple.sum() > 100
    assert ((pd.read_csv(tmp_path / "out.csv")["subtype"] == "tnbc") == triple).all()


def test_a_dash_among_spelt_out_negatives_is_not_done(label):
    assert label(["-,-,-,,", "negative,negative,negative,,"])["subtype"].tolist() == ["", "tnbc"]
    assert label(["-,-,-,,", "+,negative,negative,,"])["subtype"].tolist() == ["tnbc", "luminal_b"]


def test_headers_as_labs_write_them_and_sites_that_share_ids(tmp_path, mastos):
    rows = ["Patient ID,Site,ER,PR,HER2,FISH,Ki-67 (%)", "1,A,0,0,1+,amplified,40", "1,B,90,80,0,,5"]
    (tmp_path / "in.csv").write_text("\n".join(rows))
    assert mastos("labels", tmp_path / "in.csv", "--rule", "st-gallen", "--out", tmp_path / "out.csv").code == 0
    assert pd.read_csv(tmp_path / "out.csv")[["site", "subtype"]].to_numpy().tolist() == [
        ["A", "her2_enriched"],
        ["B", "luminal_a"],
    ]
