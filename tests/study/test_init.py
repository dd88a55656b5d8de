import subprocess
import sys
import zipfile
from functools import reduce
from pathlib import Path

import pytest

from mastos.core.errors import InputError
from mastos.study.init import fill_with_demo
from mastos.study.study import merged, read_study
from mastos.study.sync import default_section
from mastos.study.task import find_task
from tests.support.studies import TASKS

CHECKOUT = Path(__file__).parents[2]


def test_a_new_study_has_the_checkouts_files_and_no_telemetry(tmp_path, mastos, monkeypatch):
    root = tmp_path / "St Mary's 2026"
    assert mastos("init", root).code == 0
    listed = [
        "git",
        "ls-files",
        "dvc.yaml",
        "pipelines",
        "validation",
        ".dvc/config",
        ".github/workflows/model-gate.yml",
        ".github/workflows/monitor.yml",
    ]
    names = subprocess.check_output(listed, cwd=CHECKOUT, text=True).split()
    assert len(names) == 19
    assert [name for name in names if (root / name).read_bytes() != (CHECKOUT / name).read_bytes()] == []
    assert subprocess.check_output(["dvc", "config", "core.analytics"], cwd=root, text=True).strip() == "false"
    assert b"analytics = false" in subprocess.check_output(["git", "show", ":.dvc/config"], cwd=root)
    assert "feature_table: null" in (root / "params.yaml").read_text()
    for name, run in read_study(root).tasks.items():
        assert (run.model_name, run.params) == (f"St-Mary-s-2026-{name}", run.task.params_type())
    monkeypatch.chdir(root)
    assert "cases.csv or cases.xlsx" in mastos("check").err
    assert mastos("init", root).code == 2


def test_the_demo_never_writes_over_data(tmp_path, mastos):
    own = tmp_path / "data" / "mammo_subtype" / "cases.csv"
    own.parent.mkdir(parents=True)
    own.write_text("mine")
    assert mastos("init", tmp_path, "--demo").code == 2
    with pytest.raises(InputError, match="never writes over data"):
        fill_with_demo(tmp_path, ["mammo_subtype"])
    assert [(path, path.read_text()) for path in tmp_path.rglob("*.*")] == [(own, "mine")]


def test_a_task_joins_a_study_and_leaves_the_rest_alone(tmp_path, mastos):
    assert mastos("init", tmp_path, "--task", "mammo_subtype").code == 0
    edited = (tmp_path / "params.yaml").read_text().replace("hold_out_from: null", 'hold_out_from: "2024-02-01"')
    (tmp_path / "params.yaml").write_text(edited)
    with (tmp_path / "dvc.yaml").open("a") as pipeline:
        pipeline.write("# ours\n")
    assert [mastos("init", tmp_path, "--task", "ki67").code for _ in range(2)] == [0, 2]
    tasks = read_study(tmp_path).tasks
    assert (str(tasks["mammo_subtype"].params.split.hold_out_from), tasks["ki67"].params) == (
        "2024-02-01",
        find_task("ki67").params_type(),
    )
    assert (
        (tmp_path / "dvc.yaml").read_text().splitlines()[-1],
        (tmp_path / "pipelines" / "ki67" / "dvc.yaml").exists(),
    ) == (
        "# ours",
        True,
    )


def test_an_unknown_task_makes_nothing(tmp_path, mastos):
    assert (mastos("init", tmp_path / "s", "--task", "astrology").code, list(tmp_path.iterdir())) == (2, [])


def test_the_wheel_carries_the_study_files(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=Path(__file__).parents[2],
        check=True,
    )
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    source = subprocess.check_output(["git", "ls-files", "mastos"], cwd=CHECKOUT / "src", text=True).split()
    assert set(source) <= set(names)


@pytest.mark.parametrize("name", TASKS)
def test_the_checkouts_settings_are_the_defaults_with_those_of_the_demo(name):
    task, section = find_task(name), default_section(name)
    for key, value in task.demo_params.items():
        section = merged(section, reduce(lambda inner, part: {part: inner}, reversed(key.split(".")), value))
    assert task.params_type(**section) == read_study(CHECKOUT).tasks[name].params
