"""Training patches on disk, read when they are drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mastos.imaging.nuclei.cells import Cells
from mastos.imaging.nuclei.patches import Patch
from mastos.runtime.files import atomic

_MAPS = ("pixels", "counted", "tumour", "outlined")


def write_patch(path: Path, patch: Patch) -> None:
    with atomic(path) as temporary:
        np.savez_compressed(temporary, **vars(patch.cells), **{name: getattr(patch, name) for name in _MAPS})


@dataclass(frozen=True)
class StoredPatches(Sequence[Patch]):
    paths: list[Path]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        with np.load(self.paths[index]) as stored:
            cells = Cells(stored["xy"], stored["kind"], stored["confidence"])
            return Patch(cells=cells, **{name: stored[name] for name in _MAPS})
