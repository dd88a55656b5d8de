"""Prediction sets and unfamiliar input, from training to the report and to new cases."""

import numpy as np
import pandas as pd
import pytest

import mastos as api
from mastos.core.errors import InputError
from tests.support.studies import TABLE_STUDY, Study, write_feature_cohort
from tests.support.tables import classifier


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Synthetic. Ten held-out cases have their features in another unit."""
    study = Study.new(tmp_path_factory.mktemp("uncertainty") / "trial", **TABLE_STUDY, external_sites=["B", "C"])
    write_feature_cohort(study.data, {"A": 300, "B": 300, "C": 60})
    features = pd.read_csv(study.data / "features.csv").drop(columns="Strong").set_index("case_id") + 10
    features.iloc[-10:] *= 10
    features.to_csv(study.data / "features.csv")
    study.policy.write_text("checks: [{check: set_coverage, class: each, at_least: 0.8}]")
    study.build()
    return study


def test_sets_hold_the_call_and_cover_each_class_and_the_report_counts_as_a_reader_would(trained):
    table = trained.table("predictions.csv").query("cohort == 'external' and status == 'ok'")
    sets = table["prediction_set"].str.split("|")
    assert all(call in own for call, own in zip(table["predicted"], sets, strict=True))
    table = table.assign(size=sets.map(len), covered=[a in own for a, own in zip(table["label"], sets, strict=True)])
    assert table.groupby("label")["covered"].mean().tolist() == pytest.approx([0.9, 0.9], abs=0.06)
    reported = pd.DataFrame(trained.json("verdict.json")["reported"]["sets"]).set_index(["group", "check"])["estimate"]
    for site, own in table.groupby("site"):
        single = own[own["size"] == 1]
        counted = [own["covered"].mean(), own["size"].mean(), len(single) / len(own), single["covered"].mean()]
        assert reported[site].tolist() == pytest.approx(counted)
    assert "Accuracy of sets with one class" in (trained.outputs / "report.html").read_text()


def test_an_unfamiliar_case_has_a_reason_and_no_answer_and_counts_against_coverage(trained):
    table, verdict = trained.table("predictions.csv"), trained.json("verdict.json")
    withheld = table[table["status"] == "withheld"]
    assert withheld.index.tolist() == table.index[-10:].tolist()
    assert withheld[["p_benign", "p_malignant", "predicted", "prediction_set"]].isna().all(axis=None)
    assert withheld["reason"].str.contains("unlike any that the model was trained on").all()
    assert (
        table["flags"].str.contains("most training cases", na=False).tolist()
        == table["unfamiliarity"].between(1.001, 1.5).tolist()
    )
    (failing,) = [check for check in verdict["checks"] if check["status"] == "fail"]
    assert (failing["check"], failing["group"], "withheld 10 of them" in failing["note"]) == ("coverage", "C", True)


def test_the_command_and_the_api_withhold_as_the_study_did(trained, mastos, tmp_path):
    rows = pd.read_csv(trained.data / "features.csv")[-12:]
    rows.to_csv(tmp_path / "new.csv", index=False)
    said = mastos(
        "predict", trained.task, tmp_path / "new.csv", "--model", trained.outputs / "model", "--out", tmp_path
    )
    assert (said.code, "2 of 12 cases predicted" in said.out, said.err.count("withheld: case")) == (2, True, 10)
    columns = ["status", "prediction_set", "unfamiliarity"]
    expected = trained.table("predictions.csv")[columns][-12:].reset_index(drop=True)
    pd.testing.assert_frame_equal(api.load_model(trained.outputs / "model").predict(rows)[columns], expected)


def test_any_models_sets_can_be_gated_and_a_table_without_them_is_refused():
    table, policy = classifier(400), {"checks": [{"check": "set_coverage", "at_least": 0.9}]}
    likeliest = np.where(table["p_malignant"] > 0.5, "Malignant", "benign")
    assert api.evaluate(table.assign(prediction_set=likeliest), policy).verdict == "fail"
    assert api.evaluate(table.assign(prediction_set="benign | malignant"), policy).verdict == "pass"
    for without in (table, table.assign(prediction_set="test")):
        with pytest.raises(InputError, match="a column `prediction_set`"):
            api.evaluate(without, policy)
