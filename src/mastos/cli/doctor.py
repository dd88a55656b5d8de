"""What this machine can do."""

import shutil
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from mastos.cli.arguments import MACHINE_FAULT

if TYPE_CHECKING:
    from mastos.study.study import Study


def doctor() -> None:
    """Report the device, readers, weights, remote and registry."""
    from mastos.core.errors import InputError, MachineError
    from mastos.report.text import terminal_table
    from mastos.study.study import read_study
    from mastos.study.workspace import find_root

    study, lines, faults = read_study() if find_root() else None, [], 0
    parts: dict[str, Callable[[Study | None], str]] = {"programs": _programs, "device": _device, "readers": _readers}
    parts |= {"weights": _weights, "remote": _remote, "registry": _registry, "cluster": _cluster}
    for name, examine in parts.items():
        try:
            lines.append([name, "ok", examine(study)])
        except (ImportError, InputError, MachineError, OSError) as error:
            faults += 1
            lines.append([name, "FAULT", " ".join(str(error).split())])
    print(f"mastos {metadata.version('mastos')}, Python {sys.version.split()[0]}")
    print(terminal_table(("part", "state", ""), lines))
    raise typer.Exit(MACHINE_FAULT if faults else 0)


def _programs(_: "Study | None") -> str:
    from mastos.core.errors import MachineError

    if missing := [name for name in ("git", "dvc", "mastos") if not shutil.which(name)]:
        raise MachineError(f"{', '.join(missing)} is not on the PATH. Activate the environment, or install it.")
    return f"git, DVC {metadata.version('dvc')} and MLflow {metadata.version('mlflow')}"


def _device(study: "Study | None") -> str:
    from mastos.core import compute, job

    free, gpus = shutil.disk_usage(study.root if study else Path()).free, "no GPU"
    if compute.current().device != "cpu" and (compute.has_gpu_driver() or compute.gpus()):
        from mastos.core.device import tried_gpus

        gpus = tried_gpus()
    return f"{job.cores()} cores and {gpus}, with {free / 1e9:.0f} GB of disk free"


def _readers(_: "Study | None") -> str:
    from importlib.util import find_spec

    import openslide

    import mastos.mammography.images.mammogram
    import mastos.pathology.slides.dicom
    import mastos.pathology.slides.tiff  # noqa: F401 (their libraries must load)

    kfb = "KFB" if find_spec("kfbslide") else "not KFB (the `kfb` extra)"
    return f"OpenSlide {openslide.__library_version__}, OME-TIFF, DICOM, NIfTI, NRRD, MetaImage, flat images, and {kfb}"


def _weights(study: "Study | None") -> str:
    from mastos.core import plugins
    from mastos.core.pretrained import is_at_hand
    from mastos.pathology.subtype.bags.recipes import source_of
    from mastos.study.task import find_task

    if study:
        stated = [(endpoint.task, endpoint.params) for endpoint in study.endpoints.values()]
    else:
        stated = [(task, task.params_type()) for task in map(find_task, plugins.installed(plugins.TASKS))]
    names = dict.fromkeys(name for task, params in stated for name in task.networks(params))
    said = {True: "here", False: "to be downloaded from Hugging Face"}
    root = study.root if study else Path()
    return "; ".join(f"{name}: {said[is_at_hand(source_of(name, root))]}" for name in names) or "none are needed"


def _remote(study: "Study | None") -> str:
    from mastos.registry.remote import content_at, opened_stores

    if not study:
        return "no study here"
    with opened_stores(study.root) as (_, *remotes):
        for remote in remotes:
            content_at(remote, remote.oid_to_path("0" * 32))
            empty = "holds nothing: push to it, or check that it is mounted and its name is right"
            return (
                f"{remote.fs.unstrip_protocol(remote.path)} {'holds data' if remote.fs.exists(remote.path) else empty}"
            )
    return "none is set"


def _registry(study: "Study | None") -> str:
    from mastos.registry.connection import connect, is_shared, server_uri
    from mastos.registry.models import aliased

    if not (study or server_uri()):
        return "no study here, and no MLFLOW_TRACKING_URI"
    with connect(study.root if study else None) as registry:
        registry.client.search_experiments(max_results=1)
        endpoints = study.endpoints.values() if study else ()
        promoted = [endpoint.name for endpoint in endpoints if aliased(registry, endpoint.model_name)]
    return f"{'a server' if is_shared() else 'SQLite'}, with a champion for {', '.join(promoted) or 'no task'}"


def _cluster(_: "Study | None") -> str:
    from mastos.core import compute
    from mastos.core.cluster import connected, paused_workers
    from mastos.core.errors import MachineError

    if not (address := compute.current().scheduler):
        return "none is set"
    with connected(address) as client:
        if said := paused_workers(client)[0]:
            raise MachineError(said)
        return f"{address}, with {len(client.nthreads())} workers"
