"""Every way of seeing a held-out result leaves one look in the history. All data are synthetic."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mastos.cohort.files import content_hashes
from mastos.core.programs import workspace_of
from mastos.registry.history import Event, history_lines
from mastos.study import predicting
from mastos.study.cohort_reuse import changes, cohort_reuse
from mastos.study.looks import Ledger, now, read_looks
from mastos.study.study import read_study
from tests.support.studies import TASK

STORED = Path(__file__).parents[1] / "stored" / "v1"


@pytest.fixture
def study(three_models, work_in_copy_of):
    """Its ledger has three looks, of which two are at today's cohort. It has no registry yet."""
    return work_in_copy_of(three_models)


def added(study):
    return Ledger(study.root, TASK).read()[3:]


def ways(study):
    return [(look.command, look.stage) for look in added(study)]


def models_judged(study):
    looks = Ledger(study.root, TASK).read()
    return int(re.search(r"judged (\d+)", cohort_reuse(looks, looks[2].cohort)[0])[1])


def predict_with_another_model(study, mastos):
    study.set({"model.trees": 21})
    assert study.stages(mastos, "train", "predict").code == 0


def test_a_temporary_experiment_that_is_told_to_look_is_in_the_studys_history(study, mastos, monkeypatch):
    monkeypatch.setenv("MASTOS_LOOK", "1")
    study.policy.write_text("checks: [{check: auroc, at_least: 0.9999}]")
    # By its full path, DVC runs in a process of its own, as it does for users.
    log = study.run(shutil.which("dvc"), "exp", "run", "--temp", "--name", "bold", "--single-item", f"gate@{TASK}")
    assert "has judged 2 models, under 2 policies" in log
    assert "experiment: looked\n    by `dvc exp run` (bold), at the gate stage\n    fail" in mastos("history", TASK).out
    assert "bold" not in (study.outputs / "looks.json").read_text()


def test_an_experiment_finds_its_study_and_no_other_project(tmp_path, monkeypatch):
    study, scratch = tmp_path / "study", tmp_path / "scratch"
    (study / ".dvc").mkdir(parents=True)
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    assert workspace_of(study / ".dvc/tmp/exps/tmp1") == workspace_of(study) == study
    scratch.mkdir()
    (study / ".dvc" / "tmp").symlink_to(scratch)
    monkeypatch.setenv("DVC_ROOT", str(study))
    assert workspace_of(scratch / "exps/standalone/tmp1") == study


def test_workers_that_write_at_once_lose_no_look(tmp_path):
    (look,) = read_looks(STORED / "looks.json")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: Ledger(tmp_path, TASK).record(look.model_copy(update={"bundle": str(n)})), range(16)))
    assert len(Ledger(tmp_path, TASK).read()) == 16


def test_a_run_is_one_look_from_its_predictions_on_and_a_rerun_adds_none(study, mastos, monkeypatch):
    monkeypatch.setenv("DVC_STAGE", "predict")
    predict_with_another_model(study, mastos)
    policy = study.policy.read_text()
    study.policy.write_text("checks: [{check: nonsense}]")
    assert study.stages(mastos, "gate").code == 2
    assert (ways(study), models_judged(study)) == ([("dvc repro", "predict")], 3)
    # The gate refuses these stale results, but first tells the registry of the look.
    assert mastos("gate").code == 2

    study.policy.write_text(policy)
    assert "has judged 3 models (4 counting" in study.stages(mastos, "gate").out
    assert study.stages(mastos, "fingerprint", "predict", "gate").code == 0
    assert ways(study) == [("dvc repro", "gate")]
    assert mastos("history", TASK).out.count("looked") == 4


def test_training_again_with_nothing_changed_is_the_same_model(study, mastos):
    assert study.stages(mastos, "train", "predict").code == 0
    assert added(study) == []


def test_dropping_cases_after_reading_the_predictions_is_visible(study, mastos):
    predict_with_another_model(study, mastos)
    cases = study.data / "cases.csv"
    cases.write_text("".join(cases.read_text().splitlines(True)[:-5]))
    assert study.stages(mastos, "split", "features external", "predict").code == 0
    *earlier, last = added(study)
    (said,) = changes(earlier, last)
    assert "after a look without a verdict: patients by site were B 40, C 300, and are B 40, C 295" in said


def test_looks_outlive_the_workspace_the_registry_and_the_studys_name(study, mastos, tmp_path, monkeypatch):
    study.policy.write_text("checks: [{check: auroc, at_least: 0.9999}]")
    assert mastos("gate").code == 1
    study.run("git", "clean", "-ffdx")
    study.run("git", "worktree", "add", tmp_path / "other", "first")
    monkeypatch.chdir(tmp_path / "other")
    Path("params.yaml").write_text(Path("params.yaml").read_text().replace("study: trial", "study: fresh"))
    history = mastos("history", TASK).out
    assert (history.count("repro: looked"), history.count("gate: looked\n    fail")) == (3, 1)


def test_what_arrives_by_dvc_is_recorded_before_the_next_run_replaces_it(study, mastos, tmp_path):
    colleague = study.copy(tmp_path / "colleague")
    colleague.policy.write_text("checks: [{check: auroc, at_least: 0.9999}]")
    colleague.stages(mastos, "gate")
    predict_with_another_model(colleague, mastos)
    for name in ("looks.json", "predictions.csv"):
        shutil.copyfile(colleague.outputs / name, study.outputs / name)
    assert study.stages(mastos, "fingerprint").code == 0
    (study.outputs / "predictions.csv").write_text("damaged")
    assert study.stages(mastos, "fingerprint").code == 0
    shutil.rmtree(study.outputs)
    assert (ways(study), models_judged(study)) == ([("mastos stage", "gate"), (None, "predict")], 3)


