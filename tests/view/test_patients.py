"""One page a patient, from synthetic results."""

import shutil

import numpy as np
import pandas as pd
import pytest

import mastos as api
from mastos.view.patients.sides import side_columns, side_of
from tests.support.bundles import V1
from tests.support.images import dicom, mass, save_dicom
from tests.support.nuclei import planted
from tests.support.slides import write_svs
from tests.support.viewer import Tab, text_of

HOSTILE = "=<img src=x>/.."
SUBTYPES = ("luminal_a", "luminal_b", "her2_enriched", "tnbc")
HEADER = "patient_id,site,side,er,pr,her2,ki67\n"


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for name, share in (("low", 0.06), ("high", 0.5)):
        write_svs(folder / f"{name}.svs", planted(100, 100, share=share)[0])
    save_dicom(folder / "right.dcm", dicom(np.rint(mass()[0] * 4095), ImageLaterality="R"))
    return folder


def ki67(images, out, **columns):
    table = pd.DataFrame(columns)
    api.load_model("deconvolution").predict(table.assign(file=[f"{images / n}.svs" for n in table["file"]]), out=out)
    return out


def he(out, calls, **columns):
    """Results whose calls are planted in the table."""
    table = pd.DataFrame(columns).assign(file=str(V1 / "slide_subtype" / "synthetic.h5"))
    api.load_model(V1 / "slide_subtype" / "model").predict(table, out=out, mpp=0.5)
    answers = pd.read_csv(out / "predictions.csv", dtype=str)
    answers = answers.loc[:, ~answers.columns.str.startswith("p_")].assign(predicted=calls, prediction_set=calls)
    chances = {f"p_{name}": np.where(np.equal(calls, name), 0.7, 0.1) for name in SUBTYPES}
    answers.assign(**chances).to_csv(out / "predictions.csv", index=False)
    return out


def page(out, row):
    return text_of((out / row["page"]).read_text())


def test_a_signed_score_decides_the_subtype_and_every_disagreement_is_named(images, tmp_path):
    ids = {"case_id": list("abc"), "patient_id": list("abc"), "site": "north"}
    folders = [ki67(images, tmp_path / "ki67", file=["high", "low", "high"], **ids)]
    folders.append(he(tmp_path / "he", ["luminal_a", "luminal_a", "luminal_a"], **ids))
    signed = Tab(folders[0]).sign(comment="Brisk.").now["signed"]["result"]
    rows = "a,North,,90%,80%,2+,10%,not amplified\nb,North,,pos,pos,1+,,\nz,North,,neg,neg,0,,\n"
    (receptors := tmp_path / "receptors.csv").write_text(HEADER.replace("\n", ",her2_ish\n") + rows)
    a, b, c = api.patients(folders, out=(out := tmp_path / "pages"), receptors=receptors).to_dict("records")

    assert (a["surrogate_subtype"], a["signed"], a["results"]) == ("luminal_b", 1, 2)
    assert a["disagreements"] == (
        "The subtype: luminal_b by the receptors; luminal_a by the model on H&E slides. "
        f"Ki67, at the cut-off of 14%: {signed} by the score that Test signed; 10% by the laboratory."
    )
    for said in (
        f"the signed Ki67 of {signed}",
        "Signed by Test on",
        "HER2 negative (by ISH; IHC 2+)",
        "Brisk.",
        "probability 0.70",
        "Not signed",
    ):
        assert said in page(out, a)
    # So few cells are flagged, and a flagged score that nobody signed settles nothing.
    assert (b["surrogate_subtype"], b["disagreements"]) == ("", "")
    assert "Ki-67 is flagged, and not signed" in page(out, b)
    assert "under 14% by the model on H&E slides, which calls it luminal_a" in c["disagreements"]

    Tab(folders[0]).do("add", x=3, y=3, positive=True)
    Tab(folders[0], "Test", aided=False, case=1).sign(score=50)
    Tab(folders[0], "Blind", aided=False, case=1).sign(score=13.99)
    a, b, _ = api.patients(folders, out=out, receptors=receptors).to_dict("records")
    assert (a["signed"], a["surrogate_subtype"], b["surrogate_subtype"]) == (0, "luminal_a", "luminal_a")
    assert ("It has changed since Test signed it" in page(out, a), "Ki67 of 13.99%" in page(out, b)) == (True, True)


