import os

import pandas as pd
import pytest

from mastos.cohort.cases import read_cases
from mastos.cohort.markers import her2_ihc, hormone_receptor
from mastos.cohort.settings import SUBTYPES


@pytest.fixture
def label(tmp_path, mastos):
    def run(rows, *options, rule="st-gallen"):
        lines = [f"{index:03},{row}" for index, row in enumerate(rows)]
        (tmp_path / "in.csv").write_text("\n".join(["patient_id,er,pr,her2,her2_ish,ki67", *lines]))
        done = mastos(
            "labels", tmp_path / "in.csv", "--rule", rule, "--out", tmp_path / "out.csv", "--overwrite", *options
        )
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
    assert {cell: her2_ihc(cell).positive for cell in cells} == dict.fromkeys(cells, expected)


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


@pytest.fixture
def label_text(tmp_path, mastos):
    """The subtypes for a table's lines, or the refusal."""

    def run(*lines, options=()):
        (tmp_path / "in.csv").write_text("\n".join(lines))
        done = mastos("labels", tmp_path / "in.csv", "--rule", "st-gallen", "--out", tmp_path / "out.csv", *options)
        return done.err if done.code else pd.read_csv(tmp_path / "out.csv", keep_default_na=False)["subtype"].tolist()

    return run


def with_ish(header, cells):
    """ER and PR are negative, so that HER2 alone decides. Each of `cells` is an IHC score, and what follows it."""
    return f"patient_id,er,pr,ki67,her2,{header}", *(f"{n},0,0,40,{own}" for n, own in enumerate(cells))


AMPLIFIED, NOT, UNSETTLED = "her2_enriched", "tnbc", ""


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("DDISH", ["1+,amplified"], [AMPLIFIED]),
        ("HER2 amplification", ["1+,yes", "3+,no"], [AMPLIFIED, NOT]),
        ("Result 2", ["1+,amplified", "2+,not amplified"], [AMPLIFIED, NOT]),
        ("FISH done", ["3+,no", "2+,yes", "1+,yes"], [AMPLIFIED, UNSETTLED, NOT]),
        ("FISH performed", ["3+,0", "2+,1", "1+,1"], [AMPLIFIED, UNSETTLED, NOT]),
        ("FISH done", ["2+,amplified", "3+,"], [AMPLIFIED, AMPLIFIED]),
        ("FISH date", ["3+,2024-01-05", "1+,2024-02-01"], [AMPLIFIED, NOT]),
        ("FISH ratio", ["2+,3.4", "3+,1.0", "2+,1.0", "1+,1", "2+,1.3", "2+,2"], [AMPLIFIED, *[NOT] * 4, AMPLIFIED]),
        ("HER2/CEP17", ['2+,"2,6"', "2+,<2", "2+,>1.5"], [AMPLIFIED, NOT, UNSETTLED]),
        ("FISH test", ["2+,2.4", "2+,1.1"], [AMPLIFIED, NOT]),
        ("her2_ish", ["2+,ratio 2.6", "2+,neg (1.2)", "2+,pos (1.2)"], [AMPLIFIED, NOT, UNSETTLED]),
        ("her2_ish", ["2+,1", "2+,0", "3+,0", "1+,0"], [AMPLIFIED, NOT, UNSETTLED, NOT]),
        ("her2_ish", ["3+,not required", "0,not indicated", "3+,-", "2+,neg"], [AMPLIFIED, NOT, AMPLIFIED, NOT]),
        ("her2_ish", ["3+,no", "2+,amplified", "1+,nicht gemacht"], [UNSETTLED, AMPLIFIED, UNSETTLED]),
        ("FISH,FISH ratio", ["2+,positive,1.7", "2+,,2.2"], [AMPLIFIED, AMPLIFIED]),
        ("FISH,SISH", ["2+,pos,", "2+,,neg", "2+,pos,neg"], [AMPLIFIED, NOT, UNSETTLED]),
        ("FISH ratio,HER2 copies", ["2+,2.5,8", "2+,1.5,7.1", "2+,2.2,5"], [AMPLIFIED, UNSETTLED, AMPLIFIED]),
        ("FISHratio", ["2+,2.4", "3+,1.1"], [AMPLIFIED, NOT]),
        ("In situ hybridisation", ["2+,pos (group 1)", "3+,no amplification detected"], [AMPLIFIED, NOT]),
        ("Ergebnis", ["2+,amplified", "2+,not amplified", "0,"], [AMPLIFIED, NOT, NOT]),
        ("FISH HER2 per cell", ["2+,2.1", "2+,8.3"], [NOT, AMPLIFIED]),
        ("FISH HER2 signals/CEP17 signals", ["2+,2.1", "2+,1.3"], [AMPLIFIED, NOT]),
        ("FISH ratio,FISH CEP17", ["2+,1.1,2.4", "3+,,1.8"], [NOT, AMPLIFIED]),
        ("HER2 HercepTest,Herceptin cycles", ["2+,2,18", "3+,3,1", "0,1,4"], [UNSETTLED, AMPLIFIED, NOT]),
        ("Amputation,EBER ISH,HER2 sample date", ["0,yes,neg,2024-01-05", "3+,no,neg,"], [NOT, AMPLIFIED]),
        ("FGFR1,Nodes,Size", ["1+,amplified,pos,2.5"], [NOT]),
        ("x", ["ultralow,", "1+ (low)", "HER2-low", "0 (ultralow)"], [NOT] * 4),
        ("x", ["2+ FISH neg", '"2+, ISH amplified"', "2+ (FISH pending)"], [NOT, AMPLIFIED, UNSETTLED]),
    ],
)
def test_an_ish_column_is_known_by_its_values(label_text, header, cells, expected):
    assert label_text(*with_ish(header, cells)) == expected


