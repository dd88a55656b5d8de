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
        np.savez_compressed(
            temporary, allow_pickle=False, **patch.cells.arrays, **{name: getattr(patch, name) for name in _MAPS}
        )


@dataclass(frozen=True)
class StoredPatches(Sequence[Patch]):
    paths: list[Path]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        with np.load(self.paths[index]) as stored:
            return Patch(cells=Cells.among(stored), **{name: stored[name] for name in _MAPS})
