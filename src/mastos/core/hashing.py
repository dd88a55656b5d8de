"""Content hashes."""

import hashlib
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from mastos.core.files import read_json, write_json

# A file written again within its file system's clock tick keeps its time stamps.
_SETTLING_NS = 2_000_000_000
_FILES_AT_ONCE = 4


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def hash_value(value: Any) -> str:
    """Hash anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def hash_files(paths: list[Path], memo: Path | None = None) -> list[str]:
    """Hash files. With a `memo`, read only those whose size or time stamps changed since the last call."""
    known = read_json(memo) if memo and memo.exists() else {}
    statuses = {str(path): path.stat() for path in paths}
    stamps = {name: [own.st_size, own.st_mtime_ns, own.st_ctime_ns] for name, own in statuses.items()}
    changed = [name for name, stamp in stamps.items() if known.get(name, [])[1:] != stamp]
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        hashes = (pool.map if len(changed) > 1 else map)(hash_file, map(Path, changed))
        fresh = {name: [sha256, *stamps[name]] for name, sha256 in zip(changed, hashes, strict=True)}
    seen: dict[str, Any] = {name: fresh.get(name) or known[name] for name in stamps}
    settled = {name: entry for name, entry in seen.items() if time.time_ns() - entry[3] > _SETTLING_NS}
    if memo and any(known.get(name) != entry for name, entry in settled.items()):
        write_json(memo, known | settled)
    return [seen[str(path)][0] for path in paths]
