"""Blind experiments, by DVC's real logic. All data are synthetic."""

import csv
import io
import json
import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import mastos as api
from mastos.registry.connection import connect
from mastos.stats.auroc import auroc_value
from mastos.study.held_out import HeldOut
from mastos.study.looks import Ledger
from tests.support.nuclei import planted
from tests.support.shortcuts import shortcuts
from tests.support.slides import write_svs
from tests.support.studies import TABLE_STUDY, TASK, Study, write_feature_cohort

TRAIN, COSTS = f"pipelines/{TASK}/dvc.yaml:train", f"{TASK}.model.logistic_costs"


@pytest.fixture(scope="module", autouse=True)
def quickly():
    with shortcuts():
        yield


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    study = Study.new(tmp_path_factory.mktemp("experiments") / "trial", **TABLE_STUDY, external_sites=["C"])
    write_feature_cohort(study.data, {"A": 50, "B": 30, "hamlet": 4, "C": 60})
    # With the strong feature, every setting would be perfect.
    pd.read_csv(path := study.data / "features.csv").drop(columns="Strong").to_csv(path, index=False)
    study.policy.write_text("checks: [{check: auroc, at_least: 0.6}]")
    study.build()
    study.commit("first")
    return study


def looks(study):
    return Ledger(study.root, study.task).read()


def shown(study):
    """The rows of `dvc exp show`."""
    rows = csv.DictReader(io.StringIO(study.run("dvc", "exp", "show", "--csv")))
    return {row["Experiment"] or row["rev"]: row for row in rows}


def own_auroc(study):
    rows = study.table("internal.csv")
    return auroc_value((rows["label"] == "malignant").to_numpy(), rows["p_malignant"].to_numpy())


def assert_nothing_of_a_held_out_result(study, earlier_model):
    assert "external" not in set(study.table("predictions.csv")["cohort"])
    assert study.json("metrics.json") == {"verdict": "not_judged"}
    assert "external" not in study.run("dvc", "metrics", "show")
    for path in [path for path in study.outputs.rglob("*.*") if path.name != "looks.json"]:
        assert earlier_model.encode() not in path.read_bytes(), path
    assert all(len(pd.read_csv(path)) == 1 for path in study.outputs.glob("plots/*.csv"))
    for attribute in ("predictions", "evaluation"):
        with pytest.raises(api.InputError, match="dvc repro"):
            getattr(api.open_study(study.root)[study.task], attribute)


def test_a_queued_sweep_takes_no_look_and_each_run_has_its_own_figures(study, mastos, monkeypatch):
    monkeypatch.setenv("MASTOS_TRACKING", "on")
    history = looks(study)
    study.run("dvc", "exp", "run", "--queue", "--name", "cost", "-S", f"{COSTS}=[0.0001,0.0002],[30,50]")
    assert set(api.compare().table["notes"][1:]) == {"Queued."}
    # By its full path, DVC runs in a process of its own, as it does for users.
    study.run(shutil.which("dvc"), "exp", "run", "--run-all")

    rows, names = shown(study), ["cost-1", "cost-2"]
    assert looks(study) == history
    assert mastos("history", TASK).out.count("looked") == 1
    assert (rows["main"]["verdict"], bool(rows["main"]["external.auroc"])) == ("pass", True)
    assert len({rows[name]["out_of_fold.auroc"] for name in names}) == 2
    comparison = api.compare()
    assert list(comparison.settings) == ["model.logistic_costs"]
    with connect(study.root) as registry:
        found = registry.client.search_runs([registry.experiment(f"trial-{TASK}.training")])
        assert sorted(run.info.run_name for run in found) == names
        runs = {run.info.run_name: run for run in found}
        for name, run in runs.items():
            curve = registry.client.get_metric_history(run.info.run_id, "curves/Logistic_regression/fold_0/validation")
            card = registry.client.download_artifacts(run.info.run_id, "model_card.json", str(study.root.parent))
            assert (len(curve), run.info.status, len(run.inputs.dataset_inputs)) == (2, "FINISHED", 2)
            assert run.data.params["model.logistic_costs"] == comparison.settings.loc[name].item()
            assert json.loads((study.root.parent / card).read_text())["classes"] == ["benign", "malignant"]
    for name in names:
        study.run("dvc", "exp", "apply", name)
        figures = [rows[name]["out_of_fold.auroc"], runs[name].data.metrics["out_of_fold.auroc"]]
        figures.append(comparison.table["estimate"][name])
        assert list(map(float, figures)) == pytest.approx([own_auroc(study)] * 3, abs=1e-4)
        assert (rows[name]["verdict"], rows[name]["external.auroc"]) == ("not_judged", "")
        assert rows[name]["out_of_fold.sites.B.patients"] == "30"

    with closing(sqlite3.connect(study.root / ".mlflow" / "mlflow.db")) as database:
        stored = "".join(database.iterdump())
    stored += "".join(path.read_text() for path in (study.root / ".mlflow" / "artifacts").rglob("*.json"))
    hashes = study.table("manifests/development.csv")["file_sha256"]
    assert not [secret for secret in ("SECRET", "sites.hamlet", *hashes.str[:16]) if secret in stored]

    assert study.repro_here() == {"predict", "gate"}
    (look,) = looks(study)[len(history) :]
    assert (look.command, look.bundle) == ("dvc repro", runs["cost-2"].data.tags["mastos.bundle"])


