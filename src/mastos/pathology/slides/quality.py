"""The quality map: what a model took for tissue on a slide, and what it left out, kept for the review."""

from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from mastos.core.arrays import Bools
from mastos.core.files import atomic
from mastos.pathology.slides.tissue import Tissue

QUALITY = ".quality.png"
"""The suffix of its file."""
DAMAGED = "damaged"
_TISSUE = "tissue"


@dataclass(frozen=True)
class QualityMap:
    """Masks on a slide's overview, each of whose pixels is `downsample` of the slide's wide. No two overlap."""

    tissue: Bools
    left_out: dict[str, Bools]
    """Each kind of artefact that was found, and what could not be read."""
    downsample: float

    @classmethod
    def of(cls, tissue: Tissue) -> Self:
        """Return the map of the tissue that was found."""
        damaged = tissue.overview.damaged & ~tissue.marks
        left_out = {**tissue.artefacts, DAMAGED: damaged} if damaged.any() else dict(tissue.artefacts)
        return cls(tissue.mask & ~damaged, left_out, tissue.overview.downsample)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Return the map that `write` stored."""
        with Image.open(path) as image:
            labels, names, downsample = np.asarray(image), image.info["names"], float(image.info["downsample"])
        masks = {name: labels == number for number, name in enumerate(names.split("|"), 1)}
        return cls(masks.pop(_TISSUE), masks, downsample)

    def write(self, path: Path) -> None:
        """Store it as a picture whose grey levels number the masks."""
        masks, labels, notes = {_TISSUE: self.tissue} | self.left_out, np.zeros(self.tissue.shape, np.uint8), PngInfo()
        for number, mask in enumerate(masks.values(), 1):
            labels[mask] = number
        notes.add_text("names", "|".join(masks))
        notes.add_text("downsample", str(self.downsample))
        with atomic(path) as temporary:
            Image.fromarray(labels).save(temporary, pnginfo=notes, compress_level=1)

    @property
    def marks(self) -> Bools:
        """All that was left out."""
        return reduce(np.logical_or, self.left_out.values(), np.zeros_like(self.tissue))
