"""Proof of which files Mastos wrote, in a folder where a user may keep their own.

A file's name proves nothing, and nor does its appearing during a run. So each write leaves a receipt with the hash of
its content, before the file gets its name. One receipt a file lets workers write at once, and be killed at any time.
"""

import hashlib
from pathlib import Path

RECEIPTS = ".written-by-mastos"


def keep_receipts_in(folder: Path) -> None:
    """From now on, have every atomic write into this folder, or a folder directly in it, leave a receipt."""
    (folder / RECEIPTS).mkdir(parents=True, exist_ok=True)


def _receipt(path: Path) -> Path | None:
    for folder in path.parents[:2]:
        if (folder / RECEIPTS).is_dir():
            # The name may hold a patient's ID, and a search for the file should not find its receipt.
            return folder / RECEIPTS / hashlib.sha256(bytes(path.relative_to(folder))).hexdigest()
    return None


def _digest(path: Path) -> bytes:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest().encode()


def note_written(content: Path, path: Path) -> None:
    """Leave a receipt for the file `content`, which is about to become `path`, if that folder keeps receipts."""
    if (receipt := _receipt(path)) and content.is_file():
        receipt.write_bytes(_digest(content))


def is_as_written(path: Path) -> bool:
    """Return whether Mastos wrote the file, and nobody has changed it since."""
    receipt = _receipt(path)
    return receipt is not None and receipt.is_file() and path.is_file() and receipt.read_bytes() == _digest(path)


def remove_if_written(path: Path) -> None:
    """Remove the file if Mastos wrote it, and nobody has changed it since."""
    if (receipt := _receipt(path)) and receipt.is_file() and path.is_file():
        if is_as_written(path):
            path.unlink()
        receipt.unlink()
