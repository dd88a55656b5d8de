"""Folders of results and late truth, as users leave them."""

from pathlib import Path

import pandas as pd
import pytest

from mastos.core.bundle import open_bundle
from mastos.core.errors import InputError
from mastos.study.late_truth import OTHER_GRADE, Truth
from mastos.study.monitored import read_results
from mastos.study.user_cases import table_from_frame

RESULTS = pd.DataFrame({"case_id": ["007", "b", "c"], "patient_id": list("ppq"), "site": "A", "status": "ok"})
ER = Truth(("negative", "positive"), ("er",))


def joined(truth, results=RESULTS, **columns):
    return truth.joined(table_from_frame(pd.DataFrame(columns)), results)


def test_labels_find_their_cases_by_either_id():
    found, unmatched = joined(ER, case_id=[7, "C", "z", "b"], ER=["Positive", "negative", "negative", "n/a"])
    assert (found["label"].fillna("").tolist(), unmatched) == (["positive", "", "negative"], 1)
    assert joined(ER, patient_id=["p"], er=["negative"])[0]["label"].notna().tolist() == [True, True, False]
    grades = Truth(("grade_2", "grade_3"), ("label",), graded=True)
    found = joined(grades, case_id=["007", "b", "c"], grade=["III", "1", ""], label=["", "", "G2"])[0]
    assert found["label"].tolist() == ["grade_3", OTHER_GRADE, "grade_2"]


@pytest.mark.parametrize(
    ("columns", "said"),
    [
        ({"case_id": ["b"], "label": ["positive"]}, "a column `er`"),
        ({"case_id": ["b"], "er": ["maybe"]}, "negative or positive, found 'maybe'"),
        ({"case_id": ["b", "b"], "er": ["positive", "negative"]}, "one label for 'b'"),
        ({"case_id": ["c"], "er": ["positive"]}, "only one answered case"),
        ({"name": ["b"], "er": ["positive"]}, "a column `case_id`"),
    ],
)
def test_labels_that_could_mislead_are_refused(columns, said):
    with pytest.raises(InputError, match=said):
        joined(ER, pd.concat([RESULTS, RESULTS[2:]], ignore_index=True), **columns)


def test_a_first_releases_folders_take_readers_scores_in_every_way(tmp_path):
    bundle = open_bundle(Path(__file__).parents[1] / "stored" / "v1" / "ki67" / "model")
    rows = RESULTS.assign(
        score=[10.5, 20.5, 30.5], file_sha256=list("xyz"), model=bundle.id, reader_Ann=["12%", "", ""]
    )
    for name, own in (("jan", rows), ("feb", rows[:1].assign(case_id="again", reader_Ann=11))):
        (tmp_path / name).mkdir()
        own.to_csv(tmp_path / name / "predictions.csv", index=False)
    rows.assign(reader_Ann=[None, "15-20", None]).to_excel(tmp_path / "jan" / "predictions.xlsx", index=False)
    long = table_from_frame(pd.DataFrame({"case_id": "c", "reader": ["Ann", "Bo"], "score": [28, 33]}))
    folders, validation = [tmp_path / "jan", tmp_path / "feb"], pd.DataFrame({"file_sha256": ["other"]})
    cases, notes = read_results(folders, [long], bundle, Truth((), ()), validation)
    assert cases[["reader_ann", "reader_bo"]].astype(float).fillna(0).to_numpy().tolist() == [
        [11, 0],
        [17.5, 0],
        [28, 33],
    ]
    assert [note[:20] for note in notes] == ["Cases that repeat an", "The truth of 1 case "]
