import json
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask

from mastos.core.errors import InputError
from mastos.pathology.ki67.learning.targets import targets_of
from mastos.pathology.ki67.nuclei.annotations import read_annotations
from mastos.pathology.ki67.nuclei.cells import Kind
from mastos.pathology.ki67.nuclei.patches import patches_of
from mastos.pathology.slides.opening import open_slide
from tests.support.nuclei import points
from tests.support.slides import on_glass, outline, tissue, write_geojson, write_leica

CELLS = [
    (40, 30, Kind.POSITIVE),
    (100, 90, Kind.NEGATIVE),
    (114, 90, Kind.NEGATIVE),
    (250, 40, Kind.OTHER),
    (60, 150, Kind.UNCERTAIN),
]
NAMES = {
    Kind.POSITIVE: "Tumor: Positive",
    Kind.NEGATIVE: "Ki67-",
    Kind.OTHER: "Stroma: Positive",
    Kind.UNCERTAIN: "uncertain",
}


@contextmanager
def field(tmp_path, mpp=0.5):
    Image.fromarray(tissue(200, 300)).save(tmp_path / "field.png")
    with open_slide(tmp_path / "field.png", mpp) as slide:
        yield slide


def drawn(mode, value):
    image = Image.new(mode, (300, 200))
    for number, (x, y, kind) in enumerate(CELLS):
        ImageDraw.Draw(image).ellipse((x - 8, y - 8, x + 7, y + 7), value(number, kind))
    return image


def write(form, tmp_path):
    if form == "points":
        return write_geojson(tmp_path / "a.geojson", *(points(NAMES[kind], (x, y)) for x, y, kind in CELLS))
    if form == "outlines":
        return write_geojson(
            tmp_path / "a.geojson", *(outline(x - 6, y - 6, 12, 12, NAMES[kind]) for x, y, kind in CELLS)
        )
    if form == "cells":
        nuclei = [outline(x - 4, y - 4, 8, 8)["geometry"] for x, y, _ in CELLS]
        cells = [outline(x - 6, y - 6, 24, 24, NAMES[kind], "cell") for x, y, kind in CELLS]
        return write_geojson(
            tmp_path / "a.json", *(c | {"nucleusGeometry": n} for c, n in zip(cells, nuclei, strict=True))
        )
    if form == "mask":
        drawn("L", lambda _, kind: int(kind)).save(tmp_path / "a.png")
        return tmp_path / "a.png"
    objects = []
    for x, y, kind in CELLS:
        square = np.zeros((200, 300), np.uint8, order="F")
        square[y - 5 : y + 5, x - 5 : x + 5] = 1
        runs = coco_mask.encode(square)
        shapes = {
            "coco boxes": {"bbox": [x - 5, y - 5, 10, 10], "segmentation": []},
            "coco polygons": {"segmentation": [[x - 5, y - 5, x + 5, y - 5, x + 5, y + 5, x - 5, y + 5]]},
            "coco runs": {"segmentation": runs | {"counts": runs["counts"].decode()}, "iscrowd": 1},
        }
        objects.append({"image_id": 7, "category_id": int(kind)} | shapes[form])
    coco = {
        "images": [
            {"id": 6, "file_name": "other.png"},
            {"id": 7, "file_name": "x\\field.png", "width": 300, "height": 200},
        ],
        "categories": [{"id": int(kind), "name": name} for kind, name in NAMES.items()],
        "annotations": [*objects, objects[0] | {"image_id": 6}],
    }
    (tmp_path / "a.json").write_text(json.dumps(coco))
    return tmp_path / "a.json"


@pytest.mark.parametrize("form", ["points", "outlines", "cells", "mask", "coco boxes", "coco polygons", "coco runs"])
def test_every_form_gives_the_same_cells(tmp_path, form):
    with field(tmp_path) as slide:
        marks = read_annotations(slide, write(form, tmp_path))
    found = sorted(np.column_stack([marks.cells.xy, marks.cells.kind]).tolist())
    assert np.abs(np.array(found) - sorted(CELLS)).max() < 0.7
    assert (marks.whole, marks.outlined.is_empty) == (True, True)


