"""Reaching DVC's cache and remote."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mastos.runtime.errors import InputError, MachineError
from mastos.runtime.privacy import disable_telemetry


def content_at(store: Any, address: str) -> bytes | None:
    """Asking whether it exists would give "no" for a remote that is down, too."""
    try:
        return store.fs.cat_file(address)
    except FileNotFoundError:
        return None


@contextmanager
def opened_stores(root: Path) -> Iterator[list[Any]]:
    """The cache, then the default remote if there is one. Each kind of remote has exceptions of its own."""
    disable_telemetry()
    from dvc.repo import Repo

    try:
        with Repo(str(root)) as repo:
            yield [repo.cache.local, *([repo.cloud.get_remote_odb()] if repo.config["core"].get("remote") else [])]
    except (InputError, MachineError):
        raise
    except Exception as error:
        remedy = "Check the network, the credentials and `dvc remote list`, and run again."
        raise MachineError(f"DVC's remote cannot be used ({' '.join(str(error).split())[:300]}). {remedy}") from error
