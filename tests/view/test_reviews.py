"""The server, the journal and the export, without a browser. Synthetic slides."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image

import mastos as api
from mastos.pathology.ki67.nuclei.annotations import read_annotations
from mastos.pathology.slides.opening import open_slide
from tests.support.bundles import V1
from tests.support.nuclei import planted, points
from tests.support.slides import outline, write_geojson, write_leica, write_svs
from tests.support.studies import Study
from tests.support.viewer import HERE, Tab, counted, ring, with_a_control

PIXELS, CENTRES, POSITIVE = planted(300, 200)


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
    assert (tab.now["signed"], tab.now["state"], tab.now["tally"]["cells"]) == (None, "to review", 0)
    assert (tab.account["facts"], tab.now["history"], len(tab.session["overlays"])) == ([], [], 1)
    assert tab.of_picture("cells?right=999&bottom=999").json["cell"] == []
    assert [tab.of_picture(f"layers/{name}").status_code for name in ("tumour", "hot_spot", "quality")] == [404] * 3
    assert tab.get(f"cases/{tab.case}/report").status_code == 422


def test_two_servers_lose_no_edit_and_a_repeated_one_counts_once(results):
    tabs = [Tab(results), Tab(results, "Other")]
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda n: tabs[n % 2].send("add", f"edit-{n // 2:04}", x=n // 2 * 26, y=3, positive=True), range(40)
            )
        )
    assert [tab.now["tally"]["cells"] for tab in tabs] == [len(CENTRES) + 20] * 2
    seen = tabs[0].now["revision"]
    tabs[1].do("add", x=3, y=30, positive=False)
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
    assert "signed off by" in mastos("corrections", "import", results, edited).err
    assert Tab(results).now["tally"]["cells"] == len(CENTRES)
    assert mastos("corrections", "import", results, edited, "--overwrite").code == 0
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
    unaided = Tab(tmp_path / "out", "Other", aided=False)
    late.open(0), late.open(1)
    shutil.rmtree(tmp_path / "copy" / "overlays")
    assert "they have gone" in late.send("sign", revision=0).text

    tab = Tab(tmp_path / "out")
    tab.of_picture("size")
    tab.send("add", x=2, y=2, positive=True)
    for counts in (tmp_path / "out" / "overlays").glob("*.safetensors"):
        counts.unlink()
    assert "150.svs not opened" in tab.send("sign", revision=tab.now["revision"]).text
    tab.open(1)
    tab.sign()
    assert tab.now["signed"]["positive_cells"] + tab.now["signed"]["negative_cells"] == sum(sizes) + 1

    unaided.open(0)
    assert "150.svs not opened" in unaided.send("sign", revision=0, score=20).text
    unaided.open(1)
    for own in (unaided.sign(score=20), tab):
        own.do("add", x=2, y=30, positive=True)
    assert "nothing to export" in mastos("corrections", "export", tmp_path / "out", "--out", tmp_path / "data").out


def test_a_region_that_was_excluded_here_holds_for_qupaths_cells(results, mastos):
    Tab(results).send("exclude", ring=ring(0, 0, 304, 400))
    assert mastos("corrections", "import", results, *(results / "overlays").glob("*.geojson")).code == 0
    assert Tab(results).now["tally"]["cells"] == (CENTRES[:, 0] > 304).sum()


def test_an_import_replaces_no_corrected_cells_unasked(results, mastos):
    Tab(results).do("add", x=3, y=3, positive=True)
    done = mastos("corrections", "import", results, *(results / "overlays").glob("*.geojson"))
    assert (done.code, "cells that Test has corrected" in done.err) == (2, True)


def test_an_export_names_what_it_leaves_out_and_keeps_no_stale_file(results, mastos):
    (tab := Tab(results)).do("check", ring=ring(0, 0, 304, 400))
    tab.do("add", x=420, y=3, positive=True)
    assert "1 correction" in tab.account["advice"][0]
    tab.sign()
    data = results.parent / "data"
    assert (
        "the corrections outside its checked areas (a)" in mastos("corrections", "export", results, "--out", data).out
    )
    (data / "corrections" / "mine.geojson").write_text("{}")
    tab.do("undo")
    assert "changed since it was signed off (a)" in mastos("corrections", "export", results, "--out", data).out
    assert [path.name for path in data.rglob("[!.]*.*")] == ["mine.geojson"]


def test_an_artefact_is_drawn_and_is_not_trained_on_as_background(tmp_path, mastos):
    pixels = planted(500, 500)[0].copy()
    pixels[:, 420:560] = (20, 110, 60)
    tab = Tab(out := counted(tmp_path, pixels))
    layer = tab.of_picture("layers/quality").json
    assert shapely.Polygon(layer["shapes"][0]["rings"][0]).contains(shapely.box(440, 20, 540, 980))
    assert list(layer["legend"]) == ["pen"]
    assert "Left out of the slide pen" in tab.sign().report
    data, table = exported(mastos, out)
    with open_slide(tmp_path / "a.svs") as opened:
        marks = read_annotations(opened, data / table["annotations"][0])
    assert (marks.counted.intersects(shapely.box(440, 0, 540, 1000)), len(marks.cells)) == (False, len(tab.cells))


def test_a_withheld_score_shows_only_once_it_is_settled_or_overruled(tmp_path, mastos):
    pixels, tumour = with_a_control()
    tab = Tab(out := counted(tmp_path, pixels))
    assert (tab.now["tally"], tab.account["headline"], tab.account["qualifier"]) == (None, "", "Withheld")
    assert "Withheld The model withheld its answer: its pieces of tissue score" in tab.sign().report
    assert "still withheld" in mastos("corrections", "export", out, "--out", tmp_path / "data").out
    assert "glass" in tab.send("control", x=500, y=100).text
    tab.do("exclude", ring=ring(640, 340, 720, 660))
    assert tab.account["headline"] == ""
    tab.do("overrule")
    assert "your reason" in tab.send("sign", revision=tab.now["revision"]).text
    assert "The reviewer overruled that." in tab.sign(comment="Both are tumour.").report
    tab.do("undo")
    tab.do("control", x=800, y=500)
    assert tab.sign().now["signed"]["score"] == pytest.approx(100 * tumour.mean(), abs=0.005)
    assert "have settled that" in tab.report


def test_a_signed_report_never_changes(tmp_path, mastos):
    out = counted(tmp_path, PIXELS)
    (tab := Tab(out)).do("exclude", ring=ring(0, 0, 304, 400))
    report, account = tab.sign(comment="First.").report, tab.account
    for said in (*account["warnings"], *map(" ".join, account["facts"]), "Question Ki67", "Region excluded: 1."):
        assert said in report
    (file,) = (out / "reviews" / "reports").iterdir()
    stored = file.read_bytes()
    again = ("--model", V1 / "ki67" / "model", "--out", out, "--overwrite")
    assert mastos("predict", "ki67", tmp_path / "a.svs", *again).code == 0
    later = Tab(out)
    assert later.report == report
    assert later.account["facts"] == account["facts"]
    assert "a later prediction" in later.send("sign", revision=tab.now["revision"], answer=tab.now["answer"]).text
    later.do("add", x=420, y=3, positive=True)
    assert later.report == report
    assert f"Replaces the sign-off by Test on {file.stem[2:12]}: {account['headline']}" in later.sign().report
    assert file.read_bytes() == stored


def test_a_later_models_withholding_holds_for_an_earlier_models_cells(tmp_path, mastos):
    slides = [write_svs(tmp_path / f"{n}.svs", own) for n, own in enumerate((PIXELS[:99, :99], with_a_control()[0]))]
    table, out = pd.DataFrame({"case_id": "a", "file": slides}), tmp_path / "results"
    first = api.load_model(V1 / "ki67" / "model").predict(table[:1], out=out)
    Tab(out).do("exclude", ring=ring(0, 0, 30, 30))
    second = api.load_model("deconvolution").predict(table, out=out, overwrite=True)
    (tab := Tab(out)).open(0), tab.open(1)
    account = tab.account
    assert (account["qualifier"], account["facts"]) == (
        "Withheld",
        [["Model", f"{first.model[0]} and {second.model[0]}"]],
    )
    assert all(said in tab.sign().report for said in ("Ki67: Withheld", *account["warnings"]))
    assert tab.account == account


def test_an_import_counts_no_cell_outside_the_region(tmp_path, mastos):
    out = counted(tmp_path, PIXELS, region=[write_geojson(tmp_path / "half.geojson", outline(0, 0, 304, 400))])
    features = json.loads(next((out / "overlays").glob("*.geojson")).read_text())["features"]
    edited = write_geojson(tmp_path / "a.geojson", *features, points("Positive", (400, 3), (420, 3)))
    assert "found 2 outside it" in mastos("corrections", "import", out, edited).err


def test_a_sign_off_follows_its_tabs_own_edits_unless_one_was_refused_or_is_unseen(results):
    tab = Tab(results)
    tab.send("add", "the-first", x=3, y=3, positive=True)
    tab.send("add", "a-double-of-it", x=4, y=3, positive=True)
    assert "was refused" in tab.send("sign", revision=0, after=["the-first", "a-double-of-it"]).text
    tab.do("sign", revision=0, after=["the-first"])
    assert tab.now["state"] == "signed off"
    tab.do("include", ring=ring(0, 0, 99, 99))
    assert "only just added" in tab.send("sign", revision=0).text


def test_every_error_is_a_sentence(results, monkeypatch):
    tab = Tab(results)
    monkeypatch.setattr("mastos.view.listing._history", lambda *_: 1 / 0)
    answers = [tab.get(path) for path in ("cases/none", f"cases/{tab.case}", "events")]
    answers += [tab.client.get("/"), tab.client.post("/token/events", data="{", headers=HERE)]
    answers += [tab.of_picture("tiles/0/0/0?low=nan"), tab.send("undo")]
    assert [answer.status_code for answer in answers] == [404, 500, 405, 403, 415, 400, 422]
    assert all(own.mimetype == "text/plain" and re.fullmatch(r"[A-Z][^<>]+\.", own.text) for own in answers)
