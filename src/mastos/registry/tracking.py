"""Each training as an MLflow run: its parameters, curves, out-of-fold figures, data digests and card. Aggregates only.

A record is first written to the study's outbox, and deleted once MLflow has all of it. So a server that is down, or a
missing login, only delays it.
"""

import json
import math
import os
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mastos.core.bundle import open_bundle
from mastos.core.curves import Curve
from mastos.core.errors import InputError, MachineError, bad_input
from mastos.core.files import read_json, write_json
from mastos.core.hashing import hash_file
from mastos.core.programs import git, git_folder, who, workspace_of
from mastos.core.settings import Settings, flattened, validate
from mastos.core.unversioned import private_folder
from mastos.registry.connection import Registry, connect, server_uri
from mastos.registry.embedded import STORE
from mastos.registry.names import distinct_name, numbered
from mastos.study.blind import experiment_name
from mastos.study.curves import read_curves
from mastos.study.study import Endpoint

FORMAT_VERSION = 1
RECORD_TAG = "mastos.training"
"""Its value tells one record from every other, so that a second attempt finishes the first one's run."""
_SECONDS_TO_WAIT = 10
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": str(_SECONDS_TO_WAIT)}
_LONGEST_PARAM = 6000


class Record(Settings):
    """All that goes to MLflow about one training."""

    format_version: int = FORMAT_VERSION
    id: str
    for_server: bool
    """Whether it is meant for the team's server, so that the study's own store must not take it."""
    experiment: str
    name: str
    started_ms: int
    ended_ms: int
    tags: dict[str, str]
    params: dict[str, str]
    metrics: dict[str, list[tuple[int, float]]]
    """Each metric's steps and values."""
    digests: dict[str, str]
    """The SHA-256 of each whole table that the model was trained from."""
    files: dict[str, Any]
    """JSON files by their names."""


def training_experiment(model_name: str) -> str:
    """Return the name of the experiment that holds an endpoint's trainings, apart from its history and its models."""
    return f"{model_name}.training"


def is_tracking() -> bool:
    """Return whether trainings are recorded, as they are unless MASTOS_TRACKING is `off`."""
    if (stated := os.environ.get("MASTOS_TRACKING") or "on") not in ("on", "off"):
        raise bad_input("MASTOS_TRACKING to be on, off or unset", repr(stated), "Correct it.")
    return stated == "on"


@contextmanager
def tracked(endpoint: Endpoint) -> Iterator[None]:
    """Record the training that the block runs, if it succeeds, and send it with any that are still waiting."""
    started, is_wanted = time.time(), is_tracking()
    yield
    if is_wanted:
        record = _record(endpoint, started)
        write_json(_outbox(endpoint.root) / f"{record.ended_ms}-{record.id}.json", record.model_dump(mode="json"))
        send_waiting(endpoint.root)


def _outbox(root: Path) -> Path:
    """Like the ledger of looks, it lies where cleaning the workspace or ending an experiment cannot take it."""
    study = workspace_of(root)
    return git_folder(study, "mastos", "trainings") or private_folder(study / STORE) / "trainings"


def _record(endpoint: Endpoint, started: float) -> Record:
    from mastos.study.out_of_fold import figures_of

    bundle, figures, curves = open_bundle(endpoint.output("model")), figures_of(endpoint), read_curves(endpoint)
    card, origin = bundle.card, bundle.card.provenance
    values: dict[str, float] = {"out_of_fold.unanswered": figures.unanswered}
    pooled = f"out_of_fold.{figures.measure.lower()}"
    sites = numbered(f"{pooled}.sites.{distinct_name(site)}" for site in figures.sites)
    for name, own in zip([pooled, *sites], [figures.pooled, *figures.sites.values()], strict=True):
        estimate = own.estimate
        values |= {name: estimate.value, f"{name}.low": estimate.low, f"{name}.high": estimate.high}
        values[f"{name}.patients"] = own.patients
    metrics = {name: [(0, value)] for name, value in values.items()} | _curve_metrics(curves)
    tags = {
        "mlflow.user": who(endpoint.root),
        "mlflow.source.git.commit": git(endpoint.root, "rev-parse", "HEAD"),
        "mlflow.note.content": f"{card.question.title}. {card.description}.",
        "mastos.bundle": bundle.id,
        "mastos.code_sha256": origin.code_sha256,
        "dvc.experiment": experiment_name(),
        "task": endpoint.task_name,
        "synthetic": str(origin.synthetic).lower(),
        "still_improving": str(any(curve.still_improving for curve in curves)).lower(),
    }
    return Record(
        id=uuid.uuid4().hex,
        for_server=server_uri() is not None,
        experiment=training_experiment(endpoint.model_name),
        name=experiment_name() or bundle.id,
        started_ms=int(started * 1000),
        ended_ms=int(time.time() * 1000),
        tags={name: value for name, value in tags.items() if value},
        params=_params(card.params),
        metrics={name: [point for point in own if math.isfinite(point[1])] for name, own in metrics.items()},
        digests={
            "development cohort": origin.development_sha256,
            "development features": hash_file(endpoint.output("features", "development.csv")),
        },
        files={
            "model_card.json": card.model_dump(mode="json"),
            "curves.json": read_json(endpoint.output("curves.json")),
        },
    )