@pytest.mark.parametrize(
    ("header", "cells", "cause"),
    [
        ("FISH", ["3+,no", "2+,yes"], "whether the test was done"),
        ("FISH", ["2+,1", "2+,2"], "ratios or codes"),
        ("FISH result", ["2+,1", "3+,1"], "a ratio or mean amplified"),
        ("FISH ratio", ["3+,0", "2+,2.5"], "0, which is no ratio"),
        ("Comment", ["1+,FISH amplified", "0,second opinion"], "among other text"),
        ("Reflex", ["2+,pos", "2+,neg", "0,", "3+,"], "whose IHC is 2+"),
        ("HER2 final", ["1+,pos", "0,neg"], "contradict the column"),
        ("FISH status", ["2+,yes", "3+,no"], "whether the test was done"),
        ("11q13", ["0,amplified", "3+,not amplified"], "another test's"),
        ("FISH polysomy 17", ["2+,pos", "2+,neg"], "another test's"),
        ("ISH mean HER2", ["2+,2.4", "2+,8.1"], "ratios or copies"),
        ("Ratio", ["2+,0.1", "3+,0.25"], "too low to be HER2/CEP17"),
        ("Result 2", ["1+,3.4", "3+,1.1"], "may be HER2/CEP17 ratios"),
        ("Confirmation", ["2+,pos", "3+,neg"], "contradict the column"),
        ("HER2 second", ["1+,2.7", "0,1.1"], "may be HER2/CEP17 ratios"),
    ],
)
def test_a_column_that_may_be_ish_is_named_in_a_refusal(label_text, header, cells, cause):
    said = label_text(*with_ish(header, cells))
    assert f"column {header}:" in said
    assert cause in said


@pytest.mark.parametrize("by", ["site", "Hospital", "Referring hospital", "Cohort"])
@pytest.mark.parametrize(
    ("west", "column", "cause"),
    [
        (["0.9,90,0,10%", "0,0,0,60%"], "er", "fractions"),
        (["80,8,0,10", "0,2,3+,60"], "pr", "Allred"),
        (["12,90,0,10", "2,0,3+,60"], "er", "Remmele"),
        (["90,90,1,10", "0,0,0,60"], "her2", "no and yes"),
        (["90,90,0,0.3", "0,0,0,1"], "ki67", "fractions"),
    ],
)
def test_a_coding_is_judged_at_each_site(label_text, by, west, column, cause):
    rows = [
        f"{n},{site},{own}" for n, (site, own) in enumerate(zip("NNWW", ["90,80,3,10", "0,0,0,60", *west], strict=True))
    ]
    said = label_text(f"patient_id,{by},er,pr,her2,ki67", *rows)
    assert f"column {column}: expected results with one reading at {by} 'W'" in said
    assert cause in said


