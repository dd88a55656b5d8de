"""What earlier releases stored, from synthetic data. Add a folder for a new format, and never edit an old one."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from mastos.registry.history import event_of, history_lines
from mastos.report.index import write_index
from mastos.tasks.looks import read_looks
from tests.support.images import mass, save

V1 = Path(__file__).with_name("v1")


def test_a_bundle_of_all_four_classifiers_still_predicts_the_same(tmp_path, mastos):
    image = save(tmp_path / "a.png", np.rint(mass(0.1)[0] * 4095).astype(np.uint16))
    where = ("--box", "150,130,180,140", "--spacing-mm", 0.1)
    assert mastos("predict", "mammo_subtype", image, *where, "--model", V1 / "model", "--out", tmp_path).code == 0
    found = pd.read_csv(tmp_path / "predictions.csv").filter(like="p_").iloc[0].to_dict()
    assert found == pytest.approx(json.loads((V1 / "expected.json").read_text()), abs=1e-3)


@pytest.mark.parametrize(
    ("task", "given", "tolerance"),
    [("slide_subtype", "synthetic.png", 1e-3), ("slide_subtype", "synthetic.h5", 1e-3), ("ki67", "synthetic.png", 1)],
)
def test_networks_and_bags_still_predict_the_same(tmp_path, mastos, task, given, tolerance):
    folder, expected = V1 / task, json.loads((V1 / task / "expected.json").read_text())
    assert (
        mastos("predict", task, folder / given, "--mpp", 0.5, "--model", folder / "model", "--out", tmp_path).code == 0
    )
    assert pd.read_csv(tmp_path / "predictions.csv")[list(expected)].iloc[0].to_dict() == pytest.approx(
        expected, abs=tolerance
    )


def test_a_verdict_still_shows(tmp_path):
    (tmp_path / "task").mkdir()
    shutil.copy(V1 / "verdict.json", tmp_path / "task")
    write_index(tmp_path, "study", ("task",))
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
