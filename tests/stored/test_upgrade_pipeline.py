"""A synthetic study that release 0.1.0 itself builds and promotes, taken over by `mastos sync` alone."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import mastos as api
from mastos.pathology.subtype.bags.graph_encoder import GraphEncoder
from mastos.registry.connection import connect
from mastos.study.task import find_task
from mastos.view.listing import case_now
from mastos.view.viewer import open_viewer
from tests.support.images import mass, save
from tests.support.nuclei import planted
from tests.support.shortcuts import shortcuts
from tests.support.slides import on_glass, outline, tissue, write_geojson, write_svs
from tests.support.source import copy_source, replace_in
from tests.support.studies import Study

RELEASE = "8b801ef"
TASK = "slide_subtype"
V1 = Path(__file__).with_name("v1")
POLICY = "# Ours.\nmin_patients: 10\nchampion_margin: 0.5\nchecks: [{check: auroc, at_least: 0.6}]\n"
# It runs commands in one process, so that imports are paid once, and DVC's real logic decides which stages run.
DRIVER = """
import contextlib, json, os, sys
import dvc.cli, dvc.stage.run, matplotlib.figure
from mastos.cli.main import main

def mastos(*words):
    try:
        main(list(words))
    except SystemExit as stop:
        assert not stop.code, words

def stage(_shell, command, cwd, env, **_):
    with contextlib.chdir(cwd):
        os.environ["DVC_STAGE"] = env["DVC_STAGE"]
        mastos(*command.split()[1:])

dvc.stage.run._run, matplotlib.figure.Figure.savefig = stage, lambda *_, **__: None
for program, *words in json.loads(sys.argv[1]):
    if program == "dvc":
        assert not dvc.cli.main(words)
    else:
        mastos(*words)
