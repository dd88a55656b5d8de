"""Ki67 on pyramidal slides assembled from BCData's fields: seams, speed and memory.

Give it the bundle that ki67_bcdata.py leaves. The fields are its training data, so this says nothing of accuracy.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
import tifffile
from common import against, reference
from PIL import Image

from mastos.features.nuclei.counting import count_slide
from mastos.features.nuclei.settings import WindowSettings
from mastos.imaging.slides.opening import open_slide
from mastos.tasks.ki67.single_pass import read_detector

MPP, FIELD_PX = 0.25, 640


@cache
def tile(number: int, downsample: int) -> bytes:
    """One of the 20 fields in one of its 8 orientations, or glass."""
    image = Image.new("RGB", (FIELD_PX, FIELD_PX), (214, 211, 203))
    if number >= 0:
        image = Image.open(reference("ki67", "bcdata", "images", "test", f"{number % 20}.png")).convert("RGB")
        image = image.transpose(Image.Transpose(number // 20 - 1)) if number >= 20 else image
    return imagecodecs.jpeg8_encode(np.asarray(image.reduce(downsample)), 90, subsampling=(2, 2))


def write_slide(path: Path, side_px: int, tissue_fields: int) -> float:
    """A square of fields in the middle of the glass. Returns its mm²."""
    count = -(-side_px // FIELD_PX)
    grid, start = np.full((count, count), -1), (count - tissue_fields) // 2
    grid[start : start + tissue_fields, start : start + tissue_fields] = np.random.default_rng(0).integers(
        160, size=(tissue_fields,) * 2
    )

    def tiles(downsample: int) -> Iterator[bytes]:
        return (tile(int(number), downsample) for number in grid.ravel())

    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for downsample in (1, 4, 20):
            layout = {
                "shape": (side_px // downsample,) * 2 + (3,),
                "dtype": np.uint8,
                "tile": (FIELD_PX // downsample,) * 2,
            }
            scale = {"resolution": (1e4 / MPP / downsample,) * 2, "resolutionunit": "CENTIMETER"}
            tiff.write(
                tiles(downsample), compression="jpeg", subfiletype=int(downsample > 1), metadata=None, **layout, **scale
            )
    return (tissue_fields * FIELD_PX * MPP / 1000) ** 2


def seams(folder: Path, bundle: Path) -> bool:
    write_slide(path := folder / "seams.tiff", 8 * FIELD_PX, 8)
    detector, counts = read_detector(bundle), {}
    with open_slide(path) as slide:
        for size_um, offset_px in ((512, 0), (512, 300), (384, 0), (384, 130), (200, 70), (1024, 0)):
            cells = count_slide(slide, detector, WindowSettings(size_um=size_um), offset_px=offset_px).cells
            counts[size_um, offset_px] = {"positive": cells.positive.sum(), "negative": (~cells.positive).sum()}
    print(table := pd.DataFrame(counts).T.rename_axis(["window, µm", "offset, px"]))
    spread = 100 * (table.max() / table.min() - 1).max()
    return against("Largest difference of a class's count, %", spread, "0.5 at most", spread <= 0.5)


def predict(folder: Path, model: object, side_px: int, tissue_fields: int) -> tuple[float, float]:
    """The whole command's mm² of tissue a minute, and its peak memory in GB."""
    area = write_slide(path := folder / f"{side_px}.tiff", side_px, tissue_fields)
    start = time.perf_counter()
    command = [
        "mastos",
        "predict",
        "ki67",
        path,
        "--model",
        model,
        "--out",
        folder / f"{side_px}-{Path(str(model)).name}",
    ]
    _, status, usage = os.wait4(subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{command} failed.")
    rate, peak = 60 * area / (time.perf_counter() - start), usage.ru_maxrss * 1024 / 1e9
    print(
        f"{Path(str(model)).name}, {side_px:,} px, {area:.1f} mm²: {rate:.1f} mm² a minute, {peak:.2f} GB",
        flush=True,
    )
    return rate, peak


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--fields", type=int, default=38, help="Along the large slide's tissue. 156 fill it.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, few = Path(scratch), round(arguments.fields / 10**0.5)
        baseline, _ = predict(folder, "deconvolution", 31_620, few)
        small_rate, small = predict(folder, arguments.bundle, 31_620, few)
        rate, large = predict(folder, arguments.bundle, 100_000, arguments.fields)
        print(f"On the small slide, the network runs at {small_rate / baseline:.2f} times the baseline's rate.")
        return all(
            [
                against("mm² of tissue a minute", rate, "10", rate >= 10),
                against("Peak memory, GB", large, "under 2", large < 2),
                against(
                    "Peak memory at ten times the area, as a ratio", large / small, "1.2 at most", large / small <= 1.2
                ),
                seams(folder, arguments.bundle),
            ]
        )


if __name__ == "__main__":
    sys.exit(not main())
