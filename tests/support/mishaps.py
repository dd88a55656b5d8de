"""Runs a study's stages, each in a process that is killed, then one that fills the disk, and then one that ends.

As a program: `mishaps.py TASK CLEAN UNLUCKY`, for two copies of one study. It forks, so that imports are paid once.
"""

import importlib
import os
import resource
import signal
import sys
from contextlib import chdir
from pathlib import Path

from mastos.cli.main import main
from mastos.models import checkpoint
from mastos.runtime import hashing
from mastos.runtime.privacy import disable_telemetry
from mastos.tasks.catalog import TASKS
from tests.support.studies import stages_of


def forked(task, stage, prepare=lambda: None):
    """The exit code, or less the signal."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        prepare()
        main(["stage", task, *stage.split()])
    except SystemExit as stop:
        sys.stdout.flush()
        os._exit(stop.code)


def killed_while_writing():
    """With its first file written and not yet renamed or, in a training, its fifth checkpoint."""
    checkpoint.SECONDS_APART, rename, kept = 0, Path.replace, []

    def replace(temporary, path):
        if ".checkpoints" in path.parts and len(kept) < 4:
            kept.append(path)
        elif ".checkpoints" in path.parts or path.name not in ("explanations.html", "trained.json", "model.json"):
            os.kill(os.getpid(), signal.SIGKILL)
        return rename(temporary, path)

    Path.replace = replace


def without_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (64, resource.RLIM_INFINITY))


def telling_of_checkpoints():
    load = checkpoint.Checkpoint.load
    checkpoint.Checkpoint.load = lambda own: (stored := load(own)) and (print("RESUMED") or stored)


if __name__ == "__main__":
    disable_telemetry()
    # No memo of hashes: which stage writes it depends on the clock, and it would take the blow meant for an output.
    hashing._SETTLING_NS = float("inf")
    task, clean, unlucky = sys.argv[1:]
    for name in (*TASKS[task].stages.values(), "great_expectations", "monai", "timm"):
        importlib.import_module(name)
    for stage in stages_of(task):
        with chdir(clean):
            assert forked(task, stage) == 0
        with chdir(unlucky):
            codes = [forked(task, stage, own) for own in (killed_while_writing, without_disk, telling_of_checkpoints)]
        print("CODES", *codes, stage, flush=True)
