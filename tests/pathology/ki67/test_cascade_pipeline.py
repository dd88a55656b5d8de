import re
from dataclasses import replace

import numpy as np
import pandas as pd
import shapely
import timm
from timm.models._hub import save_for_hf

from mastos.pathology.ki67.demo import SITES, write_cohort
from mastos.pathology.slides.outlines.qupath import read_geojson
from tests.support.cascade import BACKBONES, SWIN, TINY
from tests.support.shortcuts import shortcuts
from tests.support.studies import Study, stages_of


def test_from_marked_points_to_a_verdict_and_outlines(tmp_path, mastos, small_encoder):
    swin = timm.create_model(BACKBONES["knet"]["architecture"], **SWIN)
    save_for_hf(swin, tmp_path / "swin", model_args=SWIN, safe_serialization=True)
    backbones = {"knet": {"backbone": str(tmp_path / "swin")}, "scnet": {"backbone": str(small_encoder)}}
    cascade = {f"cascade.{name}": own | backbones.get(name, {}) for name, own in TINY.items()}
    study = Study.new(tmp_path / "trial", "ki67", external_sites=["west"], model="cascade", **cascade)
    write_cohort(study.data, 0, (replace(SITES[1], patients=2), replace(SITES[2], patients=3)))
    with shortcuts():
        assert study.stages(mastos, *stages_of("ki67")).code == 0

    analysis = study.json("analysis.json")
    held_out = analysis["networks"][1]
    assert (held_out["region"]["mdice"] > 0.7, held_out["classes"]["auc"] > 0.99, held_out["nuclei"]) == (
        True,
        True,
        None,
    )
    marks = {entry["of"]: entry for entry in analysis["marks"] if entry["cohort"] == "external"}
    assert min(marks["model"]["f1_positive"], marks["model"]["f1_negative"]) > 0.7
    assert "Each network of the cascade" in (study.outputs / "report.html").read_text()
    assert study.json("verdict.json")["verdict"] == "insufficient"
    assert not any(str(tmp_path) in path.read_text() for path in (study.outputs / "model").glob("*.json"))

    slide = study.data / "west" / "synthetic-west-002.tiff"
    assert mastos("predict", "ki67", slide, "--model", study.outputs / "model", "--out", tmp_path / "new").code == 0
    new = pd.read_csv(tmp_path / "new" / "predictions.csv").iloc[0]
    assert new["score"] == study.table("predictions.csv").set_index("case_id").loc[slide.stem, "score"]
    (found,) = (tmp_path / "new" / "overlays").glob("*.geojson")
    nuclei = [shape.geometry for shape in read_geojson(found).shapes if shape.is_detection]
    assert len(nuclei) == new["positive_cells"] + new["negative_cells"]
    assert 25 < np.median(shapely.area(nuclei)) * SITES[2].mpp ** 2 < 60

    study.set({"cascade.psvit.steps": 20})
    said = study.stages(mastos, "fingerprint", "train").out
    assert re.findall(r"(Kept|Trained) (\w+)", said) == [
        ("Kept", "knet"),
        ("Kept", "scnet"),
        ("Trained", "psvit"),
        ("Trained", "cascade"),
    ]
    ends = {curve["model"]: curve["steps"][-1] for curve in study.json("curves.json")["curves"]}
    assert (list(ends), ends["PS-ViT"]) == (["K-Net", "SCNet", "PS-ViT"], 20)
