"""The server, the journal and the export, without a browser. Synthetic slides."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mastos.pathology.ki67.counted import Counted
from mastos.pathology.ki67.nuclei.annotations import read_annotations
from mastos.pathology.ki67.nuclei.cells import Cells
from mastos.pathology.ki67.review.counts import Corrected
from mastos.pathology.slides.opening import open_slide
from mastos.view.journal import Event, Reviewer
from tests.support.nuclei import planted, points
from tests.support.slides import outline, write_geojson, write_leica, write_svs
from tests.support.studies import Study
from tests.support.viewer import Tab

PIXELS, CENTRES, POSITIVE = planted(300, 200)


def ring(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


@pytest.fixture
def results(tmp_path, mastos):
    slide = write_leica(tmp_path / "a.scn", PIXELS, 700, 300)
    assert mastos("predict", "ki67", slide, "--model", "deconvolution", "--out", tmp_path / "results").code == 0
    return tmp_path / "results"


def test_only_this_runs_token_host_and_origin_get_in(results):
    tab = Tab(results)
    refused = [
        *(tab.client.get(path) for path in ("/", "/cases", "/wrong/cases", "/tokén/static/app.js")),
        tab.get("cases", headers={"Host": "example.invalid"}),
        tab.get("cases", headers={"Host": "localhost.example.invalid:80"}),
        tab.get("cases", headers={"Origin": "http://localhost:81"}),
        *(tab.send("add", x=5, y=5, positive=True, headers=headers) for headers in ({}, {"Origin": "null"})),
    ]
    assert {answer.status_code for answer in refused} == {403}
    assert tab.now["revision"] == 0
    absent = (
        "static/../server.py",
        "static/..%2fserver.py",
        "cases/..%2f..%2fa.scn",
        f"cases/{tab.case}/other/size",
        "patches/a",
    )
    assert {tab.get(path).status_code for path in absent} == {404}


@pytest.mark.parametrize("overview_px", [2048, 400, 100])
def test_a_coarse_tile_is_the_slide_made_small_whether_or_not_from_the_overview(results, monkeypatch, overview_px):
    monkeypatch.setattr("mastos.pathology.slides.viewer._OVERVIEW_PX", overview_px)
    tile = np.asarray(Image.open(BytesIO(Tab(results).of_picture("tiles/2/0/0").data)))
    # Nuclei of a few pixels lose more to JPEG than is allowed here, so the truth goes through it too.
    Image.fromarray(PIXELS).reduce(4).save(truth := BytesIO(), "JPEG", quality=90, subsampling=0)
    assert np.abs(tile - np.asarray(Image.open(truth), int)).mean() < 2


def test_tiles_and_cells_share_the_scanned_areas_corner(results):
    tab = Tab(results)
    tile = np.asarray(Image.open(BytesIO(tab.of_picture("tiles/0/1/0").data)))
    assert np.abs(tile - PIXELS[:, 512:].astype(int)).mean() < 2
    assert [tab.of_picture(f"tiles/{where}").status_code for where in ("1/0/0", "1/1/0", "99/0/0")] == [200, 404, 404]
    shown = tab.of_picture("cells?left=0&top=0&right=304&bottom=400").json
    assert len(shown["cell"]) == (CENTRES[:, 0] < 304).sum()


def test_a_task_without_a_viewer_is_bad_input(results, mastos, monkeypatch):
    monkeypatch.setattr("mastos.view.viewer.find_task", lambda _: SimpleNamespace(viewer=lambda: None))
    done = mastos("corrections", "export", results)
    assert (done.code, "a task with a viewer" in done.err) == (2, True)


def test_another_image_under_the_same_name_is_not_shown(results, tmp_path):
    write_leica(tmp_path / "a.scn", PIXELS[::-1].copy(), 700, 300)
    assert "a changed one" in Tab(results).of_picture("size").text


def test_an_unaided_reviewer_gets_nothing_of_the_models(results):
    Tab(results).send("add", x=5, y=5, positive=True)
    Tab(results).sign(comment="about 30%")
    tab = Tab(results, "Other", aided=False)
    assert not {"prediction", "value", "margin", "doubt", "flags"} & {*tab.now, *tab.get("cases").json[0]}
    assert (tab.now["signed"], tab.now["state"], set(tab.now["tally"].values())) == (None, "to review", {0})
    assert tab.of_picture("cells?right=999&bottom=999").json["cell"] == []
    assert [tab.of_picture(f"layers/{name}").status_code for name in ("tumour", "hot_spot")] == [404, 404]
    assert tab.get(f"cases/{tab.case}/report").status_code == 422


def test_two_servers_lose_no_edit_and_a_repeated_one_counts_once(results):
    tabs = [Tab(results), Tab(results, "Other")]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: tabs[n % 2].send("add", f"edit-{n // 2:04}", x=n // 2, y=3, positive=True), range(40)))
    assert [tab.now["tally"]["cells"] for tab in tabs] == [len(CENTRES) + 20] * 2
    seen = tabs[0].now["revision"]
    tabs[1].send("add", x=5, y=5, positive=False)
    assert "a later correction" in tabs[0].send("sign", revision=seen).text
    tabs[0].sign()
    tabs[1].send("undo")
    assert tabs[0].now["state"] == "changed since sign-off"


@pytest.mark.parametrize(
    "edit",
    [
        {"kind": "remove", "cell": 10**6, "x": 1, "y": 1},
        {"kind": "remove", "cell": 3, "x": 1, "y": 1},
        {"kind": "add", "x": -4, "y": 4, "positive": True},
        {"kind": "exclude", "ring": ring(5, 5, 5, 90)},
        {"kind": "exclude", "ring": ring(900, 900, 990, 990)},
        {"kind": "accept"},
        {"kind": "undo"},
        {"kind": "replace"},
    ],
)
def test_an_edit_that_makes_no_sense_is_refused(results, edit):
    tab = Tab(results)
    assert (tab.send(**edit).status_code, tab.now["revision"]) == (422, 0)


def test_an_added_region_gets_the_nuclei_that_were_not_counted(tmp_path, mastos):
    slide, half = (
        write_svs(tmp_path / "a.svs", PIXELS),
        write_geojson(tmp_path / "half.geojson", outline(0, 0, 304, 400)),
    )
    assert (
        mastos("predict", "ki67", slide, "--region", half, "--model", "deconvolution", "--out", tmp_path / "out").code
        == 0
    )
    tab = Tab(tmp_path / "out")
    assert "Check them" in tab.send("include", ring=ring(100, -5, 700, 500)).json["said"]
    assert [tab.now["tally"][name] for name in ("positive", "cells")] == [POSITIVE.sum(), len(POSITIVE)]


def test_of_a_whole_slide_only_checked_areas_are_exported(tmp_path, mastos):
    slide = write_svs(tmp_path / "a.svs", np.pad(PIXELS, ((0, 2200), (0, 2000), (0, 0)), constant_values=243))
    assert mastos("predict", "ki67", slide, "--model", "deconvolution", "--out", tmp_path / "out").code == 0
    out = tmp_path / "out"
    (tab := Tab(out)).sign()
    assert "without an area marked as checked" in mastos("corrections", "export", out, "--out", tmp_path / "data").out
    tab.send("check", ring=ring(0, 0, 304, 400))
    assert "changed since" in mastos("corrections", "export", out, "--out", tmp_path / "data").out
    tab.sign()
    assert mastos("corrections", "export", out, "--out", tmp_path / "data").code == 0
    with open_slide(slide) as opened:
        marks = read_annotations(opened, *(tmp_path / "data" / "corrections").iterdir())
    assert (marks.counted.area, len(marks.cells)) == (304 * 400, (CENTRES[:, 0] < 304).sum())


def test_qupaths_corrections_come_back(results, mastos, tmp_path):
    (own,) = (results / "overlays").glob("*.geojson")
    features = json.loads(own.read_text())["features"]
    assert mastos("corrections", "import", results, own).code == 0
    assert Tab(results).now["signed"]["score"] == pytest.approx(100 * POSITIVE.mean(), abs=0.01)
    added = points("Positive", (400, 3), (420, 3))
    edited = write_geojson(tmp_path / "a.geojson", *features, added, outline(0, 0, 304, 400, "Ignore*"))
    assert mastos("corrections", "import", results, edited).code == 0
    kept = CENTRES[:, 0] > 304
    assert [Tab(results).now["tally"][name] for name in ("positive", "cells")] == [
        POSITIVE[kept].sum() + 2,
        kept.sum() + 2,
    ]
    assert "one counted slide" in mastos("corrections", "import", results, edited.rename(tmp_path / "b.geojson")).err


def test_what_was_made_with_the_model_in_view_never_judges_it(tmp_path, mastos, monkeypatch):
    study = Study.new(tmp_path / "trial", "ki67", external_sites=["B"], model="deconvolution")
    for n in range(2):
        write_svs(study.data / f"{n}.svs", planted(150, 150, seed=n)[0])
    (table := study.data / "cases.csv").write_text(
        "case_id,patient_id,site,file,reader_a\n0,0,A,0.svs,30\n1,1,B,1.svs,30\n"
    )
    assert study.stages(mastos, "split").code == 0
    copies = [shutil.copyfile(study.data / f"{n}.svs", tmp_path / f"copy-{n}.svs") for n in range(2)]
    assert mastos("predict", "ki67", *copies, "--model", "deconvolution", "--out", tmp_path / "out").code == 0
    out = tmp_path / "out"
    Tab(out, "Early", aided=False, case=1).sign(score=20)
    for case in range(2):
        Tab(out, "early.", case=case).sign()
    for case in range(2):
        Tab(out, "Early", aided=False, case=case).sign(score=99)
    said = mastos("corrections", "export", out, "--out", study.data).out
    assert ("1  left out: held out" in said, "had seen the model's output" in said) == (True, True)
    exported = pd.read_csv(study.data / "corrections.csv").set_index("case_id").sort_index()
    assert exported[["annotations", "reader_early"]].notna().to_numpy().tolist() == [[True, False], [False, True]]
    assert exported["reader_early"]["copy-1"] == 20

    assert study.stages(mastos, "split", "features development").code == 0
    assert study.table("manifests/development.csv")["annotations"].notna().all()
    assert study.table("features/development.csv")["marked_positive"].isna().all()
    assert study.table("manifests/external.csv")["reader_early"].tolist() == [20]

    study.set({"external_sites": ["A"]})
    assert study.stages(mastos, "split").code == 0
    assert "annotations" not in study.table("manifests/external.csv")
    monkeypatch.chdir(study.root)
    for marks in (study.data / exported["annotations"]["copy-0"], next((out / "overlays").glob("copy-0*.geojson"))):
        pd.read_csv(table).assign(annotations=[marks, ""]).to_csv(table, index=False)
        assert "judge the model by its own answers" in mastos("check").err


def exported(mastos, out):
    data = out.parent / "data"
    assert mastos("corrections", "export", out, "--out", data).code == 0
    return data, pd.read_csv(data / "corrections.csv")


def test_what_lay_outside_the_region_is_not_exported_as_empty(tmp_path, mastos):
    slide, half = (
        write_svs(tmp_path / "a.svs", PIXELS),
        write_geojson(tmp_path / "half.geojson", outline(0, 0, 304, 400)),
    )
    mastos("predict", "ki67", slide, "--region", half, "--model", "deconvolution", "--out", tmp_path / "out")
    Tab(tmp_path / "out").sign()
    data, table = exported(mastos, tmp_path / "out")
    with open_slide(slide) as opened:
        assert read_annotations(opened, data / table["annotations"][0]).counted.area == 304 * 400


def test_a_case_id_that_is_used_again_drops_no_correction(tmp_path, mastos):
    for batch in range(2):
        (tmp_path / str(batch)).mkdir()
        slide = write_svs(tmp_path / str(batch) / "a.svs", planted(100, 100, seed=batch)[0])
        mastos("predict", "ki67", slide, "--model", "deconvolution", "--out", tmp_path / "out", "--overwrite")
        Tab(tmp_path / "out").sign()
    assert exported(mastos, tmp_path / "out")[1]["file_sha256"].nunique() == 2


def test_a_case_is_signed_with_all_its_slides_or_not_at_all(tmp_path, mastos):
    sizes = [len(planted(side, 100)[1]) for side in (100, 150)]
    for side in (100, 150):
        write_svs(tmp_path / f"{side}.svs", planted(side, 100)[0])
    (tmp_path / "cases.csv").write_text("case_id,file\na,100.svs\na,150.svs\n")
    mastos("predict", "ki67", tmp_path / "cases.csv", "--model", "deconvolution", "--out", tmp_path / "out")
    late = Tab(shutil.copytree(tmp_path / "out", tmp_path / "copy"))
    shutil.rmtree(tmp_path / "copy" / "overlays")
    assert "they have gone" in late.send("sign", revision=0).text

    tab = Tab(tmp_path / "out")
    tab.of_picture("size")
    tab.send("add", x=2, y=2, positive=True)
    shutil.rmtree(tmp_path / "out" / "overlays")
    assert "150.svs not opened" in tab.send("sign", revision=tab.now["revision"]).text
    tab.get(f"cases/{tab.case}/{tab.now['pictures'][1]['key']}/size")
    tab.sign()
    assert tab.now["signed"]["positive_cells"] + tab.now["signed"]["negative_cells"] == sum(sizes) + 1


def test_a_region_that_was_excluded_here_holds_for_qupaths_cells(results, mastos):
    Tab(results).send("exclude", ring=ring(0, 0, 304, 400))
    assert mastos("corrections", "import", results, *(results / "overlays").glob("*.geojson")).code == 0
    assert Tab(results).now["tally"]["cells"] == (CENTRES[:, 0] > 304).sum()


EDITS = st.tuples(
    st.sampled_from(["add", "positive", "negative", "remove", "exclude", "include", "undo"]), st.integers(0, 19)
)


@given(st.lists(EDITS, max_size=25))
def test_following_edit_by_edit_equals_a_plain_replay_of_those_that_stand(edits):
    model = Counted(Cells.of([(x + 0.5, 1) for x in range(20)], [1, 2] * 10), None, {})
    state, events, standing = Corrected(model), [], []
    for number, (kind, x) in enumerate(edits):
        if kind == "undo" and not standing:
            continue
        facts = {"add": {"cells": [[x + 0.25, 1, 1]]}, "undo": {"target": standing and standing[-1][0]}}.get(
            kind, {"cell": x}
        )
        facts = {"area": shapely.box(x, 0, x + 4, 2).wkt} if kind in ("exclude", "include") else facts
        standing = standing[:-1] if kind == "undo" else [*standing, (str(number), kind, x)]
        events.append(Event(number, str(number), "", Reviewer("", True), "", "", kind, facts))
        state.follow(events)
    cells = [{"x": x + 0.5, "positive": x % 2 == 0} for x in range(20)]
    for _, kind, x in standing:
        if kind == "add":
            cells.append({"x": x + 0.25, "positive": True})
        cells[x] |= {"remove": {"gone": True}, "positive": {"positive": True}, "negative": {"positive": False}}.get(
            kind, {}
        )
        for cell in cells if kind in ("exclude", "include") else []:
            cell |= {"out": kind == "exclude"} if x <= cell["x"] <= x + 4 else {}
    expected = [(cell["x"], cell["positive"]) for cell in cells if not (cell.get("gone") or cell.get("out"))]
    assert list(zip(state.cells().xy[:, 0], state.cells().positive, strict=True)) == expected
    assert model.cells.positive.sum() == 10