@pytest.mark.parametrize("form", ["white", "black", "ones", "instances"])
def test_masks_without_classes_give_unclassified_nuclei(tmp_path, form):
    image = drawn("I;16", lambda number, _: {"instances": 300 + number, "ones": 1}.get(form, 255))
    Image.fromarray(255 - np.asarray(image) if form == "black" else np.asarray(image)).save(tmp_path / "a.tif")
    with field(tmp_path) as slide:
        assert read_annotations(slide, tmp_path / "a.tif").cells.kind.tolist() == [Kind.UNCLASSIFIED] * 5


@pytest.mark.parametrize(
    ("colours", "mode", "said"),
    [
        ([(128, 0, 0), (0, 128, 0)], "P", None),
        ([(140, 80, 20), (0, 0, 128)], "P", None),
        ([(255, 0, 0), (0, 0, 255)], "P", None),
        ([(255, 0, 0), (0, 0, 255)], "RGB", None),
        ([(0, 0, 255), (255, 0, 0)], "P", "contradict"),
        ([(255, 0, 0), (0, 255, 0)], "RGB", "other colours"),
    ],
)
def test_a_coloured_mask_loses_and_swaps_no_class(tmp_path, colours, mode, said):
    image = drawn("P", lambda _, kind: int(kind) * (kind < 3))
    image.putpalette([0, 0, 0, *colours[0], *colours[1]])
    image.convert(mode).save(tmp_path / "a.png")
    with field(tmp_path) as slide, pytest.raises(InputError, match=said) if said else nullcontext():
        assert sorted(read_annotations(slide, tmp_path / "a.png").cells.kind) == [1, 2, 2]


@pytest.mark.parametrize(
    ("features", "area", "whole"),
    [
        ([], 0, False),
        ([outline(0, 0, 200, 200)], 0, False),
        ([outline(0, 0, 300, 200, "Region*")], 60_000, True),
        ([points("Positive", (5, 5)), outline(100, 0, 100, 100, "Uncertain")], 50_000, False),
    ],
)
def test_only_what_someone_looked_at_counts_as_free_of_cells(tmp_path, features, area, whole):
    with field(tmp_path) as slide:
        marks = read_annotations(slide, write_geojson(tmp_path / "a.geojson", *features))
    assert (marks.counted.area, marks.whole) == (area, whole)


def test_a_small_nest_is_tumour_and_in_situ_is_cut_out_of_it(tmp_path):
    nests = [
        outline(10, 10, 40, 40, "Tumor"),
        outline(100, 0, 100, 100, "Tumor"),
        outline(150, 0, 150, 100, "Tumor: DCIS"),
    ]
    with field(tmp_path) as slide:
        marks = read_annotations(
            slide, write_geojson(tmp_path / "a.geojson", points("Ki67+ tumor", (30, 30), (180, 50)), *nests)
        )
    assert (marks.cells.kind.tolist(), marks.tumour.area) == ([Kind.POSITIVE, Kind.OTHER], 1600 + 5000)


def test_real_masks_hold_their_publishers_nuclei(reference):
    folder, total = reference / "ki67", 0
    for number in range(1, 7):
        with open_slide(folder / "nuclei_masks" / f"{number}.tif", 0.5) as slide:
            total += len(read_annotations(slide, folder / "nuclei_masks" / f"{number}_mask.tif").cells)
    assert total == pytest.approx(2290, rel=0.1)
    with open_slide(folder / "deepliif" / "test_cli" / "22_2.png", 0.25) as slide:
        cells = read_annotations(slide, folder / "deepliif" / "test_groundtruth" / "22_2.png").cells
        pixels = slide.read(slide.bounds, (512, 512)).astype(int)
    assert cells.positive.sum() == 10
    assert (cells.on(pixels[..., 0] >= pixels[..., 2]) == cells.positive).mean() > 0.95


