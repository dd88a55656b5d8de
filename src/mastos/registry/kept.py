"""The champions' tables of patients, which MLflow must not hold: in the study, and on DVC's remote for colleagues."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mastos.core.files import atomic
from mastos.core.hashing import hash_file
from mastos.core.unversioned import private_folder
from mastos.registry.connection import is_shared
from mastos.registry.remote import content_at, opened_stores

FOLDER = "champions"
"""Their folder, in the study and on its remote. `dvc gc` cleans neither. Each table is named by its hash."""


def kept_table(root: Path, sha256: str, nearby: Iterable[Path] = (), md5: str = "") -> Path | None:
    """Return the study's copy of the table with this hash, made now if need be, or None if it is nowhere.

    It is looked for among the `nearby` files and on the remote and, given its `md5`, among DVC's own files.
    """
    kept = root / FOLDER / f"{sha256}.csv"
    if kept.exists() and hash_file(kept) == sha256:
        return kept
    if (content := _find(root, sha256, nearby, md5)) is None:
        return None
    private_folder(kept.parent)
    with atomic(kept) as temporary:
        temporary.write_bytes(content)
    return kept


def share(root: Path, kept: Path) -> None:
    """Put a kept table on the default remote, if the registry is the team's."""
    if is_shared():
        with opened_stores(root) as (_, *remotes):
            for remote in remotes:
                address = _address(remote, kept.name)
                if content_at(remote, address) != kept.read_bytes():
                    remote.fs.makedirs(remote.fs.parent(address), exist_ok=True)
                    remote.fs.put_file(str(kept), address)


def _address(store: Any, name: str) -> str:
    """Return a place beside the store's files/md5, which is all that DVC lists."""
    return str(store.fs.join(store.fs.parent(store.fs.parent(store.path)), FOLDER, name))


def _find(root: Path, sha256: str, nearby: Iterable[Path], md5: str) -> bytes | None:
    for path in nearby:
        if path.exists() and hash_file(path) == sha256:
            return path.read_bytes()
    with opened_stores(root) as stores:
        for store in stores:
            for address in (_address(store, f"{sha256}.csv"), *([store.oid_to_path(md5)] if md5 else [])):
                content = content_at(store, address)
                if content and hashlib.sha256(content).hexdigest() == sha256:
                    return content
    return None
