"""The mark that files carry if they come from a model, or from someone who saw its answer."""

import mmap
from pathlib import Path

ASSISTED = "made with the Mastos model in view"
"""In GeoJSON it is an object's name, which QuPath keeps. In a PNG it is a text chunk."""


def is_assisted(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(ASSISTED.encode()) >= 0
