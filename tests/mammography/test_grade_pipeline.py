"""The fusion model through its stages, on small synthetic cohorts."""

import contextlib
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import special

from mastos.mammography.demo import grade as mammo_grade
from mastos.mammography.demo import subtype as mammo_subtype
from mastos.mammography.inputs import BOX
from tests.support.shortcuts import shortcuts
from tests.support.slides import tissue
from tests.support.studies import QUICK, Study, stages_of

TASK = "mammo_grade"
TRAIN = stages_of(TASK)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    sites = tuple(replace(mammo_grade.SITES[number], patients=13, pixel_mm=0.4) for number in (0, 2, 3))
    mammo_grade.write_cohort(folder := tmp_path_factory.mktemp("grades"), 0, sites)
    return folder


@pytest.fixture
def study(tmp_path, cohort, small_encoder):
    study = Study.new(tmp_path / "study", TASK, external_sites=["west"], **{"fusion.backbone": str(small_encoder)})
    shutil.copytree(cohort, study.data, dirs_exist_ok=True)
    return study


def test_grades_to_explained_predictions(study, mastos, tmp_path):
    with shortcuts():
        assert study.stages(mastos, *TRAIN, "cross_site").code == 0
    assert study.json("manifests/summary.json")["excluded"] == {"grade 1": 3}
    table, analysis = study.table("predictions.csv"), study.json("analysis.json")
    assert (len(table), set(table["status"]), set(table["label"])) == (36, {"ok"}, {"grade_2", "grade_3"})
    assert [arm["classifier"] for arm in analysis["classifiers"]] == ["end_to_end", "frozen", "cnn", "radiomics"]
    assert len(analysis["delong"]) == 6
    assert [curve["steps"][-1] for curve in study.json("curves.json")["curves"]] == [21, 9] * 3
    assert "Learning curves" in (study.outputs / "report.html").read_text()
    assert analysis["classifiers"][0]["value"] == study.json("verdict.json")["reported"]["internal"][0]["estimate"]
    assert "Joined, with the CNN frozen" in (study.outputs / "report.html").read_text()
    assert not any(str(tmp_path.parent) in path.read_text() for path in (study.outputs / "model").glob("*.json"))

    parts = pd.concat(map(pd.read_csv, study.outputs.glob("explanations/*/contributions.csv")))
    added = special.expit(parts.groupby("case_id")["log_odds"].sum()[table["case_id"]])
    of_call = table["p_grade_3"].where(table["predicted"] == "grade_3", table["p_grade_2"])
    assert added.to_numpy() == pytest.approx(of_call, abs=1e-4)
    assert parts.groupby("case_id")["predicted"].first()[table["case_id"]].tolist() == table["predicted"].tolist()
    assert len(list(study.outputs.glob("explanations/*/*.grad-cam.jpg"))) == 39

    cases = pd.read_csv(study.data / "cases.csv", dtype=str).query("site == 'west'")[1:]
    cases.loc[cases.index[-1], "box_x"] = "9000"
    cases[::-1].to_csv(new := study.data / "new.csv", index=False)
    assert mastos("predict", TASK, new, "--model", study.outputs / "model", "--out", tmp_path / "out").code == 2
    again = pd.read_csv(tmp_path / "out" / "predictions.csv")[:0:-1]
    assert again["label"].tolist() == table["label"][-12:-1].tolist()
    assert again["p_grade_3"].to_numpy() == pytest.approx(table["p_grade_3"][-12:-1], abs=1e-5)
    assert len(list((tmp_path / "out" / "overlays").glob("*.grad-cam.jpg"))) == 12


