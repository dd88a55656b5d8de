"""A spoilt Ki67 slide keeps its score or gets none. The fields are real, and their damage is simulated."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

import mastos as api
from mastos.pathology.slides.stain import H_DAB
from tests.support.nuclei import planted
from tests.support.slides import on_glass, outline, write_geojson, write_svs


def counterstained(pixels, share):
    amounts = -np.log(np.maximum(pixels, 1) / 255) @ np.linalg.inv(H_DAB).T
    return 255 * np.exp(-(amounts * [share, 1, 1]) @ H_DAB.T)


def folded(pixels, width_px):
    y, x = np.indices(pixels.shape[:2])
    band = np.abs(y - 0.4 * x - 0.3 * len(pixels)) < width_px / 2
    return pixels * np.where(band[..., None], np.roll(pixels, 60, axis=0) / 255, 1)


def overdrawn(pixels, draw):
    draw(ImageDraw.Draw(image := Image.fromarray(pixels)))
    return np.asarray(image)


@pytest.fixture(scope="module")
def table(reference, tmp_path_factory):
    folder = reference / "ki67" / "bcdata" / "images" / "test"
    fields = [np.asarray(Image.open(folder / f"{n}.png").convert("RGB").reduce(2)) for n in (0, 9, 13, 14)]
    base = np.vstack([np.hstack(fields[:2]), np.hstack(fields[2:])])
    inside = np.hypot(*(np.indices((640, 640)) - 320)) < 310
    spoilt = {
        "base": (base, 0.5),
        "yellow": (base * (1, 0.88, 0.6), 0.5),
        "margin": (np.pad(base, ((0, 40), (20, 0), (0, 0)), constant_values=248), 0.5),
        "dim": (base * 0.6, 0.5),
        "pale": (counterstained(base, 0.5), 0.5),
        "twice": (base, 0.7),
        "half": (base, 0.25),
        "fold": (folded(base, 50), 0.5),
        "bubble": (overdrawn(base, lambda pen: pen.ellipse((100, 100, 540, 540), None, (50, 50, 52), 8)), 0.5),
        "caption": (
            overdrawn(base, lambda pen: pen.text((9, 9), "Ki-67 x200", "red", ImageFont.load_default(24))),
            0.5,
        ),
        "eyepiece": (base * inside[..., None], 0.5),
        "soft top": (np.block([[[ndimage.gaussian_filter(base, (4, 4, 0))[:160]]], [[base[160:]]]]), 0.5),
        "blurred": (ndimage.gaussian_filter(base, (2, 2, 0)), 0.5),
        "bleached": (counterstained(base, 0.1), 0.5),
        "shaded": (base * (1 - 0.3 * (np.hypot(*(np.indices((640, 640, 1))[:2] - 320)) / 452) ** 2), 0.5),
        "tiny": (base, 0.1),
        "folded field": (folded(fields[0], 90), 0.5),
    }
    scratch, rows = tmp_path_factory.mktemp("spoilt"), []
    for name, (pixels, mpp) in spoilt.items():
        Image.fromarray(np.rint(pixels).clip(0, 255).astype(np.uint8)).save(scratch / f"{name}.png", compress_level=1)
        rows.append({"case_id": name, "file": scratch / f"{name}.png", "mpp": mpp})
    return api.load_model("deconvolution").predict(pd.DataFrame(rows)).set_index("case_id")


@pytest.mark.parametrize(
    "name", ["yellow", "margin", "dim", "pale", "twice", "half", "fold", "bubble", "caption", "eyepiece"]
)
def test_what_can_be_corrected_or_left_out_keeps_the_score(table, name):
    own, base = table.loc[name], table.loc["base"]
    assert (own["status"], own["score"]) == ("ok", pytest.approx(base["score"], abs=3))
    assert own["negative_cells"] > 0.6 * base["negative_cells"]
    assert own["left_out"].partition(" ")[0] == (name if name in ("fold", "bubble", "caption") else "")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("blurred", "(blur"),
        ("bleached", "counterstain is too faint"),
        ("shaded", "corners are darker"),
        ("tiny", "Check the scale"),
        ("folded field", "(fold"),
    ],
)
def test_what_cannot_is_withheld_with_its_reason(table, name, reason):
    assert (table.loc[name, "status"], reason in table.loc[name, "reason"]) == ("withheld", True)
    assert table.loc[name, ["score", "category", "global_score", "positive_cells"]].isna().all()


def test_a_blurred_part_is_measured(table):
    name, share = table.loc["soft top", "left_out"].split()
    assert (name, float(share.rstrip("%"))) == ("blur", pytest.approx(20, abs=8))


@pytest.mark.parametrize(
    ("shares", "gap_px", "is_pooled"), [((0.04, 0.7), 300, False), ((0.04, 0.3), 2400, False), ((0.1, 0.3), 300, True)]
)
def test_a_control_is_not_pooled_but_cores_that_differ_are(tmp_path, shares, gap_px, is_pooled):
    (first, _, ones), (second, _, others) = (planted(220, 220, share=s, seed=n) for n, s in enumerate(shares))
    slide = write_svs(tmp_path / "a.svs", on_glass(560, 1000 + gap_px, (50, 50, first), (490 + gap_px, 60, second)))
    model = api.load_model("deconvolution")
    row = model.predict(slide, out=tmp_path / "out").iloc[0]
    assert set(row["piece_scores"].split("; ")) == {f"{own.mean():.1%} of {len(own)} cells" for own in (ones, others)}
    if is_pooled:
        assert row["score"] == pytest.approx(100 * np.mean([ones, others]), abs=0.01)
        return
    assert (row["status"], np.isnan(row["score"]), "Outline the tumour" in row["reason"]) == ("withheld", True, True)
    assert "Hot spot" not in next((tmp_path / "out" / "overlays").glob("*.geojson")).read_text()
    corner = write_geojson(tmp_path / "corner.geojson", outline(0, 0, 20, 20, "Ignore*"))
    assert model.predict(slide, region=[corner])["status"][0] == "withheld"
    region = write_geojson(tmp_path / "a.geojson", outline(0, 0, 520, 560, "Tumor"))
    assert model.predict(slide, region=[region])["score"][0] == pytest.approx(100 * ones.mean(), abs=0.01)
