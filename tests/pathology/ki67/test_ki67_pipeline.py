import re
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely

from mastos.core.graphs import Graph
from mastos.pathology.ki67.accuracy import summary, tally
from mastos.pathology.ki67.counted import Counted
from mastos.pathology.ki67.demo import SITES, write_cohort
from mastos.pathology.ki67.nuclei.annotations import Annotations
from mastos.pathology.ki67.nuclei.cells import Cells
from mastos.pathology.ki67.nuclei.counting import count_slide
from mastos.pathology.ki67.patches import cut_patches, read_patches
from mastos.pathology.ki67.settings import WindowSettings
from mastos.pathology.ki67.single_pass.files import in_pytorch, read_detector
from mastos.pathology.ki67.single_pass.graph import counts_alike
from mastos.pathology.slides.opening import open_slide
from mastos.study.study import read_study
from tests.support.nuclei import planted, points
from tests.support.shortcuts import shortcuts
from tests.support.slides import outline, write_geojson, write_svs
from tests.support.studies import Study, imported_by, stages_of

TASK = "ki67"
ALL = stages_of(TASK)
POLICY = "min_patients: 10\nchampion_margin: 0.2\nchecks: [{check: icc, at_least: 0.8}]\n"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    study = Study.new(tmp_path_factory.mktemp("ki67") / "trial", TASK, external_sites=["west"])
    write_cohort(study.data, 0, (replace(SITES[1], patients=5), replace(SITES[2], patients=12)))
    study.policy.write_text(POLICY)
    study.build()
    return study


def test_the_network_leaves_out_the_stroma_that_misleads_the_baseline(trained):
    analysis = trained.json("analysis.json")
    marks = {(entry["cohort"], entry["of"]): entry for entry in analysis["marks"]}
    for cohort in ("development", "external"):
        model, baseline = marks[cohort, "model"], marks[cohort, "baseline"]
        assert min(model["f1_positive"], model["f1_negative"], model["tumour_dice"]) > 0.88
        assert (baseline["f1_negative"] < 0.8, baseline["tumour_dice"]) == (True, None)
        assert model["score_error"] < 3 < -baseline["score_bias"]
    table = trained.table("predictions.csv").query("cohort == 'external'")
    biases = {(f["of"], f["subject"], f["group"]): f["estimate"] for f in analysis["readers"] if f["check"] == "bias"}
    for of, column in (("model", "score"), ("baseline", "baseline_score")):
        assert biases[of, "simulated_2", "west"] == pytest.approx((table[column] - table["reader_simulated_2"]).mean())
    assert trained.json("verdict.json")["verdict"] == "pass"
    assert "synthetic-west" not in (trained.outputs / "report.html").read_text()


def test_the_network_counts_alike_through_any_window(trained, tmp_path):
    with open_slide(trained.data / "east" / "synthetic-east-005.tiff") as slide:
        pixels = np.tile(slide.read(slide.bounds, (416, 416)), (1, 4, 1))
    detector, counts = read_detector(trained.outputs / "model"), []
    with open_slide(write_svs(tmp_path / "a.svs", pixels)) as slide:
        for size_um, offset in ((512, 0), (200, 50), (1024, 0)):
            cells = count_slide(slide, detector, WindowSettings(size_um=size_um), offset_px=offset).cells
            counts.append((cells.positive.sum(), len(cells)))
    assert (np.ptp(counts, axis=0) <= 0.005 * np.min(counts, axis=0)).all()


def test_the_int8_graph_counts_as_pytorch_does_and_needs_none(trained, tmp_path):
    model, slide = trained.outputs / "model", trained.data / "west" / "synthetic-west-005.tiff"
    assert trained.json("model/single_pass.json")["precision"] == "int8"
    with open_slide(slide) as opened:
        fast = read_detector(model)
        one, other = (
            count_slide(opened, d, WindowSettings()).cells for d in (fast, replace(fast, logits=in_pytorch(model)))
        )
    assert counts_alike([one], [other], 0.46)
    assert not counts_alike([one], [other[np.arange(len(other)) % 8 > 0]], 0.46)
    assert "torch" not in imported_by("predict", TASK, slide, "--model", model, "--out", tmp_path)


def test_a_new_readers_scores_retrain_and_recount_nothing(study):
    counted, curves = set(study.outputs.glob("slides/*/*.geojson")), study.json("curves.json")["curves"]
    assert [(curve["run"], curve["steps"][-1]) for curve in curves][1:] == [("fold 0", 50), ("fold 1", 50)]
    assert all(curve["training"][-1] < curve["training"][0] for curve in curves)
    cases = pd.read_csv(study.data / "cases.csv")
    cases.assign(**{"Reader Third": cases["reader_simulated_1"].astype(str) + " %"}).to_csv(
        study.data / "cases.csv", index=False
    )
    study.repro_here()
    assert ("Kept single_pass" in study.log, "Trained" in study.log) == (True, False)
    assert study.json("curves.json")["curves"] == curves
    assert set(re.findall(r"(\d+) measured now", study.log)) == {"0"}
    assert counted == set(study.outputs.glob("slides/*/*.geojson"))
    assert "third" in {check["subject"] for check in study.json("verdict.json")["checks"]}


