import pandas as pd

from tests.support.studies import TABLE_STUDY, TASK, Study, write_feature_cohort


def test_a_lab_with_one_site_promotes_only_as_local_evidence(tmp_path, mastos, monkeypatch):
    study = Study.new(tmp_path / "lab", **TABLE_STUDY | {"split.hold_out_from": "2024-01-01"})
    write_feature_cohort(study.data, {"A": 140})
    cases = pd.read_csv(study.data / "cases.csv")
    cases.assign(date=["2023-06-01"] * 60 + ["2024-06-01"] * 80).to_csv(study.data / "cases.csv", index=False)
    study.build()
    monkeypatch.chdir(study.root)
    assert set(study.table("predictions.csv").query("cohort == 'external'")["evidence"]) == {"local"}
    assert (mastos("promote").code, study.json("verdict.json")["evidence"]) == (1, "local")

    study.policy.write_text(study.policy.read_text() + "accept_local: true\n")
    assert mastos("promote").code == 0
    assert "pass (local evidence, synthetic)" in mastos("history", TASK).out
    assert mastos("predict", TASK, study.data / "cases.csv", "--out", tmp_path / "out").code == 0
    assert set(pd.read_csv(tmp_path / "out" / "predictions.csv")["model_evidence"]) == {"local"}
