"""Any edits, undos and restarts from two tabs, against a plain replay over planted nuclei. A synthetic slide."""

import shutil
import uuid

import numpy as np
import pandas as pd
import pytest
import shapely

from mastos.pathology.ki67.inputs import marks_of
from mastos.pathology.slides.opening import open_slide
from mastos.view.viewer import open_viewer
from tests.support.nuclei import planted
from tests.support.slides import outline, write_geojson
from tests.support.viewer import Tab, counted, ring

PIXELS, CENTRES, POSITIVE = planted(110, 60)
# Edges run between the columns of nuclei, and cells are added between both columns and rows.
EDGES, REGION = 27.5 + 26 * np.arange(-1, 8), 105.5
PLACES = np.vstack([CENTRES, [(30.5 + 26 * n, 56.5) for n in range(7)]])


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("counted")
    return counted(folder, PIXELS, region=[write_geojson(folder / "region.geojson", outline(0, 0, REGION, 120))])


def replay(edits):
    """The cells by their origin, an edit's ID or the model, and their place. Also whether each place counts."""
    counts = PLACES[:, 0] < REGION
    cells = {("model", n): {"positive": POSITIVE[n]} for n in np.flatnonzero(counts[: len(CENTRES)])}
    for id_, kind, facts in edits:
        if kind in ("exclude", "include"):
            inside = (PLACES[:, 0] > facts["ring"][0][0]) & (PLACES[:, 0] < facts["ring"][1][0])
            counts[inside] = kind == "include"
            new = set(np.flatnonzero(inside[: len(CENTRES)])) - {place for _, place in cells}
            cells |= {(id_, n): {"positive": POSITIVE[n]} for n in new if kind == "include"}
        elif kind == "add" and facts["place"] not in live(cells):
            cells[id_, facts["place"]] = {"positive": facts["positive"]}
        elif kind != "add" and facts["origin"] in cells:
            cells[facts["origin"]] |= {"removed": True} if kind == "remove" else {"positive": kind == "positive"}
    return cells, counts


def live(cells):
    return {origin[1]: origin for origin, cell in cells.items() if not cell.get("removed")}


def places_of(xy):
    distances = np.hypot(*(np.reshape(xy, (-1, 1, 2)) - PLACES).T)
    assert (distances.min(axis=0, initial=9) < 1.5).all()
    return distances.argmin(axis=0).tolist()


@pytest.mark.parametrize("seed", range(8))
def test_the_screen_the_report_and_the_export_hold_the_same_cells(results, tmp_path, seed):
    out, random = shutil.copytree(results, tmp_path / "results"), np.random.default_rng(seed)
    tabs, edits, made_by = [Tab(out), Tab(out, "Other")], [], {}
    for kind in random.choice(["add", "add", "change", "change", "exclude", "include", "undo", "undo", "restart"], 45):
        tab, id_, (cells, counts) = tabs[number := random.integers(2)], uuid.uuid4().hex, replay(edits)
        # A few places get most of the clicks, so that the two tabs get in each other's way.
        place = random.choice([5, 14, 17, 21, len(CENTRES) + 2, len(CENTRES) + 4, random.integers(len(PLACES))])
        if kind == "restart":
            tabs[number] = Tab(out, ["test", "OTHER."][number])
            tabs[number].name = random.choice([tab.name, tabs[number].name])
            continue
        if kind == "undo":
            own = [edit for edit in edits if made_by[edit[0]] == tab.name]
            edits, sent, is_taken = [edit for edit in edits if edit not in own[-1:]], {}, bool(own)
        elif kind == "add":
            sent = dict(zip("xy", PLACES[place] + random.uniform(-0.5, 0.5, 2), strict=True))
            sent["positive"], is_taken = bool(random.integers(2)), counts[place] and place not in live(cells)
            edits += [(id_, kind, sent | {"place": place})] if is_taken else []
        elif kind == "change":
            if place not in live(cells):
                continue
            cell = (shown := tab.cells).iloc[places_of(shown[["x", "y"]]).index(place)]
            kind, is_taken = random.choice(["positive", "negative", "remove"]), True
            sent = {"cell": int(cell.cell), "x": cell.x, "y": cell.y}
            edits.append((id_, kind, {"origin": live(cells)[place]}))
        else:
            left, right = np.sort(random.choice(EDGES[1:], 2, replace=False))
            sent, is_taken = {"ring": ring(left, -5, right, 125)}, True
            edits.append((id_, kind, sent))
        made_by[id_] = tab.name
        # An answer may be lost on its way, and the edit is then sent again.
        for _ in range(random.integers(1, 3)):
            assert (tab.send(kind, id_, **sent).status_code == 200) == is_taken

    cells, counts = replay(edits)
    expected = sorted(
        (place, bool(cells[origin]["positive"])) for place, origin in live(cells).items() if counts[place]
    )
    positive = sum(is_positive for _, is_positive in expected)
    for tab in tabs:
        shown = tab.cells.query("excluded == 0")
        assert sorted(zip(places_of(shown[["x", "y"]]), shown["positive"] == 1, strict=True)) == expected
        assert (tab.now["tally"]["positive"], tab.now["tally"]["cells"]) == (positive, len(expected))
    score = tabs[1].now["tally"]["score"]
    assert float(score[:-1]) == pytest.approx(100 * positive / len(expected), abs=0.0501)
    for said in (f"Ki67 {score} ", f"{positive} positive of {len(expected)} cells"):
        assert said in tabs[0].sign().report

    data = tmp_path / "data"
    assert open_viewer(out).export(data) == [f"{data / 'corrections.csv'}: 1 images."]
    row = {"annotations": data / pd.read_csv(data / "corrections.csv")["annotations"][0]}
    with open_slide(results.parent / "a.svs") as slide:
        marks = marks_of(slide, row | {"region": results.parent / "region.geojson"})
    assert sorted(zip(places_of(marks.cells.xy), marks.cells.positive, strict=True)) == expected
    assert shapely.intersects_xy(marks.counted, PLACES).tolist() == counts.tolist()
