"""The review loop in headless Chromium, on synthetic studies."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

from mastos.mammography.demo import grade as mammo_grade
from mastos.pathology.ki67 import demo as ki67
from mastos.pathology.ki67.counted import read_counted
from mastos.pathology.ki67.patches import read_patches
from mastos.pathology.subtype import demo as slide_subtype
from tests.support.browser import Serving, Viewing, drag_around, on_screen, opened, photograph, printed, sign_off, tally
from tests.support.studies import Study
from tests.support.viewer import Tab

HOSTILE = "<img src=x onerror=alert(1)>"
FIRST_STAGES = ("fingerprint", "split", "features development", "features external", "train", "predict")


def test_ki67_from_the_first_click_to_the_next_training(browser, mastos, tmp_path, small_encoder):
    study = Study.new(tmp_path / "trial", "ki67", external_sites=["west"], model="deconvolution")
    ki67.write_cohort(study.data, 0, (replace(ki67.SITES[1], patients=3, marked=2), replace(ki67.SITES[2], patients=2)))
    table = study.data / "cases.csv"
    table.write_text(table.read_text().replace("\nsynthetic-east-003,", f"\n{HOSTILE},"))
    assert study.stages(mastos, *FIRST_STAGES).code == 0
    store = study.outputs / "slides" / "development"
    cells = read_counted(store, pd.read_csv(store / "slides.csv").set_index("case_id").loc[HOSTILE, "key"]).cells
    outputs = {path: path.read_bytes() for path in store.iterdir()}
    inner = np.flatnonzero(~cells.positive & (np.abs(cells.xy - 208) < 100).all(axis=1))
    positive, count = int(cells.positive.sum()), len(cells)

    def gap(x, y):
        places = np.mgrid[x : x + 60 : 2, y : y + 60 : 2].reshape(2, -1).T
        return max(places, key=lambda place: np.hypot(*(cells.xy - place).T).min())

    def click(page, key, xy):
        page.keyboard.press(key)
        page.mouse.click(*on_screen(page, 416, *map(float, xy)))

    with Viewing(study.outputs) as server:
        photograph(opened(browser, server.address), "ki67-list")
        page, second = (opened(browser, server.address, HOSTILE) for _ in range(2))
        for own in (page, second):
            own.wait_for_selector(f'.stage[data-cells="{count}"]')
        tally(page, positive, count)
        click(page, "f", cells.xy[inner[0]])
        click(second, "f", cells.xy[inner[1]])
        click(page, "r", cells.xy[inner[2]])
        click(second, "p", gap(200, 200))
        tally(second, positive + 3, count)
        click(page, "n", gap(100, 100))
        tally(page, positive + 3, count + 1)
        second.keyboard.press("z")
        tally(page, positive + 2, count)
        second.close()

        page.keyboard.press("x")
        edge = min(range(60, 90), key=lambda x: -np.abs(cells.xy[:, 0] - x).min())
        drag_around(page, [on_screen(page, 416, *xy) for xy in ((-9, 1), (edge, 1), (edge, 415), (-9, 415))])
        left = cells.xy[:, 0] < edge
        positive, count = positive + 2 - int((left & cells.positive).sum()), count - int(left.sum())
        tally(page, positive, count)
        server.process.kill()
        click(page, "f", cells.xy[inner[3]])
        expect(page.locator("#saving")).to_contain_text("1 not saved yet")

    with Serving(study.outputs, port=server.port) as server:
        page = opened(browser, server.address, HOSTILE)
        tally(page, positive := positive + 1, count)
        page.get_by_label("Comment").fill(HOSTILE)
        page.keyboard.press("Escape")
        sign_off(page)
        photograph(page, "ki67-case")
        report = printed(page)
        for said in (f"Case {HOSTILE}", f"Ki67 {page.inner_text('.score')}", "by Test, with the model in view"):
            expect(report.locator("body")).to_contain_text(said)
        assert report.locator("img[src=x]").count() == page.locator("img").count() == 0
        photograph(report, "ki67-report")
        held_out = opened(browser, server.address, "synthetic-west-001")
        sign_off(held_out)
    assert outputs == {path: path.read_bytes() for path in store.iterdir()}

    with Serving(study.outputs, "Dr Blind", aided=False) as server:
        page = opened(browser, server.address, "synthetic-west-002")
        page.locator("#own-score").fill("17.5")
        page.keyboard.press("Escape")
        sign_off(page)
        photograph(page, "ki67-unaided")

    assert "1  left out: held out" in mastos("corrections", "export", study.outputs).out
    assert re.search(
        r"unaided +1 .*\n.*assisted +2 .*\n.*model alone +2 ", mastos("corrections", "summary", study.outputs).out
    )
    study.set({"model": "single_pass", "single_pass.backbone": str(small_encoder), "single_pass.steps": 5})
    assert study.stages(mastos, *FIRST_STAGES).code == 0
    patches = read_patches(sorted((study.outputs / "patches").glob("*.npz")))
    assert (positive, count) in [(own.cells.positive.sum(), len(own.cells)) for own in patches]
    assert len(patches) == 3
    assert study.table("predictions.csv").set_index("case_id")["reader_dr_blind"].dropna().to_dict() == {
        "synthetic-west-002": 17.5
    }

    with Serving(study.outputs) as server:
        page = opened(browser, server.address, HOSTILE)
        tally(page, positive, count)
        expect(page.locator("aside")).to_contain_text("an earlier model's cells")


def test_masks_are_accepted_redrawn_or_rejected(browser, mastos, tmp_path, small_encoder):
    changes = {"fusion.backbone": str(small_encoder), "fusion.min_steps": 10}
    study = Study.new(tmp_path / "trial", "mammo_grade", external_sites=["west"], **changes)
    sites = [replace(mammo_grade.SITES[n], patients=count, pixel_mm=0.4) for n, count in ((0, 19), (3, 3))]
    mammo_grade.write_cohort(study.data, 0, tuple(sites))
    assert study.stages(mastos, *FIRST_STAGES).code == 0
    before = study.table("features/development.csv").set_index("case_id")
    with Serving(study.outputs) as server:
        photograph(opened(browser, server.address), "mammogram-list")
        for case, key, state in (("003", "d", "redrawn"), ("004", "r", "rejected"), ("005", "a", "accepted")):
            page = opened(browser, server.address, f"synthetic-north-{case}-L")
            page.keyboard.press("s")
            expect(page.locator("#notice")).to_contain_text("Accept, redraw or reject")
            page.keyboard.press(key)
            if key == "d":
                bar = page.locator(".scale")
                px_a_mm = bar.locator("div").bounding_box()["width"] / float(bar.inner_text().split()[0])
                square = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * 6 * px_a_mm + (465, 450)
                drag_around(page, square.tolist())
            expect(page.locator("#mask")).to_contain_text(state)
            sign_off(page)
            photograph(page, f"mammogram-{state}")
        page.goto(server.address + page.get_by_text("Printable report").get_attribute("href"))
        expect(page.locator("body")).to_contain_text("The mask was accepted.")
        photograph(page, "mammogram-report")
    assert mastos("corrections", "export", study.outputs).code == 0
    (mask,) = (study.data / "corrections").glob("*.png")
    assert np.asarray(Image.open(mask)).sum() * 0.4**2 == pytest.approx(12 * 12, rel=0.08)
    assert study.stages(mastos, "split", "features development").code == 0
    assert study.json("manifests/summary.json")["excluded"]["mask rejected in review"] == 1
    after, area = study.table("features/development.csv").set_index("case_id"), "feature:original_shape2D_PixelSurface"
    assert after[area]["synthetic-north-003-L"] == pytest.approx(12 * 12, rel=0.08)
    assert after[area]["synthetic-north-005-L"] == before[area]["synthetic-north-005-L"]

    first_round = (study.data / "corrections.csv").read_text()
    with Serving(study.outputs) as server:
        page = opened(browser, server.address, "synthetic-north-003-L")
        page.keyboard.press("a")
        expect(page.locator("#mask")).to_contain_text("accepted")
        sign_off(page)
    assert mastos("corrections", "export", study.outputs).code == 0
    assert (study.data / "corrections.csv").read_text() == first_round


def test_attention_and_the_blinded_tiles(browser, mastos, tmp_path, small_encoder):
    changes = {"encoder.name": str(small_encoder), "classes": ["luminal_a", "tnbc"], "explain.top_tiles": 1}
    study = Study.new(tmp_path / "trial", "slide_subtype", **changes)
    slide_subtype.write_cohort(
        study.data, 0, (replace(slide_subtype.SITES[1], patients=24), replace(slide_subtype.SITES[3], patients=1))
    )
    pd.read_csv(study.data / "cases.csv").query("label in @changes['classes']").to_csv(
        study.data / "cases.csv", index=False
    )
    assert study.stages(mastos, "fingerprint", "split", "encoder", *FIRST_STAGES[2:], "explain").code == 0
    with Serving(study.outputs) as server:
        page = opened(browser, server.address, "synthetic-east-001")
        photograph(page, "he-case")
        pen = "document.querySelector('.stage > canvas').getContext('2d')"
        painted = f"{pen}.getImageData(0, 0, 900, 800).data.some(Boolean)"
        page.wait_for_timeout(1000)
        assert page.evaluate(painted)
        for key in "1234":
            page.keyboard.press(key)
        assert not page.evaluate(painted)
        page.get_by_label("Against or for tnbc").check()
        page.wait_for_function(f"() => {painted}")
        photograph(page, "he-class")
        sign_off(page)
        report = printed(page)
        expect(report.locator("body")).to_contain_text(re.compile("Probabilities.*Prediction set.*Top tile 1", re.S))
        photograph(report, "he-report")

        page.goto(server.address + "#patches")
        expect(page.locator("h1")).to_have_text("Tile 1 of 12")
        assert not re.search(
            "luminal|tnbc|east", page.content() + json.dumps(page.request.get(server.address + "patches").json())
        )
        for keys in (["y", "2"], ["n", "5"], ["y"]):
            for key in keys:
                page.keyboard.press(key)
            photograph(page, "he-patches")
            page.keyboard.press("Enter")
        expect(page.locator("#saving")).to_have_text("All saved")
    command = mastos("corrections", "export", study.outputs).out.partition("Next: mastos ")[2].split()
    sheet = pd.read_csv(command[-1]).fillna("")
    assert sheet[["tumour", "necrosis", "skin"]].to_numpy().tolist() == [
        ["yes", "yes", ""],
        ["no", "", "yes"],
        ["yes", "no", ""],
    ]
    assert mastos(*command).code == 0

    # A second reviewer's report goes beside the first's, and a corrected sheet replaces only its own.
    review, first = Path(command[2]), json.loads((Path(command[2]) / "results.json").read_text())
    sheet[1:].to_csv(other := tmp_path / "other.csv", index=False)
    for _ in range(2):
        assert mastos("review", "read", review, "--sheet", other).code == 0
    reports = [
        json.loads(path.read_text()) for path in sorted(review.rglob("results.json"), key=lambda p: len(p.parts))
    ]
    assert (reports[0], [own["reviewed"] for own in reports]) == (first, [3, 2])

    # Another run's tiles are rated anew, and the earlier ratings stay with the earlier tiles.
    before = {tile["code"] for tile in Tab(study.outputs).get("patches").json["tiles"]}
    top = study.outputs / "attention" / "top_tiles.csv"
    pd.read_csv(top)[2:].to_csv(top, index=False)
    tiles = Tab(study.outputs).get("patches").json["tiles"]
    assert (len(tiles), {tile["code"] for tile in tiles} & before, tiles[0]["answers"]) == (10, set(), None)
    assert mastos("corrections", "export", study.outputs).out.count("rated 3 tiles") == 1