def test_grade_can_do_without_the_cnn(study, mastos, tmp_path):
    study.set({"method": "radiomics", "model.classifiers": ["logistic"], "model.inner_folds": 2})
    cases = pd.read_csv(study.data / "cases.csv", dtype=str)
    # Into the air go both boxes of a development case, one of another's two, and a held-out one.
    in_air = [1, 2, 15, len(cases) - 1]
    cases.loc[in_air, list(BOX)] = "125", "0", "20", "20"
    cases.to_csv(study.data / "cases.csv", index=False)
    assert study.stages(mastos, *TRAIN).code == 0
    assert "0 failed, 3 withheld" in study.stages(mastos, "features development").out
    table = study.table("predictions.csv").set_index("case_id")
    assert table["status"][cases["case_id"][in_air]].tolist() == ["withheld", "withheld", "partial", "withheld"]
    assert study.json("model/bundle.json")["provenance"]["development_cases"] == 23
    assert (study.outputs / "lesions" / "development" / "index.html").read_text().count("outside the breast") == 3
    assert "1 of them withheld" in (study.outputs / "report.html").read_text()
    assert {path.name for path in (study.outputs / "model").iterdir()} == {
        "bundle.json",
        "classifiers.safetensors",
        "known_input.json",
        "known_input.safetensors",
        "training_files.json",
    }
    assert table["p_grade_3"].notna().sum() == 34

    Image.fromarray(tissue(200, 200)).convert("L").save(histology := tmp_path / "histology.png")
    options = (
        "--box",
        "80,80,40,40",
        "--spacing-mm",
        0.4,
        "--model",
        study.outputs / "model",
        "--out",
        tmp_path / "out",
    )
    assert "withheld: case" in mastos("predict", TASK, histology, *options).err


def test_an_endpoint_may_take_the_cnn_and_nothing_is_measured_again(study, mastos):
    study.set({"method": "radiomics"})
    study.set_study(endpoints={"cnn": {"task": TASK}})

    def features():
        with contextlib.chdir(study.root):
            assert (mastos("sync").code, mastos("stage", "cnn", "split").code) == (0, 0)
        return study.stages(mastos, "fingerprint", "split", "features external").out

    assert "13 measured now" in features()
    before = study.json("fingerprints/features.json")
    study.set_study(endpoints={"cnn": {"task": TASK, "method": "fusion"}})
    assert (features().count(" 0 measured now"), study.json("fingerprints/features.json") != before) == (2, True)
    crops = {path.name: path.read_bytes() for path in study.outputs.glob("lesions/external/*.safetensors")}
    shutil.rmtree(study.outputs / "lesions")
    study.set({"method": "fusion"})
    features()
    assert (
        {path.name: path.read_bytes() for path in study.outputs.glob("lesions/external/*.safetensors")} == crops != {}
    )


def test_subtype_can_take_the_cnn_and_noise_does_not_pass(tmp_path, mastos, small_encoder):
    changes = QUICK[TASK] | {"method": "fusion", "fusion.backbone": str(small_encoder), "fusion.min_steps": 10}
    study = Study.new(tmp_path / "study", external_sites=["west"], **changes, **{"features.perturbation_mm": 0.4})
    sites = [replace(mammo_subtype.SITES[n], patients=25, class_shares=(1,) * 4, pixel_mm=0.4) for n in (1, 3)]
    mammo_subtype.write_cohort(study.data, 0, tuple(sites))
    cases = pd.read_csv(study.data / "cases.csv", dtype=str)
    labels = cases.groupby("case_id")["label"].first()
    shuffled = labels.groupby(labels.index.str[:14]).transform(np.random.default_rng(0).permutation)
    cases.loc[cases.index[-1], list(BOX)] = "125", "0", "20", "20"
    cases.assign(label=cases["case_id"].map(shuffled)).to_csv(study.data / "cases.csv", index=False)
    study.policy.write_text("min_patients: 10\nchecks: [{check: auroc, at_least: 0.7}]")
    assert study.stages(mastos, *TRAIN).code == 0
    assert len(study.json("analysis.json")["classifiers"]) == 16
    assert "outside the breast" in (study.outputs / "explanations" / "external" / "explanations.html").read_text()
    assert study.table("predictions.csv").filter(like="p_").dropna().sum(axis=1).to_numpy() == pytest.approx(1)
    assert study.json("verdict.json")["verdict"] != "pass"
