"""Training patches on disk: cut once from each annotated slide, and read when they are drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mastos.cohort.split import annotated
from mastos.cohort.tables import write_table
from mastos.core.arrays import Lazy
from mastos.core.errors import bad_input
from mastos.core.files import atomic
from mastos.core.hashing import hash_value
from mastos.pathology.ki67.inputs import MARKS, marks_identity, marks_of
from mastos.pathology.ki67.nuclei.cells import Cells, Kind
from mastos.pathology.ki67.nuclei.patches import Patch, patches_of
from mastos.pathology.slides.rows import READERS, SlideExtractor, slide_input, stated_mpp
from mastos.study.store import CaseStore, Entry, Row, prune

_VERSION = 4
_MAPS = ("pixels", "counted", "tumour", "outlined", "nucleus_um")


@dataclass(frozen=True)
class PatchCutter(SlideExtractor[list[list[Any]]]):
    """It cuts a slide's annotated areas into patches at the networks' scale."""

    mpp: float

    columns = ("file", "region", *MARKS)
    libraries = (*READERS, "shapely")

    def key(self, row: Row) -> str:
        return hash_value([_VERSION, self.mpp, row["file_sha256"], stated_mpp(row), marks_identity(row)])[:24]

    def extract(self, row: Row, stem: Path) -> dict[str, Any]:
        made = []
        with slide_input(row).open() as slide:
            for number, patch in enumerate(patches_of(slide, marks_of(slide, row), self.mpp)):
                write_patch(path := Entry(row, stem).file(f".{number}.npz"), patch)
                made.append([path.name, *(int((patch.cells.kind == k).sum()) for k in (Kind.POSITIVE, Kind.NEGATIVE))])
        return {"patches": made}

    def read(self, entry: Entry) -> list[list[Any]]:
        return entry.facts["patches"]


def cut_patches(rows: pd.DataFrame, mpp: float, folder: Path, memo: Path) -> pd.DataFrame:
    """Return each patch's file name, its numbers of `positive` and `negative` cells, and its `fold`.

    The list holds no names or scores, so that a new reader's column retrains nothing.
    """
    inputs = CaseStore(folder, PatchCutter(mpp), memo).fill(annotated(rows))
    for entry in (entry for entry in inputs.entries if entry.reason):
        raise bad_input("an annotated slide that can be cut into patches", entry.reason, "Mend it.", entry.row["file"])
    listed = [[*patch, entry.row["fold"]] for entry in inputs.entries for patch in inputs.extractor.read(entry)]
    table = pd.DataFrame(listed, columns=["patch", "positive", "negative", "fold"])
    table = table.sort_values("patch").drop_duplicates("patch")
    write_table(folder / "index.csv", table)
    prune(folder, [*(entry.key for entry in inputs.entries), "index.csv"])
    return table


def write_patch(path: Path, patch: Patch) -> None:
    """Write one patch as a NumPy archive."""
    with atomic(path) as temporary:
        maps = {name: getattr(patch, name) for name in _MAPS}
        np.savez_compressed(temporary, allow_pickle=False, **patch.cells.arrays, **maps)


def read_patches(paths: list[Path]) -> Sequence[Patch]:
    """Return the patches in these files, each of which is read only when it is asked for."""
    return Lazy(_read, paths)


def _read(path: Path) -> Patch:
    with np.load(path) as stored:
        return Patch(cells=Cells.among(stored), **{name: stored[name] for name in _MAPS})