def test_a_blind_run_leaves_no_held_out_result_and_cannot_be_promoted(study, mastos):
    (first,) = looks(study)
    shutil.copytree(study.outputs, study.outputs / "gate", ignore=lambda _, names: set(names) - {"report.html"})
    assert study.experiment_here("-S", f"{COSTS}=[0.0001]") == {"train", "predict", "gate"}
    assert_nothing_of_a_held_out_result(study, first.bundle)
    assert "PASS" not in (study.root / "outputs" / "index.html").read_text()
    assert f"{own_auroc(study):.3f}" in (study.outputs / "report.html").read_text()
    assert len(api.open_study()[TASK].out_of_fold) == 84
    study.run("dvc", "plots", "show")
    assert "1 \\u2212 AUROC by" in (study.root / "dvc_plots" / "index.html").read_text()
    for command in (["gate", "--base", "first"], ["promote"]):
        refused = mastos(*command)
        assert (refused.code, "that of a blind experiment. Run `dvc repro`" in refused.err) == (2, True)
    assert {look.bundle for look in looks(study)} == {first.bundle}

    # The run cache has the first model's predictions, and gives them to a look but not to an experiment.
    study.run("git", "checkout", "first", "--", "params.yaml")
    assert "train" not in study.experiment_here()
    assert "external" not in set(study.table("predictions.csv")["cohort"])
    assert study.repro_here() == {"gate"}
    assert api.open_study()[TASK].evaluation.verdict == "pass"


def test_stopping_at_train_shows_nothing_of_the_earlier_model(study, mastos):
    (first,) = looks(study)
    study.experiment_here("--temp", "--name", "short", "-S", f"{COSTS}=[0.0001]", TRAIN)
    row = shown(study)["short"]
    assert (row["verdict"], row["external.auroc"], bool(row["out_of_fold.auroc"])) == ("not_judged", "", True)
    assert study.json("verdict.json")["verdict"] == "pass"

    # DVC has this model in its run cache, so the train stage itself does not run.
    study.set({"model.logistic_costs": [0.0001]})
    assert study.repro_here(TRAIN) == set()
    assert_nothing_of_a_held_out_result(study, first.bundle)
    assert mastos("gate").code == 2
    study.switch("first")
    study.run("dvc", "exp", "apply", "short")
    assert_nothing_of_a_held_out_result(study, first.bundle)
    assert (study.repro_here(), len(looks(study))) == ({"predict", "gate"}, 2)


