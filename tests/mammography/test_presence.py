"""A box, seed point or mask with no lesion in it, or outside the breast, gets no answer."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mastos.cohort.importers.cbis_ddsm import import_cbis_ddsm
from mastos.core.raster import Raster
from mastos.mammography.demo.drawing import draw_mass, render
from mastos.mammography.images.mammogram import Mammogram, read_mammogram
from mastos.mammography.inputs import BOX
from mastos.mammography.lesions.measurement import Lesion, outline
from mastos.mammography.lesions.presence import DARK, INVERTED, NO_CLUSTER, NO_MASS, OUTSIDE, UNIFORM, WIDE
from mastos.mammography.settings import SegmentationSettings
from tests.support.images import save
from tests.support.viewer import Tab

V1 = Path(__file__).parents[1] / "stored" / "v1"
PIXEL_MM = 0.4
Y, X = np.mgrid[:400, :300] * PIXEL_MM
# In mm, as x and y.
MASS, FAT, AIR, LABEL, EDGE = (40, 60), (25, 100), (105, 110), (104, 20), (80, 155)


def disc(place, radius_mm=6):
    return np.hypot(X - place[0], Y - place[1]) < radius_mm


def film(mass=0.15, air=0.0):
    """A breast of 80 × 130 mm with one mass, a round marker beside it, and a bright edge that touches it."""
    depth = np.clip(1 - (X / 80) ** 2 - ((Y - 85) / 65) ** 2, 0, 1)
    pixels = (
        air
        + 0.5 * np.minimum(depth / 0.2, 1) ** 0.5
        + mass * disc(MASS)
        + np.random.default_rng(0).normal(0, 0.01, X.shape)
    )
    pixels[disc(LABEL) | (Y > 150)] = 1
    return pixels.clip(0, 1).astype(np.float32)


def box(place):
    return tuple(np.array([place[0] - 8, min(place[1] - 8, 144), 16, 16]) / PIXEL_MM)


@pytest.fixture
def judge(tmp_path):
    def run(pixels, place, mark="box", method="contour", **kind):
        mask = save(tmp_path / "mask.png", disc(place)) if mark == "mask" else None
        where = {"box": box(place), "seed": tuple(np.divide(place, PIXEL_MM)), "mask": mask}
        image, lesion = (
            Mammogram(pixels, (PIXEL_MM,) * 2, Raster(pixels)),
            Lesion(Path(), **{mark: where[mark]}, **kind),
        )
        drawn, finding = outline(image, lesion, SegmentationSettings(method=method))
        assert drawn.any()
        return finding

    return run


@pytest.mark.parametrize("mark", ["box", "seed", "mask"])
@pytest.mark.parametrize("air", [0, 0.2])
def test_air_a_marker_and_the_films_edge_are_outside_the_breast(judge, mark, air):
    pixels = film(air=air)
    assert vars(judge(pixels, MASS, mark)) == {"withheld": "", "flag": ""}
    assert all(OUTSIDE in judge(pixels, place, mark).withheld for place in (AIR, LABEL, EDGE))
    assert judge(1 - pixels, MASS, mark).withheld == INVERTED


@pytest.mark.parametrize("band", [0, 1])
def test_a_wide_black_or_white_band_is_not_taken_for_the_air(judge, band):
    pixels = np.pad(film(air=0.1), ((0, 0), (0, 200)), constant_values=band)
    assert not judge(pixels, MASS).withheld
    assert OUTSIDE in judge(pixels, LABEL).withheld


@pytest.mark.parametrize("method", ["contour", "region_growing", "ellipse"])
def test_plain_tissue_holds_no_mass_by_any_method(judge, method):
    for mark in ("box", "seed"):
        assert NO_MASS in judge(film(), FAT, mark, method).withheld
        assert not judge(film(), MASS, mark, method).withheld


def test_what_may_be_isodense_is_flagged_unless_it_is_dark_or_uniform(judge):
    for finding in (judge(film(), FAT, "mask"), judge(film(), FAT, may_be_isodense=True)):
        assert (finding.withheld, "hardly stands out" in finding.flag) == ("", True)
    assert DARK in judge(film(mass=-0.15), MASS, "mask").withheld
    uniform = np.where(disc(FAT, 13), 0.5, film()).astype(np.float32)
    assert all(UNIFORM in judge(uniform, FAT, mark).withheld for mark in ("box", "mask"))


@pytest.mark.parametrize("specks", [0, 2, 4])
def test_calcifications_need_a_cluster_and_no_mass(judge, specks):
    pixels = film()
    for x, y in [(23, 99), (26, 98), (25, 102), (28, 101)][:specks]:
        pixels[round(y / PIXEL_MM), round(x / PIXEL_MM)] += 0.3
    assert judge(pixels, FAT, calcification=True).withheld == ("" if specks == 4 else f"the box {NO_CLUSTER}")


@pytest.mark.parametrize("background", ["noise", "slope", "dome"])
def test_a_crop_is_judged_by_what_it_holds(tmp_path, background):
    noise = np.random.default_rng(1).normal(size=X.shape)
    plain = {
        "noise": 0.4 + 0.05 * noise,
        "slope": 0.2 + X / 200 + 0.002 * noise,
        "dome": 0.6 - (X**2 + (Y - 60) ** 2) / 2e4,
    }[background]
    for mass in (0, 0.15):
        file = save(tmp_path / "crop.png", (4095 * (plain + mass * disc(MASS)))[100:200, 50:150].astype(np.uint16))
        image = read_mammogram(file, (PIXEL_MM,) * 2)
        assert bool(outline(image, Lesion(file, box=(30, 30, 40, 40)), SegmentationSettings())[1].withheld) != bool(
            mass
        )


def test_a_small_breast_is_not_taken_for_the_mass_at_a_seed_point():
    depth = np.clip(1 - (X / 57) ** 2 - ((Y - 36) / 35) ** 2, 0, 1)[:180, :150]
    image = Mammogram(np.sqrt(depth).astype(np.float32), (PIXEL_MM,) * 2, None)
    assert NO_MASS in outline(image, Lesion(Path(), seed=(55, 90)), SegmentationSettings())[1].withheld


def test_a_large_outline_from_a_seed_point_is_flagged(judge):
    gland = film(mass=0) + np.float32(0.15) * disc(MASS, 16)
    assert vars(judge(gland, MASS, "seed")) == {"withheld": "", "flag": WIDE}


@pytest.mark.parametrize("subtype", ["luminal_a", "luminal_b", "her2_enriched", "tnbc"])
def test_the_demos_masses_raise_nothing(subtype):
    random = np.random.default_rng(0)
    for _ in range(4):
        pixels, mask = render(draw_mass(subtype, random), PIXEL_MM, random)
        (top, left), (height, width) = np.argwhere(mask).min(axis=0), np.ptp(np.argwhere(mask), axis=0)
        image = Mammogram(pixels.astype(np.float32), (PIXEL_MM,) * 2, None)
        lesion = Lesion(Path(), box=(left - 4, top - 4, width + 9, height + 9))
        assert vars(outline(image, lesion, SegmentationSettings())[1]) == {"withheld": "", "flag": ""}


def test_real_masses_are_answered_and_most_boxes_beside_them_are_not(reference):
    rows = import_cbis_ddsm(reference / "mammograms" / "cbis_ddsm").query("site == 'cbis_test'")[::8]
    real, beside = [], []
    for file, (x, y, width, height) in zip(rows["file"], rows[list(BOX)].to_numpy(float), strict=True):
        image, moved = read_mammogram(Path(file), (0.32, 0.19)), y + (1.5 * height if y < 400 else -1.5 * height)
        for found, top in ((real, y), (beside, moved)):
            found.append(outline(image, Lesion(file, box=(x, top, width, height)), SegmentationSettings())[1].withheld)
    assert (np.mean(np.array(real) != "") < 0.05, np.mean(np.array(beside) != "") > 0.5) == (True, True)


def test_a_full_size_film_with_grey_air(reference):
    image = read_mammogram(file := reference / "mammograms" / "dicom" / "MG1_J2KI", (0.05, 0.05))
    mass, letter, air = (720, 1470, 560, 720), (2280, 200, 340, 340), (2300, 3000, 300, 300)
    said = [outline(image, Lesion(file, box=own), SegmentationSettings())[1].withheld for own in (mass, letter, air)]
    assert said == ["", f"the box {OUTSIDE}", f"the box {OUTSIDE}"]


@pytest.fixture
def predict(tmp_path, mastos):
    """Predict rows of a case and a place with a bundle of the first release, and return the table."""

    def run(task, *rows):
        file = save(tmp_path / "film.png", (4095 * film()).astype(np.uint16))
        cells = [{"case_id": case, "file": file} | dict(zip(BOX, box(place), strict=True)) for case, place in rows]
        pd.DataFrame(cells).assign(spacing_mm=PIXEL_MM).to_csv(cases := tmp_path / "cases.csv", index=False)
        model = V1 / task.replace("mammo_subtype", "") / "model"
        assert mastos("predict", task, cases, "--model", model, "--out", tmp_path / "out").code == 2
        return pd.read_csv(tmp_path / "out" / "predictions.csv", index_col="case_id")

    return run


@pytest.mark.parametrize("task", ["mammo_subtype", "mammo_grade"])
def test_a_case_is_answered_from_its_views_with_a_lesion(predict, tmp_path, task):
    table = predict(task, ("good", MASS), ("half", MASS), ("half", FAT), ("none", FAT), ("none", AIR))
    assert table["status"].tolist() == ["ok", "partial", "withheld"]
    good, half, none = table.filter(regex="^p_").to_numpy()
    assert (half == pytest.approx(good, abs=1e-6), np.isnan(none).all()) == (True, True)
    assert (NO_MASS in table["reason"]["half"], table["reason"]["none"].count("film.png: the box")) == (True, 2)
    gallery = (tmp_path / "out" / "overlays" / "index.html").read_text()
    assert (gallery.count(">withheld<"), gallery.count("<img"), OUTSIDE in gallery) == (3, 5, True)


def test_withheld_cases_alone_are_explained_and_reviewed(predict, tmp_path, mastos):
    assert set(predict("mammo_grade", ("a", FAT), ("b", AIR), ("c", LABEL))["status"]) == {"withheld"}
    out = tmp_path / "out"
    assert (out / "overlays" / "explanations.html").read_text().count(">withheld<") == 3
    assert pd.read_csv(out / "overlays" / "contributions.csv").empty
    ring = [[85, 135], [115, 135], [115, 165], [85, 165]]
    for number, (kind, facts) in enumerate([("accept", {}), ("redraw", {"ring": ring}), ("reject", {})]):
        tab = Tab(out, case=number)
        assert (tab.now["prediction"], "film.png: the box" in tab.now["flags"]) == ("withheld", True)
        assert [bool(tab.of_picture(f"layers/{name}").json) for name in ("mask", "grad_cam")] == [True, False]
        assert tab.send(kind, **facts).status_code == 200
        tab.sign()
        assert "withheld" in tab.get(f"cases/{tab.case}/report").text.lower()
    assert "3 images" in mastos("corrections", "export", out, "--out", tmp_path / "data").out
    # To accept the outline is to vouch for it, and as a mask it gets an answer.
    (vouched,) = (tmp_path / "data").glob("*/a-*.png")
    assert (np.asarray(Image.open(vouched)) == np.asarray(Image.open(next(out.glob("overlays/a-*.mask.png"))))).all()


def test_radiomics_refuses_air_and_flags_plain_tissue(tmp_path, mastos):
    file = save(tmp_path / "film.png", (4095 * film()).astype(np.uint16))
    for place, code, said in ((AIR, 2, "outside the breast"), (FAT, 0, "hardly stands out")):
        mask = save(tmp_path / "mask.png", disc(place))
        done = mastos("radiomics", file, "--mask", mask, "--spacing-mm", PIXEL_MM, "--out", tmp_path / "f.csv")
        assert (done.code, said in done.out + done.err, (tmp_path / "f.csv").exists()) == (code, True, not code)