def test_cells_outside_an_outlined_tumour_are_not_tumour_cells(tmp_path):
    path = write_geojson(
        tmp_path / "a.geojson", points("Positive", (50, 50), (250, 50), (20, 180)), outline(0, 150, 100, 50, "Ignore*")
    )
    Image.fromarray(np.tile(np.arange(300) < 150, (200, 1))).save(tmp_path / "tumour.png")
    with field(tmp_path) as slide:
        marks = read_annotations(slide, path, tmp_path / "tumour.png")
    assert marks.cells.kind.tolist() == [Kind.POSITIVE, Kind.OTHER]
    assert (marks.tumour.area, marks.counted.area) == (150 * 200 - 100 * 50, 300 * 200 - 100 * 50)


def test_on_a_slide_only_marked_areas_teach_where_cells_are_not(tmp_path):
    pixels = on_glass(2048, 4096, (0, 0, np.tile(tissue(512, 512), (4, 8, 1))))
    marks = [points("Positive", (300.5, 280.5), (3000, 1000)), outline(0, 0, 2048, 2048, "Tumor")]
    with open_slide(write_leica(tmp_path / "a.scn", pixels, 1000, 500)) as slide:
        with pytest.raises(InputError, match="as Region"):
            read_annotations(slide, write_geojson(tmp_path / "a.geojson", *marks))
        read = read_annotations(
            slide, write_geojson(tmp_path / "a.geojson", *marks, outline(200, 200, 400, 300, "Region*"))
        )
        first, *others = patches_of(slide, read, 0.5)
    # Its colours are corrected, so it is known by where it fits best.
    places = [(y, x) for y in (199, 200, 201) for x in (199, 200, 201)]
    fits = [np.corrcoef(first.pixels[..., 1].flat, pixels[y : y + 300, x : x + 400, 1].flat)[0, 1] for y, x in places]
    assert (places[np.argmax(fits)], max(fits) > 0.9) == ((200, 200), True)
    assert (first.cells.xy.tolist(), first.counted.all()) == ([[100.5, 80.5]], True)
    inside = [patch for patch in others if patch.tumour.all() and not len(patch.cells)]
    outside = [patch for patch in others if not patch.tumour.any()]
    assert len(inside) > 8
    assert (
        np.mean([patch.counted.mean() for patch in inside]) < 0.02,
        all(patch.counted.all() for patch in outside),
    ) == (True, True)
    assert len(outside) == 12


def test_uncertain_cells_teach_nothing_and_other_cells_are_background(tmp_path):
    with field(tmp_path) as slide:
        (patch,) = patches_of(slide, read_annotations(slide, write("points", tmp_path)), 0.5)
    centres, positive, tumour, counted, classified, _ = targets_of(patch, 0.5)
    at = tuple(np.array([(y, x) for x, y, _ in CELLS]).T)
    assert [values[at].round().tolist() for values in (centres, positive, classified, counted, tumour)] == [
        [1, 1, 1, 0, 0],
        [1, 0, 0, 0, 0],
        [1, 1, 1, 0, 0],
        [1, 1, 1, 1, 0],
        [1, 1, 1, 0, 0],
    ]


@pytest.mark.parametrize(
    ("features", "said"),
    [
        ([points("non-positive", (5, 5))], "'non-positive'"),
        ([points("Mitosis", (5, 5))], "'Mitosis'"),
        ([points("Positive", (900, 5))], "belongs to this image"),
        ([outline(0, 0, 150, 150, "Positive")], "a larger Positive"),
    ],
)
def test_unclear_marks_are_refused(tmp_path, features, said):
    with field(tmp_path) as slide, pytest.raises(InputError, match=said):
        read_annotations(slide, write_geojson(tmp_path / "a.geojson", *features))


@pytest.mark.parametrize(
    ("name", "size", "said"), [("a.png", (150, 100), "300 × 200"), ("a.jpg", (300, 200), "lossless")]
)
def test_a_resized_or_lossy_mask_is_refused(tmp_path, name, size, said):
    drawn("L", lambda _, kind: int(kind)).resize(size).save(tmp_path / name)
    with field(tmp_path) as slide, pytest.raises(InputError, match=said):
        read_annotations(slide, tmp_path / name)