def test_exports_that_were_joined_are_judged_one_by_one(label_text):
    header = "patient_id,er,pr,her2,ki67"
    said = label_text(header, "1,90,80,0,10", header, "2,8,0,0,10", "3,2,0,0,30")
    assert "column er: expected results with one reading under the header in row 3" in said


def test_other_scores_may_be_ranges_and_must_spell_the_site_alike(label_text, tmp_path):
    lines, options = (
        ("patient_id,site,er,pr,her2", *(f"{n},west,90,90,0" for n in "123")),
        ["--ki67", tmp_path / "s.csv"],
    )
    (tmp_path / "s.csv").write_text("patient_id,site,score\n1,west,<5\n2,west,20-25\n3,west,10-20%\n")
    assert label_text(*lines, options=options) == ["luminal_a", "luminal_b", UNSETTLED]
    (tmp_path / "s.csv").write_text("patient_id,site,score\n1,west,5\n2,west.,25\n")
    assert "the site as in.csv spells it, found 'west.'" in label_text(*lines, options=options)


def test_a_sampled_score_settles_nothing_near_the_cut(label_text, tmp_path):
    lines, options = ("patient_id,er,pr,her2", *(f"{n},90,90,0" for n in "1234")), ["--ki67", tmp_path / "s.csv"]
    (tmp_path / "s.csv").write_text("patient_id,score,sampling_error\n1,23.4,1\n2,24.9,\n3,24,1\n4,99.5,0.8\n")
    expected = ["luminal_a", "luminal_a", UNSETTLED, "luminal_b"]
    assert label_text(*lines, options=[*options, "--ki67-cut", 25]) == expected


def test_a_pipe_is_not_replaced_by_a_file(label_text, tmp_path):
    os.mkfifo(tmp_path / "out.csv")
    assert "a folder, pipe or device" in label_text("patient_id,er,pr,her2", "1,0,0,0")
    assert (tmp_path / "out.csv").is_fifo()


def test_a_dash_and_a_plus_mean_what_their_own_site_means_by_them(label_text):
    rows = ["1,N,-,-,-,", "2,N,neg,neg,+++,", "3,W,-,-,-,", "4,W,-,-,+,"]
    assert label_text("patient_id,site,er,pr,her2,ki67", *rows) == [UNSETTLED, AMPLIFIED, NOT, AMPLIFIED]


def test_scores_of_a_synthetic_model_keep_their_mark_as_far_as_the_case_table(label_text, tmp_path):
    (tmp_path / "scores.csv").write_text("patient_id,score,synthetic\n1,30,true\n2,3,false\n")
    lines = ("patient_id,er,pr,her2", "1,90,90,0", "2,90,90,0")
    assert label_text(*lines, options=["--ki67", tmp_path / "scores.csv"]) == ["luminal_b", "luminal_a"]
    (tmp_path / "out.csv").rename(tmp_path / "labels.csv")
    (tmp_path / "cases.csv").write_text("case_id,patient_id,site\n1,1,A\n2,2,A\n")
    assert read_cases(tmp_path, SUBTYPES).table.frame["synthetic"].tolist() == ["true", ""]


def test_a_corrected_file_is_replaced_only_when_asked(label_text, tmp_path):
    lines = ("patient_id,er,pr,her2", "1,0,0,0")
    assert label_text(*lines) == label_text(*lines) == ["tnbc"]
    (tmp_path / "out.csv").write_text("corrected")
    assert "--overwrite" in label_text(*lines)
    assert (tmp_path / "out.csv").read_text() == "corrected"
    assert label_text(*lines, options=["--overwrite"]) == ["tnbc"]


@pytest.mark.parametrize("three", ["+++", "3+"])
def test_a_lone_plus_among_scores_is_not_taken_for_positive(label, three):
    assert label(["neg,neg,+,,", f"neg,neg,{three},,"])["subtype"].tolist() == ["", "her2_enriched"]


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
