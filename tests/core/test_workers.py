import logging
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial

import pytest
import torch

from mastos.core import checkpoints, compute, job, progress
from mastos.core.errors import InputError, MachineError
from mastos.core.workers import run_each


def report(item, gpus=()):
    time.sleep(0.4 / (1 + item))
    return item, os.getpid(), job.claim_gpu(gpus) if gpus else 0, job.threads()


def test_results_keep_their_order_and_each_process_has_a_gpu_of_its_own(monkeypatch, tmp_path):
    monkeypatch.setenv("MASTOS_WORKERS", "2")
    gpus = (f"{tmp_path.name}-{os.getpid()}-0", f"{tmp_path.name}-{os.getpid()}-1")
    items, processes, slots, threads = zip(*run_each(partial(report, gpus=gpus), range(30), "items"), strict=True)
    assert (items, set(threads)) == (tuple(range(30)), {1})
    assert len(set(zip(processes, slots, strict=True))) == len(set(slots)) == len(set(processes))
    assert os.getpid() not in processes


def test_a_replaced_worker_gets_the_gpu_that_is_idle(tmp_path):
    claim = "from mastos.core.job import claim_gpu; print(claim_gpu(('a', 'b')), flush=True); input()"
    with ExitStack() as stack:

        def start():
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"TMPDIR": str(tmp_path)}}
            worker = stack.enter_context(subprocess.Popen([sys.executable, "-c", claim], **pipes))
            stack.callback(worker.kill)
            return worker, int(worker.stdout.readline())

        (_, first), (lost, second) = start(), start()
        lost.kill()
        lost.wait()
        assert (first, second, start()[1]) == (0, 1, 1)


def test_workers_that_dask_has_paused_end_the_run_and_show_in_the_doctor(tmp_path, monkeypatch, mastos):
    from distributed import LocalCluster

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mastos.core.cluster._SECONDS_A_CHECK", 0.1)
    here = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "processes": False}
    with LocalCluster(n_workers=1, memory_limit="20MB", silence_logs=logging.ERROR, **here) as cluster:
        while cluster.scheduler.running:
            time.sleep(0.02)
        monkeypatch.setenv("MASTOS_SCHEDULER", cluster.scheduler_address)
        with pytest.raises(MachineError, match=r"1 of 1 Dask workers are paused.*--memory-limit"):
            run_each(abs, [1], "numbers")
        assert "paused" in mastos("doctor").out


def test_a_lone_slide_gets_all_the_cores(monkeypatch):
    monkeypatch.setenv("MASTOS_WORKERS", "3")
    assert run_each(report, [9], "slides", "slides") == [(9, os.getpid(), 0, 3)]


def test_a_worker_that_dies_is_a_fault_of_the_machine(monkeypatch):
    monkeypatch.setenv("MASTOS_WORKERS", "2")
    with pytest.raises(MachineError, match="MASTOS_WORKERS"):
        run_each(os._exit, [1, 1], "items")


def resumed(item):
    """Return the item that its checkpoint held, if any, and leave this one there."""
    checkpoint = checkpoints.Checkpoint("phase", torch.nn.Linear(1, 1))
    stored = checkpoint.load()
    checkpoint.save_if_due(lambda: {"item": item})
    return stored and stored["item"]


def test_checkpoints_go_by_name_and_not_by_the_order_of_calls(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "SECONDS_APART", 0)
    with checkpoints.kept_in(tmp_path):
        assert run_each(resumed, "ab", "knet") + run_each(resumed, "cd", "scnet") == [None] * 4
    with checkpoints.kept_in(tmp_path):
        assert run_each(resumed, "cd", "scnet") == ["c", "d"]
        assert run_each(resumed, "b", "knet") == [None]


def test_only_trainings_that_would_share_a_checkpoint_are_refused(tmp_path):
    with checkpoints.kept_in(tmp_path):
        for function in (abs, abs, resumed, abs):
            run_each(function, [1, 2], "slides")
        with pytest.raises(ValueError, match="its own label"):
            run_each(resumed, [1, 2], "slides")
        with pytest.raises(ValueError, match="its own name"):
            run_each(lambda item: [resumed(item), resumed(item)], [1], "twice")


def test_running_work_and_checking_settings_import_no_pytorch():
    modules = "mastos.core.workers, mastos.core.arrays, mastos.pathology.subtype.settings as s"
    code = f"import sys, {modules}; s.MilSettings(architecture='clam_mb'); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_the_environment_outranks_the_study(monkeypatch):
    monkeypatch.setattr(compute, "_stated", compute.Compute(device="cpu", workers=8, scheduler="tcp://127.0.0.1:1"))
    monkeypatch.setenv("MASTOS_SCHEDULER", "local")
    assert compute.current() == compute.Compute(device="cpu", workers=1)
    monkeypatch.setenv("MASTOS_WORKERS", "many")
    with pytest.raises(InputError, match=r"MASTOS_WORKERS.*'many'"):
        compute.current()


def test_a_log_gets_progress_with_rate_and_time_left(capsys, monkeypatch):
    clock = iter([0, 10, 40, 50])
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    assert list(progress.progress("abc", "tiles", 1000, done=200, size=lambda _: 100)) == list("abc")
    assert capsys.readouterr().err.split() == ["tiles:", "400", "of", "1000,", "5.00it/s,", "02:00", "left"]
