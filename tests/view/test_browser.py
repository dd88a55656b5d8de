"""What could sign a wrong number or lose a reviewer's work, in headless Chromium. Synthetic images."""

import re
import shutil
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

import mastos as api
from mastos.study.corrections import with_corrections
from tests.support.browser import Serving, drag_around, on_screen, opened, photograph, printed, sign_off, tally
from tests.support.bundles import V1
from tests.support.nuclei import planted
from tests.support.slides import outline, write_geojson, write_svs
from tests.support.viewer import Tab, counted, ring, two_lesions, with_a_control

PIXELS, CENTRES, POSITIVE = planted(200, 200)
# Between the nuclei.
GAPS = [(30.5 + 26 * n, 134.5) for n in range(14)]
REGION = 209.5
INSIDE = CENTRES[:, 0] < REGION
COUNT = int(POSITIVE[INSIDE].sum()), int(INSIDE.sum())


@pytest.fixture(scope="module")
def counted_once(tmp_path_factory):
    """Case a has the left half of a slide. Case b has two slides."""
    folder = tmp_path_factory.mktemp("counted")
    write_geojson(folder / "left.geojson", outline(0, 0, REGION, 400))
    for name, pixels in (("a", PIXELS), ("b1", planted(80, 80)[0]), ("b2", planted(90, 90)[0])):
        write_svs(folder / f"{name}.svs", pixels)
    (folder / "cases.csv").write_text("case_id,file,region\na,a.svs,left.geojson\nb,b1.svs,\nb,b2.svs,\n")
    api.load_model("deconvolution").predict(folder / "cases.csv", out=folder / "results")
    return folder / "results"


@pytest.fixture
def results(counted_once, tmp_path):
    return shutil.copytree(counted_once, tmp_path / "results")


def case_a(browser, server):
    (page := opened(browser, server.address, "a")).wait_for_selector(".stage[data-cells]")
    return page


def click(page, key, place, side=400, **options):
    if key:
        page.keyboard.press(key)
    page.mouse.click(*on_screen(page, side, *map(float, place)), **options)


def draw(page, key, *box, side=400):
    page.keyboard.press(key)
    drag_around(page, [on_screen(page, side, *corner) for corner in ring(*box)])


def saved(page):
    expect(page.locator("#saving")).to_have_text("All saved")


def test_no_nucleus_is_lost_or_counted_twice_or_where_nothing_counts(browser, results):
    with Serving(results) as server:
        page, other = case_a(browser, server), case_a(browser, server)
        whole = int(POSITIVE.sum()), len(POSITIVE)
        for key, expected in (("a", whole), ("z", COUNT), ("a", whole)):
            page.keyboard.press(key) if key == "z" else draw(page, key, 183.5, 1, 399, 399)
            tally(page, *expected)
        page.keyboard.press("z")
        click(page, "p", GAPS[0], click_count=2)
        tally(page, COUNT[0] + 1, COUNT[1] + 1)
        click(page, "f", GAPS[0], click_count=2)
        tally(page, COUNT[0], COUNT[1] + 1)

        other.keyboard.press("z")
        expect(other.locator("#notice")).to_contain_text("from this tab")
        draw(page, "x", 105.5, 1, 157.5, 399)
        out = (CENTRES[:, 0] > 105.5) & (CENTRES[:, 0] < 157.5)
        for place in (GAPS[4], GAPS[10]):
            with page.expect_response(lambda answer: answer.status == 422):
                click(page, "p", place)
            expect(page.locator("#notice")).to_contain_text("an area that is left out")
        tally(other, COUNT[0] - POSITIVE[out].sum(), COUNT[1] + 1 - out.sum())
        photograph(page, "ki67-regions")
        other.get_by_text("History", exact=True).click()
        other.locator(".history p", has_text="Region excluded").get_by_role("button").click()
        tally(other, COUNT[0], COUNT[1] + 1)


def test_the_screen_the_list_and_the_report_round_alike(browser, tmp_path):
    tab = Tab(out := counted(tmp_path, planted(234, 234)[0]))
    cells = tab.cells
    for number, cell in enumerate(cells.itertuples()):
        kind = "remove" if number >= 267 else "positive" if number < 80 else "negative"
        if kind != ("positive" if cell.positive else "negative"):
            tab.do(kind, cell=cell.cell, x=cell.x, y=cell.y)
    with Serving(out) as server:
        tally(page := case_a(browser, server), 80, 267)
        expect(page.locator(".score")).to_have_text("29.96%")
        expect(page.locator("#qualifier")).to_have_text("intermediate, global score")
        sign_off(page)
        expect(printed(page).locator(".verdict")).to_have_text("Ki67 29.96% intermediate, global score")
        page.get_by_role("link", name="Mastos").click()
        expect(page.locator("tbody td").last).to_have_text("29.96%")


