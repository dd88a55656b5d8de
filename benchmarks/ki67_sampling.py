"""Ki67 from a sample of a slide's windows, against the full count, on synthetic slides of 200 mm² of real fields.

Give it the bundle that ki67_bcdata.py leaves. The fields are its training data, so this says nothing of accuracy.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from assembled import FIELD_PX, GLASS, ki67_fields, write_grid
from common import against, measured
from PIL import Image
from scipy import ndimage, special

from mastos.pathology.ki67.nuclei.sample import Sample
from mastos.pathology.ki67.single_pass.files import read_detector
from mastos.pathology.slides.stain import H_DAB, optical_density
from mastos.validation.policy import CLINICAL_CUTOFFS

ACROSS, WINDOW_PX, BLOCK_PX, MARGIN = 89, 1728, 32, 1.0
KINDS = ("even", "patchy", "patchy, with stroma", "hot foci", "two clones", "patchy, colour shuffled")


class Fields:
    """The 160 pictures that slides are made of, and last one of stroma, each with the network's cells."""

    def __init__(self, bundle: Path) -> None:
        self.pictures = [picture() for picture in ki67_fields()]
        grain = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(FIELD_PX, FIELD_PX, 1)), (1, 6, 0))
        self.pictures.append(Image.fromarray(np.uint8(np.array(GLASS) - (22, 20, 10) + 30 * grain)))
        detector = read_detector(bundle)
        found = [detector(np.asarray(own.reduce(2))).cells.moved(2) for own in self.pictures]
        self.by_score = np.argsort([own.positive.mean() for own in found[:-1]])
        edges = [np.arange(0, FIELD_PX + 1, BLOCK_PX)] * 2
        cells = [[np.histogram2d(*own.xy.T[::-1], edges, weights=w)[0] for w in (own.positive, None)] for own in found]
        small = np.array([np.asarray(own.reduce(BLOCK_PX)) for own in self.pictures])
        stains = (optical_density(small, np.array(GLASS)) @ np.linalg.inv(H_DAB).T)[..., :2]
        self.blocks = np.concatenate([np.moveaxis(cells, 1, -1), stains], axis=-1).astype(np.float32)
        """For each pixel of each picture's overview: its positive cells, all its cells, and its two stains."""

    def layout(self, kind: str, random: np.random.Generator) -> np.ndarray:
        """Return the picture at each place. Patches are 0.3 to 3 mm wide, and span all the fields' scores."""

        def patches() -> np.ndarray:
            smooth = ndimage.gaussian_filter(random.normal(size=(ACROSS, ACROSS)), random.uniform(0.8, 8))
            return (smooth - smooth.mean()) / smooth.std()

        level = random.uniform(-2, 0.5) + random.normal(0, 0.5, (ACROSS, ACROSS))
        if kind == "hot foci":
            level += 4 * (patches() > random.uniform(1.5, 2.3))
        elif kind == "two clones":
            level = np.where(patches() > random.uniform(-1, 1), 2, -2) + 0.3 * random.normal(size=level.shape)
        elif kind != "even":
            level += random.uniform(0.7, 1.5) * patches()
        grid = self.by_score[(special.ndtr(level) * (len(self.by_score) - 1)).round().astype(int)]
        return np.where(patches() > random.uniform(-0.3, 0.8), len(self.by_score), grid) if "stroma" in kind else grid

    def replayed(self, grid: np.ndarray, shuffled: bool, seed: int) -> dict[str, float]:
        """Sample a slide by Mastos's order and rule, with each picture's cells as they were counted once."""
        blocks = self.blocks[grid].swapaxes(1, 2).reshape(ACROSS * FIELD_PX // BLOCK_PX, -1, 4)
        starts = np.arange(0, ACROSS * FIELD_PX, WINDOW_PX)
        sums = np.add.reduceat(np.add.reduceat(blocks, starts // BLOCK_PX), starts // BLOCK_PX, axis=1).reshape(-1, 4)
        (positive, cells), stains = sums[:, :2].T.astype(float), sums[:, 2:]
        stains = np.random.default_rng(seed).permutation(stains) if shuffled else stains
        corners = np.array([(x, y) for y in starts for x in starts], float)
        whole = Sample.of_all(np.hstack([corners, corners + WINDOW_PX]), stains, MARGIN, seed)
        enough = (own for own in whole.beginnings() if own.suffices(positive[own.numbers], cells[own.numbers]))
        counted = next(enough, whole).numbers
        scores = {"full": positive.sum() / cells.sum(), "score": positive[counted].sum() / cells[counted].sum()}
        return {name: 100 * score for name, score in scores.items()} | {"windows": len(counted), "of": whole.windows}


def replays(fields: Fields, slides: int, seed: int) -> Iterator[dict[str, object]]:
    for kind in KINDS:
        for number in range(seed, seed + slides):
            grid = fields.layout(kind, np.random.default_rng([KINDS.index(kind), number]))
            yield {"kind": kind} | fields.replayed(grid, "shuffled" in kind, number)


def answers(fields: Fields, slides: int, seed: int) -> bool:
    table = pd.DataFrame(replays(fields, slides, seed))
    print(f"Full scores run from {table['full'].min():.0f} to {table['full'].max():.0f}%, in {table['of'][0]} windows.")
    sides = np.searchsorted(CLINICAL_CUTOFFS, table[["score", "full"]])
    error, is_full = (table["score"] - table["full"]).abs(), table["windows"] == table["of"]
    kinds = partial(pd.Series.groupby, by=table["kind"], sort=False)
    summary = {
        "counted in full": kinds(is_full).mean(),
        "others within 1 point": kinds((error <= MARGIN)[~is_full]).mean(),
        "largest error": kinds(error).max(),
        "across a cut-off": kinds(pd.Series(sides[:, 0] != sides[:, 1])).sum(),
        "median windows": kinds(table["windows"]).median(),
        "90th percentile": kinds(table["windows"]).quantile(0.9),
    }
    print(pd.DataFrame(summary).round(3).to_string(), flush=True)
    least = summary["others within 1 point"].min()
    return against("Sampled slides within 1 point, in the worst kind", least, "0.95", least >= 0.95)


def speed(fields: Fields, bundle: Path, seed: int, in_full: bool) -> bool:
    """Time the whole command on the first slide of each kind, which may then be counted in full."""
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        for number, kind in enumerate(KINDS[:-1]):
            grid = fields.layout(kind, np.random.default_rng([number, seed]))
            slide, out = f"{scratch}/{number}.svs", f"{scratch}/{number}"
            area = write_grid(Path(slide), (ACROSS + 10) * FIELD_PX, grid, [own.copy for own in fields.pictures])
            command = ("mastos", "predict", "ki67", slide, "--model", bundle, "--out", out)
            seconds, peak = measured(*command, "--sampling-margin", MARGIN)
            (row,) = pd.read_csv(f"{out}/predictions.csv").itertuples()
            print(f"{kind}, {area:.0f} mm²: {row.score}% from {row.sampled_share:.1%} of it, in {peak:.2f} GB.")
            met.append(against("Seconds", seconds, "60", seconds <= 60))
            if in_full:
                rest, peak = measured(*command)
                full = pd.read_csv(f"{out}/predictions.csv")["score"][0]
                print(f"The full count goes on to {full}%, in {peak:.2f} GB and {rest:.0f} s more.", flush=True)
            Path(slide).unlink()
    return all(met)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--slides", type=int, default=200, help="Of each kind, for the answers.")
    parser.add_argument("--seed", type=int, default=10_000, help="The rule was tuned on seeds under 100.")
    parser.add_argument("--no-full-count", action="store_true", help="Leave out the five full counts.")
    given = parser.parse_args()
    fields = Fields(given.bundle)
    met = answers(fields, given.slides, given.seed)
    return speed(fields, given.bundle, given.seed, not given.no_full_count) and met


if __name__ == "__main__":
    sys.exit(not main())
