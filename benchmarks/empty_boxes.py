"""How often real lesions are withheld, and how often boxes of their sizes on plain tissue or outside the breast are."""

import argparse
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import against, arguments, mini_mias, reference
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage.filters import threshold_otsu

from mastos.cohort.importers.cbis_ddsm import import_cbis_ddsm
from mastos.mammography.images.mammogram import Mammogram, read_mammogram
from mastos.mammography.inputs import BOX
from mastos.mammography.lesions.measurement import Lesion, measure, outline
from mastos.mammography.lesions.presence import check_conspicuity, check_place
from mastos.mammography.lesions.segmentation import Box
from mastos.mammography.settings import LesionSettings, SegmentationSettings

TUNED_ON = "cbis_train"
CBIS_SPACING_MM, FILM_SPACING_MM = (0.32, 0.19), (0.05, 0.05)
# The two full-size films state no spacing and have no outlines. The box of the first one's mass is model-labelled.
FILMS = {"MG1_J2KI": [(720, 1470, 560, 720)], "cbis_full_rle.dcm": []}
SHEET_SIDE_PX, SHEET_COLUMNS, SHEET_PICTURES = 160, 10, 40


def lesions(work: Path) -> pd.DataFrame:
    """A row for each real lesion, with its box, and its mask where the data has one."""
    cbis = import_cbis_ddsm(reference("mammograms", "cbis_ddsm")).assign(
        spacing=lambda own: [CBIS_SPACING_MM] * len(own)
    )
    mias = mini_mias(work / "mini_mias").assign(spacing=lambda own: [(0.2, 0.2)] * len(own))
    return pd.concat([cbis, mias], ignore_index=True).astype({"file": str} | dict.fromkeys(BOX, float))


def places(image: Mammogram, boxes: list[Box]) -> dict[str, np.ndarray]:
    """Maps at 1 mm of plain tissue, of air, and of what is bright in the air. They do not use Mastos's own breast."""
    height, width = np.rint(np.multiply(image.pixels.shape, image.spacing_mm)).astype(int)
    grey = np.asarray(Image.fromarray(image.pixels).resize((width, height), Image.Resampling.BOX))
    level = threshold_otsu(grey)
    parts = ndimage.label(ndimage.binary_opening(grey > 0.6 * level, iterations=12))[0]
    tissue = parts == 1 + np.bincount(parts.ravel(), minlength=2)[1:].argmax()
    # That threshold misses the thin fat under the skin, so nothing within 25 mm of it counts as outside.
    outside = ndimage.distance_transform_edt(~tissue) > 25
    for x, y, w, h in np.multiply(np.reshape(boxes, (-1, 4)), [*image.spacing_mm[::-1]] * 2).astype(int):
        tissue[max(y - 10, 0) : y + h + 10, max(x - 10, 0) : x + w + 10] = False
    return {"tissue": tissue, "air": outside & (grey < 0.5 * level), "label or edge": outside & (grey > level)}


def on_lesion(lesion: Lesion, random: np.random.Generator) -> Iterator[tuple[str, Lesion]]:
    """The lesion's own box, one with each side moved out by up to 40%, a seed point near its middle, and any mask."""
    (x, y, w, h), boxed = lesion.box, replace(lesion, mask=None)
    (left, top, right, bottom), (across, down) = random.uniform(0, 0.4, 4), random.uniform(0.4, 0.6, 2)
    yield "box", boxed
    yield "loose box", replace(boxed, box=(x - left * w, y - top * h, w * (1 + left + right), h * (1 + top + bottom)))
    yield "seed", replace(boxed, box=None, seed=(x + across * w, y + down * h))
    if lesion.mask:
        yield "mask", lesion


def elsewhere(image: Mammogram, lesion: Lesion, maps: dict, random: np.random.Generator) -> Iterator[tuple]:
    """A box of the lesion's size and a seed point, at random in each kind of place."""
    w, h = lesion.box[2:]
    size = np.ceil(np.multiply((h, w), image.spacing_mm)).astype(int) + 1
    for place, allowed in maps.items():
        # A box lies wholly on tissue or in air, but a label is smaller than a box.
        fits = allowed if place == "label or edge" else ndimage.minimum_filter(allowed, size, mode="constant")
        if fits.any():
            row, column = (random.choice(np.argwhere(fits)) + 0.5) / image.spacing_mm
            corner = np.clip((column - w / 2, row - h / 2), 0, np.subtract(image.pixels.shape[::-1], (w, h)))
            yield place, "box", replace(lesion, box=(*corner, w, h))
            yield place, "seed", replace(lesion, box=None, seed=(column, row))
            if place == "tissue" and max(image.spacing_mm) <= 0.2:
                yield place, "box for calcifications", replace(lesion, box=(*corner, w, h), calcification=True)