def test_no_other_sites_patient_and_no_other_breast_is_joined(images, tmp_path, mastos):
    sites = {"site": ["north", "south", "Unknown", "north", "north"], "patient_id": ["1", "1", "1", "01", "NA"]}
    first = ki67(images, tmp_path / "ki67", case_id=["a", "b", "c", "d", "1"], file="high", side="Left", **sites)
    second = he(
        tmp_path / "he", ["tnbc"] * 3, case_id=["1_R", "x", "y"], patient_id="1", site=["north", "north", "Unknown"]
    )
    box = {"box_x": 75, "box_y": 65, "box_width": 90, "box_height": 70, "file": str(images / "right.dcm")}
    lesions = pd.DataFrame({"case_id": ["m", "n"], "patient_id": "1", "site": "north", "side": ["", "L"]} | box)
    api.load_model(V1 / "mammo_grade" / "model").predict(lesions, out=(third := tmp_path / "mammograms"))
    (receptors := tmp_path / "receptors.csv").write_text(HEADER + "1,north,right,neg,neg,0,60%\n")

    table = api.patients([first, second, third, first], out=tmp_path / "pages", receptors=receptors)
    assert table[["site", "patient", "side", "results", "surrogate_subtype"]].to_numpy().tolist() == [
        ["", "1", "left", 1, ""],
        ["", "1", "", 1, ""],
        ["north", "01", "left", 1, ""],
        ["north", "1", "left", 1, ""],
        ["north", "1", "left and right", 1, ""],
        ["north", "1", "right", 2, "tnbc"],
        ["north", "1", "", 1, ""],
        ["north", "1", "left", 1, ""],
        ["south", "1", "left", 1, ""],
    ]
    assert table["page"].nunique() == 6
    assert "under the ID 01 are not joined to these, as the ID is spelt otherwise" in table["notes"][3]
    assert "south" not in page(tmp_path / "pages", table.iloc[3])

    said = mastos("patients", first, second, "--out", tmp_path / "pages", "--site", "east").out
    assert ("5 patients" in said, len(list((tmp_path / "pages" / "patients").iterdir()))) == (True, 5)


@pytest.mark.parametrize(
    ("columns", "patient", "case", "side"),
    [
        ({"leftright": "R"}, "p", "p_L", "right"),
        ({"seite": "left breast", "view": "CC"}, "p", "a", "left"),
        ({"side": "bilateral"}, "p", "a", "bilateral"),
        ({"side": "unknown"}, "P1", "P1_RCC", "right"),
        ({}, "P_00016", "P_00016_LEFT_CC", "left"),
        ({}, "R-012", "Ki67_R-012", ""),
        ({}, "R012", "R-012", ""),
    ],
)
def test_where_a_side_is_read_from(columns, patient, case, side):
    row = pd.DataFrame([{"case_id": case} | columns])
    assert side_of(row[side_columns(row)].iloc[0], case, patient) == side


def test_results_without_a_side_are_compared_only_on_condition(images, tmp_path):
    ids = {"patient_id": [HOSTILE], "site": HOSTILE, "case_id": HOSTILE}
    folders = [
        ki67(images, tmp_path / "ki67", file="high", laterality="l", **ids),
        he(tmp_path / "he", ["luminal_a"], **ids),
    ]
    table = api.patients(folders, out=(out := tmp_path / "pages"))
    assert (table["side"].tolist(), set(table["disagreements"])) == (["left", ""], {""})
    assert "If the results without a side are of the same breast" in page(out, table.iloc[0])
    assert not any("<img" in path.read_text() for path in out.rglob("*.html"))
    assert (out / "patients.csv").read_text().splitlines()[1].startswith("'=")


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("patient_id,er,pr,her2\na,pos,pos,0\n", "give --site"),
        ("patient_id,hospital,er,pr,her2\na,north,pos,pos,0\na,south,neg,neg,0\n", "several values of `hospital`"),
        (HEADER + "a,north,both,pos,pos,0,5\n", "row 2, column side: expected left or right"),
        (HEADER + "a,south,,pos,pos,0,5\n", "receptor results of these patients"),
        (HEADER + "a,north,,pos,pos,0,5\n", "a file from elsewhere"),
    ],
)
def test_bad_input_writes_nothing(images, tmp_path, mastos, table, said):
    results = ki67(images, tmp_path / "ki67", case_id=["a"], patient_id="a", site="north", file="low")
    (tmp_path / "pages").mkdir()
    shutil.copy(results / "overlays" / "index.html", tmp_path / "pages")
    (tmp_path / "receptors.csv").write_text(table)
    done = mastos("patients", results, "--out", tmp_path / "pages", "--receptors", tmp_path / "receptors.csv")
    assert (done.code, said in done.err, len(list((tmp_path / "pages").iterdir()))) == (2, True, 1)
    assert not (results / "reviews").exists()
