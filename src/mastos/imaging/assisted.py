"""The mark that files carry if they come from a model, or from someone who saw its answer."""

from pathlib import Path

from mastos.runtime.files import holds_text

ASSISTED = "made with the Mastos model in view"
"""In GeoJSON it is an object's name, which QuPath keeps. In a PNG it is a text chunk."""


def is_assisted(path: Path) -> bool:
    return holds_text(path, ASSISTED)