def test_unsent_edits_are_drawn_and_reach_another_port_and_spelling(browser, results):
    with Serving(results, "Dr Müller") as server:
        page = case_a(browser, server)
        # This holds the port, as whatever made the user choose another would.
        server.stop()
        with Serving(
            shutil.copytree(results, results.with_name("other"), ignore=lambda *_: ["reviews"]), port=server.port
        ):
            click(page, "p", GAPS[0])
            click(page, "n", np.add(GAPS[0], 2))
            expect(page.locator("#notice")).to_contain_text("counted already")
            for place in GAPS[1:4]:
                click(page, "n", place)
            page.keyboard.press("z")
            page.wait_for_selector(f'.stage[data-cells="{COUNT[1] + 3}"]')
            page.get_by_label("Comment").fill(comment := "ü; =," * 900)
            page.keyboard.press("Escape")
            page.keyboard.press("s")
            expect(page.locator("#saving")).to_contain_text("7 not saved yet")
            page.close()
            with Serving(results, "dr. muller") as again:
                tally(page := case_a(browser, again), COUNT[0] + 1, COUNT[1] + 3)
                expect(page.locator("aside .tag")).to_have_text("signed off")
                assert Tab(results).now["signed"]["comment"] == comment
                saved(page)
                assert browser.cookies() == []


def test_an_undo_of_a_refused_edit_undoes_no_other_and_a_missing_file_holds_up_no_other_case(browser, tmp_path):
    for name in "ab":
        write_svs(tmp_path / f"{name}.svs", planted(200, 200, seed=ord(name))[0])
    api.load_model("deconvolution").predict(sorted(tmp_path.glob("*.svs")), out=(out := tmp_path / "results"))
    with Serving(out) as server:
        page = case_a(browser, server)
        draw(page, "x", 1, 1, 209.5, 399)
        expect(page.locator("aside .tag")).to_have_text("in progress")
        with server.viewer.lock:
            click(page, "p", GAPS[2])
            page.keyboard.press("z")
        saved(page)
        assert [own["what"] for own in Tab(out).now["history"]] == ["Region excluded"]

        server.viewer.opened.cache_clear()
        (tmp_path / "a.svs").rename(tmp_path / "away")
        click(page, "p", GAPS[10])
        expect(page.locator("#saving")).to_contain_text("a.svs has gone")
        page.keyboard.press(".")
        expect(page.locator("h1")).to_have_text("b")
        page.wait_for_selector(".stage[data-loaded]")
        sign_off(page)
        (tmp_path / "away").rename(tmp_path / "a.svs")
        saved(page)
        assert len(Tab(out).now["history"]) == 2


def test_typed_text_outlasts_other_images_cases_and_tabs(browser, results):
    Tab(results, "Test")
    with Serving(results, "Test", aided=False) as server:
        page = opened(browser, server.address)
        expect(page.locator(".warning")).to_contain_text("does not count")
    with Serving(results, "Blind", aided=False) as server:
        page = opened(browser, server.address, "b")
        expect(page.locator(".warning")).to_have_count(0)
        page.locator("#own-score").fill("17,5")
        page.get_by_label("Comment").press_sequentially("patchy")
        page.keyboard.press("Escape")
        page.keyboard.press("s")
        expect(page.locator("#notice")).to_contain_text("b2.svs not opened")
        page.get_by_label("Comment").press_sequentially(" stain")
        for move in (lambda: page.get_by_label("Image").select_option("1"), page.go_back, page.reload):
            field = page.get_by_label("Comment").element_handle()
            move()
            if move != page.reload:
                field.wait_for_element_state("hidden")
            expect(page.get_by_label("Comment")).to_have_value("patchy stain")
            expect(page.locator("#own-score")).to_have_value("17,5")
        saved(page)

        other = opened(browser, server.address, "b")
        other.get_by_label("Comment").fill("even stain")
        page.get_by_label("Comment").fill("patchy stain, necrosis")
        saved(page)
        other.keyboard.press("Escape")
        sign_off(other)
        expect(page.locator("aside")).to_contain_text("Signed as 17.5%.")
        expect(page.locator("aside")).to_contain_text("is kept, but is not signed")
        expect(other.locator("aside")).to_contain_text("From another tab: “patchy stain, necrosis; 17,5%”")
        page.close()
        expect(opened(browser, server.address, "b").get_by_label("Comment")).to_have_value("patchy stain, necrosis")