def test_the_champion_predicts_as_it_was_judged_and_beats_the_baseline(study, mastos, tmp_path):
    with shortcuts():
        assert mastos("promote").code == 0
    slides = [study.data / site / f"synthetic-{site}-002.tiff" for site in ("west", SITES[1].name)]
    assert mastos("predict", TASK, *slides, "--out", tmp_path / "new").code == 0
    new, judged = pd.read_csv(tmp_path / "new" / "predictions.csv"), study.table("predictions.csv").set_index("case_id")
    assert new.loc[0, ["score", "counted"]].tolist() == [judged.loc["synthetic-west-002", "score"], "tumour nuclei"]
    assert new["trained_on"].fillna("").tolist() == ["", "file"]

    study.set({"model": "deconvolution"})
    assert study.stages(mastos, *ALL).code == 0
    with shortcuts():
        study.run("dvc", "commit", "--force", f"pipelines/{TASK}/dvc.yaml")
        assert mastos("gate").code == 1
    (rival,) = (check for check in study.json("gate/verdict.json")["checks"] if check["check"] == "champion")
    assert (rival["estimate"] < -0.05, rival["patients"]) == (True, 12)


def test_readers_who_scored_hot_spots_are_compared_with_hot_spots(tmp_path, mastos):
    study = Study.new(tmp_path / "trial", TASK, external_sites=["B"], model="deconvolution")
    for n in range(2):
        write_svs(study.data / f"{n}.svs", planted(800, 300, share=lambda x: np.where(x < 400, 0.05, 0.6), seed=n)[0])
    pixels, centres, positive = planted(150, 150)
    write_svs(study.data / "2.svs", pixels)
    write_geojson(
        study.data / "2.geojson", points("Positive", *centres[positive]), points("Negative", *centres[~positive])
    )
    (study.data / "cases.csv").write_text(
        "case_id,patient_id,site,file,reader_a,annotations\n0,0,A,0.svs,60,\n1,1,B,1.svs,60,\n2,2,B,2.svs,,2.geojson\n"
    )
    for method, expected in (("global", 32.5), ("hot_spot", 60)):
        study.set({"score.readers_scored": method})
        with shortcuts():
            assert study.stages(mastos, *ALL).code == 0
        table = study.table("predictions.csv")
        assert table[["score", "baseline_score"]][:2].to_numpy() == pytest.approx(expected, abs=4)
        assert table["scored_by"].tolist() == [method, method, "global"]
        assert table["reader_annotations"].tolist() == pytest.approx(
            [np.nan, np.nan, 100 * positive.mean()], abs=0.01, nan_ok=True
        )


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda cases: cases.assign(reader_simulated_1=120), "expected 0 to 100"),
        (lambda cases: cases.assign(reader_simulated_1=cases["reader_simulated_1"] / 100), "like fractions"),
        (lambda cases: pd.concat([cases, cases[-1:].assign(reader_simulated_1=99)]), "one score for case"),
        (lambda cases: cases.drop(columns="annotations"), "ki67.model: deconvolution"),
    ],
)
def test_check_refuses_a_table_that_could_not_be_judged_or_learnt_from(study, mastos, edit, said):
    edit(pd.read_csv(study.data / "cases.csv")).to_csv(study.data / "cases.csv", index=False)
    assert said in mastos("check").err


def test_a_faulty_annotation_stops_before_training(study, mastos):
    shutil.rmtree(study.outputs / "networks")
    write_geojson(study.data / "east" / "synthetic-east-001.geojson", points("Mitosis", (5, 5)))
    assert "synthetic-east-001.geojson: expected cells of class" in study.stages(mastos, *ALL).err
    assert not (study.outputs / "networks").exists()


def test_a_model_in_int8_counts_with_its_graph_beside_a_gpu_too(trained, monkeypatch):
    monkeypatch.setattr("mastos.core.compute.gpus", lambda: 1)
    assert isinstance(read_detector(trained.outputs / "model").logits, Graph)


def test_a_region_bounds_what_is_learnt(study, mastos):
    write_geojson(study.data / "half.geojson", outline(0, 0, 208, 416))
    pd.read_csv(study.data / "cases.csv").assign(region="half.geojson").to_csv(study.data / "cases.csv", index=False)
    assert study.stages(mastos, "split").code == 0
    endpoint = read_study().endpoint(TASK)
    cut_patches(endpoint.read_manifest("development"), 0.5, study.outputs / "patches", endpoint.hash_memo)
    patches = read_patches(sorted((study.outputs / "patches").glob("*.npz")))
    assert [patch.pixels.shape[:2] for patch in patches] == [(416, 208)] * 4


def test_a_model_that_does_not_load_fails_no_case(study, mastos, monkeypatch):
    shutil.rmtree(study.outputs / "slides" / "external")
    monkeypatch.setenv("MASTOS_DEVICE", "mps")
    assert study.stages(mastos, "predict").code == 3


def test_f1_matches_each_mark_once_and_forgives_uncertain_cells():
    marked = Cells.of([(10, 10), (50, 10), (90, 10), (10, 50), (50, 50)], [1, 2, 2, 4, 3])
    found = Cells.of([(10, 12), (11, 10), (50, 14), (90, 16), (10, 52), (50, 50), (300, 10)], [1, 1, 2, 2, 1, 2, 2])
    marks = Annotations(
        marked, shapely.box(0, 0, 100, 100), shapely.box(0, 0, 50, 100), shapely.box(0, 0, 100, 100), True
    )
    counts = tally(Counted(found, np.tile(np.arange(40) < 3, (10, 1)), {"mpp": 0.5, "downsample": 10}), marks, 2.5)
    figures = summary([counts, Counter()])
    assert [figures[name] for name in ("f1_positive", "f1_negative", "tumour_dice", "score_error")] == pytest.approx(
        [2 / 3, 2 / 5, 0.75, 40 - 100 / 3]
    )
