"""Two colleagues, with a real S3 server and a real MLflow server on loopback."""

import json
import os
import shutil
import urllib.request

import pandas as pd
import pytest
from ruamel.yaml import YAML

from mastos.scaffold.init import template
from tests.support.servers import server
from tests.support.studies import TABLE_STUDY, TASK, Study, write_feature_cohort


@pytest.fixture
def s3(tmp_path, monkeypatch):
    if not shutil.which("rclone"):
        pytest.skip("rclone, the S3 server, is not installed")
    (tmp_path / "s3" / "bucket").mkdir(parents=True)
    for name, value in {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "DEFAULT_REGION": "us-east-1"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.delenv("AWS_CA_BUNDLE", raising=False)
    with server(
        lambda port: [
            "rclone",
            "serve",
            "s3",
            tmp_path / "s3",
            "--auth-key",
            "test,test",
            "--addr",
            f"127.0.0.1:{port}",
        ]
    ) as url:
        yield url


@pytest.fixture
def mlflow_server(tmp_path, monkeypatch):
    stores = [
        "--backend-store-uri",
        f"sqlite:///{tmp_path}/server.db",
        "--artifacts-destination",
        tmp_path / "artifacts",
    ]
    with server(
        lambda port: ["mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1, *stores],
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        cwd=tmp_path,
    ) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        yield url


def test_one_pushes_and_another_pulls_gates_promotes_and_serves(s3, mlflow_server, tmp_path, monkeypatch):
    first = Study.new(tmp_path / "trial", **TABLE_STUDY, external_sites=["C"])
    # The pipeline of a task that the study does not run has no outputs to pull.
    shutil.copytree(
        template() / "pipelines" / "ki67", first.root / "pipelines" / "ki67", ignore=lambda *_: ["dvc.lock"]
    )
    first.run("dvc", "remote", "add", "--default", "team", "s3://bucket/trial")
    first.run("dvc", "remote", "modify", "team", "endpointurl", s3)
    write_feature_cohort(first.data, {"A": 60, "B": 20, "C": 200})
    first.build()
    first.run("mastos", "promote")
    trained_on = first.json("model/bundle.json")["provenance"]["development_md5"]
    first.run("dvc", "push")
    first.commit("base")
    first.set({"external_sites": ["B", "C"]})
    first.repro()
    first.run("dvc", "push")
    first.commit("candidate")
    # Collecting garbage leaves Mastos's own copy of the champion's manifest, which must serve without DVC's.
    first.run("dvc", "gc", "--all-commits", "--cloud", "--force")
    (tmp_path / "s3" / "bucket" / "trial" / "files" / "md5" / trained_on[:2] / trained_on[2:]).unlink()
    assert "SECRET" not in first.run("git", "log", "--patch")

    first.run("git", "clone", ".", str(tmp_path / "clone"))
    shutil.rmtree(first.root)
    second = Study(tmp_path / "clone")
    second.run("dvc", "pull", "--with-deps", "dvc.yaml")
    assert second.repro() == set()
    assert second.run("git", "status", "--short") == ""

    # The workflow's own steps, as it spells them.
    jobs = YAML(typ="safe").load(template() / ".github" / "workflows" / "model-gate.yml")["jobs"]
    summary = tmp_path / "summary.md"
    for name, value in {"GITHUB_ACTIONS": "true", "BASE": "base", "GITHUB_STEP_SUMMARY": str(summary)}.items():
        monkeypatch.setenv(name, value)
    for step in [*jobs["gate"]["steps"], jobs["promote"]["steps"][-1]]:
        if "run" in step and not step["name"].startswith("Install"):
            second.run("bash", "-e", "-c", step["run"])
    text = summary.read_text()
    assert "| external.patients" in text
    assert "Leaves out 20 cases that the champion was trained on" in json.dumps(second.json("gate/verdict.json"))
    assert "is now version 2" in text
    assert "SECRET" not in text

    uri = f"models:/trial-{TASK}@champion"
    judged = second.table("predictions.csv").tail(3)
    request = pd.read_csv(second.data / "features.csv").tail(3).to_dict("split", index=False)
    with server(
        lambda port: ["mlflow", "models", "serve", "-m", uri, "--env-manager", "local", "-p", port], cwd=tmp_path
    ) as url:
        body = json.dumps({"dataframe_split": request}).encode()
        with urllib.request.urlopen(
            urllib.request.Request(f"{url}/invocations", body, {"Content-Type": "application/json"})
        ) as reply:
            served = pd.DataFrame(json.load(reply)["predictions"])
    assert served["p_malignant"].tolist() == pytest.approx(judged["p_malignant"].tolist())
    assert (set(served["synthetic"]), set(served["model_evidence"])) == ({"true"}, {"external"})
