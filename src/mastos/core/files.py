"""Atomic writes: a reader sees the old result or the new one, never half of either."""

import errno
import json
import mmap
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from mastos.core.authorship import note_written
from mastos.core.errors import MachineError, bad_input, require_file

PARTIAL = ".partial-"


def cache_folder() -> Path:
    """Return the user's folder for what can be made again, and holds nothing of a patient."""
    return Path(os.environ.get("MASTOS_CACHE") or user_cache_path("mastos")).absolute()


def remove(path: Path) -> None:
    """Remove a file or a whole folder, if it exists."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _partial_name(path: Path) -> Path:
    return path.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}-{path.name}")


def _sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a file or folder, which becomes `path` if the block succeeds.

    The content reaches the disk before the name does, so that a power cut cannot leave an empty result.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary, replaced = _partial_name(path), _partial_name(path)
    try:
        yield temporary
        for written in (*temporary.rglob("*"), temporary):
            _sync(written)
        if temporary.is_dir() and path.exists():
            # A folder cannot be renamed over another, and deleting the old one in place could leave half of it.
            path.rename(replaced)
        elif path.is_dir():
            raise bad_input("a name for a file", "a folder", "Give another name.", path)
        note_written(temporary, path)
        temporary.replace(path)
        _sync(path.parent)
    finally:
        remove(temporary)
        remove(replaced)


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Keep a second run out of the folder. The lock ends with its process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise MachineError(f"Another run of Mastos is writing to {folder}. Wait for it, and run again.") from None
    with held:
        yield


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="\n")


def read_text(path: Path) -> str:
    """Return a file's text, and raise InputError if it is missing or not UTF-8."""
    try:
        return require_file(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        found = f"byte 0x{error.object[error.start]:02x}, of another encoding"
        line = error.object[: error.start].count(b"\n") + 1
        remedy = "Save the file as UTF-8 (in Excel: CSV UTF-8, or .xlsx)."
        raise bad_input("UTF-8 text", found, remedy, path, [line]) from None


def holds_text(path: Path, text: str) -> bool:
    """Return whether a file exists and contains the text, without reading it all into memory."""
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text.encode()) >= 0


def write_json(path: Path, value: Any) -> None:
    """Write a value as JSON atomically. NaN and infinity are refused."""
    write_text(path, json.dumps(value, indent=2, allow_nan=False, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    """Return the value in a JSON file, and raise InputError if it is missing or malformed."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise bad_input("JSON", error.msg.lower(), "Mend or restore the file.", path, [error.lineno]) from None


def refuse_overwriting(out: Path, *inputs: Path) -> None:
    """Raise InputError if the output is one of the inputs."""
    if any(out.resolve() == path.resolve() for path in inputs):
        raise bad_input("an output apart from the input", "the same file", "Give another --out.", out)
