import numpy as np
import pytest
import SimpleITK
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from scipy import ndimage

from mastos.core.errors import InputError
from mastos.core.raster import filled
from mastos.mammography.images.mammogram import Mammogram
from mastos.mammography.lesions.patch import cut_patch, perturb
from mastos.mammography.lesions.segmentation import grow_region, segment
from mastos.mammography.settings import SegmentationSettings
from tests.support.images import dice, mass

DEFAULT = SegmentationSettings()
IMAGE, MASK = mass()


def mammogram(pixels, spacing=(0.2, 0.2)):
    return Mammogram(pixels.astype(np.float32), spacing, None)


@given(st.tuples(*[st.floats(0, 0.4)] * 4))
def test_the_contour_finds_a_planted_mass_in_any_loose_box(slack):
    left, top, right, bottom = slack
    box = (85 - 70 * left, 75 - 50 * top, 70 * (1 + left + right), 50 * (1 + top + bottom))
    assert dice(segment(mammogram(IMAGE), DEFAULT, box), MASK) > 0.9


@pytest.mark.parametrize("method", ["contour", "region_growing"])
@pytest.mark.parametrize("pixel_mm", [0.07, 0.2])
def test_boxes_and_seeds_work_at_any_pixel_size(method, pixel_mm):
    image, mask = mass(pixel_mm)
    image, settings = mammogram(image, (pixel_mm, pixel_mm)), SegmentationSettings(method=method)
    assert dice(segment(image, settings, box=tuple(np.array([15, 13, 18, 14]) / pixel_mm)), mask) > 0.8
    assert dice(segment(image, settings, seed=(24.5 / pixel_mm, 20 / pixel_mm)), mask) > 0.8


@given(st.integers(0, 1000), st.floats(0.05, 0.4))
def test_region_growing_equals_a_plain_search_for_the_nearest_neighbour(seed, max_diff):
    from scipy.ndimage import binary_dilation

    image, region = np.random.default_rng(seed).random((9, 9)), np.zeros((9, 9), dtype=bool)
    region[4, 4] = True
    while True:
        distance = np.where(binary_dilation(region) & ~region, np.abs(image - image[region].mean()), np.inf)
        if distance.min() > max_diff:
            break
        region.flat[distance.argmin()] = True
    assert (grow_region(image, (4, 4), max_diff) == region).all()


def test_calcifications_are_enclosed_and_a_distant_speck_is_not():
    image = mass(0.1, centre_mm=(99, 99))[0] + np.random.default_rng(0).normal(0, 0.005, (400, 500))
    cluster = [(190, 240), (210, 235), (200, 262), (222, 255)]
    for y, x in [*cluster, (100, 100)]:
        image[y - 2 : y + 2, x - 2 : x + 2] += 0.25
    for where in ({"box": (200, 160, 100, 100)}, {"seed": (248, 205)}):
        mask = segment(mammogram(image, (0.1, 0.1)), DEFAULT, calcification=True, **where)
        assert all(mask[point] for point in cluster)
        assert mask.sum() < 2000


@pytest.mark.parametrize("where", [{"box": (240, 10, 50, 50)}, {"box": (0.3, 0.3, 0.1, 0.1)}, {"seed": (300, 5)}, {}])
def test_a_place_outside_the_image_is_refused(where):
    with pytest.raises(InputError, match=r"box|seed"):
        segment(mammogram(IMAGE), DEFAULT, **where)


@pytest.mark.parametrize("steps", [(1, 1), (4, 1), (2, 6)])
def test_a_patch_has_square_pixels_and_the_lesions_true_size(steps):
    image, mask = (array[:: steps[0], :: steps[1]] for array in mass(0.05))
    patch = cut_patch(mammogram(image, (0.05 * steps[0], 0.05 * steps[1])), mask, 0.2)
    assert patch.mask.sum() * 0.2**2 == pytest.approx(np.pi * 5 * 7, rel=0.02)
    assert [patch.mask.any(axis=axis).sum() * 0.2 for axis in (1, 0)] == pytest.approx([10, 14], abs=0.45)
    low, high = np.percentile(mass(0.05)[0][100:700, 140:820], [1, 99])
    assert patch.pixels[patch.mask].mean() == pytest.approx((image[mask].mean() - low) / (high - low), abs=0.01)


@pytest.mark.parametrize("spacing", [(0.05, 0.05), (0.07, 0.15), (0.18, 0.3), (0.45, 0.45)])
def test_a_patch_is_that_of_monai_and_itk_with_which_released_models_were_trained(spacing):
    from monai.transforms import GaussianSmooth

    def by_itk(values, interpolator):
        (source := SimpleITK.GetImageFromArray(values.astype(float))).SetSpacing(spacing[::-1])
        origin = ((np.array(values.shape) - 1) * spacing - (size - 1) * 0.2) / 2
        grid = {"outputOrigin": origin[::-1].tolist(), "outputSpacing": (0.2, 0.2), "interpolator": interpolator}
        resampled = SimpleITK.Resample(source, size[::-1].tolist(), useNearestNeighborExtrapolator=True, **grid)
        return SimpleITK.GetArrayFromImage(resampled)

    image = np.random.default_rng(0).random((61, 47), np.float32)
    mask = ndimage.gaussian_filter(image, 2) > 0.5
    patch = cut_patch(mammogram(image, spacing), mask, 0.2)
    size, blur = np.array(patch.mask.shape), np.maximum((0.2 / np.array(spacing) - 1) / 2, 0.01)
    smoothed = np.asarray(GaussianSmooth(blur.tolist())(np.pad(image, 9, "edge")[None]))[0, 9:-9, 9:-9]
    low, high = np.percentile(expected := by_itk(smoothed, SimpleITK.sitkBSpline), [1, 99])
    assert np.abs(patch.pixels - (expected - low) / (high - low)).max() < 1e-5
    assert np.array_equal(patch.mask, by_itk(mask, SimpleITK.sitkLinear).round(6) >= 0.5)


@given(hnp.arrays(bool, hnp.array_shapes(min_dims=2, max_dims=2, max_side=12)))
def test_holes_are_filled_as_by_scipy(mask):
    assert np.array_equal(filled(mask), ndimage.binary_fill_holes(mask))


def test_detail_finer_than_the_new_pixels_does_not_alias():
    stripes = np.tile(0.5 + 0.4 * np.sin(np.arange(1000) * 2 * np.pi / 3.7), (800, 1))
    mask = mass(0.05)[1]
    patch = cut_patch(mammogram(stripes + ~mask, (0.05, 0.05)), mask, 0.2)
    assert patch.pixels[patch.signed_distance_mm() < -1].std() < 0.03


def test_perturbations_grow_shrink_and_move_the_mask():
    patch = cut_patch(mammogram(IMAGE), MASK, 0.2)
    larger, smaller, *moved = (variant.mask for variant in perturb(patch, 0.6))
    assert smaller.sum() < patch.mask.sum() < larger.sum()
    assert all(mask.sum() == patch.mask.sum() and dice(mask, patch.mask) < 0.95 for mask in moved)
