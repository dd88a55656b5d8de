"""The direct reader against OpenSlide, which is the reference."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openslide
import pytest
import tifffile
from scipy import ndimage

from mastos.pathology.slides import jpeg_tiles
from mastos.pathology.slides.jpeg_tiles import jpeg_levels
from mastos.pathology.slides.opening import open_slide
from mastos.pathology.slides.source import Box
from tests.support.slides import damage, tissue, write_svs


def assert_as_openslide(path):
    reference, random = openslide.OpenSlide(path), np.random.default_rng(0)
    size, tiles = np.array(reference.dimensions), jpeg_levels(path)[reference.dimensions]
    for corner in [size - 1, *random.integers(size, size=(12, 2))]:
        extent = random.integers(1, np.minimum(size - corner, 600) + 1).tolist()
        expected = np.asarray(reference.read_region(corner.tolist(), 0, extent))[..., :3]
        assert np.array_equal(tiles.read(*corner.tolist(), *extent), expected)


@pytest.mark.parametrize("name", ["CMU-1-Small-Region.svs", "CMU-1-Small-Region.jpeg.tiff"])
def test_real_slides_give_openslides_pixels(reference, name):
    assert_as_openslide(reference / "slides" / "formats" / name)


@pytest.mark.parametrize(
    "coding", [{"subsampling": (1, 1)}, {"subsampling": (2, 1)}, {}, {"compressionargs": {"outcolorspace": "rgb"}}]
)
def test_each_colour_coding_gives_openslides_pixels(tmp_path, coding):
    tifffile.imwrite(path := tmp_path / "a.tiff", tissue(500, 700), tile=(240, 192), compression="jpeg", **coding)
    assert_as_openslide(path)


def test_jpeg_2000_is_read_as_openslide_reads_it_and_a_damaged_tile_is_lost_alone(reference, tmp_path, monkeypatch):
    path = shutil.copyfile(reference / "slides" / "formats" / "tcga-cr-7395-01a-01-ts1.svs", tmp_path / "a.svs")
    assert_as_openslide(path)
    damage(path, [1])
    with tifffile.TiffFile(path) as tiff, open_slide(path, 0.5, header_is_wrong=True) as opened:
        side = tiff.pages.first.tilewidth
        assert opened.read(Box(side, 0, side, side), (side, side)) is None
        monkeypatch.delattr(openslide.OpenSlide, "read_region")
        assert opened.read(Box(0, 0, side, side), (side, side)) is not None


@pytest.fixture
def slide(tmp_path):
    return write_svs(tmp_path / "a.svs", tissue(1024, 1024), compression="jpeg")


def test_it_is_the_default_path(slide, monkeypatch):
    with open_slide(slide) as opened:
        first = opened.read(Box(100, 50, 512, 512), (512, 512))
        monkeypatch.delattr(openslide.OpenSlide, "read_region")
        assert np.array_equal(opened.read(Box(100, 50, 512, 512), (512, 512)), first)


def test_a_file_that_it_would_read_otherwise_goes_through_openslide(slide, monkeypatch):
    decoded = jpeg_tiles._decoded
    monkeypatch.setattr(jpeg_tiles, "_decoded", lambda *where: decoded(*where)[..., ::-1])
    with open_slide(slide) as opened:
        expected = np.asarray(openslide.OpenSlide(slide).read_region((0, 0), 0, (300, 300)))[..., :3]
        assert np.array_equal(opened.read(Box(0, 0, 300, 300), (300, 300)), expected)


def test_a_tile_that_breaks_off_is_damage_and_costs_no_other_thread_its_tile(slide):
    damage(slide, [9])
    with tifffile.TiffFile(slide) as tiff, slide.open("r+b") as stream:
        stream.seek(tiff.pages.first.dataoffsets[5] + tiff.pages.first.databytecounts[5] // 2)
        stream.write(b"\xff\xd9")
    boxes = [Box(x, y, 256, 256) for y in range(0, 1024, 256) for x in range(0, 1024, 256)]
    with open_slide(slide) as opened, ThreadPoolExecutor(4) as pool:
        lost = [tile is None for tile in pool.map(lambda box: opened.read(box, (256, 256)), 5 * boxes)]
    assert lost == 5 * [number in (5, 9) for number in range(16)]


@pytest.mark.parametrize("downsample", [1, 2, 8, 32])
def test_a_preview_is_the_slide_as_a_model_would_read_it_within_a_few_grey_levels(tmp_path, monkeypatch, downsample):
    # Neither side divides by 4, so the second level's downsample is no whole number.
    pixels = ndimage.gaussian_filter(tissue(1101, 1303), (downsample, downsample, 0))
    with open_slide(write_svs(tmp_path / "a.svs", pixels, compression="jpeg")) as opened:
        corner, size = (3, 5), tuple(np.subtract(opened.size_at(downsample), (3, 5)).tolist())
        expected = opened.salvage(corner, size, downsample, sharp=False)[0]
        monkeypatch.delattr(type(opened), "salvage")
        assert np.abs(np.asarray(opened.preview(corner, size, downsample), int) - expected)[:-1, :-1].mean() < 1.5
