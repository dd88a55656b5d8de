import json
import shutil

import numpy as np
import pandas as pd

from tests.support.images import dicom, save, save_dicom


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_cbis_ddsm(reference, tmp_path, mastos):
    folder = reference / "mammograms" / "cbis_ddsm"
    assert mastos("import", "cbis-ddsm", folder, "--spacing-mm", 0.2, "--out", tmp_path / "cases.csv").code == 0
    rows = read(tmp_path / "cases.csv")
    assert ((rows["box_x"] != "").sum(), rows["file"].nunique(), rows["patient_id"].nunique()) == (1696, 1592, 892)
    (first,) = rows[rows["file"].str.endswith("00016_LEFT_CC.jpg")].itertuples()
    assert (first.case_id, first.patient_id, first.site, first.label) == (
        "P_00016_LEFT",
        "P_00016",
        "cbis_test",
        "malignant",
    )
    assert rows["exclude_reason"].str.contains("in one image").any()
    assert (rows[rows["exclude_reason"] == ""].groupby("case_id")["label"].nunique() == 1).all()


def test_cmmd_gives_each_breast_its_own_images_and_leaves_the_answer_behind(reference, tmp_path, mastos):
    folder = reference / "tables" / "cmmd"
    shutil.copyfile(folder / "metadata.csv", tmp_path / "metadata.csv")
    series = read(folder / "metadata.csv").set_index("Subject ID")["File Location"]["D2-0674"].replace("\\", "/")
    (tmp_path / series).mkdir(parents=True)
    for name, side in (("1-1", "R"), ("1-2", "L"), ("1-3", "L")):
        save_dicom(tmp_path / series / f"{name}.dcm", dicom(np.eye(4), ImageLaterality=side))
    workbook, out = folder / "CMMD_clinicaldata_revision.xlsx", tmp_path / "cases.csv"
    assert mastos("import", "cmmd", workbook, "--metadata", tmp_path / "metadata.csv", "--out", out).code == 0
    rows = read(out)
    counts = rows[rows["exclude_reason"] == ""].drop_duplicates("case_id")["label"].value_counts().to_dict()
    assert counts == {"luminal_b": 376, "luminal_a": 152, "her2_enriched": 135, "tnbc": 86}
    assert [file[-7:] for file in rows["file"][rows["case_id"] == "D2-0674_L"]] == ["1-2.dcm", "1-3.dcm"]
    assert not {"abnormality", "classification"} & set(rows)


def test_coco_boxes_join_a_case_table_and_never_replace_one(tmp_path, mastos):
    coco = {
        "images": [{"id": n, "file_name": f"images/{n}.png"} for n in (1, 2, 3)],
        "categories": [{"id": 0, "name": "Calcification"}],
        "annotations": [{"image_id": n, "category_id": 0, "bbox": [n, 20, 30, 40]} for n in (1, 3)],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    (tmp_path / "who.csv").write_text("file,patient_id,label\n1.png,007,benign\n2.png,008,benign\n")
    command = ("import", "coco", tmp_path / "coco.json", "--cases", tmp_path / "who.csv", "--site", "A")
    assert mastos(*command, "--out", tmp_path / "cases.csv").code == 0
    rows = read(tmp_path / "cases.csv")
    assert rows["exclude_reason"].tolist() == ["", "no box", "not in the case table"]
    wanted = ["patient_id", "site", "file", "lesion_type", "box_x", "box_height"]
    assert rows.loc[0, wanted].tolist() == ["007", "A", "images/1.png", "calcification", "1.0", "40.0"]
    assert mastos(*command, "--out", tmp_path / "cases.csv").code == 2


def test_coco_keeps_a_tables_own_scale_and_only_the_lesions(tmp_path, mastos):
    coco = {
        "images": [{"id": n, "file_name": f"p{n}/CC.png", "width": 8, "height": 8} for n in (1, 2)],
        "categories": [{"id": 1, "name": "non-calcified mass"}, {"id": 2, "name": "nipple"}],
        "annotations": [{"image_id": n, "category_id": k, "bbox": [k, 1, 5, 5]} for n in (1, 2) for k in (1, 2)],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    (tmp_path / "who.csv").write_text("file,patient_id,spacing_mm,exclude_reason\np1/CC.png,1,0.07,no\np2/CC.png,2,,\n")
    command = ["import", "coco", tmp_path / "coco.json", "--cases", tmp_path / "who.csv", "--spacing-mm", 0.2]
    assert "--category" in mastos(*command, "--out", tmp_path / "cases.csv").err
    command += ["--category", "non-calcified mass"]
    assert mastos(*command, "--out", tmp_path / "cases.csv").code == 0
    rows = read(tmp_path / "cases.csv")[["case_id", "spacing_mm", "lesion_type", "exclude_reason"]]
    assert rows.to_numpy().tolist() == [["p1/CC.png", "0.07", "mass", ""], ["p2/CC.png", "0.2", "mass", ""]]
    (tmp_path / "p1").mkdir()
    save(tmp_path / "p1" / "CC.png", np.zeros((16, 16), np.uint8))
    assert "expected 8 × 8 px, found 16 × 16 px" in mastos(*command, "--out", tmp_path / "again.csv").err
