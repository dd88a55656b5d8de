"""What a tile budget saves on a slide of 10,000 tiles, and what it costs in the answers."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from assembled import write_he_slide
from common import against, arguments, measured, reference
from encode_speed import RESNET
from PIL import Image
from scipy import ndimage
from sklearn.decomposition import PCA
from tcga_folds import CLASSES, EXTERNAL, tcga_cases

import mastos
from mastos.pathology.slides.synthetic import write_pyramid
from mastos.pathology.subtype.bags.files import read_header
from mastos.pathology.subtype.bags.sampling import Sample, joined_features
from mastos.pathology.subtype.budgets import BudgetStudy
from mastos.pathology.subtype.mil.bags import Bags
from mastos.pathology.subtype.mil.folds import cross_validate
from mastos.pathology.subtype.mil.settings import MilSettings
from mastos.stats.folds import assign_folds
from mastos.study.training import fit_decision

BUDGET, SIDE, SLIDES, PICTURES, FEATURES = 2048, 100, 100, 100, 64
TISSUES = ("Stroma", "Tumor", "Immunecels")


def speed(work: Path) -> bool:
    """The plain loop would take a quarter of an hour, so it is timed on 32 tiles and on 352, and extrapolated."""
    write_he_slide(small := work / "small.svs", 1)
    write_he_slide(slide := work / "slide.svs", SIDE**2)
    measured("mastos", "encode", small, "--out", work)
    seconds, peak = measured("mastos", "encode", slide, "--budget", BUDGET, "--out", work)
    header, loop = read_header(work / "slide.h5"), []
    with h5py.File(work / "slide.h5") as bag:
        first = bag["coords"][:].min(axis=0)
    for count in (32, 352):
        with h5py.File(work / "places.h5", "w") as bag:
            bag["coords"] = first + 512 * np.argwhere(np.ones((4, SIDE)))[:count, ::-1]
        script = Path(__file__).with_name("plain_loop.py")
        loop.append(measured(sys.executable, script, RESNET, slide, work / "places.h5", work / "plain.npy")[0])
    tiles = header.tiles + header.skipped
    plain = loop[0] + (tiles - 32) * (loop[1] - loop[0]) / 320
    print(f"{header.tiles} of {tiles} tiles in {seconds:.0f} s and {peak:.2f} GB. The plain loop: {plain:.0f} s.")
    return against("Times the plain loop", plain / seconds, "10", plain >= 10 * seconds)


def real_features(work: Path) -> list[np.ndarray]:
    """Return the leading components of the default encoder's features, for real tiles of each tissue."""
    sheet = Image.new("RGB", (256 * 20, 256 * len(TISSUES) * PICTURES // 20))
    for kind, name in enumerate(TISSUES):
        for number, path in enumerate(sorted(reference("slides", "breast_tiles", name).glob("*.jpg"))[:PICTURES]):
            row, column = divmod(kind * PICTURES + number, 20)
            sheet.paste(Image.open(path).convert("RGB").resize((256, 256)), (256 * column, 256 * row))
    write_pyramid(work / "sheet.tiff", sheet, 0.5)
    (bag,) = mastos.encode(work / "sheet.tiff", work)
    features = PCA(FEATURES, random_state=0).fit_transform(bag.features)
    kinds = bag.coords[:, 1] // 256 * 20 // PICTURES
    return [features[kinds == kind] for kind in range(len(TISSUES))]


def patches(share: float, random: np.random.Generator) -> np.ndarray:
    field = ndimage.gaussian_filter(random.normal(size=(SIDE, SIDE)), 4)
    return field < np.quantile(field, share)


def common_evidence(label: int, random: np.random.Generator) -> np.ndarray:
    """The classes differ in their share of lymphocytes, and overlap in it, so that many probabilities are middling."""
    tissue = patches(random.uniform(0.2, 0.7), random).astype(int)
    return np.where(patches(np.clip(random.normal(0.12 + 0.08 * label, 0.05), 0, 1), random), 2, tissue)


def rare_evidence(label: int, random: np.random.Generator) -> np.ndarray:
    """One class has five foci of tumour, of four tiles each."""
    tissue = 2 * patches(0.15, random)
    for y, x in random.integers(SIDE - 1, size=(5 * label, 2)):
        tissue[y : y + 2, x : x + 2] = 1
    return tissue


def synthetic_slides(folder: Path, layout: Callable, pools: list[np.ndarray]) -> tuple[list[list[Sample]], np.ndarray]:
    folder.mkdir()
    random, labels = np.random.default_rng(0), np.arange(SLIDES) % 2
    for number, label in enumerate(labels):
        tissue, features = layout(label, random).ravel(), np.empty((SIDE**2, FEATURES), np.float32)
        for kind, pool in enumerate(pools):
            features[tissue == kind] = random.choice(pool, (tissue == kind).sum())
        with h5py.File(folder / f"{number}.h5", "w") as bag:
            bag["features"], bag["coords"] = features, 256 * np.argwhere(np.ones((SIDE, SIDE)))[:, ::-1]
    return [[Sample(folder / f"{number}.h5")] for number in range(SLIDES)], labels


def tcga_slides() -> tuple[list[list[Sample]], np.ndarray]:
    rows = tcga_cases()
    cases = rows[rows["er"].isin(CLASSES["er"]) & ~rows["site"].isin(EXTERNAL)].groupby("case_id")
    labels = cases["er"].first().map(CLASSES["er"].index).to_numpy(int)
    return [list(map(Sample, own)) for _, own in cases["file"]], labels


def cost(title: str, slides: list[list[Sample]], labels: np.ndarray) -> pd.DataFrame:
    """Print and return the report's table of budgets, for the default model with CLAM's training cut short."""
    patients, features = np.arange(len(labels)), list(map(joined_features, slides))
    fold, settings = assign_folds(labels, patients, 5, 0), MilSettings(min_steps=200, max_epochs=6)
    result = cross_validate(Bags(features.__getitem__, labels, patients, 0 * patients, 2), fold, settings, 0)
    decision = fit_decision(result.probabilities, labels, ("a", "b"))
    table = pd.DataFrame(BudgetStudy(slides, labels, fold, settings, result).table(decision)).set_index("budget")
    print(f"{title}, {len(labels)} cases\n{table.round(3).to_string()}", flush=True)
    return table


def answers(work: Path) -> bool:
    pools = real_features(work)
    common = cost("Synthetic slides, common evidence", *synthetic_slides(work / "common", common_evidence, pools))
    cost("Synthetic slides, rare evidence", *synthetic_slides(work / "rare", rare_evidence, pools))
    cost("TCGA's ER status, in regions of 4,096 px", *tcga_slides())
    near = common.loc[BUDGET, "near"]
    return against(f"Within 0.03 at {BUDGET} tiles, where evidence is common", near, "0.95", near >= 0.95)


def main() -> bool:
    os.environ |= {"MASTOS_DEVICE": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("speed", "answers"))
    given = arguments(parser)
    met = [part(given.work) for part in (speed, answers) if given.only in (None, part.__name__)]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
