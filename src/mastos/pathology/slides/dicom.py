"""The DICOM whole slides that OpenSlide refuses, through wsidicom."""

from pathlib import Path

import pydicom
from PIL import Image
from wsidicom import WsiDicom

from mastos.pathology.slides.source import Level, Source


class DicomSource(Source):
    """The files of one DICOM series."""

    reader = "wsidicom"

    def __init__(self, files: list[Path]) -> None:
        self._slide = WsiDicom.open(files)
        stored = list(self._slide.levels)
        self._numbers = [level.level for level in stored]
        self.levels = [Level(level.size.width, level.size.height, 2.0**level.level) for level in stored]
        self.mpp = (stored[0].mpp.width, stored[0].mpp.height)
        images = (pydicom.dcmread(file, stop_before_pixels=True) for file in files)
        # A label or a macro picture may come from another camera.
        paths = next((own.get("OpticalPathSequence") for own in images if "VOLUME" in own.ImageType), None)
        self.profile = paths[0].get("ICCProfile") if paths else None

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Image.Image:
        return Image.fromarray(self._slide.read_region((x, y), self._numbers[level], (width, height), as_array=True))

    def close(self) -> None:
        self._slide.close()
