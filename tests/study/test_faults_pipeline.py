"""Faults of the machine, on small synthetic studies: nothing is lost, and a rerun ends as if nothing had happened."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from mastos.core import plugins
from mastos.core.files import alone_in
from mastos.mammography.demo import grade as mammo_grade
from mastos.pathology.ki67 import demo as ki67
from mastos.pathology.subtype import demo as slide_subtype
from tests.support import mishaps
from tests.support.protocol import hold_to_the_protocol
from tests.support.servers import free_port
from tests.support.slides import tissue, write_svs
from tests.support.studies import TABLE_STUDY, TASKS, Study, write_feature_cohort


def small_study(root, task, encoder):
    if task == "mammo_subtype":
        study = Study.new(root, external_sites=["B"], **TABLE_STUDY)
        write_feature_cohort(study.data, {"A": 24, "B": 4})
    elif task == "mammo_grade":
        study = Study.new(root, task, external_sites=["west"], **{"fusion.backbone": encoder, "fusion.min_steps": 10})
        sites = [replace(mammo_grade.SITES[n], patients=count, pixel_mm=0.4) for n, count in ((0, 17), (3, 3))]
        mammo_grade.write_cohort(study.data, 0, tuple(sites))
    elif task == "ki67":
        changes = {"single_pass.backbone": encoder, "single_pass.steps": 8, "single_pass.precision": "fp32"}
        study = Study.new(root, task, external_sites=["west"], **changes)
        ki67.write_cohort(study.data, 0, (replace(ki67.SITES[1], patients=2), replace(ki67.SITES[2], patients=1)))
    else:
        changes = {"encoder.name": encoder, "classes": ["luminal_a", "tnbc"], "model.max_epochs": 7}
        study = Study.new(root, task, external_sites=["west"], **changes)
        sites = [replace(slide_subtype.SITES[n], patients=count) for n, count in ((1, 24), (3, 1))]
        slide_subtype.write_cohort(study.data, 0, tuple(sites))
        cases = pd.read_csv(study.data / "cases.csv")
        cases[cases["label"].isin(changes["classes"])].to_csv(study.data / "cases.csv", index=False)
    return study


@pytest.fixture(scope="module")
def after_mishaps(tmp_path_factory, small_encoder):
    """The folder of each task's two studies, and all that their stages said."""
    folder = tmp_path_factory.mktemp("mishaps")
    for task in TASKS:
        small_study(folder / task / "clean", task, str(small_encoder)).copy(folder / task / "unlucky")
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    one_thread["PYTHONPATH"] = os.pathsep.join(str(Path(__file__).parents[2] / part) for part in ("", "src"))
    command = [sys.executable, mishaps.__file__, folder]
    done = subprocess.run(
        command, env=one_thread, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    assert done.returncode == 0, done.stdout
    return folder, dict(part.split("\n", 1) for part in done.stdout.split("TASK ")[1:])


@pytest.mark.parametrize("task", TASKS)
def test_every_stage_survives_a_kill_and_a_full_disk(task, after_mishaps):
    folder, said = after_mishaps[0] / task, after_mishaps[1][task]
    clean, unlucky = Study(folder / "clean", task), Study(folder / "unlucky", task)
    codes = {" ".join(words[4:]): words[1:4] for words in map(str.split, said.splitlines()) if words[:1] == ["CODES"]}
    assert codes == {stage: ["-9", "3", "0"] for stage in mishaps.troubled_stages(task)}, said
    assert said.count("Free some disk") == len(codes), said
    assert ("RESUMED" in said) == (task != "mammo_subtype")

    def files(study):
        return sorted(path.relative_to(study.outputs) for path in study.outputs.rglob("*") if path.is_file())

    assert files(unlucky) == files(clean)
    assert unlucky.json("verdict.json") == clean.json("verdict.json")
    assert unlucky.json("curves.json") == clean.json("curves.json")
    assert unlucky.table("predictions.csv").equals(clean.table("predictions.csv"))


@pytest.mark.parametrize("task", plugins.installed(plugins.TASKS))
def test_every_installed_task_meets_the_protocol(task, after_mishaps, tmp_path):
    hold_to_the_protocol(Study(after_mishaps[0] / task / "clean", task), tmp_path)


def test_a_second_run_is_kept_out(tmp_path, mastos):
    study = Study.new(tmp_path / "study")
    slide = write_svs(tmp_path / "a.svs", tissue(256, 256))
    with alone_in(study.outputs):
        outcomes = [
            study.stages(mastos, "fingerprint"),
            mastos("predict", "ki67", slide, "--model", "deconvolution", "--out", study.outputs),
        ]
    assert [(outcome.code, "Another run" in outcome.err) for outcome in outcomes] == [(3, True)] * 2
    assert study.stages(mastos, "fingerprint").code == 0


def test_without_a_network_weights_are_a_fault_of_the_machine(tmp_path):
    slide, away = write_svs(tmp_path / "a.svs", tissue(256, 256)), {"HF_HUB_OFFLINE": "1"}
    away |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "MASTOS_CACHE": str(tmp_path / "cache")}
    command = ["mastos", "encode", slide, "--out", tmp_path / "bags"]
    done = subprocess.run(command, env=os.environ | away, capture_output=True, text=True, check=False)
    assert (done.returncode, "give its folder as the name" in done.stderr, "Traceback" in done.stderr) == (
        3,
        True,
        False,
    )
    assert not list((tmp_path / "cache" / "encoders").glob("*/"))


def test_the_doctor_names_a_remote_and_a_registry_that_are_down(tmp_path, mastos, monkeypatch, small_encoder):
    study = Study.new(tmp_path / "study", "slide_subtype", **{"encoder.name": str(small_encoder)})
    monkeypatch.chdir(study.root)
    healthy = mastos("doctor")
    assert (healthy.code, f"{small_encoder}: here" in healthy.out, "OpenSlide 4" in healthy.out) == (0, True, True)

    closed = f"http://127.0.0.1:{free_port()}"
    study.run("dvc", "remote", "add", "--default", "team", "s3://bucket/study")
    study.run("dvc", "remote", "modify", "team", "endpointurl", closed)
    stated = {"MLFLOW_TRACKING_URI": closed, "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "AWS_MAX_ATTEMPTS": "1"}
    for name, value in (stated | {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}).items():
        monkeypatch.setenv(name, value)
    ailing = mastos("doctor")
    assert [line.split()[0] for line in ailing.out.splitlines() if "FAULT" in line] == ["remote", "registry"]
    assert (ailing.code, mastos("history", "slide_subtype").code) == (3, 3)
