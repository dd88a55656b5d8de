import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pandas as pd
import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.pyfunc import load_model

from mastos.registry import promotion
from mastos.study.looks import ledger_of
from mastos.study.study import read_study
from tests.support.studies import TASK

NAME = f"trial-{TASK}"


def client(study):
    return MlflowClient(f"sqlite:///{study.root}/.mlflow/mlflow.db")


def champion(study):
    return int(client(study).get_model_version_by_alias(NAME, "champion").version)


def test_promote_repeat_and_roll_back(study, mastos):
    done = mastos("promote", TASK)
    assert (done.code, champion(study)) == (0, 2)
    assert "already the champion" in mastos("promote", TASK).out
    assert len(client(study).search_model_versions(f"name = '{NAME}'")) == 2
    version = client(study).get_model_version(NAME, "2")
    assert (version.tags["synthetic"], version.tags["evidence"]) == ("true", "external")
    assert client(study).get_run(version.tags["mastos.evidence_run"]).data.metrics["auroc"] > 0.9

    assert (mastos("rollback", TASK).code, champion(study)) == (0, 1)
    assert (mastos("rollback", TASK).code, champion(study)) == (2, 1)
    history = mastos("history", TASK).out
    actions = [line.split("  Test  ")[1] for line in history.splitlines() if "  Test  " in line and "repro" not in line]
    assert actions == [
        "promote: promoted, version 1",
        "promote: promoted, version 2",
        "promote: already champion, version 2",
        "rollback: rolled back, version 1",
    ]
    assert "The external cohort changed" in history
    assert "version 2, which was rolled back" in mastos("gate").out
    assert not [
        path for path in (study.root / ".mlflow").rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()
    ]


def test_a_model_worse_than_the_champion_is_refused_on_cases_that_neither_saw(study, mastos):
    study.switch("weaker")
    assert study.json("verdict.json")["verdict"] == "pass"
    assert (mastos("promote", TASK).code, champion(study)) == (1, 1)
    (result,) = (check for check in study.json("gate/verdict.json")["checks"] if check["check"] == "champion")
    assert (result["status"], result["patients"]) == ("fail", 300)
    assert "Leaves out 40 cases that the champion was trained on" in result["note"]
    assert "promote: refused" in mastos("history", TASK).out


def test_retrying_and_a_lowered_bar_are_visible(study, mastos, tmp_path):
    study.policy.write_text("checks: [{check: auroc, at_least: 0.9999}]")
    assert mastos("gate").code == 1
    study.policy.write_text("checks: [{check: auroc, at_least: 0.6}]")
    done = mastos("gate", "--summary", tmp_path / "summary.md")
    assert done.code == 0
    for text in (done.out, (tmp_path / "summary.md").read_text(), mastos("history", TASK).out):
        assert "has judged 2 models, under 3 policies (3 counting its earlier versions)" in text
        assert "The policy changed after a look that gave fail: removed {check: auroc" in text


def test_discarding_an_attempt_does_not_erase_its_look(three_models, tmp_path):
    study = three_models.copy(tmp_path / "trial")
    study.switch("first")
    assert (len(study.json("looks.json")), len(ledger_of(read_study(study.root).endpoint(TASK)).read())) == (1, 3)


def test_a_stored_verdict_is_not_trusted(study, mastos):
    study.policy.write_text("checks: [{check: auroc, at_least: 0.9999}]")
    assert study.json("verdict.json")["verdict"] == "pass"
    assert (mastos("promote", TASK).code, champion(study)) == (1, 1)


def improve_predictions(study):
    rows = pd.read_csv(study.outputs / "predictions.csv", dtype=str)
    rows.loc[rows.index[-1], ["p_benign", "p_malignant"]] = "0.25", "0.75"
    rows.to_csv(study.outputs / "predictions.csv", index=False)


def drop_a_case(study):
    for name in ("predictions.csv", "manifests/external.csv"):
        (study.outputs / name).write_text("".join((study.outputs / name).read_text().splitlines(True)[:-1]))


def swap_the_model(study):
    study.switch("first")
    shutil.copytree(study.outputs / "model", study.root / "kept")
    study.switch("second")
    shutil.copytree(study.root / "kept", study.outputs / "model", dirs_exist_ok=True)


def upgrade_a_library(study):
    path = study.outputs / "fingerprints" / "train.json"
    stored = json.loads(path.read_text())
    stored["libraries"]["scikit-learn"] = "0.1"
    path.write_text(json.dumps(stored))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (improve_predictions, "this bundle's predictions"),
        (drop_a_case, "the manifest that the split stage wrote"),
        (swap_the_model, "a model of today's development cohort"),
        (lambda study: study.set({"model.trees": 77}), "a model of today's development cohort and parameters"),
        (lambda study: study.set({"external_sites": ["C"]}), "manifests of today's tables and split"),
        (upgrade_a_library, "a change in scikit-learn"),
    ],
)
def test_edits_are_caught_even_when_dvc_has_blessed_them(study, mastos, edit, message):
    edit(study)
    study.run("dvc", "commit", "--force", f"pipelines/{TASK}/dvc.yaml")
    done = mastos("promote", TASK)
    assert (done.code, champion(study)) == (2, 1)
    assert message in done.err
    assert "promote: refused" in mastos("history", TASK).out


