"""Real pen against its publishers' masks, and artefacts that are drawn over real tissue."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageDraw, ImageFont
from scipy import ndimage

import mastos as api
from mastos.pathology.slides.focus import blur_px
from mastos.pathology.slides.opening import open_slide
from mastos.pathology.slides.tissue import find_tissue
from tests.pathology.slides.test_tissue import found_in
from tests.support.slides import GLASS, on_glass, tissue, write_svs


def picture(reference, *parts):
    return np.asarray(Image.open(reference.joinpath("slides", *parts)).convert("RGB"))


@pytest.mark.parametrize(
    ("name", "eosin"),
    [
        ("pen_red", True),
        ("pen_black", True),
        ("pen_green", True),
        ("coverslip_edge_he", True),
        ("coverslip_edge_ihc", False),
    ],
)
def test_real_ink_and_edges_are_no_tissue(reference, name, eosin):
    with open_slide(reference / "slides" / "pen_marks" / f"{name}.png", 16) as slide:
        found = find_tissue(slide, eosin)
    assert found.mask[picture(reference, "pen_marks", f"{name}_mask.png")[..., 0] > 127].mean() < 0.1
    assert max(found.shares(), key=found.shares().get) == ("pen" if "pen" in name else "coverslip edge")


@pytest.mark.parametrize("colour", ["red", "green"])
@pytest.mark.parametrize("mpp", [1, 8])
def test_ink_alone_is_no_tissue(reference, colour, mpp):
    with open_slide(reference / "slides" / "pen_marks" / f"no-tissue-{colour}-pen.png", mpp) as slide:
        assert not find_tissue(slide).mask.any()


@pytest.mark.parametrize("kind", ["Haemorrhage", "Immunecels", "Tumor"])
def test_blood_and_dark_tissue_are_no_ink(reference, tmp_path, kind):
    files = sorted((reference / "slides" / "breast_tiles" / kind).glob("*.jpg"))[:49]
    tiles = np.array([Image.open(file).convert("RGB").resize((16, 16), Image.Resampling.BOX) for file in files])
    mosaic = tiles.reshape(7, 7, 16, 16, 3).swapaxes(1, 2).reshape(112, 112, 3)
    assert found_in(tmp_path, on_glass(200, 200, (40, 40, mosaic))).mask[40:152, 40:152].mean() > 0.98


@pytest.fixture(scope="module")
def section(reference):
    """Dense tumour and stroma, with glass above."""
    (path,) = (reference / "slides" / "overviews").glob("*A0EX*")
    return on_glass(400, 400, (0, 100, np.asarray(Image.open(path).convert("RGB"))[300:600, 900:1300]))


def drawn(draw):
    draw(ImageDraw.Draw(mask := Image.new("L", (400, 400))))
    return np.asarray(mask) > 127


ARTEFACTS = {
    "fold": (lambda pen: pen.line([(40, 200), (200, 260), (360, 270)], 255, 12), None),
    "bubble": (lambda pen: pen.ellipse((120, 170, 290, 320), None, 255, 3), (110, 110, 110)),
    "coverslip edge": (lambda pen: pen.line([(200, 0), (230, 400)], 255, 4), (130, 130, 130)),
    "caption": (lambda pen: pen.text((90, 250), "Case 12-345, x20", 255, ImageFont.load_default(22)), (0, 0, 0)),
}
INKS = [(120, 50, 160), (235, 100, 170), (130, 80, 40), (240, 140, 40), (70, 110, 200)]


@pytest.mark.parametrize(
    ("name", "draw", "colour"),
    [(name, *own) for name, own in ARTEFACTS.items()]
    + [("pen", lambda pen: pen.line([(170, 10), (200, 390)], 255, 50), colour) for colour in INKS],
)
def test_each_artefact_is_named_and_left_out_and_the_rest_is_kept(section, tmp_path, name, draw, colour):
    mask, layer = drawn(draw), np.roll(section, 30, axis=1) if colour is None else np.array(colour)
    found = found_in(tmp_path, np.where(mask[..., None], section * (layer / GLASS), section).astype(np.uint8))
    assert (found.artefacts[name][mask].mean() > 0.85, max(found.shares(), key=found.shares().get)) == (True, name)
    assert found.mask[100:][~ndimage.maximum_filter(mask, 31)[100:]].mean() > 0.98


@pytest.mark.parametrize("lamp", [(1, 0.88, 0.62), (0.6, 0.6, 0.6), (1, 0.82, 0.97)])
def test_any_lamp_gives_the_same_tissue_in_the_same_colours(section, tmp_path, lamp):
    plain, lit = found_in(tmp_path, section), found_in(tmp_path, np.rint(section * lamp).astype(np.uint8))
    assert (plain.mask == lit.mask).mean() > 0.99
    assert np.abs(lit.overview.pixels.astype(int) - section).max() <= 2


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "tiled.tiff", "strips.tiff"])
def test_an_icc_profile_is_applied_in_every_format(tmp_path, name):
    pixels, profile = ndimage.uniform_filter(tissue(256, 256), (5, 5, 1)), imagecodecs.cms_profile("adobergb")
    wide = ImageCms.profileToProfile(Image.fromarray(pixels), ImageCms.createProfile("sRGB"), io.BytesIO(profile))
    if name.endswith("tiff"):
        tifffile.imwrite(
            tmp_path / name, np.asarray(wide), iccprofile=profile, tile=(64, 64) if "tiled" in name else None
        )
    else:
        wide.save(tmp_path / name, icc_profile=profile, quality=100, subsampling=0)
    with open_slide(tmp_path / name, 0.5) as slide:
        errors = [np.abs(own.overview(0.5).pixels.astype(int) - pixels).mean() for own in (slide, slide.as_stored())]
    assert errors[0] < 1 < 4 < errors[1]


@pytest.mark.parametrize("sd_px", [1, 2, 3])
def test_the_blur_of_an_edge_is_measured_and_a_blocks_border_does_not_add_to_it(sd_px):
    edges = [ndimage.gaussian_filter(np.where(np.arange(128) < x, 20.0, 240), sd_px) for x in (30, *range(58, 70))]
    blurs = [np.nanmax(blur_px(np.tile(edge.round().astype(np.uint8)[:, None], (64, 1, 3)), 64)) for edge in edges]
    assert (blurs[0], max(blurs)) == pytest.approx((sd_px, sd_px), rel=0.12)


def test_blurred_tiles_are_left_out_and_a_blurred_slide_gets_no_bag(reference, small_encoder, tmp_path):
    with open_slide(reference / "slides" / "breast_biopsy" / "lobular_he.tiff") as slide:
        sharp = slide.salvage((9216, 4096), (1024, 512), 1)[0]
    blurred = ndimage.uniform_filter(ndimage.uniform_filter(sharp, (17, 17, 1)), (17, 17, 1))
    slides = [write_svs(tmp_path / f"{x}.svs", np.hstack([blurred[:, :x], sharp[:, x:]])) for x in (0, 256, 768)]
    whole, part, most = api.encode(slides, tmp_path / "bags", encoder=str(small_encoder))
    assert (len(whole.coords), whole.attributes["left_out"]) == (8, "")
    assert (sorted(set(part.coords[:, 0])), part.attributes["left_out"][:6]) == ([256, 512, 768], "blur 2")
    assert "6 of 8 tiles blurred" in str(most.error)
