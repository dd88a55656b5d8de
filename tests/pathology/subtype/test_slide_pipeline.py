import contextlib
import json
import shutil
import signal
import subprocess
import time

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

from tests.support.slides import on_glass, tissue, write_encoder, write_leica, write_sparse_tiff, write_svs
from tests.support.studies import Study, stages_of

TASK = "slide_subtype"
ALL = stages_of(TASK)
SETTINGS = {"classes": ["pink", "blue"], "external_sites": ["B"], "tiles.size_px": 64}
# These sections are so alike that one more tile of glass makes one unfamiliar.
SETTINGS["unfamiliar.withhold_from"] = None


def section(seed, blue):
    """Four tiles. On a blue slide, the one at x 128, y 64 is dark with haematoxylin."""
    pixels = on_glass(192, 256, (64, 64, tissue(128, 128, seed)))
    if blue:
        pixels[64:128, 128:192] = tissue(64, 64, seed, stains=((0.65, 0.7, 0.29), (1.5, 1.9, 0.7)))
    return pixels


def add_slides(study, numbers, site):
    path, rows = study.data / "cases.csv", []
    for n in numbers:
        write_svs(study.data / f"{n}.svs", section(n, n % 2))
        rows.append({"case_id": f"=SECRET/<b>{n}", "patient_id": f"SECRET{n}", "site": site, "file": f"{n}.svs"})
        rows[-1] |= {"label": ["pink", "blue"][n % 2], "age": 40 + n % 7 + 20 * (n % 2), "synthetic": "true"}
    pd.DataFrame(rows).to_csv(path, mode="a", header=not path.exists(), index=False)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, small_encoder):
    study = Study.new(tmp_path_factory.mktemp("slides") / "trial", TASK, **SETTINGS, **{"encoder.name": "network"})
    shutil.copytree(small_encoder, study.root / "network")
    add_slides(study, range(18), "A")
    add_slides(study, range(18, 52), "B")
    write_svs(study.data / "50.svs", on_glass(192, 256))
    study.build()
    return study


def test_slides_reach_a_verdict_and_attention_finds_the_planted_tile(trained):
    assert trained.json("verdict.json")["verdict"] == "pass"
    failed = trained.table("predictions.csv").query("status == 'failed'")
    assert (failed["patient_id"].tolist(), failed["reason"].str.contains("stained tissue").all()) == (
        ["SECRET50"],
        True,
    )
    top = trained.table("attention/top_tiles.csv").query("rank == 1 and label == 'blue'")
    assert ((top["x"] == 128) & (top["y"] == 64)).mean() > 0.9
    shown = np.asarray(Image.open(trained.outputs / "attention" / top["picture"].iloc[0]), float)
    assert shown.mean() < tissue(64, 64).mean() - 30
    (age,) = (test for test in trained.json("analysis.json")["covariates"] if test["cohort"] == "external")
    assert (age["covariate"], age["test"], age["predicted"] < 0.001) == ("age", "Kruskal-Wallis", True)
    for page in ("attention/index.html", "bags/external/index.html"):
        assert "=SECRET/&lt;b&gt;19" in (trained.outputs / page).read_text()
    for path in [trained.outputs / "report.html", *(trained.outputs / "model").iterdir()]:
        assert b"SECRET" not in path.read_bytes()
        assert str(trained.root).encode() not in path.read_bytes()


def test_one_new_slide_costs_one_slide(study):
    maps = {path: path.stat().st_mtime_ns for path in (study.outputs / "attention").glob("*.geojson")}
    add_slides(study, [60], "B")
    assert study.repro_here() == {"split", "features@external", "predict", "explain", "gate"}
    assert "35 rows, 1 measured now" in study.log
    assert set(maps) < set(now := list((study.outputs / "attention").glob("*.geojson")))
    assert len(now) == len(maps) + 1


def test_a_site_that_changes_sides_is_not_encoded_again(study, mastos):
    study.set({"external_sites": ["A"]})
    study.stages(mastos, "split")
    for cohort in ("development", "external"):
        assert " 0 measured now" in study.stages(mastos, f"features {cohort}").out


