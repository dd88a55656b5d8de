import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mastos.core.errors import InputError
from mastos.pathology.slides.opening import open_slide
from mastos.pathology.slides.slide import Overview
from mastos.pathology.slides.source import Box
from mastos.pathology.slides.tiles import tiles_over
from mastos.pathology.slides.tissue import find_tissue
from tests.support.slides import GLASS, on_glass, tissue


def found_in(tmp_path, pixels, mpp=8, **options):
    Image.fromarray(pixels).save(tmp_path / "a.png", compress_level=1)
    with open_slide(tmp_path / "a.png", mpp) as slide:
        return find_tissue(slide, **options)


def low_power(height, width, **options):
    return np.asarray(Image.fromarray(tissue(4 * height, 4 * width, **options)).reduce(4))


@pytest.mark.parametrize("eosin", [True, False])
@pytest.mark.parametrize("ink", [(20, 80, 170), (30, 130, 90), (205, 40, 55), (28, 28, 32), (0, 0, 0)])
def test_pen_and_frames_are_not_tissue(tmp_path, ink, eosin):
    pixels = on_glass(300, 300, (100, 100, low_power(100, 100)))
    pixels[:, :60] = pixels[:30] = pixels[240:270, 100:280] = ink
    mask = found_in(tmp_path, pixels, eosin=eosin).mask
    assert mask[100:200, 100:200].all()
    assert mask.sum() < 104**2


def test_grey_is_dirt_in_h_and_e_and_may_be_tissue_without_eosin(tmp_path):
    pixels = on_glass(200, 200, (50, 50, np.full((60, 60, 3), 200, np.uint8)))
    assert [found_in(tmp_path, pixels, eosin=eosin).mask[80, 80] for eosin in (True, False)] == [False, True]


def test_pale_tissue_and_small_cores_are_kept_beside_dark_tissue(tmp_path):
    pieces = [(10, 10, low_power(150, 150, strength=2)), (200, 10, low_power(80, 80, strength=0.1))]
    pieces += [(200, 150, low_power(15, 15)), (10, 220, low_power(8, 200, strength=0.4))]
    mask = found_in(tmp_path, on_glass(300, 300, *pieces, (260, 260, low_power(3, 3)))).mask
    for x, y, piece in pieces:
        assert mask[y : y + piece.shape[0], x : x + piece.shape[1]].mean() > 0.98
    assert not mask[250:, 250:].any()


@pytest.mark.parametrize("glass", [(255, 255, 255), (GLASS,) * 3, (232, 228, 212), (215, 222, 228)])
def test_bare_glass_of_any_tint_is_no_tissue(tmp_path, glass):
    noisy = np.random.default_rng(0).normal(glass, 0.8, (200, 200, 3)).round().clip(0, 255).astype(np.uint8)
    assert not found_in(tmp_path, noisy).mask.any()


@pytest.mark.parametrize("strength", [0.15, 1, 3])
def test_a_field_without_glass_is_all_tissue(tmp_path, strength):
    assert found_in(tmp_path, tissue(512, 512, strength=strength), 0.5).mask.all()


def test_fluorescence_is_refused(reference, tmp_path):
    (path,) = (reference / "slides" / "formats").glob("*.ndpi")
    with open_slide(path) as slide, pytest.raises(InputError, match="fluorescence"):
        find_tissue(slide)
    with pytest.raises(InputError, match="fluorescence"):
        found_in(tmp_path, (GLASS - on_glass(300, 300, (50, 50, low_power(200, 200)))) * np.uint8([0, 1, 1]))


# Boxes of left, top, right and bottom, as shares of the picture. They are model-labelled.
OVERVIEWS = {
    "A04Q": ([(0.2, 0.7, 0.6, 0.8)], [(0, 0, 1, 0.38)]),
    "A0CK": ([(0.34, 0.62, 0.4, 0.72), (0.64, 0.6, 0.7, 0.7)], [(0, 0, 0.26, 1), (0.74, 0, 1, 1)]),
    "A0ES": ([(0.3, 0.35, 0.65, 0.8)], [(0.92, 0.55, 1, 0.8), (0.96, 0.12, 1, 0.24)]),
    "A0EX": ([(0.45, 0.35, 0.8, 0.7)], [(0, 0, 0.08, 0.25), (0.93, 0.7, 1, 1)]),
    "A0T3": ([(0.62, 0.12, 0.82, 0.5), (0.3, 0.25, 0.55, 0.38)], [(0, 0.78, 1, 1)]),
}


@pytest.mark.parametrize(("name", "mode"), [*((name, "RGBA") for name in OVERVIEWS), ("A0CK", "RGB")])
def test_real_overviews_keep_tissue_and_lose_pen_and_frame(reference, tmp_path, name, mode):
    """Without its alpha channel, A0CK's frame is black."""
    (path,) = (reference / "slides" / "overviews").glob(f"*{name}*")
    mask = found_in(tmp_path, np.asarray(Image.open(path).convert(mode).reduce(2)), mpp=16).mask
    height, width = mask.shape
    kept, lost = (
        [
            mask[round(t * height) : round(b * height), round(a * width) : round(z * width)].mean()
            for a, t, z, b in boxes
        ]
        for boxes in OVERVIEWS[name]
    )
    assert min(kept) > 0.95
    assert max(lost) < 0.003


@given(x=st.integers(0, 5000), y=st.integers(0, 5000), side=st.integers(100, 700), seed=st.integers(0, 99))
def test_tiles_cover_the_tissue_once_and_stay_on_the_grid(x, y, side, seed):
    left, top, width, height = np.random.default_rng(seed).integers([0, 0, 90, 90], [50, 50, 150, 150])
    mask = np.zeros((200, 200), bool)
    mask[top : top + height, left : left + width] = True
    overview = Overview(np.zeros((200, 200, 3)), ~mask, Box(x, y, 3200, 3200), 16, 8)
    corners = tiles_over(mask, np.zeros_like(mask), overview, side, 0.5).corners - (x, y)

    def share(corner):
        low, high = (
            np.maximum(corner, (16 * left, 16 * top)),
            np.minimum(corner + side, (16 * (left + width), 16 * (top + height))),
        )
        return np.clip(high - low, 0, None).prod() / side**2

    kept = set(map(tuple, corners))
    grid = {(a, b): share(np.array([a, b])) for a in range(0, 3200, side) for b in range(0, 3200, side)}
    assert len(kept) == len(corners)
    assert (
        {cell for cell, own in grid.items() if own > 0.7} <= kept <= {cell for cell, own in grid.items() if own > 0.3}
    )
