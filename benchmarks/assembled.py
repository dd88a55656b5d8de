"""Large pyramidal slides, assembled from small real pictures, for measuring speed and memory."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from common import reference
from PIL import Image

MPP = 0.25
FIELD_PX, GLASS = 640, (214, 211, 203)
"""Of BCData's fields."""


def write_slide(
    path: Path,
    side_px: int,
    across: int,
    pictures: list[Callable[[], Image.Image]],
    downsamples: tuple[int, ...],
    glass: tuple[int, int, int],
    jpeg_2000: bool = False,
) -> float:
    """A square of `across` × `across` pictures, chosen at random, in the middle of the glass. Returns its mm²."""
    chosen = np.random.default_rng(0).integers(len(pictures), size=(across, across))
    return write_grid(path, side_px, chosen, pictures, downsamples, glass, jpeg_2000)


def write_grid(
    path: Path,
    side_px: int,
    chosen: np.ndarray,
    pictures: list[Callable[[], Image.Image]],
    downsamples: tuple[int, ...] = (1, 4, 20),
    glass: tuple[int, int, int] = GLASS,
    jpeg_2000: bool = False,
) -> float:
    """A square of the `chosen` pictures in the middle of the glass, each one JPEG tile. Returns its mm²."""
    field_px, across = pictures[0]().width, len(chosen)
    count = -(-side_px // field_px)
    grid, start = np.full((count, count), -1), (count - across) // 2
    grid[start : start + across, start : start + across] = chosen

    @cache
    def tile(number: int, downsample: int) -> bytes:
        image = pictures[number]() if number >= 0 else Image.new("RGB", (field_px, field_px), glass)
        if jpeg_2000:
            return imagecodecs.jpeg2k_encode(np.asarray(image.reduce(downsample)), 40, codecformat="j2k")
        return imagecodecs.jpeg8_encode(np.asarray(image.reduce(downsample)), 85, subsampling=(2, 2))

    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for downsample in downsamples:
            tiff.write(
                (tile(int(number), downsample) for number in grid.ravel()),
                shape=(side_px // downsample, side_px // downsample, 3),
                dtype=np.uint8,
                tile=(field_px // downsample,) * 2,
                compression="aperio_jp2000_rgb" if jpeg_2000 else "jpeg",
                description=f"Aperio Assembled|AppMag = 40|MPP = {MPP}",
                metadata=None,
            )
    return (across * field_px * MPP / 1000) ** 2


def write_he_slide(path: Path, tiles: int, jpeg_2000: bool = False) -> None:
    """40× H&E of at least that many tiles. The breast tiles are enlarged, and given a scanner's noise to decode."""

    def picture(source: Path) -> Image.Image:
        enlarged = np.asarray(Image.open(source).convert("RGB").resize((512, 512), Image.Resampling.BICUBIC))
        noise = np.random.default_rng(0).normal(0, 3, (512, 512, 1))
        return Image.fromarray((enlarged + noise).clip(0, 255).astype(np.uint8))

    folder, across = reference("slides", "breast_tiles"), int(np.ceil(tiles**0.5))
    sources = [
        path for name in ("Tumor", "Stroma", "Immunecels") for path in sorted((folder / name).glob("*.jpg"))[:40]
    ]
    write_slide(
        path,
        512 * (across + 2 * (across // 5 + 1)),
        across,
        [partial(picture, s) for s in sources],
        (1, 4, 16),
        (243, 243, 243),
        jpeg_2000,
    )


def ki67_fields() -> list[Callable[[], Image.Image]]:
    """BCData's 20 fields, in their 8 orientations."""

    def picture(number: int) -> Image.Image:
        image = Image.open(reference("ki67", "bcdata", "images", "test", f"{number % 20}.png")).convert("RGB")
        return image.transpose(Image.Transpose(number // 20 - 1)) if number >= 20 else image

    return [partial(picture, number) for number in range(160)]


def write_ki67_slide(path: Path, side_px: int, across: int) -> float:
    return write_slide(path, side_px, across, ki67_fields(), (1, 4, 20), GLASS)
