"""One slide's count as it is stored."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mastos.core.arrays import Bools
from mastos.core.files import read_json
from mastos.core.weights import read_weights
from mastos.pathology.ki67.nuclei.cells import Cells
from mastos.pathology.ki67.nuclei.sample import Sample

CELLS = ".cells.safetensors"
PINK = "share that is pink"


@dataclass(frozen=True)
class Counted:
    """One slide's stored result."""

    cells: Cells
    tumour: Bools | None
    facts: dict[str, Any]
    sample: Sample | None = None
    """The windows that were counted, if those are not all."""


def read_counted(store: Path, key: str) -> Counted:
    """Return the result that a store holds under this key."""
    arrays = read_weights(store / f"{key}{CELLS}")
    return Counted(Cells.among(arrays), arrays.get("tumour"), read_json(store / f"{key}.json"), Sample.among(arrays))