def test_a_control_is_marked_and_overlays_stay_as_chosen(browser, tmp_path):
    pixels, tumour = with_a_control()
    with Serving(counted(tmp_path, pixels)) as server:
        page = case_a(browser, server)
        expect(page.locator(".score")).to_have_text("Withheld")
        photograph(page, "ki67-withheld")
        click(page, "k", (800, 500), 1000)
        expect(page.locator(".score")).to_have_text(f"{tumour.mean():.1%}")
        sign_off(page)
        photograph(page, "ki67-settled")
        photograph(printed(page), "ki67-settled-report")
        page.get_by_label("Hot spot").uncheck()
        page = case_a(browser, server)
        expect(page.get_by_label("Hot spot")).not_to_be_checked()
        expect(page.get_by_label("Regions")).to_be_checked()
        page.goto(f"{server.address}#nothing/7")
        expect(page.locator("main")).to_have_text(re.compile(r"^These results hold no such case[^<]+\.$"))


def test_a_weighted_count_is_guided_and_exported(browser, results, mastos):
    with Serving(results, "Blind", aided=False) as server:
        page = case_a(browser, server)
        page.get_by_text("Weighted global score").click()
        for level, share in (("low", "70"), ("high", "20"), ("high", "30")):
            page.get_by_label(level).fill(share)
            if level == "high":
                page.get_by_text("Plan the fields").click()
        expect(page.locator("#fields [aria-pressed]")).to_have_text(
            [re.compile(n) for n in ("low 1", "low 2", "low 3", "high 1")]
        )
        places = iter(CENTRES[INSIDE])
        click(page, "p", next(places))
        for _ in range(3):
            click(page, "n", next(places))
        page.keyboard.press("s")
        expect(page.locator("#notice")).to_contain_text("none for high")
        page.get_by_text("high 1").click()
        page.get_by_label("medium").fill("5")
        page.reload()
        expect(page.get_by_label("medium")).to_have_value("5")
        page.wait_for_selector(".stage[data-loaded][data-cells]")
        page.keyboard.press("n")
        click(page, None, next(places))
        page.keyboard.down("Shift")
        click(page, None, next(places))
        page.keyboard.up("Shift")
        expect(page.locator(".score")).to_have_text(f"{0.7 * 25 + 0.3 * 50}%")
        sign_off(page)
        photograph(page, "ki67-weighted")
        expect(report := printed(page).locator("body")).to_contain_text("low 70%, high 30%")
        expect(report).to_contain_text("Fields of fewer than 100 cells: low 1, high 1.")
    assert mastos("corrections", "export", results, "--out", results.parent / "data").code == 0
    assert pd.read_csv(results.parent / "data" / "corrections.csv")["reader_blind"].tolist() == [32.5]


@pytest.fixture(scope="module")
def measured_once(tmp_path_factory):
    """Case a has two lesions on one image, and case b one of those and a file that cannot be read."""
    table = two_lesions(folder := tmp_path_factory.mktemp("measured"))
    (folder / "broken.png").write_bytes(b"not a picture")
    other = table.assign(case_id="b", box_x=76, file=[table["file"][0], str(folder / "broken.png")])
    api.load_model(V1 / "mammo_grade" / "model").predict(pd.concat([table, other]), out=folder / "results")
    return folder / "results"


@pytest.fixture
def mammograms(measured_once, tmp_path):
    return shutil.copytree(measured_once, tmp_path / "results")


def square(page, reach):
    box = page.locator(".stage").bounding_box()
    return np.add(ring(-reach, -reach, reach, reach), (box["width"] / 2, box["y"] + box["height"] / 2)).tolist()


def test_a_pan_draws_no_outline_and_the_models_mask_can_be_restored(browser, mammograms):
    def outlines():
        return Tab(mammograms).of_picture("layers/mask").json["shapes"]

    model = outlines()
    with Serving(mammograms) as server:
        page = opened(browser, server.address, "a")
        page.keyboard.press("d")
        drag_around(page, [(300, 300), (400, 320), (500, 300)])
        expect(page.locator("#notice")).to_contain_text("That is a line")
        drag_around(page, square(page, 90))
        expect(page.locator("#mask")).to_contain_text("redrawn")
        drawn = outlines()
        drag_around(page, square(page, 40))
        photograph(page, "mammogram-redrawn")
        saved(page)
        assert (outlines(), len(drawn)) == (drawn, 2)
    (tab := Tab(mammograms)).do("reject")
    assert (tab.account["headline"], tab.account["qualifier"]) == ("", "Mask rejected")
    assert "a sliver" in Tab(mammograms).send("redraw", ring=ring(0, 0, 200, 9)).text
    with Serving(mammograms, "Other") as server:
        page = opened(browser, server.address, "a")
        page.keyboard.press("m")
        page.keyboard.press("a")
        expect(page.locator("#mask")).to_contain_text("accepted")
        assert outlines() == model