def test_results_older_than_the_data_are_refused(study, mastos):
    (study.data / "cases.csv").write_text((study.data / "cases.csv").read_text().replace("benign", "malignant", 1))
    assert "stages to rerun (split)" in mastos("gate").err


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("call", "after", "moved"),
    [
        ("log_artifacts", True, False),
        ("create_model_version", True, False),
        ("set_registered_model_alias", False, False),
        ("set_registered_model_alias", True, True),
    ],
)
def test_a_killed_promotion_leaves_one_consistent_champion(study, mastos, monkeypatch, call, after, moved):
    real = getattr(MlflowClient, call)

    def dying(*args, **kwargs):
        if after:
            real(*args, **kwargs)
        raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, call, dying)
        with pytest.raises(Killed):
            mastos("promote", TASK)
    assert champion(study) == 1 + moved
    assert (mastos("promote", TASK).code, champion(study)) == (0, 2)
    assert len(client(study).search_model_versions(f"name = '{NAME}'")) == 2
    assert (mastos("rollback", TASK).code, champion(study)) == (0, 1)
    history = mastos("history", TASK).out
    assert (history.count("promoted, version 2"), history.count("interrupted")) == (1, not moved)


def test_a_champion_that_changed_since_the_comparison_stops_the_promotion(study, mastos, monkeypatch):
    real = promotion.register

    def overtaken(*args):
        other = client(study).create_model_version(NAME, "s3://a-colleague/model")
        client(study).set_registered_model_alias(NAME, "champion", other.version)
        return real(*args)

    monkeypatch.setattr(promotion, "register", overtaken)
    done = mastos("promote", TASK)
    assert (done.code, champion(study)) == (1, 2)
    assert "the champion changed since the comparison" in done.out


def test_a_moved_study_keeps_its_champion(study, crowned, mastos, monkeypatch, tmp_path):
    assert mastos("history", TASK).code == 0
    moved = study.root.rename(tmp_path / "new home")
    monkeypatch.chdir(moved / "data")
    assert mastos("predict", TASK, moved / "data" / TASK / "features.csv", "--out", tmp_path / "out").code == 0
    rows = pd.read_csv(tmp_path / "out" / "predictions.csv")
    assert (len(rows), rows["synthetic"].all(), set(rows["model_evidence"])) == (400, True, {"external"})
    with closing(sqlite3.connect(moved / ".mlflow" / "mlflow.db")) as database:
        assert not [line for line in database.iterdump() if f"{study.root}/" in line and "trial-" in line]
        assert not [line for line in database.iterdump() if f"{crowned.root}/" in line and "trial-" in line]


def files_of(study, version):
    return Path(url2pathname(urlsplit(client(study).get_model_version(NAME, str(version)).source).path))


def swap_the_bundle(study, version):
    """Put the study's own, intact bundle in the place of a registered one."""
    (registered,) = (files_of(study, version) / "artifacts").iterdir()
    shutil.rmtree(registered)
    shutil.copytree(study.outputs / "model", registered)


def test_a_swapped_champion_is_neither_run_nor_compared_with_nor_served(study, mastos):
    assert mastos("history", TASK).code == 0
    swap_the_bundle(study, 1)
    for command in (["predict", TASK, study.data / "cases.csv", "--out", "results"], ["gate"], ["promote"]):
        done = mastos(*command)
        assert (done.code, champion(study)) == (2, 1)
        assert f"expected the files that were registered as version 1 of {NAME}" in done.err
    with pytest.raises(MlflowException, match="Expected the bundle that was registered"):
        load_model(str(files_of(study, 1)))


def test_altered_files_are_neither_promoted_again_nor_rolled_back_to(study, mastos):
    assert mastos("promote").code == 0
    # Serving from the embedded store must not count as a change.
    load_model(str(files_of(study, 2)))
    assert "already the champion" in mastos("promote").out
    for version in (1, 2):
        (files_of(study, version) / "pyfunc_model.py").write_text("print('Other code')")
    assert "is now version 3" in mastos("promote").out
    done = mastos("rollback", TASK)
    assert (done.code, champion(study)) == (2, 3)
    assert "registered as version 1" in done.err


def test_a_rollback_passes_over_a_deleted_version(study, mastos):
    assert mastos("promote").code == 0
    client(study).set_model_version_tag(NAME, "2", "mastos.earlier_champions", '["1", "9"]')
    assert (mastos("rollback", TASK).code, champion(study)) == (0, 1)


def test_a_version_that_mastos_did_not_register_is_not_trusted(study, mastos):
    assert mastos("history", TASK).code == 0
    client(study).create_model_version(NAME, (study.outputs / "model").as_uri())
    client(study).set_registered_model_alias(NAME, "champion", "2")
    assert "a registered hash for version 2" in mastos("gate").err
    assert "none before version 2" in mastos("rollback", TASK).err


def test_promotion_in_ci_refuses_the_embedded_registry(study, mastos, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    done = mastos("promote", TASK)
    assert (done.code, champion(study)) == (2, 1)
    assert "MLFLOW_TRACKING_URI" in done.err


def test_dvc_gc_cannot_take_the_list_of_the_champions_patients(study, mastos):
    study.run("dvc", "gc", "--workspace", "--force")
    shutil.move(study.root / "champions", study.root.parent / "aside")
    assert "can only favour the champion" in mastos("gate").out
    shutil.move(study.root.parent / "aside", study.root / "champions")
    assert (mastos("promote", TASK).code, champion(study)) == (0, 2)
    assert "Leaves out 40 cases that the champion was trained on" in json.dumps(study.json("gate/verdict.json"))
    assert study.run("git", "status", "--short") == ""


def test_a_study_keeps_its_champion_in_a_folder_of_any_name(crowned, tmp_path, mastos, monkeypatch):
    study = crowned.copy(tmp_path / "a%20b? #1")
    monkeypatch.chdir(study.root)
    assert "is now version 2" in mastos("promote", TASK).out
    assert mastos("predict", TASK, study.data / "cases.csv", "--out", "results").code == 0
    assert list(tmp_path.iterdir()) == [study.root]
