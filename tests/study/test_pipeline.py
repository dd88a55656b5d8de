"""`dvc repro` on a small synthetic cohort of images, most of which lie outside the study."""

import shutil
from dataclasses import replace

import pandas as pd
import pydicom
import pytest

from mastos.core.errors import MachineError
from mastos.mammography.demo.subtype import SITES, write_cohort
from mastos.study import features
from mastos.study.study import read_study
from tests.support.source import copy_source, edit_every_comment
from tests.support.studies import TASK, Study

IDENTITY = "PLANTED^IDENTITY"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    study = Study.new(folder / "study", external_sites=["west"])
    study.set({"features.perturbation_mm": 0.4, "features.radiomics.pixel_mm": 0.4})
    sites = [replace(site, patients=12, class_shares=(1, 1, 1, 1), pixel_mm=0.3) for site in SITES[:4]]
    write_cohort(folder / "archive", 0, tuple(sites))
    for path in (folder / "archive" / "north").iterdir():
        dataset = pydicom.dcmread(path)
        dataset.PatientName = IDENTITY
        dataset.save_as(path)
    cases = pd.read_csv(folder / "archive" / "cases.csv", dtype=str)
    (folder / "archive" / "east").rename(study.data / "east")
    cases["file"] = cases["file"].where(cases["site"] == "east", f"{folder / 'archive'}/" + cases["file"])
    cases.to_csv(study.data / "cases.csv", index=False)
    study.repro_here()
    return study


def test_every_case_is_accounted_for(trained):
    rows = trained.table("predictions.csv")
    assert rows["case_id"].is_unique
    assert rows["cohort"].value_counts().to_dict() == {"internal": 35, "external": 12}
    (failed,) = rows[rows["status"] != "ok"].itertuples()
    assert pd.isna(failed.p_tnbc)
    assert "expected a DICOM image" in failed.reason or "does not decode" in failed.reason
    assert rows["synthetic"].all()
    verdict = trained.json("verdict.json")
    assert [c["estimate"] for c in verdict["checks"] if c["check"] == "coverage"] == [11 / 12] * 2
    assert (verdict["verdict"], verdict["synthetic"]) == ("fail", True)


def test_the_analysis_and_the_bundle_are_complete(trained):
    analysis, card = trained.json("analysis.json"), trained.json("model/bundle.json")
    assert (len(analysis["classifiers"]), len(analysis["delong"]), len(analysis["lasso"])) == (16, 24, 4)
    assert len(analysis["kruskal_wallis"]) == analysis["features"]["usable"] < analysis["features"]["measured"] == 138
    assert card["provenance"]["label_rules"] == ["planted"]
    assert sorted(path.name for path in (trained.outputs / "model").iterdir()) == [
        "bundle.json",
        "classifiers.safetensors",
        "known_input.json",
        "known_input.safetensors",
        "training_files.json",
    ]
    assert len(list((trained.outputs / "lesions" / "external").glob("*.mask.png"))) == 14


def test_identity_reaches_no_output_and_ids_no_aggregate(trained):
    assert not [path for path in trained.outputs.rglob("*.*") if IDENTITY.encode() in path.read_bytes()]
    for name in ("model/bundle.json", "verdict.json", "summary.md", "metrics.json", "report.html", "looks.json"):
        assert "synthetic-" not in (trained.outputs / name).read_text()
    assert "outputs" not in trained.run("git", "status", "--short")


def test_dvc_shows_metrics_and_plots(study):
    assert "external.auroc" in study.run("dvc", "metrics", "show")
    study.run("dvc", "plots", "show")
    assert "false_positive_rate" in (study.root / "dvc_plots" / "index.html").read_text()