def test_three_quick_keys_sign_a_case_although_one_image_is_unreadable(browser, mammograms):
    with Serving(mammograms) as server:
        page = opened(browser, server.address, "b")
        # The keys come while the server is busy.
        with server.viewer.lock:
            for key in "as.r":
                page.keyboard.press(key)
        expect(page.locator("h1")).to_have_text("a")
        page.wait_for_selector(".stage[data-loaded]")
        with server.viewer.lock:
            for key in "as.":
                page.keyboard.press(key)
        expect(page.locator("#notice")).to_contain_text("a.png, lesion 2 not opened")
        expect(page.locator("h1")).to_have_text("a")
        page.go_back()
        expect(page.locator("aside .tag")).to_have_text("signed off")
        expect(page.locator("#mask")).to_contain_text("accepted")
        expect(page.locator("aside dl")).to_contain_text("Model")
        shown, report = page.locator("aside dd, aside .warning, .score").all_inner_texts(), printed(page)
        for said in (*shown, "broken.png", "It could not be shown", "The lesion, with 15 mm around it"):
            expect(report.locator("body")).to_contain_text(said)
        assert (len(shown) > 4, report.locator("img").first.bounding_box()["width"]) == (True, 800)
        photograph(report, "mammogram-partial-report")
        page.get_by_label("Image").select_option("1")
        expect(page.locator(".stage .warning")).to_have_text(re.compile(r"broken\.png: expected an image[^<]+\.$"))


def test_a_case_is_signed_although_a_file_has_gone_but_not_after_a_later_prediction(tmp_path):
    table = two_lesions(tmp_path)
    table.loc[1, "file"] = str(shutil.copy(tmp_path / "a.png", tmp_path / "b.png"))
    api.load_model(V1 / "model").predict(table, out=(out := tmp_path / "results"))
    (tmp_path / "b.png").rename(tmp_path / "away")
    (tab := Tab(out)).open(0)
    tab.do("accept")
    assert "b.png has gone" in tab.sign().report
    api.load_model(V1 / "mammo_grade" / "model").predict(table[:1], out=out, overwrite=True)
    assert "a later prediction" in tab.send("sign", revision=tab.now["revision"]).text


def test_the_window_spreads_a_lesions_greys_and_inverts(browser, mammograms):
    def greys():
        """Those of the lesion's middle and of the tissue beside it."""
        shot = np.asarray(Image.open(BytesIO(page.locator(".stage").screenshot())).convert("L"), float)
        middle, beside = shot[390:430, 445:485].mean(), shot[60:100, 445:485].mean()
        return middle, beside

    def settles(is_right):
        for _ in range(50):
            if is_right(*(found := greys())):
                return found
        raise AssertionError(found)

    with Serving(mammograms, aided=False) as server:
        page = opened(browser, server.address, "a")
        settles(lambda middle, beside: middle < 245 and middle - beside > 130)
        page.keyboard.press("b")
        # The lesion is 0.3 above its surroundings, and the breast's window is 0.74 wide.
        settles(lambda middle, beside: middle - beside == pytest.approx(255 * 0.3 / 0.74, abs=8))
        page.get_by_label("Width").fill("0.1")
        page.get_by_label("Level").fill("0.55")
        settles(lambda middle, beside: (middle, beside) == (255, 0))
        page.keyboard.press("i")
        settles(lambda middle, beside: (middle, beside) == (0, 255))
        page = opened(browser, server.address, "b")
        settles(lambda middle, beside: beside - middle == pytest.approx(255 * 0.3 / 0.74, abs=8))


def test_both_lesions_of_a_mammogram_reach_their_own_rows_over_two_rounds(mammograms, mastos, tmp_path):
    def corrected():
        assert mastos("corrections", "export", mammograms, "--out", study.data).code == 0
        rows = with_corrections(study, table, pd.Series(False, table.index))
        return rows, [int(np.asarray(Image.open(mask)).sum()) for mask in rows["mask"]]

    study = SimpleNamespace(data=tmp_path / "data", hash_memo=None)
    table, tab = two_lesions(tmp_path).assign(mask=""), Tab(mammograms)
    for number, box in enumerate([(100, 230, 140, 270), (340, 230, 400, 270)]):
        tab.open(number)
        tab.do("redraw", ring=ring(*box))
    tab.sign()
    rows, areas = corrected()
    assert areas == [40 * 40, 60 * 40]

    api.load_model(V1 / "model").predict(rows.drop(columns="exclude_reason"), out=mammograms, overwrite=True)
    (tab := Tab(mammograms)).open(0)
    tab.do("accept")
    tab.open(1)
    tab.do("redraw", ring=ring(340, 230, 390, 270))
    tab.sign()
    assert (corrected()[1], len(list((study.data / "corrections").iterdir()))) == ([40 * 40, 50 * 40], 2)