def test_a_bag_is_tied_to_its_slide(study, mastos, tmp_path):
    assert mastos("encode", study.data / "1.svs", "--params", "params.yaml", "--out", study.data).code == 0
    (tmp_path / "new.csv").write_text(f"file,slide_file\n{study.data / '1.h5'},{study.data / '3.svs'}\n")
    assert (
        mastos("predict", TASK, tmp_path / "new.csv", "--model", study.outputs / "model", "--out", tmp_path).code == 0
    )
    assert "expected the slide of this bag" in (tmp_path / "overlays" / "index.html").read_text()
    assert not list((tmp_path / "overlays").glob("*.top*"))
    files = [study.data / name for name in ("1.h5", "2.svs", "19.svs")]
    assert mastos("predict", TASK, *files, "--model", study.outputs / "model", "--out", tmp_path / "seen").code == 0
    assert pd.read_csv(tmp_path / "seen" / "predictions.csv")["trained_on"].fillna("").tolist() == ["file", "file", ""]
    with (study.data / "cases.csv").open("a") as cases:
        cases.write("new,new,B,1.h5,blue,50,true\n")
    assert "a bag of the other's slide" in study.stages(mastos, "split").err


def test_a_killed_stage_loses_and_repeats_nothing(study, mastos):
    store = study.outputs / "bags" / "external"
    expected = {path.name: h5py.File(path)["features"][:] for path in store.glob("*.h5")}
    shutil.rmtree(store)
    with subprocess.Popen(["mastos", "stage", TASK, "features", "external"]) as process:
        while len(list(store.glob("[!.]*.h5"))) < 8 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    done = {path: path.stat().st_mtime_ns for path in store.glob("[!.]*.h5")}
    assert study.stages(mastos, "features external").code == 0
    assert len(done) < len(expected)
    assert done == {path: path.stat().st_mtime_ns for path in done}
    assert {path.suffix for path in store.iterdir()} == {".h5", ".json", ".jpg", ".png", ".html", ".csv"}
    for name, features in expected.items():
        assert h5py.File(store / name)["features"][:] == pytest.approx(features, abs=1e-5)


def test_the_champion_needs_neither_the_study_nor_its_encoder(study, mastos, tmp_path):
    assert mastos("promote").code == 0
    assert mastos("encode", study.data / "19.svs", "--params", "params.yaml", "--out", tmp_path / "bags").code == 0
    write_encoder(study.root / "network", seed=1)
    assert mastos("encode", study.data / "21.svs", "--params", "params.yaml", "--out", tmp_path / "bags").code == 0
    shutil.rmtree(study.root / "network")
    shutil.rmtree(study.outputs / "encoder")
    moved = write_leica(tmp_path / "moved.scn", section(19, True), 3000, 2000)
    outcome = mastos("predict", TASK, moved, *sorted((tmp_path / "bags").glob("*.h5")), "--out", tmp_path / "new")
    assert (outcome.code, "differ in encoder's weights" in outcome.err) == (2, True)
    judged = study.table("predictions.csv").set_index("patient_id").loc["SECRET19", "p_blue"]
    assert pd.read_csv(tmp_path / "new" / "predictions.csv")["p_blue"].tolist() == pytest.approx(
        [judged, judged, np.nan], abs=1e-5, nan_ok=True
    )

    (path,) = (tmp_path / "new" / "overlays").glob("moved-*.geojson")
    tiles = json.loads(path.read_text())["features"]
    weights = {tuple(t["geometry"]["coordinates"][0][0]): t["properties"]["measurements"]["Attention"] for t in tiles}
    assert (max(weights, key=weights.get), sum(weights.values())) == ((128, 64), pytest.approx(1, abs=1e-3))
    assert "found --spacing-mm" in mastos("predict", TASK, moved, "--spacing-mm", 0.1, "--out", tmp_path / "new").err


def test_a_bags_heat_map_is_in_qupaths_coordinates_without_its_slide(study, mastos, tmp_path):
    slide = write_sparse_tiff(tmp_path / "sparse.tif", on_glass(256, 256, (0, 0, section(19, True))), 1024, 512)
    assert mastos("encode", slide, "--params", "params.yaml", "--out", tmp_path / "bags").code == 0
    bag, model = tmp_path / "bags" / "sparse.h5", study.outputs / "model"
    assert mastos("predict", TASK, bag, "--model", model, "--out", tmp_path / "new").code == 0
    (path,) = (tmp_path / "new" / "overlays").glob("*.geojson")
    best = max(json.loads(path.read_text())["features"], key=lambda t: t["properties"]["measurements"]["Attention"])
    assert best["geometry"]["coordinates"][0][0] == [1024 + 128, 512 + 64]


def test_the_cross_site_matrix(study, mastos):
    assert study.stages(mastos, "cross_site").code == 0
    matrix = study.json("cross_site/results.json")["matrix"]
    assert set(matrix) == {"A", "B", "all merged"}
    assert matrix["A"]["B"]["mean"] > 0.9