def judged(image: Mammogram, real: list[Lesion], sizes: list[Lesion], random: np.random.Generator) -> Iterator[dict]:
    """A line for each mark on one image: the real lesions, and marks of these sizes elsewhere."""
    maps = places(image, [lesion.box for lesion in real])
    for lesion in real:
        yield from (line(image, "lesion", kind, mark) for kind, mark in on_lesion(lesion, random))
    for lesion in sizes:
        yield from (line(image, *mark) for mark in elsewhere(image, replace(lesion, mask=None), maps, random))
    for lesion in (replace(own, mask=None) for own in real[:1]):
        yield line(replace(image, pixels=1 - image.pixels), "lesion, inverted", "box", lesion)
        x, y, w, h = np.rint(lesion.box).astype(int)
        left, top = max(x - w // 2, 0), max(y - h // 2, 0)
        crop = image.pixels[top : y + h + h // 2, left : x + w + w // 2]
        cropped = replace(image, pixels=(crop - crop.min()) / np.ptp(crop), black=-crop.min() / np.ptp(crop))
        yield line(cropped, "lesion, cropped", "box", replace(lesion, box=(x - left, y - top, w, h)))


def line(image: Mammogram, place: str, kind: str, mark: Lesion) -> dict:
    finding = outline(image, mark, SegmentationSettings())[1]
    about = {"place": place, "mark": kind, "file": mark.file, "spacing": image.spacing_mm, "box": mark.box}
    return about | {"withheld": bool(finding.withheld), "flagged": bool(finding.flag), "reason": finding.withheld}


def draw_sheet(lines: pd.DataFrame, path: Path) -> None:
    """Some of these boxes, each with 25 mm around its centre."""
    lines = lines.sample(min(len(lines), SHEET_PICTURES), random_state=0)
    sheet = Image.new("RGB", (SHEET_SIDE_PX * SHEET_COLUMNS, SHEET_SIDE_PX * SHEET_PICTURES // SHEET_COLUMNS))
    for number, own in enumerate(lines.itertuples()):
        image, (x, y, w, h) = read_mammogram(own.file, own.spacing), own.box
        picture = Image.fromarray((255 * image.pixels).astype(np.uint8)).convert("RGB")
        down, across = 25 / np.array(own.spacing)
        ImageDraw.Draw(picture).rectangle((x, y, x + w, y + h), outline="orange", width=round(across / 80))
        picture = picture.crop((x + w / 2 - across, y + h / 2 - down, x + w / 2 + across, y + h / 2 + down))
        row, column = divmod(number, SHEET_COLUMNS)
        sheet.paste(picture.resize((SHEET_SIDE_PX,) * 2), (column * SHEET_SIDE_PX, row * SHEET_SIDE_PX))
    sheet.save(path)


def print_time(name: str, lesion: Lesion) -> None:
    """The checks' share of reading and measuring one lesion."""
    mask, whole, checks = measure(lesion, LesionSettings()).mask, [], []
    for _ in range(3):
        image, start = read_mammogram(lesion.file, lesion.spacing_mm), time.process_time()
        check_place(image, mask, "box"), check_conspicuity(image, mask, "box", must_stand_out=True)
        checks.append((middle := time.process_time()) - start)
        measure(lesion, LesionSettings())
        whole.append(time.process_time() - middle)
    print(f"{name}: the checks take {1000 * min(checks):.0f} ms of a lesion's {1000 * min(whole):.0f} ms")


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="Only the training split, on which limits are chosen.")
    given, random, lines = arguments(parser), np.random.default_rng(19), []
    rows = lesions(given.work)
    for (site, file), own in rows[(rows["site"] == TUNED_ON) == given.tuning].groupby(["site", "file"]):
        image = read_mammogram(Path(file), own["spacing"].iloc[0])
        real = [
            Lesion(
                Path(file), row["spacing"], row["mask"] if pd.notna(row["mask"]) else None, box=tuple(row[list(BOX)])
            )
            for _, row in own.iterrows()
        ]
        # mini-MIAS is small, so each of its lesions lends its size five times.
        sizes = real * (5 if site == "mini_mias" else 1)
        lines += [{"data": site} | made for made in judged(image, real, sizes, random)]
    if not given.tuning:
        print_time("mini-MIAS", replace(real[0], mask=None))
        for name, boxes in FILMS.items():
            image = read_mammogram(file := reference("mammograms", "dicom", name), FILM_SPACING_MM)
            real = [Lesion(file, FILM_SPACING_MM, box=box) for box in boxes]
            sizes = [Lesion(file, FILM_SPACING_MM, box=(0, 0, side, side)) for side in range(160, 560, 20)]
            lines += [{"data": "full_size"} | made for made in judged(image, real, sizes, random)]
            for lesion in real:
                print_time(name, lesion)

    table = pd.DataFrame(lines)
    table.to_csv(given.work / "marks.csv", index=False)
    groups = table.groupby(["data", "place", "mark"])
    print((100 * groups[["withheld", "flagged"]].mean()).round(1).assign(marks=groups.size()).to_string())
    boxes = table.query("mark == 'box'")
    draw_sheet(boxes.query("place == 'lesion' and withheld"), given.work / "lesions_withheld.png")
    draw_sheet(boxes.query("place == 'tissue' and not withheld"), given.work / "tissue_answered.png")
    draw_sheet(boxes.query("place in ('air', 'label or edge') and not withheld"), given.work / "outside_answered.png")
    lost = 100 * boxes.query("place == 'lesion'")["withheld"].mean()
    return against("Real lesions that are withheld, in %", lost, "2 at most", lost <= 2)


if __name__ == "__main__":
    sys.exit(not main())
