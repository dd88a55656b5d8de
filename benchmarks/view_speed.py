"""`mastos view` in headless Chromium: a real H&E biopsy, and 100,000 px a side with a million synthetic cells."""

import io
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import openslide
import pandas as pd
from assembled import write_ki67_slide
from common import against, call, reference, work_folder
from openslide.deepzoom import DeepZoomGenerator
from playwright.sync_api import sync_playwright

from mastos.cohort.files import content_hashes
from mastos.core.weights import write_weights
from mastos.pathology.ki67.counted import CELLS
from mastos.pathology.ki67.nuclei.cells import Cells
from mastos.pathology.slides.viewer import OpenSlide
from mastos.study.run_record import stamp
from mastos.view.images import TILE_PX

SIDE_PX, FIELDS, COUNT = 100_000, 90, 1_000_000
TISSUE_PX = FIELDS * 640
SMALL_MODEL = Path(__file__).parents[1] / "tests" / "stored" / "v1" / "slide_subtype" / "model"


def planted_results(work: Path) -> Path:
    """The results of a small slide, with the large one and its planted cells put in their place."""
    write_ki67_slide(slide := work / "slide.svs", 1280, 2)
    call(work, "mastos", "predict", "ki67", slide, "--model", "deconvolution", "--out", out := work / "results")
    write_ki67_slide(slide, SIDE_PX, FIELDS)
    rows = pd.read_csv(out / "inputs.csv").assign(file_sha256=content_hashes([slide]), file_stamp=stamp(str(slide)))
    rows.to_csv(out / "inputs.csv", index=False)
    random, (facts,) = np.random.default_rng(0), (out / "overlays").glob("*.json")
    cells = Cells.of(
        (SIDE_PX - TISSUE_PX) / 2 + random.uniform(0, TISSUE_PX, (COUNT, 2)), 1 + (random.random(COUNT) > 0.3)
    )
    y, x = np.ogrid[:2048, :2048]
    write_weights(
        facts.with_suffix(CELLS), cells.arrays | {"tumour": np.hypot(x - 1024, y - 1024) < 560 + 20 * np.sin(x / 9)}
    )
    facts.write_text(json.dumps(json.loads(facts.read_text()) | {"downsample": SIDE_PX / 2048}))
    return out


def biopsy_results(work: Path) -> Path:
    """Heat maps of the biopsy by a tiny synthetic model: what they show does not matter here."""
    slide, out = reference("slides", "breast_biopsy", "lobular_he.tiff"), work / "biopsy"
    call(work, "mastos", "predict", "slide_subtype", slide, "--model", SMALL_MODEL, "--out", out)
    return out


def browse(address: str, has_cells: bool) -> tuple[float, dict[str, list[tuple[str, float]]]]:
    """Seconds from the click to the first tile, cells and result. Then each request's ms, while zooming and panning."""
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which("google-chrome")
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        page = playwright.chromium.launch(executable_path=program, args=[only_here]).new_page()
        page.goto(address)
        (link := page.locator("td a")).wait_for()
        start = time.perf_counter()
        link.click()
        stage = ".stage[data-loaded]" + ("[data-cells]" if has_cells else "")
        page.locator(f"{stage} ~ aside .score", has_not_text="…").wait_for()
        opening = time.perf_counter() - start
        page.evaluate("performance.setResourceTimingBufferSize(9999); performance.clearResourceTimings()")
        random = np.random.default_rng(0)
        for direction in np.repeat([-1, 1, -1], 30):
            page.mouse.move(*random.uniform((380, 280), (560, 440)))
            page.mouse.wheel(0, 100 * int(direction))
            page.wait_for_timeout(250)
        page.keyboard.press("p")
        for place in random.uniform(200, 600, (20 if has_cells else 0, 2)):
            page.mouse.click(*place)
            page.wait_for_timeout(400)
        timed = page.evaluate("performance.getEntriesByType('resource').map((own) => [own.name, own.duration])")
    kinds = {"tiles": "/tiles/", "cells": "/cells?", "edits": "/events"}
    return opening, {kind: own for kind, mark in kinds.items() if (own := [one for one in timed if mark in one[0]])}


def against_deep_zoom(results: Path, addresses: list[str]) -> float:
    """How many times faster than OpenSlide's own deep-zoom generator the same tiles are made, without a browser."""
    row = pd.read_csv(results / "inputs.csv", dtype=str, keep_default_na=False).iloc[0].to_dict()
    tiles = [tuple(map(int, address.split("/")[-3:])) for address in addresses]
    start, opened = time.perf_counter(), OpenSlide(Path(row["file"]), row)
    for tile in tiles:
        opened.tile(*tile)
    middle, plain = time.perf_counter(), DeepZoomGenerator(openslide.OpenSlide(row["file"]), TILE_PX, overlap=0)
    for halvings, *place in tiles:
        plain.get_tile(plain.level_count - 1 - halvings, place).save(io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return (time.perf_counter() - middle) / (middle - start)


def measure(title: str, results: Path, has_cells: bool) -> bool:
    command = ["mastos", "view", str(results), "--port", "0", "--reviewer", "Benchmark"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(line.split()[1] for line in server.stdout if line.startswith("Open "))
            opening, requests = browse(address, has_cells)
        finally:
            server.kill()
    print(title)
    met = [against("Seconds to open", opening, "2 at most", opening <= 2)]
    for kind, own in requests.items():
        slow = np.percentile([ms for _, ms in own], 95)
        met.append(against(f"95th percentile of {len(own)} requests for {kind}, ms", slow, "under 200", slow < 200))
    ratio = against_deep_zoom(results, [address for address, _ in requests["tiles"]])
    print(f"Its tiles are made {ratio:.1f} times as fast as by OpenSlide's DeepZoomGenerator.")
    return all(met)


def main() -> bool:
    work = work_folder(__doc__)
    met = [measure("The real biopsy", biopsy_results(work), False)]
    return all([*met, measure("A million synthetic cells", planted_results(work), True)])


if __name__ == "__main__":
    sys.exit(not main())