def test_changes_rerun_only_what_they_affect(study, tmp_path):
    package, environment = copy_source(tmp_path / "source")
    edit_every_comment(package)
    assert study.repro(env=environment) == {"gate"}
    study.repro_here()
    study.set({"fusion.epochs": 3})
    assert study.repro_here() == set()

    study.policy.write_text("checks: [{check: auroc, at_least: 0.5}]")
    assert study.repro_here() == {"gate"}

    cases = pd.read_csv(study.data / "cases.csv", dtype=str)
    trained_on = cases[cases["site"] == "north"].head(1)
    shutil.copyfile(trained_on["file"].iloc[0], tmp_path / "renamed.dcm")
    added = trained_on.assign(case_id="new", patient_id="new", site="west", file=str(tmp_path / "renamed.dcm"))
    pd.concat([added, cases[:-1]]).to_csv(study.data / "cases.csv", index=False)
    assert study.repro_here() == {"split", "features@external", "predict", "gate"}
    assert "15 rows, 1 measured now, 1 failed" in study.log
    assert len(list((study.outputs / "lesions" / "external").glob("*.json"))) == 14
    assert {c["check"]: c["status"] for c in study.json("verdict.json")["checks"]}["leakage"] == "fail"

    (tmp_path / "renamed.dcm").write_text("replaced on the archive")
    assert study.repro_here() == {"split", "features@external", "predict", "gate"}
    assert "2 failed" in study.log


def test_an_archive_that_goes_away_fails_the_stage_and_no_case(study):
    manifest = study.outputs / "manifests" / "external.csv"
    manifest.write_text(manifest.read_text().replace("/archive/", "/unmounted/"))
    with pytest.raises(MachineError, match="changed or gone"):
        features.run(read_study().endpoints_of(TASK), "external")


def test_predict_on_a_table_gives_the_validated_predictions(study, mastos, tmp_path):
    cases = pd.read_csv(study.data / "cases.csv", dtype=str)
    cases[cases["site"] == "west"].to_csv(tmp_path / "new.csv", index=False)
    done = mastos("predict", TASK, tmp_path / "new.csv", "--model", study.outputs / "model", "--out", tmp_path / "out")
    assert done.code == 2
    assert "11 of 12 cases" in done.out
    served, judged = pd.read_csv(tmp_path / "out" / "predictions.csv"), study.table("predictions.csv").tail(12)
    pd.testing.assert_frame_equal(served.filter(like="p_"), judged.filter(like="p_").reset_index(drop=True))
    assert len(list((tmp_path / "out" / "overlays").glob("*.mask.png"))) == 14


def test_predict_on_files_with_a_mask_or_a_box(study, mastos, tmp_path):
    image, mask = sorted((study.data / "east").glob("*002*"))[::-1]
    command = ("predict", TASK, image, "--model", study.outputs / "model", "--out", tmp_path, "--overwrite")
    assert "--spacing-mm" in mastos(*command, "--mask", mask).err
    assert "a mask, a box or a seed point" in mastos(*command, "--spacing-mm", 0.3).err
    assert mastos(*command, "--box", "40,80,80,80", "--spacing-mm", 0.3).code == 0
    assert "one `mask` for each image" in mastos(*command, image, "--mask", mask).err
    assert "2 of 2 cases" in mastos(*command, image, *["--mask", mask] * 2, "--mpp", 300).out
    assert mastos(*command, "--mask", mask, "--mpp", 300).code == 0
    (row,) = pd.read_csv(tmp_path / "predictions.csv").itertuples()
    assert (row.case_id, row.status, row.synthetic, row.trained_on) == (image.stem, "ok", True, "file")


def test_the_cross_site_study_is_a_target_of_its_own(study):
    assert not (study.outputs / "cross_site").exists()
    study.set({"cross_site.cohorts": {"coast": ["south", "west"]}})
    assert study.repro_here("validation/dvc.yaml") == {"cross_site"}
    result = study.json("cross_site/results.json")
    assert result["patients"] == {"coast": 23, "east": 12, "north": 11, "all merged": 46}
    assert "all merged" in result["matrix"]
    assert "train on alone: east, north" in (study.outputs / "cross_site" / "report.html").read_text()
