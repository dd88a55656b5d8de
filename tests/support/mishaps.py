"""Runs a study's stages, each in a process that is killed, then one that fills the disk, and then one that ends.

As a program: `mishaps.py FOLDER`, which holds two copies of a study for each task, as `<task>/clean` and
`<task>/unlucky`. It forks, so that imports are paid once.
"""

import importlib
import os
import pkgutil
import resource
import signal
import sys
from contextlib import chdir
from pathlib import Path

import mastos
from mastos.cli.main import main
from mastos.core import checkpoints, hashing
from mastos.core.process import disable_telemetry
from mastos.study.code import code_of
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
    checkpoints.SECONDS_APART, rename, kept = 0, Path.replace, []

    def replace(temporary, path):
        if ".checkpoints" in path.parts and len(kept) < 4:
            kept.append(path)
        elif ".checkpoints" in path.parts or not (path.name == "identity.json" or "patches" in path.parts):
            os.kill(os.getpid(), signal.SIGKILL)
        return rename(temporary, path)

    Path.replace = replace


def without_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (64, resource.RLIM_INFINITY))


def telling_of_checkpoints():
    load = checkpoints.Checkpoint.load
    checkpoints.Checkpoint.load = lambda own: (stored := load(own)) and (print("RESUMED") or stored)


def troubled_stages(task):
    """The stages that all tasks share are troubled for one of them."""
    shared = () if task == "mammo_subtype" else ("fingerprint", "split", "features external", "gate")
    return [stage for stage in stages_of(task) if stage not in shared]


if __name__ == "__main__":
    disable_telemetry()
    # No memo of hashes: which stage writes it depends on the clock, and it would take the blow meant for an output.
    hashing._SETTLING_NS = float("inf")
    own = [module.name for module in pkgutil.walk_packages(mastos.__path__, "mastos.") if "pyfunc" not in module.name]
    for name in (*own, "great_expectations", "monai", "onnx", "onnxruntime", "timm"):
        importlib.import_module(name)
    # The source is parsed once too, and not for each fingerprint.
    code_of(own, draws=True)
    for folder in Path(sys.argv[1]).iterdir():
        print("TASK", task := folder.name, flush=True)
        for stage in stages_of(task):
            with chdir(folder / "clean"):
                assert forked(task, stage) == 0
            with chdir(folder / "unlucky"):
                if stage not in troubled_stages(task):
                    assert forked(task, stage) == 0
                    continue
                mishaps = (killed_while_writing, without_disk, telling_of_checkpoints)
                codes = [forked(task, stage, mishap) for mishap in mishaps]
            print("CODES", *codes, stage, flush=True)
