"""What earlier releases stored, from synthetic data. Add a folder for a new format, and never edit an old one."""

import json
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from mastos.core.errors import InputError
from mastos.registry.history import event_of, history_lines
from mastos.report.index import IndexEntry, write_index
from mastos.study.looks import Ledger, read_looks
from tests.support.images import mass, save
from tests.support.viewer import Tab

V1 = Path(__file__).with_name("v1")


@pytest.mark.parametrize(("task", "folder"), [("mammo_subtype", V1), ("mammo_grade", V1 / "mammo_grade")])
def test_mammogram_bundles_still_predict_the_same(tmp_path, mastos, task, folder):
    image = save(tmp_path / "a.png", np.rint(mass(0.1)[0] * 4095).astype(np.uint16))
    where = ("--box", "150,130,180,140", "--spacing-mm", 0.1)
    assert mastos("predict", task, image, *where, "--model", folder / "model", "--out", tmp_path).code == 0
    assert_as_stored(tmp_path, folder, 1e-3)


@pytest.mark.parametrize(
    ("task", "name", "given", "tolerance"),
    [
        ("slide_subtype", "slide_subtype", "synthetic.png", 1e-3),
        ("slide_subtype", "slide_subtype", "synthetic.h5", 1e-3),
        ("ki67", "ki67", "synthetic.png", 1),
        ("ki67", "ki67_int8", "synthetic.png", 2),
        ("ki67", "ki67_cascade", "synthetic.png", 2),
    ],
)
def test_networks_and_bags_still_predict_the_same(tmp_path, mastos, task, name, given, tolerance):
    options = ("--mpp", 0.5, "--model", V1 / name / "model", "--out", tmp_path)
    assert mastos("predict", task, V1 / task / given, *options).code == 0
    assert_as_stored(tmp_path, V1 / name, tolerance)


def assert_as_stored(results, folder, tolerance):
    expected = json.loads((folder / "expected.json").read_text())
    found = pd.read_csv(results / "predictions.csv")[list(expected)].iloc[0].to_dict()
    assert found == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("model", ["deconvolution", V1 / "ki67" / "model"])
def test_a_review_still_opens_on_its_slide_and_exports(tmp_path, mastos, model):
    mastos("predict", "ki67", V1 / "ki67" / "synthetic.png", "--mpp", 0.5, "--model", model, "--out", tmp_path)
    shutil.copytree(V1 / "reviews", tmp_path / "reviews", copy_function=shutil.copyfile)
    now = (tab := Tab(tmp_path)).now
    assert (now["state"], now["tally"]) == ("signed off", {"positive": 21, "cells": 84, "score": "25.0%"})
    assert [own["what"] for own in now["history"]] == ["Region excluded", "Cell added"]
    assert "1 images" in mastos("corrections", "export", tmp_path, "--out", tmp_path / "data").out
    assert mastos("patients", tmp_path, "--out", tmp_path / "pages").out.count("1 of their 1 result") == 1
    tab.do("undo", target=now["history"][1]["id"])
    for said in ("25.0% intermediate", "Before review 24.1%", "d48a61be41619efc", "Synthetic.", "on 2026-12-31"):
        assert said in tab.report
    assert "Replaces the sign-off by Test on 2026-12-31: 25.0%" in tab.sign().report


def test_a_verdict_still_shows(tmp_path):
    (tmp_path / "task").mkdir()
    shutil.copy(V1 / "verdict.json", tmp_path / "task")
    write_index(tmp_path, "study", [IndexEntry("task", "task", {})])
    assert json.loads((V1 / "verdict.json").read_text())["reasons"][0] in (tmp_path / "index.html").read_text()


def test_looks_and_history_still_read():
    (look,) = read_looks(V1 / "looks.json")
    runs = [
        SimpleNamespace(data=SimpleNamespace(tags=tags), info=SimpleNamespace(start_time=0, run_id="run"))
        for tags in json.loads((V1 / "history.json").read_text())
    ]
    events = [event_of(run) for run in runs]
    assert events[0].look == look
    assert "promote: promoted, version 1" in "\n".join(history_lines(events))
    assert [event.look.command for event in events] == ["dvc repro", "mastos gate"]


@pytest.mark.parametrize("name", ["looks.json", ".looks-here.json"])
def test_a_ledger_of_format_1_is_taken_over_whole(tmp_path, name):
    subprocess.run(["git", "init", tmp_path], check=True, capture_output=True)
    (outputs := tmp_path / "outputs" / "task").mkdir(parents=True)
    shutil.copyfile(V1 / "looks.json", outputs / name)
    ledger, (old,) = Ledger(tmp_path, "task"), json.loads((V1 / "looks.json").read_text())
    ledger.record(ledger.read()[0].model_copy(update={"user": "one who runs it again"}))
    (new,) = json.loads(ledger.path.read_text())
    assert {field: new[field] for field in old} == old | {"format_version": 2}

    (outputs / name).write_text(json.dumps([new | {"format_version": 3}]))
    with pytest.raises(InputError, match="Upgrade Mastos"):
        ledger.read()
