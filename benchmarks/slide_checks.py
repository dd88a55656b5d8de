"""The checks of slides on real pictures: the ink that they leave out, the clean tissue that they cost, and their time.

Give it the bundle that ki67_bcdata.py leaves. The baseline is the same code without its checks, as it runs a model of
release 0.1.0.
"""

import argparse
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from assembled import write_ki67_slide
from common import against, arguments, reference
from PIL import Image

import mastos
from mastos.core.hashing import hash_file
from mastos.pathology.slides.opening import open_slide
from mastos.pathology.slides.tissue import Tissue, find_tissue
from mastos.pathology.subtype.bags.files import read_header
from mastos.pathology.subtype.encode import _kept_recipe
from mastos.pathology.subtype.extraction import BagExtractor
from mastos.pathology.subtype.settings import EncoderSettings, TileSettings

SCALES = (4, 8, 16, 32)
"""The pictures state none, so each is tried at all of these µm per pixel."""
MASKED = {"pen_red": True, "pen_black": True, "pen_green": True, "coverslip_edge_he": True, "coverslip_edge_ihc": False}


def tissue_of(path: Path, mpp: float, eosin: bool = True, checks: bool = True) -> Tissue:
    with open_slide(path, mpp) as slide:
        return find_tissue(slide, eosin, checks)


def masks() -> list[bool]:
    folder, met = reference("slides", "pen_marks"), []
    for name, eosin in MASKED.items():
        marked, found = Image.open(folder / f"{name}_mask.png").convert("L"), []
        for mask in (tissue_of(folder / f"{name}.png", mpp, eosin).mask for mpp in SCALES):
            found.append(mask[np.asarray(marked.resize(mask.shape[::-1])) > 127].mean())
        met.append(against(f"{name}: the most that is tissue", max(found), "0.1 at most", max(found) <= 0.1))
    for path in folder.glob("no-tissue-*"):
        most = max(tissue_of(path, mpp).mask.mean() for mpp in (0.5, 1, 2, *SCALES))
        met.append(against(f"{path.stem}: the most that is tissue", most, "none", not most))
    for path in sorted(reference("slides", "overviews").iterdir()):
        pairs = [[tissue_of(path, mpp, checks=checks).mask for checks in (False, True)] for mpp in SCALES]
        most = max(1 - after[before].mean() for before, after in pairs)
        met.append(against(f"{path.stem}: the most tissue lost", most, "0.02 at most", most <= 0.02))
    return met


def added_time(name: str, runs: list[Callable[[], object]], repeats: int) -> bool:
    """Each run's least time counts. The first is without the checks, and the second with them."""

    def seconds(run: Callable[[], object]) -> float:
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    without, checked = np.min([list(map(seconds, runs)) for _ in range(repeats)], axis=0)
    title = f"{name}, {checked:.1f} s against {without:.1f} s"
    return against(title, checked / without, "1.1 at most", checked <= 1.1 * without)


def encoding(work: Path, precision: str) -> list[bool]:
    row = {"file": str(reference("slides", "breast_biopsy", "lobular_he.tiff")), "file_sha256": ""}
    recipe, tiles = _kept_recipe(EncoderSettings(precision=precision), TileSettings(), Path()), {}

    def encode(version: int) -> None:
        BagExtractor(replace(recipe, version=version), None).extract(row, work / "bag")
        tiles[version] = read_header(work / "bag.h5").tiles
        (work / "bag.h5").unlink()

    in_time = added_time(f"Encoding the biopsy in {precision}", [partial(encode, version) for version in (1, 2)], 2)
    lost = 1 - tiles[2] / tiles[1]
    return [in_time, against(f"Of its {tiles[1]} tiles, lost", lost, "0.02 at most", lost <= 0.02)]


def counting(work: Path, model: Path | str) -> bool:
    area = write_ki67_slide(path := work / "ki67.svs", 40_000, 20)
    counter, row = mastos.load_model(model).model.extractor, {"file": str(path), "file_sha256": hash_file(path)}
    runs = [partial(replace(counter, version=version).extract, row, work / "count") for version in (1, 2)]
    return added_time(f"Counting {area:.0f} mm² by {Path(model).name}", runs, 2)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    given = arguments(parser)
    met = [*masks(), *encoding(given.work, "fp32"), *encoding(given.work, "int8")]
    return all(met + [counting(given.work, model) for model in (given.bundle, "deconvolution")])


if __name__ == "__main__":
    sys.exit(not main())
