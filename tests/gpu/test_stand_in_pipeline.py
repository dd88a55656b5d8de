"""What a CPU can show of the code for GPUs."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from mastos.core import compute, plugins

NETWORKS = ("cascade", "single_pass", "encoder", "fusion", *plugins.installed(plugins.AGGREGATORS))


@pytest.fixture(scope="module")
def results(request):
    command = [sys.executable, "-m", "tests.gpu.on_the_stand_in"]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_the_stand_in_is_strict_and_passes_the_doctors_trial(results):
    assert [name for name, said in results["refusals"].items() if said] == ["mixed", "numpy", "float64"]
    assert results["doctor"] == "standin"


@pytest.mark.parametrize("name", NETWORKS)
def test_each_network_trains_and_answers_there_as_on_the_cpu(results, name):
    result = results["networks"][name]
    assert not result["fault"], result["fault"]
    assert result["gap"] < 1e-4
    assert any(own.startswith(("aten.addmm", "aten.conv", "aten.linear")) for own in result["operations"])
    # Probes are fitted on the CPU, and the encoder is not trained.
    assert any("_fused_adam" in own or "addcdiv" in own for own in result["operations"]) == (
        not name.endswith(("probe", "encoder"))
    )


def test_an_apple_gpu_is_used_only_when_asked_for(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    for stated, expected in (("auto", "cpu"), ("mps", "mps")):
        monkeypatch.setenv("MASTOS_DEVICE", stated)
        assert compute.accelerator()[0] == expected


def test_the_doctor_names_a_card_that_is_too_old(tmp_path, monkeypatch, mastos):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(compute, "has_gpu_driver", lambda: True)
    monkeypatch.setattr(compute, "accelerator", lambda: ("cuda", 1))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_120", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(name="V100", major=7, minor=0))
    done = mastos("doctor")
    assert (done.code, "V100 has compute capability 7.0" in done.out, "needs 7.5 or more" in done.out) == (
        3,
        True,
        True,
    )
