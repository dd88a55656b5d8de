"""`mastos report` in a study: it tells of one run, and never of a mixture."""

import json
import shutil

import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score

import mastos as api
from mastos.report.paper import performance
from tests.support.studies import TASK


@pytest.fixture(autouse=True)
def without_curves(monkeypatch):
    """tests/report draws them."""
    monkeypatch.setattr(performance, "plots", lambda _: [])


def test_it_reports_what_ran_and_keeps_the_authors_work(study, mastos):
    said = mastos("report", TASK, "--out", "paper")
    assert (said.code, "not the champion. Version 1 is." in said.out, "no longer those" in said.out) == (0, True, False)
    paper, rows = study.root / "paper", study.table("predictions.csv").query("cohort == 'external'")
    assert not [path for path in paper.rglob("*.*") if path.is_file() and b"SECRET" in path.read_bytes()]
    figures = pd.read_csv(paper / "tables" / "performance_by_site.csv").query("split == 'held out'")
    for site, own in rows.groupby("site"):
        found = figures[figures["site"] == site].set_index("check")["estimate"]
        assert found["auroc"] == pytest.approx(roc_auc_score(own["label"], own["p_malignant"]))
        assert found["sensitivity"].tolist() == pytest.approx(
            recall_score(own["label"], own["predicted"], average=None)
        )
    methods = (paper / "methods.md").read_text()
    for stated in ("60 cases of 60 patients at 1 site.", "3 folds", "2 inner folds", "5 features", "at least 0.7."):
        assert stated in methods
    # Three runs of the pipeline, and the promotion.
    assert "records 4 looks" in methods

    study.set({"split.folds": 4, "model.inner_folds": 5})
    study.policy.write_text("checks: [{check: auroc, at_least: 0.75}]")
    shutil.rmtree(study.root / ".mlflow")
    (paper / "figures" / "mine.pdf").write_text("mine")
    (paper / "methods.md").write_text("edited")
    refused = mastos("report", TASK, "--out", "paper")
    assert (refused.code, "methods.md, edited" in refused.err, (paper / "methods.md").read_text()) == (
        2,
        True,
        "edited",
    )
    (paper / "methods.md").rename(paper / "ours.md")
    said = str(api.write_report(TASK, paper))
    assert all(words in said for words in ("no longer those of this run", "policy has changed", "has no registry"))
    again = (paper / "methods.md").read_text()
    assert (again.partition("## Cohort")[2], "no longer those" in again) == (methods.partition("## Cohort")[2], True)
    assert ((paper / "figures" / "mine.pdf").exists(), (study.root / ".mlflow").exists()) == (True, False)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("predictions.csv", lambda text: text.replace(",malignant,", ",benign,", 1), "another split"),
        ("manifests/summary.json", lambda text: text.replace('training_sha256": "', 'training_sha256": "0'), "split"),
        ("verdict.json", lambda text: text.replace('"estimate": 0.9', '"estimate": 0.8', 1), "the verdict of"),
        ("verdict.json", lambda _: '{"verdict": "not_judged"}', "none yet"),
        ("fingerprints/predict.json", lambda text: json.dumps(json.loads(text) | {"blind": True}), "blind"),
    ],
    ids=["labels", "manifests", "verdict", "unjudged", "blind"],
)
def test_records_of_different_runs_are_refused(study, name, change, cause):
    (study.outputs / name).write_text(change((study.outputs / name).read_text()))
    with pytest.raises(api.InputError, match=cause):
        api.write_report(TASK, "paper")
    assert not (study.root / "paper").exists()


def test_edited_predictions_are_refused_even_with_a_verdict_of_their_own(study, mastos):
    rows = pd.read_csv(study.outputs / "predictions.csv", dtype=str)
    rows.loc[rows.index[-1], ["p_benign", "p_malignant"]] = "0.5"
    rows.to_csv(study.outputs / "predictions.csv", index=False)
    study.stages(mastos, "gate")
    study.run("dvc", "commit", "--force", f"pipelines/{TASK}/dvc.yaml:predict")
    with pytest.raises(api.InputError, match="must not be edited"):
        api.write_report(TASK, "paper")
