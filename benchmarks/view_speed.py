"""`mastos view` on a slide of 100,000 px a side with a million synthetic cells, in headless Chromium."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from assembled import write_ki67_slide
from common import against, call, work_folder
from playwright.sync_api import sync_playwright

from mastos.cohort.files import content_hashes
from mastos.core.weights import write_weights
from mastos.pathology.ki67.counted import CELLS
from mastos.pathology.ki67.nuclei.cells import Cells
from mastos.study.run_record import stamp

SIDE_PX, FIELDS, COUNT = 100_000, 90, 1_000_000
TISSUE_PX = FIELDS * 640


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


def browse(address: str) -> tuple[float, dict[str, list[float]]]:
    """Seconds from the click to the first tile, cells and score. Then each request's ms, while zooming and panning."""
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which("google-chrome")
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        page = playwright.chromium.launch(executable_path=program, args=[only_here]).new_page()
        page.goto(address)
        (link := page.get_by_role("link", name="slide", exact=True)).wait_for()
        start = time.perf_counter()
        link.click()
        page.wait_for_selector(".stage[data-loaded][data-cells] ~ aside .score")
        opening = time.perf_counter() - start
        page.evaluate("performance.setResourceTimingBufferSize(9999); performance.clearResourceTimings()")
        random = np.random.default_rng(0)
        for direction in np.repeat([-1, 1, -1], 30):
            page.mouse.move(*random.uniform((380, 280), (560, 440)))
            page.mouse.wheel(0, 100 * int(direction))
            page.wait_for_timeout(250)
        page.keyboard.press("p")
        for place in random.uniform(200, 600, (20, 2)):
            page.mouse.click(*place)
            page.wait_for_timeout(400)
        timed = page.evaluate("performance.getEntriesByType('resource').map((own) => [own.name, own.duration])")
    kinds = {"tiles": "/tiles/", "cells": "/cells?", "edits": "/events"}
    return opening, {kind: [ms for name, ms in timed if mark in name] for kind, mark in kinds.items()}


def main() -> bool:
    command = ["mastos", "view", str(planted_results(work_folder(__doc__))), "--port", "0", "--reviewer", "Benchmark"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            opening, requests = browse(next(line.split()[1] for line in server.stdout if line.startswith("Open ")))
        finally:
            server.kill()
    met = [against("Seconds to open", opening, "2 at most", opening <= 2)]
    for kind, own in requests.items():
        slow = np.percentile(own, 95)
        met.append(against(f"95th percentile of {len(own)} requests for {kind}, ms", slow, "under 200", slow < 200))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
