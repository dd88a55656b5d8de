"""`mastos monitor` in a study that was trained again since its champion, which was validated at C, was promoted."""

import json
import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML

import mastos as api
from mastos.registry.connection import connect
from tests.support.studies import TASK

CHAMPION = f"models:/trial-{TASK}@champion"


def new_cases(seed, site="C", shift=0):
    random, positive = np.random.default_rng(seed), np.arange(50) % 2
    rows = pd.DataFrame(random.normal(size=(50, 5)), columns=["Strong", "weak", "n1", "n2", "n3"])
    rows[["Strong", "weak", "n2"]] += np.column_stack([4 * positive, 1.9 * positive, np.full(50, shift)])
    ids = [f"00{seed}{number:02}" for number in range(50)]
    return rows.assign(
        case_id=ids,
        patient_id=[f"SECRET{own}" for own in ids],
        site=site,
        label=np.where(positive, "malignant", "benign"),
    )


@pytest.fixture(scope="module")
def results(crowned, tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("results"), api.load_model(CHAMPION, study=crowned.root)
    model.predict(new_cases(1), out=folder / "SECRET-jan")
    model.predict(new_cases(2).drop(columns="label"), out=folder / "feb")
    model.predict(new_cases(3, "<b>D</b>", shift=2).drop(columns="label"), out=folder / "shifted")
    api.load_model(crowned.outputs / "model").predict(new_cases(4), out=folder / "other")
    return folder


def record(study):
    return json.loads((study.root / "seen" / "monitor.json").read_text())


def test_a_shift_at_a_new_site_alarms_once_in_the_history_and_names_nobody(study, results, mastos):
    folders = [results / name for name in ("SECRET-jan", "other", "feb", "feb", "shifted")]
    assert mastos("monitor", TASK, *folders[:4], "--out", "seen").code == 0
    assert [(own["cases"], own["with_truth"]) for own in record(study)["folders"]] == [
        (50, 50),
        (0, 0),
        (50, 0),
        (0, 0),
    ]
    assert (record(study)["alarm"], record(study)["validation_patients"]) == (False, 300)

    said = mastos("monitor", TASK, *folders, "--out", "seen", "--summary", "summary.md")
    assert (said.code, record(study)["action"], record(study)["first_alarm"]) == (1, "validate", 5)
    for words in ("most in n2", "Validate at <b>D</b>", "count only there: 4.", "are left out: 2."):
        assert words in said.out
    assert api.monitor(TASK, folders).record == record(study)
    history = mastos("history", TASK).out
    assert (history.count("monitor: alarm, version 1"), history.count("monitor: no alarm")) == (1, 1)
    page, summary = ((study.root / name).read_text() for name in ("seen/monitor.html", "summary.md"))
    assert "<b>D" not in page + summary
    assert "SECRET" not in summary + json.dumps(record(study))
    assert not [path for path in study.root.glob(".mlflow/**/*") if path.is_file() and b"SECRET" in path.read_bytes()]
    assert "seen" not in study.run("git", "status", "--porcelain")


def test_wrong_answers_show_by_labels_typed_in_a_spreadsheet_or_given_apart(study, results, tmp_path):
    wrong = new_cases(2)[["case_id", "label"]].assign(label=["Malignant", "Benign"] * 25)
    apart = api.monitor(TASK, results / "feb", labels=wrong)
    assert (apart.action, "there is no earlier one" in apart.markdown) == ("roll back", True)
    path = shutil.copytree(results / "feb", tmp_path / "feb") / "predictions.csv"
    saved = pd.read_csv(path).assign(Label=wrong["label"]).round(9).sort_values("p_benign")
    saved.to_csv(path, sep=";", decimal=",", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    typed = api.monitor(TASK, path.parent).record
    assert (typed["changes"], typed["notes"]) == (apart.record["changes"], apart.record["notes"])
    assert [own["so_far"]["patients"] for own in typed["streams"] if own["stream"] == "input"] == [50]


def test_a_champion_without_a_kept_validation_is_run_again_but_not_on_its_training_cases(study, results):
    with connect(study.root) as registry:
        registry.client.delete_model_version_tag(f"trial-{TASK}", "1", "mastos.validation_sha256")
    found = api.monitor(TASK, results / "feb")
    assert (found.alarm, found.record["validation_patients"], "today's held-out" in str(found)) == (False, 300, True)
    own = pd.read_csv(study.data / "cases.csv").merge(pd.read_csv(study.data / "features.csv"))
    api.load_model(CHAMPION).predict(own[::8], out="again")
    assert "NOTHING TO COMPARE" in str(api.monitor(TASK, "again"))


def test_bad_input_writes_nothing(study, results, mastos):
    (mine := study.root / "mine").mkdir()
    (mine / "monitor.html").write_text("mine")
    for arguments, said in (
        ([results / "other", "--out", "seen"], "only those of other models"),
        ([results, "--out", "seen"], "one without predictions.csv"),
        ([results / "feb", "--labels", study.data / "cases.csv", "--out", "seen"], "none of those"),
        ([results / "feb", "--out", mine], "monitor.html from elsewhere"),
    ):
        outcome = mastos("monitor", TASK, *arguments)
        assert (outcome.code, said in outcome.err) == (2, True), outcome.err
    assert ((study.root / "seen").exists(), (mine / "monitor.html").read_text()) == (False, "mine")


@pytest.mark.parametrize(("code", "has_results"), [(0, True), (1, True), (2, True), (0, False)])
def test_the_workflow_passes_only_if_it_watched_and_all_is_well(crowned, tmp_path, code, has_results):
    place = tmp_path / "on the share" / TASK
    for name in ("2027-02/predictions.csv", "2027-01/predictions.csv", "labels.csv") if has_results else ():
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (place / name).touch()
    (stand_in := tmp_path / "mastos").write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" SECRET\nexit {code}\n')
    stand_in.chmod(0o755)
    script = YAML(typ="safe").load(crowned.root / ".github/workflows/monitor.yml")["jobs"]["monitor"]["steps"][-1][
        "run"
    ]
    env = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "MASTOS_RESULTS": place.parent,
        "GITHUB_STEP_SUMMARY": tmp_path / "s",
    }
    done = subprocess.run(
        ["bash", "-ec", script], cwd=crowned.root, env=env, capture_output=True, text=True, check=False
    )
    assert (done.returncode == 0, "SECRET" in done.stdout + done.stderr) == (has_results and not code, False)
    if has_results:
        given = (place / "monitor" / "monitor.log").read_text().replace(f"{place}/", "").split("\n")
        assert given[:6] == ["monitor", TASK, "2027-01", "2027-02", "--labels", "labels.csv"]
