import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from mastos.report import wording
from mastos.study.task import find_task
from mastos.validation.subgroups import covariate_columns
from tests.support.tables import classifier, find, scorer

AUROC = {"check": "auroc", "at_least": 0.7}
AGES = np.random.default_rng(0).integers(30, 90, 300)


def test_a_wide_gap_is_a_caution_in_every_summary_of_a_pass(harness, mastos, tmp_path):
    poor = classifier(60, 0.62, "B").assign(Race="Black")
    table = pd.concat([classifier(240, 0.92).assign(Race=["White", "white"] * 120), poor]).assign(site="A", age=AGES)
    table.loc[table["case_id"] == "A-7", "Race"] = "a rare answer"
    done = mastos("evaluate", harness.write(table), "--policy", harness.policy(AUROC), "--out", tmp_path / "out")
    verdict = json.loads((tmp_path / "out" / "verdict.json").read_text())
    (caution,) = verdict["cautions"]
    assert (done.code, "does worse in some groups" in verdict["conclusion"]) == (0, True)
    assert f"AUROC is {roc_auc_score(poor['label'], poor['p_malignant']):.3f}" in caution
    assert "race is Black (60 patients)" in caution
    for text in (done.out, *((tmp_path / "out" / name).read_text() for name in ("summary.md", "report.html"))):
        assert (caution in text, "rare answer" in text) == (True, False)
    groups = [(f["by"], f["group"]) for f in verdict["reported"]["subgroups"] if f["check"] == "auroc"]
    assert (groups[:2], [by for by, _ in groups[2:]]) == ([("race", "Black"), ("race", "White")], ["age"] * 3)


def test_chance_gaps_among_many_covariates_are_not_called_real(harness):
    covariates = [pd.DataFrame(np.random.default_rng(n).integers(0, 3, (300, 6))).add_prefix("c") for n in range(6)]
    tables = [classifier(300, 0.85, seed=seed).assign(**own) for seed, own in enumerate(covariates)]
    gaps = [harness.judge(table, AUROC).subgroups.gaps for table in tables]
    assert sum(map(bool, gaps)) <= 2
    assert not any(gap.beyond_chance for own in gaps for gap in own)


def test_a_narrow_range_of_scores_is_no_gap_but_larger_errors_are(harness):
    table, check = scorer(300, noise=4), {"check": "icc", "at_least": 0.8}
    assert harness.judge(table.assign(grade=np.where(table["reader_a"] < 20, 1, 3)), check).subgroups.gaps == []
    noisy = [table.assign(scanner_id=1), scorer(100, noise=20, site="B").assign(scanner_id=2)]
    assert [(gap.check, gap.worse.name) for gap in harness.judge(noisy, check).subgroups.gaps] == [("icc", "2")]


def test_a_scorer_that_is_high_on_one_scanner_is_cautioned(harness):
    table = [scorer(100).assign(scanner="x"), scorer(100, offset=7, site="B").assign(scanner="y")]
    (caution,) = wording.cautions(harness.judge(table, {"check": "icc", "at_least": 0.8}))
    assert caution.startswith("Caution: a wide gap by scanner. Bias is 6.8")


def test_neither_ids_nor_the_models_own_answers_are_subgroups(harness):
    own = dict.fromkeys(("status", "flags", "fold", "category", "question", "endpoint", "model"), ("x", "y") * 150)
    table = classifier(300).assign(**own, tiles=AGES, notes=[f"note {number}" for number in range(300)])
    assert harness.judge(table, AUROC).subgroups.groups == []


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (np.arange(300) / 5 + 30, {}, {"under 50": 100, "50 to under 70": 100, "70 or more": 100}),
        (
            [*range(30, 60)] * 9 + [">89"] * 20 + ["NA"] * 10,
            {"bands": [50]},
            {"under 50": 180, "50 or more": 110, "(empty)": 10},
        ),
        ([0] * 240 + [*range(1, 21)] * 3, {}, {"under 1": 240, "1 or more": 60}),
        ([1, 2, 3] * 100, {}, {"1": 100, "2": 100, "3": 100}),
        ([*range(10, 25)] * 20, {"bands": []}, dict.fromkeys(map(str, range(10, 25)), 20)),
    ],
)
def test_a_policy_groups_measurements_in_bands(harness, values, options, expected):
    table = classifier(300).assign(age=np.random.default_rng(0).permutation(values))
    verdict = harness.judge(table, AUROC | {"by": "age"} | options)
    found = {result.group: result.patients for result in verdict.checks if result.by == "age"}
    assert list(found.items())[: len(expected)] == list(expected.items())
    assert find(verdict, "min_patients").estimate == 300


@pytest.mark.parametrize("name", ["ki67", "slide_subtype", "mammo_subtype", "mammo_grade"])
def test_nothing_that_a_model_writes_is_taken_for_a_covariate(name):
    assert covariate_columns(SimpleNamespace(frame=pd.DataFrame(columns=[*find_task(name).writes, "age"]))) == ["age"]
