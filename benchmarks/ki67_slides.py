"""Ki67 on pyramidal slides assembled from BCData's fields: seams, speed and memory.

Give it the bundle that ki67_bcdata.py leaves. The fields are its training data, so this says nothing of accuracy.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import pandas as pd
from assembled import FIELD_PX, write_ki67_slide
from common import against, measured

from mastos.pathology.ki67.nuclei.counting import count_slide
from mastos.pathology.ki67.settings import WindowSettings
from mastos.pathology.ki67.single_pass.files import read_detector
from mastos.pathology.slides.opening import open_slide


def seams(folder: Path, bundle: Path) -> bool:
    write_ki67_slide(path := folder / "seams.svs", 8 * FIELD_PX, 8)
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
    area, out = (
        write_ki67_slide(path := folder / f"{side_px}.svs", side_px, tissue_fields),
        tempfile.mkdtemp(dir=folder),
    )
    seconds, peak = measured("mastos", "predict", "ki67", path, "--model", model, "--out", out)
    rate = 60 * area / seconds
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
        print(f"On the small slide, the network runs at {small_rate / baseline:.2f} times deconvolution's rate.")
        return all(
            [
                against("mm² of tissue a minute", rate, "30", rate >= 30),
                against("Peak memory, GB", large, "under 2", large < 2),
                against(
                    "Peak memory at ten times the area, as a ratio", large / small, "1.2 at most", large / small <= 1.2
                ),
                seams(folder, arguments.bundle),
            ]
        )


if __name__ == "__main__":
    sys.exit(not main())
