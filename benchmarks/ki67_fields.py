"""The real Ki67 fields that the cascade's benchmarks share, each with its marks, split into training and held out."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import arguments, reference
from PIL import Image
from skimage.registration import phase_cross_correlation

from mastos.core.device import pick_device
from mastos.pathology.ki67.accuracy import Tally, tally
from mastos.pathology.ki67.cascade.assessment import Assessment
from mastos.pathology.ki67.cascade.settings import CascadeSettings
from mastos.pathology.ki67.counted import Counted
from mastos.pathology.ki67.importers import import_bcdata
from mastos.pathology.ki67.nuclei.annotations import read_annotations
from mastos.pathology.ki67.nuclei.cells import Detector
from mastos.pathology.ki67.nuclei.counting import count_slide
from mastos.pathology.ki67.nuclei.patches import Patch, patches_of
from mastos.pathology.ki67.patches import read_patches, write_patch
from mastos.pathology.ki67.settings import Params
from mastos.pathology.slides.opening import open_slide

# Fold 0 is the one that settings were chosen on.
HELD_OUT_FOLD = 1
HELD_OUT_MASKS = {"2", "4", "6", "34_3", "799_2"}
BLOCK_PX = 256


@dataclass(frozen=True)
class Field:
    image: Path
    marks: Path
    mpp: float
    """Nominal: none of these sets states a scale."""
    held_out: bool


def bcdata(work: Path) -> list[Field]:
    rows = import_bcdata(reference("ki67", "bcdata"), work / "bcdata.csv")
    return holding_out(
        [Field(Path(row.file), Path(row.annotations), 0.25, False) for row in rows.itertuples()], HELD_OUT_FOLD
    )


def holding_out(fields: list[Field], fold: int) -> list[Field]:
    return [replace(field, held_out=int(field.image.stem) % 4 == fold) for field in fields]


def masked(registered_in: Path | None) -> list[Field]:
    """ki67-pilot's six breast fields, and DeepLIIF's four. Without a folder, with the masks as they were published."""
    pilot, deepliif = reference("ki67", "nuclei_masks"), reference("ki67", "deepliif")
    pairs = [(pilot / f"{number}.tif", pilot / f"{number}_mask.tif", 0.35) for number in range(1, 7)]
    if registered_in:
        pairs = [(image, registered(image, mask, registered_in), mpp) for image, mask, mpp in pairs]
    pairs += [(path, deepliif / "test_groundtruth" / path.name, 0.25) for path in sorted(deepliif.glob("test_cli/*"))]
    return [Field(*pair, pair[0].stem in HELD_OUT_MASKS) for pair in pairs]


def registered(image: Path, mask: Path, folder: Path) -> Path:
    """ki67-pilot's masks are about 0.7% larger than their images, and lie up to 6 px off nuclei of 16 px.

    Each is moved to where it best covers the stain, by a scale and a shift along each axis. No model has a say.
    """
    stain, drawn = np.asarray(Image.open(image).convert("RGB"))[..., 0], Image.open(mask).convert("L")
    maps, starts = [own - own.mean() for own in (stain, np.asarray(drawn))], np.arange(0, len(stain), BLOCK_PX)
    blocks = [np.s_[y : y + BLOCK_PX, x : x + BLOCK_PX] for y in starts for x in starts]
    shifts = np.array(
        [phase_cross_correlation(*(own[block] for own in maps), normalization=None)[0] for block in blocks]
    )
    (down, top), (across, left) = (
        np.polyfit([block[axis].start + BLOCK_PX / 2 for block in blocks], shifts[:, axis], 1) for axis in (0, 1)
    )
    moved = drawn.transform(
        drawn.size, Image.Transform.AFFINE, (1 - across, 0, -left, 0, 1 - down, -top), fillcolor=255
    )
    moved.save(path := folder / f"{mask.stem}.png")
    return path


def patches(fields: list[Field], held_out: bool, mpp: float, folder: Path) -> Sequence[Patch]:
    paths: list[Path] = []
    for field in fields:
        if field.held_out == held_out:
            with open_slide(field.image, field.mpp) as slide:
                for patch in patches_of(slide, read_annotations(slide, field.marks), mpp):
                    paths.append(folder / f"{held_out}-{mpp}-{len(paths)}.npz")
                    write_patch(paths[-1], patch)
    return read_patches(paths)


def tallied(detector: Detector, fields: list[Field]) -> list[Tally]:
    tallies, defaults = [], Params()
    for field in fields:
        with open_slide(field.image, field.mpp) as slide:
            found = Counted(count_slide(slide, detector, defaults.windows).cells, None, {"mpp": slide.mpp})
            tallies.append(tally(found, read_annotations(slide, field.marks), defaults.explain.match_um))
    return tallies


def preset_and_work(description: str | None) -> tuple[CascadeSettings, Path]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--preset", choices=("small", "paper"), default="small")
    given, on_gpu = arguments(parser), pick_device().type == "cuda"
    print(f"The {given.preset} preset, on {torch.cuda.get_device_name() if on_gpu else pick_device()}.", flush=True)
    return CascadeSettings(preset=given.preset), given.work


def assessed(part: str, step: Any, held_out: Sequence[Patch], mpp: float) -> dict[str, Any]:
    """`part` is region, nuclei or classes. Without the curves."""
    assessment = Assessment(mpp)
    for patch in held_out:
        getattr(assessment, f"add_{part}")(step, patch)
    figures = getattr(assessment, part).items()
    return {name: round(value, 4) for name, value in figures if not isinstance(value, list | bool)}