def test_a_cohort_of_other_tools_bags_needs_no_encoder_and_is_never_mixed(tmp_path, mastos):
    study, random, rows = (
        Study.new(tmp_path / "trial", TASK, **SETTINGS, **{"encoder.name": "absent"}),
        np.random.default_rng(0),
        [],
    )

    def write(n, encoder="uni"):
        with h5py.File(study.data / f"{n}.h5", "w") as bag:
            bag["features"], bag["coords"] = (
                random.normal(2 * (n % 2), 1, (1 + n % 4, 8)),
                64 * random.integers(3, size=(1 + n % 4, 2)),
            )
            bag["features"].attrs["encoder"] = encoder
            bag["coords"].attrs.update(patch_size=64, patch_size_level0=64, target_magnification=20)

    for n in range(48):
        write(n)
        # Two slides make a case.
        case = f"{n // 4}-{n % 2}"
        rows.append(
            {
                "case_id": case,
                "patient_id": case,
                "site": "AB"[n >= 32],
                "file": f"{n}.h5",
                "label": ["pink", "blue"][n % 2],
            }
        )
    rows[-1]["slide_file"] = write_svs(study.data / "a.svs", section(0, True)).name
    pd.DataFrame(rows).to_csv(study.data / "cases.csv", index=False)
    (study.data / "40.h5").write_text("cut short")
    assert study.stages(mastos, *ALL).code == 0
    predictions = study.table("predictions.csv").set_index("case_id")
    assert (predictions["predicted"] == predictions["label"]).mean() > 0.85
    assert predictions.loc[["10-0", "11-1"], ["status", "tiles"]].to_numpy().tolist() == [["partial", 3], ["ok", 6]]
    assert study.table("attention/top_tiles.csv").dropna(subset="picture")["image"].tolist() == ["47.h5"] * 4
    refused = mastos(
        "predict", TASK, study.data / "a.svs", "--model", study.outputs / "model", "--out", tmp_path / "new"
    )
    assert "trained on bags from elsewhere" in refused.err

    write(45, "virchow")
    with contextlib.chdir(study.root):
        assert "row 47: expected only TRIDENT bags (uni" in mastos("check").err


def fill(folder, answer):
    book, key = (
        openpyxl.load_workbook(folder / "for_reviewer" / "sheet.xlsx"),
        pd.read_csv(folder / "key.csv", index_col=0),
    )
    for row in book.active.iter_rows(min_row=3):
        for cell, value in zip(row[2:], answer(key.loc[row[0].value]), strict=False):
            cell.value = value
    book.save(folder / "for_reviewer" / "sheet.xlsx")
    return key


def test_the_patch_review_is_blind_and_comes_back_as_statistics(study, mastos, tmp_path):
    out = tmp_path / "review"
    assert mastos("review", "export", "--per-class", 30, "--per-patient", 2, "--out", out).code == 0
    cells = " ".join(
        str(cell.value) for row in openpyxl.load_workbook(out / "for_reviewer" / "sheet.xlsx").active for cell in row
    )
    names = " ".join(path.name for path in (out / "for_reviewer").rglob("*"))
    assert not [word for word in ("SECRET", "pink", "blue", ".svs") if word in cells + names]
    assert "filled sheet" in mastos("review", "read", out).err

    def necrotic(tile):
        return tile["subtype"] == "blue" and tile["rank"] == 1

    key = fill(out, lambda tile: ["Yes", "low", "x" if necrotic(tile) else None])
    assert key.groupby("subtype")["patient_id"].agg(["size", "nunique"]).to_numpy().tolist() == [[30, 26], [30, 25]]
    assert (key["subtype"] != key["subtype"].shift()).sum() > 10
    assert "--blank-is-no" in mastos("review", "read", out).err
    assert mastos("review", "read", out, "--blank-is-no").code == 0
    features = {entry["feature"]: entry for entry in json.loads((out / "results.json").read_text())["features"]}
    assert features["necrosis"]["counts"]["blue"] == {"present": 26, "tiles": 30, "patients": 26}
    assert features["necrosis"]["p_tiles"] == pytest.approx(
        stats.chi2_contingency([[26, 4], [0, 30]], correction=False).pvalue
    )
    assert (features["skin"]["counts"]["blue"]["tiles"], features["high_grade_nuclei"]["p_tiles"]) == (0, None)

    fill(out, lambda tile: ["perhaps"])
    assert "column tumour: expected yes or no, found 'perhaps'" in mastos("review", "read", out).err
    assert "perhaps a filled sheet" in mastos("review", "export", "--out", out).err