def _params(params: dict[str, Any]) -> dict[str, str]:
    """A plug-in's options may have any name and length, and MLflow refuses a whole run for one that it dislikes."""
    flat = flattened(params)
    names = numbered(".".join(map(distinct_name, name.split(".")))[:240] for name in flat)
    return {name: str(value)[:_LONGEST_PARAM] for name, value in zip(names, flat.values(), strict=True)}


def _curve_metrics(curves: list[Curve]) -> dict[str, list[tuple[int, float]]]:
    """MLflow's steps are whole numbers. A grid of settings goes by position, with its values as one more metric."""
    metrics = {}
    names = (
        "/".join(["curves", *(distinct_name(part.replace(" ", "_"), "-") for part in (c.model, c.run))]) for c in curves
    )
    for name, curve in zip(numbered(names), curves, strict=True):
        steps = [int(step) for step in curve.steps] if curve.counts_steps else range(len(curve.steps))
        for part, values in (curve.series | ({} if curve.counts_steps else {"axis": curve.steps})).items():
            metrics[f"{name}/{part}"] = list(zip(steps, values, strict=True))
    return metrics


def send_waiting(root: Path) -> None:
    """Send the study's waiting records to MLflow. If that fails, say so and keep them."""
    outbox = _outbox(root)
    if not any(outbox.glob("[!.]*.json")):
        return
    faults: list[str] = []
    # The queue's workers take turns, so that no two send one record.
    with suppress(Timeout), FileLock(outbox / ".lock", timeout=6 * _SECONDS_TO_WAIT), _impatient():
        try:
            if records := _waiting(outbox, faults):
                with connect(workspace_of(root), _SECONDS_TO_WAIT) as registry:
                    _send_all(registry, records, faults)
        except Exception as error:  # noqa: BLE001 (each kind of store has its own, and none may cost a training)
            faults.append(_in_words(error))
    if waiting := len(list(outbox.glob("[!.]*.json"))):
        said = " ".join(dict.fromkeys(faults)) or "Another command is using the registry."
        print(f"Records of training that MLflow does not have yet: {waiting}. {said}")
        print(f"They are kept in {outbox}, for the next training, `mastos compare`, `history`, `gate` or `promote`.")


def _in_words(error: Exception) -> str:
    if isinstance(error, Timeout):
        return "Another command is using the registry."
    # Other libraries' messages may hold the server's address, with a password in it.
    is_ours = isinstance(error, InputError | MachineError)
    return str(error) if is_ours else f"The registry could not be used ({type(error).__name__})."


@contextmanager
def _impatient() -> Iterator[None]:
    """MLflow would wait minutes for a server that does not answer, and a request that it repeats may count twice."""
    added = {name: value for name, value in _IMPATIENT.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def _waiting(outbox: Path, faults: list[str]) -> dict[Path, Record]:
    records = {}
    for path in sorted(outbox.glob("[!.]*.json")):
        try:
            stored = read_json(path)
            if not isinstance(stored, dict) or stored.get("format_version") != FORMAT_VERSION:
                raise bad_input(f"a record of format {FORMAT_VERSION}", "another", "Upgrade Mastos.", path)
            records[path] = validate(Record, stored, path)
        except InputError as error:
            faults.append(str(error))
    if not server_uri() and any(record.for_server for record in records.values()):
        faults.append("Some are for the team's server: set MLFLOW_TRACKING_URI.")
    return {path: record for path, record in records.items() if server_uri() or not record.for_server}


def _send_all(registry: Registry, records: dict[Path, Record], faults: list[str]) -> None:
    """A record that the server refuses holds up no other. Any other fault ends the attempt."""
    from mlflow.exceptions import MlflowException

    for path, record in records.items():
        try:
            _send(registry, record)
        except MlflowException as error:
            if error.error_code == "PERMISSION_DENIED":
                faults.append(f"This account needs EDIT on the experiment {record.experiment}: see `mastos accounts`.")
            elif error.error_code == "INVALID_PARAMETER_VALUE":
                faults.append(f"MLflow refused one for {record.experiment}: {error.message[:200]}")
            else:
                raise
        else:
            path.unlink()


def _send(registry: Registry, record: Record) -> None:
    """Every step can be repeated, and the run is finished last."""
    from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, ViewType

    client, experiment = registry.client, registry.experiment(record.experiment)
    found = client.search_runs([experiment], f"tags.`{RECORD_TAG}` = '{record.id}'", ViewType.ALL)
    if found and (found[0].info.status == "FINISHED" or found[0].info.lifecycle_stage == "deleted"):
        return
    tags = record.tags | {RECORD_TAG: record.id, "mastos.training_format": str(FORMAT_VERSION)}
    run = (found[0] if found else client.create_run(experiment, record.started_ms, tags, record.name)).info.run_id
    metrics = [
        Metric(name, value, record.ended_ms, step) for name, own in record.metrics.items() for step, value in own
    ]
    client.log_batch(run, metrics, [Param(*pair) for pair in record.params.items()], synchronous=True)
    # MLflow's digests have at most 36 characters, so the whole hash is in the source.
    tables = [Dataset(name, sha[:32], "mastos", json.dumps({"sha256": sha})) for name, sha in record.digests.items()]
    client.log_inputs(run, [DatasetInput(table, [InputTag("mlflow.data.context", "training")]) for table in tables])
    with tempfile.TemporaryDirectory() as scratch:
        for name, contents in record.files.items():
            write_json(Path(scratch, name), contents)
        client.log_artifacts(run, scratch)
    client.set_terminated(run, end_time=record.ended_ms)