def test_the_cross_site_study_is_a_look_but_no_model(study, mastos):
    study.set({"cross_site.cohorts": {"rest": ["B", "C"]}})
    assert study.stages(mastos, "cross_site", "fingerprint").code == 0
    assert (ways(study), models_judged(study)) == ([("mastos stage", "cross_site")], 2)
    shutil.rmtree(study.outputs / "cross_site")
    assert "The cross-site study has also read the held-out sites." in study.stages(mastos, "gate").out


def test_predict_knows_held_out_features_by_their_values(study, mastos, tmp_path, monkeypatch):
    features = pd.read_csv(study.data / "features.csv")
    model = shutil.copytree(study.outputs / "model", tmp_path / "model")

    def predict(rows, path):
        rows.to_csv(path, index=False)
        assert mastos("predict", TASK, path, "--model", model, "--out", tmp_path / "out", "--overwrite").code == 0
        return [look.patients_seen for look in added(study)]

    assert predict(features[:60], tmp_path / "development.csv") == []
    assert predict(features[-9:].assign(weak=0.123), tmp_path / "namesakes.csv") == []
    for _ in range(2):
        assert predict(features[-9:].assign(case_id=range(9)), tmp_path / "renamed.csv") == [9]
    shutil.rmtree(study.root / "outputs")
    monkeypatch.chdir(tmp_path)
    assert predict(features, study.data / "all.csv") == [9, 340]
    assert (ways(study)[0], models_judged(study)) == (("mastos predict", None), 2)
    assert not [path for path in (study.root / ".git" / "mastos").rglob("*.*") if b"SECRET" in path.read_bytes()]


def hold_out(study, task, file_sha256):
    (manifests := study.root / "outputs" / task / "manifests").mkdir(parents=True)
    (manifests / "external.csv").write_text(f"case_id,patient_id,site,file_sha256\na,a,C,{file_sha256}\nb,b,C,0\n")


def test_predict_knows_a_held_out_slide_under_another_name_and_as_a_bag(study, mastos, tmp_path):
    slide = shutil.copy(STORED / "slide_subtype" / "synthetic.png", tmp_path / "renamed.png")
    hold_out(study, "slide_subtype", *content_hashes([slide]))
    options = ("--mpp", 0.5, "--model", STORED / "slide_subtype" / "model", "--out")
    first = mastos("predict", "slide_subtype", slide, *options, tmp_path / "first")
    again = mastos("predict", "slide_subtype", *tmp_path.glob("first/overlays/bags/*.h5"), *options, tmp_path / "again")
    for done in (first, again):
        assert "Held-out patients of trial in this input: 1." in done.out
    assert (len(Ledger(study.root, "slide_subtype").read()), added(study)) == (1, [])


def test_ki67s_predict_stage_records_its_look_before_the_first_slide(study, monkeypatch):
    hold_out(study, "ki67", "1")
    shutil.copytree(STORED / "ki67" / "model", study.root / "outputs" / "ki67" / "model")
    params = study.root / "params.yaml"
    params.write_text("study: trial\ntasks: [ki67]\nki67: {}\n")

    def stopped(*_):
        raise MemoryError

    monkeypatch.setattr("mastos.study.store.CaseStore.fill", stopped)
    with pytest.raises(MemoryError):
        predicting.run(read_study().endpoint("ki67"))
    assert [look.stage for look in Ledger(study.root, "ki67").read()] == ["predict"]


def test_evaluating_what_predict_gave_for_the_whole_cohort_adds_no_model(study, mastos):
    assert (
        mastos("predict", TASK, study.data / "cases.csv", "--model", study.outputs / "model", "--out", "new").code == 0
    )
    assert mastos("evaluate", "new/predictions.csv", "--policy", study.policy, "--out", "judged").code == 1
    assert (ways(study), models_judged(study)) == ([("mastos predict", None), ("mastos evaluate", None)], 2)


def test_evaluate_counts_each_table_of_other_numbers_as_a_model(study, mastos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Drawing seven reports would take most of this test's time.
    monkeypatch.setattr("mastos.report.evaluation.write_evaluation", lambda *_, **__: None)
    own = study.table("predictions.csv").query("cohort == 'external'")

    def evaluate(rows, *options):
        rows.to_csv("table.csv", index=False)
        assert mastos("evaluate", "table.csv", "--policy", study.policy, "--out", "out", *options).code < 2
        return len(added(study)), models_judged(study)

    def rescaled(power):
        return own.assign(p_malignant=own["p_malignant"] ** power, p_benign=1 - own["p_malignant"] ** power)

    assert evaluate(own.drop(columns="file_sha256").assign(site="elsewhere")) == (0, 2)
    assert evaluate(own.drop(columns="model")) == evaluate(own) == (1, 2)
    assert evaluate(rescaled(2)) == (2, 3)
    assert evaluate(rescaled(3).drop(columns="file_sha256").assign(model="SECRET")) == (3, 4)
    assert evaluate(rescaled(4).drop(columns="model").assign(site="x", patient_id=np.arange(len(own)))) == (4, 5)
    rescaled(5).to_csv("rival.csv", index=False)
    assert evaluate(own, "--champion", "rival.csv")[1] == 6
    assert "SECRET" not in json.dumps([look.model_dump(mode="json") for look in added(study)])
    event = Event(now(), "Test", "evaluate", "looked", look=added(study)[0])
    assert "    by `mastos evaluate`, on 340 of the held-out patients" in history_lines([event])
