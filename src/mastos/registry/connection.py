"""Reaching MLflow: the server in MLFLOW_TRACKING_URI, or else the study's own SQLite store."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mastos.core.errors import MachineError, bad_input
from mastos.core.process import disable_telemetry
from mastos.registry.embedded import ROOT_TAG, Embedded


@dataclass(frozen=True)
class Registry:
    """An open connection to MLflow."""

    client: Any
    uri: str
    artifact_root: str | None
    """Only for the embedded store. A server chooses for itself."""

    def experiment(self, name: str) -> str:
        """Return the ID of the experiment of this name, which is created if need be."""
        if found := self.client.get_experiment_by_name(name):
            return str(found.experiment_id)
        if self.artifact_root is None:
            return str(self.client.create_experiment(name))
        return str(self.client.create_experiment(name, f"{self.artifact_root}/{name}", {ROOT_TAG: self.artifact_root}))


def server_uri() -> str | None:
    """Return the address of the team's MLflow server, if one is set."""
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def is_shared() -> bool:
    """Return whether the registry outlives this checkout."""
    return urlsplit(server_uri() or "").scheme.partition("+")[0] not in ("", "file", "sqlite")


@contextmanager
def connect(root: Path | None, seconds: float = -1) -> Iterator[Registry]:
    """Yield the registry of the study at `root`, or of the server alone. Commands of one study take turns.

    With `seconds`, it raises `filelock.Timeout` if its turn has not come by then.
    """
    disable_telemetry()
    # The default is seven retries, which spend four minutes on a server that is down.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    # For each run, MLflow would print the server's address, with any password in it.
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    import mlflow

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    if root is None:
        if not (uri := server_uri()):
            remedy = "Run this inside the study, set MLFLOW_TRACKING_URI, or give --model a bundle's folder."
            raise bad_input("a registry", "no study here and no MLflow server", remedy)
        with _explained(uri):
            yield Registry(mlflow.MlflowClient(uri), uri, None)
        return
    store = Embedded(root)
    with store.lock(seconds):
        uri = server_uri() or store.uri
        artifact_root = store.artifact_root if uri == store.uri else None
        with _explained(uri):
            if artifact_root:
                store.prepare()
            yield Registry(mlflow.MlflowClient(uri), uri, artifact_root)


@contextmanager
def _explained(uri: str) -> Iterator[None]:
    from mlflow.exceptions import MlflowException
    from requests import HTTPError

    try:
        yield
    except MlflowException as error:
        raise _failure(uri, error.get_http_status_code(), error.message) from error
    # MLflow's requests for files raise this instead.
    except HTTPError as error:
        if error.response is None or "/mlflow-artifacts/" not in error.response.url:
            raise
        raise _failure(uri, error.response.status_code, error.response.text) from error


def _failure(uri: str, status: int, message: str) -> MachineError:
    place = urlsplit(uri).netloc.rpartition("@")[2] or uri
    if status == HTTPStatus.UNAUTHORIZED:
        return MachineError(
            f"MLflow at {place} refused the login. Set both MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, "
            "or MLFLOW_TRACKING_TOKEN if the server takes tokens. In the workflow, they come from its secrets."
        )
    if status == HTTPStatus.FORBIDDEN:
        return MachineError(
            f"MLflow at {place} refused this account a permission. `mastos gate` needs EDIT on the experiment "
            "<study>-<name>. `promote` and `rollback` also need it on the experiment <study>-<name>.models and on the "
            "registered model, as the promoter's account has. `mastos accounts` needs the server's administrator."
        )
    if re.search(r"NewConnectionError|NameResolutionError|timeout exception", message):
        return MachineError(f"MLflow at {place} failed: it does not answer. Check the server and the network.")
    # MLflow's message repeats the address, with any password in it.
    message = re.sub(r"//[^/\s]*@", "//", message)
    return MachineError(f"MLflow at {place} failed: {message[:400]} Check the registry and run again.")