def test_an_experiment_that_trains_nothing_shows_no_figure_of_other_settings(study):
    study.experiment_here("--name", "idle", "-S", f"{COSTS}=[0.0001]", f"pipelines/{TASK}/dvc.yaml:split")
    row = shown(study)["idle"]
    assert (row["out_of_fold.auroc"], row["external.auroc"], row["out_of_fold.model"]) == ("", "", "not trained")
    assert api.compare().table.loc["idle", "notes"] == "Trained no model."


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["-S", f"{TASK}.external_sites=[B]"], "one that trains on C"),
        (["--force", "--single-item", f"gate@{TASK}"], "starts at the fingerprint stage"),
    ],
)
def test_an_experiment_cannot_see_held_out_results_by_another_way(study, arguments, said):
    study.experiment_here(*arguments, code=255)
    assert (said in study.log, len(looks(study))) == (True, 1)


def test_a_commit_and_a_later_look_of_another_kind_do_not_release_a_judged_site(study):
    HeldOut(study.root, TASK).record(command="mastos predict", bundle="another", patients_seen=1)
    study.set({"external_sites": ["B"]})
    study.commit("released")
    study.experiment_here(code=255)
    assert "one that trains on C" in study.log


def test_nor_does_a_commit_release_the_patients_that_were_judged_by_their_dates(tmp_path, mastos, monkeypatch):
    study = Study.new(tmp_path / "trial", **TABLE_STUDY | {"split.hold_out_from": "2024-01-01"})
    monkeypatch.chdir(study.root)
    write_feature_cohort(study.data, {"A": 60})
    dates = ["2023-05-01"] * 40 + ["2024-03-01"] * 10 + ["2024-09-01"] * 10
    pd.read_csv(path := study.data / "cases.csv").assign(date=dates).to_csv(path, index=False)
    study.build()
    monkeypatch.setenv("DVC_EXP_NAME", "later")
    for date, code in (("2024-02-01", 0), ("2024-06-01", 2)):
        study.set({"split.hold_out_from": date})
        study.commit(date)
        assert (outcome := mastos("stage", TASK, "fingerprint")).code == code
    assert "trains on the cases from 2024-03-01 on" in outcome.err


def test_a_scorers_experiments_count_no_slide_twice_though_no_lock_is_committed(tmp_path, monkeypatch):
    study = Study.new(tmp_path / "trial", "ki67", model="deconvolution", external_sites=["B"])
    monkeypatch.chdir(study.root)
    rows = [f"k{n},k{n},{'AB'[n > 3]},k{n}.svs,{20 + 5 * n}" for n in range(6)]
    (study.data / "cases.csv").write_text("\n".join(["case_id,patient_id,site,file,reader_a", *rows]))
    for n in range(6):
        write_svs(study.data / f"k{n}.svs", planted(100, 100, seed=n)[0])
    study.run("dvc", "commit", "--force", "data.dvc")
    study.commit("untrained")

    study.experiment_here("--temp", "--name", "one")
    assert "development: 4 rows, 4 measured now" in study.log
    study.experiment_here("--temp", "--name", "two", "-S", "ki67.score.hot_spot_cells=600")
    assert ("development: 4 rows, 0 measured now" in study.log, looks(study)) == (True, [])
    comparison = api.compare()
    assert (comparison.measure, list(comparison.table.index)) == ("ICC", ["one", "two"])
    assert float(shown(study)["two"]["out_of_fold.icc"]) == pytest.approx(comparison.table["estimate"]["two"], abs=1e-4)

    study.run("dvc", "exp", "apply", "two")
    assert study.repro_here() == {"predict", "explain", "gate"}
    counts = study.outputs / "slides" / "external"
    assert (len(list(counts.glob("*.geojson"))), len(looks(study))) == (2, 1)
    assert not list(study.root.glob(".dvc/tmp/mastos-spare/outputs/*"))
    study.experiment_here()
    assert ([path.name for path in counts.iterdir()], study.json("analysis.json")) == (["README.txt"], {})
    study.repro_here()
    assert ("external: 2 rows, 0 measured now" in study.log, len(looks(study))) == (True, 1)
    assert len(list(counts.glob("*.geojson"))) == 2