"""


def drive(study, environment, *commands):
    words = [[str(word) for word in (c.split() if isinstance(c, str) else c)] for c in commands]
    return study.run(sys.executable, "-c", DRIVER, json.dumps(words), env=environment)


def write_slides(study):
    """One slide has a region, and one a stated scale: this release reads both otherwise, and keys them anew."""
    rows = []
    for n in range(34):
        pixels = on_glass(192, 256, (64, 64, tissue(128, 128, n)))
        if n % 2:
            pixels[64:128, 128:192] = tissue(64, 64, n, stains=((0.65, 0.7, 0.29), (1.5, 1.9, 0.7)))
        write_svs(study.data / f"{n}.svs", pixels)
        row = {"case_id": f"c{n}", "patient_id": f"p{n}", "site": "AB"[n >= 14], "file": f"{n}.svs"}
        row |= {"label": ["pink", "blue"][n % 2], "synthetic": "true"}
        rows.append(row | {"region": "part.geojson" if n == 3 else "", "mpp": "0.5" if n == 20 else ""})
    write_geojson(study.data / "part.geojson", outline(64, 64, 128, 64))
    pd.DataFrame(rows).to_csv(study.data / "cases.csv", index=False)


def features(study):
    found = []
    for path in study.outputs.glob("bags/*/*.h5"):
        with h5py.File(path) as bag:
            found.append((bag.attrs["slide_sha256"], bag["features"][:].tobytes()))
    return sorted(found)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, small_encoder):
    folder = tmp_path_factory.mktemp("upgrade")
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parent.parent.parent)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder / "release", filter="data")
    released = os.environ | {"PYTHONPATH": str(folder / "release" / "src")}
    tasks = ["--task", TASK, "--task", "ki67"]
    subprocess.run(["mastos", "init", folder / "trial", *tasks], env=released, check=True)
    study, ki67 = Study(folder / "trial", TASK), Study(folder / "trial", "ki67")
    assert "knet" in (study.root / "pipelines" / "ki67" / "dvc.yaml").read_text()
    study.run("git", "config", "user.name", "Test")
    study.set({"classes": ["pink", "blue"], "external_sites": ["B"], "tiles.size_px": 64, "split.folds": 3})
    study.set({"encoder.name": str(small_encoder), "model.width": 16, "model.attention_width": 8})
    study.set({"model.learning_rate": 0.01, "model.min_steps": 40, "model.max_epochs": 12})
    ki67.set({"model": "deconvolution", "external_sites": ["B"]})
    write_slides(study)
    for n in range(2):
        write_svs(ki67.data / f"k{n}.svs", planted(100, 100, seed=n)[0])
    (ki67.data / "cases.csv").write_text(
        "case_id,patient_id,site,file,reader_a\nk0,k0,A,k0.svs,30\nk1,k1,B,k1.svs,30\n"
    )
    study.policy.write_text(POLICY)
    drive(study, released, "dvc repro", f"mastos promote {TASK}", f"mastos predict {TASK} data/{TASK}/21.svs --out old")
    shutil.copyfile(next(ki67.outputs.glob("slides/external/*.geojson")), folder / "k1.geojson")
    study.run("mastos", "corrections", "import", "outputs/ki67", str(folder / "k1.geojson"), env=released)

    study.before = {"features": features(study), "predictions": study.table("predictions.csv")}
    study.before["looks"] = study.json("looks.json")
    study.refused = study.run("mastos", "stage", TASK, "fingerprint", code=2)
    study.synced = study.run("mastos", "sync")
    begin = GraphEncoder.begin

    def only_the_blank_trial(encoder, tiles, stain):
        assert tiles.min() == tiles.max(), "It encodes again."
        return begin(encoder, tiles, stain)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GraphEncoder, "begin", only_the_blank_trial)
        study.repro_here()
    with shortcuts():
        study.run("dvc", "gc", "--workspace", "--force")
    return study


def test_the_old_files_are_noticed_and_only_unedited_policies_are_replaced(trained):
    assert "Run `mastos sync`" in trained.refused
    assert trained.policy.read_text() == POLICY
    assert re.search(rf"Kept validation/policies/{TASK}.yaml, which was edited.*balanced_accuracy", trained.synced)
    assert trained.policy.with_name("ki67.yaml").read_text() == find_task("ki67").policy.read_text()
    for name in ("validation/policies/ki67.yaml", ".github/workflows/model-gate.yml"):
        assert f"Brought {name} up to date" in trained.synced
    assert "knet:" not in (trained.root / "pipelines" / "ki67" / "dvc.yaml").read_text()


def test_no_bag_is_encoded_again_and_provenance_does_not_claim_them(trained):
    assert (features(trained), len(trained.before["features"])) == (trained.before["features"], 34)
    assert trained.json("model/bundle.json")["provenance"]["feature_versions"] == {"libraries": ["unrecorded"]}
    now, before = trained.table("predictions.csv"), trained.before["predictions"]
    assert now[["case_id", "cohort", "fold"]].equals(before[["case_id", "cohort", "fold"]])
    assert "3 CLAM-SB models" in trained.json("model/bundle.json")["description"]
    assert roc_auc_score(now["label"] == "blue", now["p_blue"]) > 0.9


def test_the_champion_predicts_as_before_and_is_served(study):
    import mlflow.pyfunc

    before, slide = pd.read_csv("old/predictions.csv").iloc[0], study.data / "21.svs"
    now = api.load_model(f"models:/trial-{TASK}@champion").predict(slide).iloc[0]
    with connect(study.root) as registry:
        source = registry.client.get_model_version_by_alias(f"trial-{TASK}", "champion").source
    served = mlflow.pyfunc.load_model(source).predict(pd.DataFrame({"file": [str(slide)]})).iloc[0]
    for own in (now, served):
        assert (own["p_blue"], own["predicted"]) == (pytest.approx(before["p_blue"], abs=1e-6), before["predicted"])
    assert (now["model"], now["endpoint"]) == (before["model"], TASK)


def test_history_looks_and_reviews_are_whole_and_the_champion_can_be_replaced(trained, study, mastos):
    with shortcuts():
        promoted = mastos("promote", TASK).out
    assert ("Compared with the champion, version 1" in promoted, "is now version 2" in promoted) == (True, True)
    assert "neither in this study nor" not in promoted
    history = mastos("history", TASK).out
    assert ("promote: promoted, version 1" in history, "has judged 2 models" in history) == (True, True)
    (old,) = trained.before["looks"]
    assert {name: study.json("looks.json")[0][name] for name in old} == old | {"format_version": 2}
    assert "is now version 1" in mastos("rollback", TASK).out
    assert mastos("corrections", "summary", "outputs/ki67").code == 0
    assert pd.read_csv("reviews/ki67/signed.csv")["case_id"].tolist() == ["k1"]
    viewer = open_viewer(study.root / "outputs" / "ki67")
    assert [case_now(viewer, case)["state"] for case in viewer.cases.values() if case.cohort == "external"] == [
        "signed off"
    ]


def test_a_later_version_of_the_preprocessing_still_runs_every_champion(study, tmp_path):
    package, later = copy_source(tmp_path / "later")
    for file in (
        "pathology/subtype/bags/card.py",
        "pathology/ki67/nuclei/counting.py",
        "mammography/lesions/measurement.py",
    ):
        replace_in(package / file, "\nALGORITHM_VERSION = ", "\nALGORITHM_VERSION = 1 + ")
    mammogram = save(tmp_path / "a.png", np.rint(mass(0.1)[0] * 4095).astype(np.uint16))
    box = ("--box", "150,130,180,140", "--spacing-mm", 0.1)
    image = V1 / "ki67" / "synthetic.png"
    said = drive(
        study,
        later,
        f"dvc repro gate@{TASK}",
        f"mastos promote {TASK}",
        ["mastos", "predict", "ki67", image, "--mpp", 0.5, "--model", V1 / "ki67_int8" / "model", "--out", "k"],
        ["mastos", "predict", "mammo_subtype", mammogram, *box, "--model", V1 / "model", "--out", "m"],
    )
    assert ("20 rows, 20 measured now" in said, "Compared with the champion, version 1" in said) == (True, True)
    assert "is now version 2" in said
    with pytest.raises(api.InputError, match="Upgrade Mastos"):
        api.load_model(study.outputs / "model")
