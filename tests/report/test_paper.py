"""A paper's report from made-up runs, whose every count is known."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mastos.core.bundle import open_bundle
from mastos.core.methods import Methods
from mastos.report.paper import checklist, cohort, flow, performance
from mastos.report.paper.facts import Facts, discreet
from mastos.report.paper.files import write_paper
from mastos.report.paper.methods import Account
from mastos.validation.predictions import read_predictions
from tests.support.tables import classifier, scorer

STORED = Path(__file__).parents[1] / "stored" / "v1"
# The lettered parts of each item in the published checklist.
PARTS = {3: "abc", 5: "ab", 6: "abc", 8: "abc", 9: "abc", 12: "abcdefg", 18: "abcdef", 20: "abc", 23: "ab", 27: "abc"}


def facts_of(harness, development, held_out, *checks, reasons=(), model="model"):
    frame = pd.concat([development.assign(cohort="internal", fold=np.arange(len(development)) % 4), *held_out])
    frame["cohort"] = frame["cohort"].fillna("external")
    verdict, table = harness.judge(frame, *checks), read_predictions(harness.write(frame))
    bundle = open_bundle(STORED / model)
    card = bundle.card.model_copy(update={"classes": table.names if table.classifies else ()})
    excluded = pd.DataFrame(list(reasons), columns=["case_id", "exclude_reason"], dtype=str)
    rest = {"looks": 3, "reuse": [], "notices": [], "standing": "", "elsewhere": [], "parts": [], "methods": Methods()}
    return Facts(
        name="trial",
        bundle=replace(bundle, card=card),
        table=table,
        verdict=discreet(verdict),
        rows=len(frame) + len(excluded),
        excluded=excluded,
        stated_columns=frozenset(frame),
        **rest,
    )


@pytest.fixture
def facts(harness):
    development = classifier(40, site="A", share=0.25).assign(age=np.arange(40) + 30, scanner="old")
    held_out = classifier(100, site="B").assign(age=[">89", *np.arange(98) + 0.5, ""], scanner="new")
    held_out["note"], held_out["record"] = [f"SECRET {n}" for n in range(100)], 81234567 + np.arange(100)
    held_out.loc[:2, "scanner"], held_out.loc[3:4, "scanner"] = "SECRET's own", ""
    held_out.loc[97:, ["p_benign", "p_malignant"]], held_out.loc[99, "status"] = np.nan, "withheld"
    reasons = [(f"x{n}", "neoadjuvant therapy") for n in range(10)] + [("y", "no label")]
    reasons += [("z", "SECRET withdrew")] * 12 + [(f"w{n}", "a copy of w0") for n in range(10)]
    by_scanner = {"check": "auroc", "by": "scanner", "at_least": 0.6}
    return facts_of(harness, development, [held_out], {"check": "auroc", "at_least": 0.7}, by_scanner, reasons=reasons)


def test_the_flow_adds_up_and_names_no_reason_of_a_single_case(facts):
    assert flow.exclusions(facts) == {"neoadjuvant therapy": 10, "no label": 1, "other reasons": 22}
    steps = flow.table(facts).values
    assert steps["rows"].dropna().tolist() == [173, 10, 1, 22]
    held_out = steps.query("split == 'held out'")[["step", "detail", "cases"]].to_numpy().tolist()
    assert held_out == [
        ["included", "", 100],
        ["left out", "answer withheld", 1],
        ["left out", "input could not be used", 2],
        ["analysed", "", 97],
        ["analysed", "benign", 47],
        ["analysed", "malignant", 50],
    ]


def test_the_cohort_is_described_without_any_one_cases_text_or_number(facts):
    counts = cohort.by_site(facts).values.set_index(["split", "site"])
    assert counts.loc["development", "A"].tolist() == [40, 40, 30, 10, 0]
    assert counts.loc["held out", "all"].tolist() == [100, 100, 50, 50, 3]
    table = cohort.characteristics(facts)
    values = table.values.query("site == 'all'").set_index(["characteristic", "level", "split"]).sort_index()
    ages = values.loc["age", "median (quartiles)", "held out"]
    assert ages[["cases", "median"]].tolist() == [99, np.median([89, *np.arange(98) + 0.5])]
    scanners = values.loc["scanner"].xs("held out", level="split")["cases"].to_dict()
    assert scanners == {"new": 95, "old": 0, "rarer values": 3, "not recorded": 2}
    assert table.note.endswith("common values: note.")
    for own in (table, performance.checks(facts), performance.overall(facts)):
        assert "SECRET" not in own.values.to_csv() + str(own.printed)
    assert "8123" not in table.values.to_csv()


def test_the_checklist_has_the_published_items_and_answers_only_what_is_known(facts):
    items = checklist.checklist(facts, {"flow": "Figure 1"}).set_index("item")
    assert items.index.tolist() == [f"{n}{part}" for n in range(1, 28) for part in PARTS.get(n, [""])]
    unknowable = ["2", "3a", "5b", "6c", "8b", "8c", "9c", "17", "18a", "18b", "18c", "18d", "18e", "19", "25", "27c"]
    # The task has told nothing of its predictors, or of unequal classes.
    for item in items.loc[[*unknowable, "9b", "13"]].itertuples():
        assert (item.status, item.answer) == ("authors to write", "")
    assert "Held out: 97 patients with 97 cases (benign 47, malignant 50)" in items.loc["21", "answer"]
    assert "3 looks" in items.loc["12f", "answer"]
    told = checklist.checklist(replace(facts, methods=Methods(imbalance="SMOTE.")), {}).set_index("item")
    assert told.loc["13", ["status", "answer"]].tolist() == ["partly answered", "SMOTE."]
    assert "[Authors: say how the model was fitted and tuned.]" in Account(facts).markdown()


def test_a_scorers_report_labels_every_file_as_synthetic_and_keeps_text_as_text(harness, tmp_path):
    hostile = "=1+<script>"
    high, tiny = scorer(40, offset=6, site=hostile), scorer(1, site="tiny")
    high.loc[:1, ["reader_a", "reader_b"]] = np.nan
    held_out = [own.assign(synthetic=True) for own in (scorer(50, site="B"), high, tiny)]
    checks = {"check": "icc", "at_least": 0.8}, {"check": "bias", "by": "site", "between": [-3, 3]}
    files = write_paper(tmp_path / "out", facts_of(harness, scorer(20), held_out, *checks, model="ki67/model"))
    figures = {path.name for path in files if path.parent.name == "figures"}
    names = ("flow", "forest", "agreement", "bland_altman")
    assert figures == {f"{name}.{kind}" for name in names for kind in ("svg", "pdf")}
    for path in [path for path in files if path.suffix != ".pdf"]:
        text = path.read_text()
        assert "synthetic" in text.casefold(), path
        assert not [word for word in ("B-1", "tiny-0", f",{hostile}") if word in text], path
        assert path.suffix == ".csv" or "<script>" not in text, path

    def read(name):
        return pd.read_csv(tmp_path / "out" / "tables" / f"{name}.csv")

    bias = read("performance_by_site").query("check == 'bias'").set_index("site")["estimate"]
    assert bias.index.tolist() == [f"'{hostile}", "B"]
    assert bias.iloc[0] == pytest.approx((high["score"] - high[["reader_a", "reader_b"]].mean(axis=1)).mean())
    # One patient's figure would be that patient's own value.
    assert read("checks").query("group == 'tiny' and check == 'bias'")["estimate"].isna().tolist() == [True, True]
    assert read("cohort").set_index("site").loc["tiny"].isna()["score_median"]
    assert read("flow").query('detail == "no reader\'s score"')["cases"].tolist() == [0, 2]
