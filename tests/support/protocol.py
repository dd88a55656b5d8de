"""What every task must do, whether it is Mastos's own or a plug-in's."""

import pickle
import pickletools
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import mastos
from mastos.core.weights import read_weights
from mastos.registry.serving import Served
from mastos.study.features import stored_inputs
from mastos.study.predictions import answer_columns
from mastos.study.study import read_study
from mastos.study.sync import default_section
from tests.support.bundles import holding_patients

_COMMON = {"case_id", "patient_id", "site", "label", "predicted", "flags", "status", "reason", "synthetic"}
_COMMON |= {"endpoint", "question", "model", "model_evidence", "trained_on", "prediction_set", "spans_cutoffs"}


def hold_to_the_protocol(study, scratch):
    """`study` has been through all of its stages."""
    endpoint = read_study(study.root).endpoint(study.task)
    task, results = endpoint.task, mastos.open_study(study.root)[study.task]
    model, judged = results.model, results.predictions.set_index("case_id")
    assert task.params_type(**default_section(task.name)) == task.params_type()
    assert {*task.feature_params, *task.table_params, *task.question_params} <= set(task.params_type.model_fields)
    _bundle_holds_no_pickle_and_no_patient(model.bundle, judged)

    development, external = (stored_inputs(task, endpoint, cohort) for cohort in ("development", "external"))
    assert set(judged.query("cohort == 'internal'").index) == set(development.rows["case_id"])
    _bundle_holds_no_patients_features(model, task.samples(development))
    extractor, row = pickle.loads(pickle.dumps(external.extractor)), external.entries[0].row
    assert extractor.key(row) == external.entries[0].key != extractor.key(row | {"file_sha256": "0" * 64})
    failed = [replace(entry, reason="damaged") for entry in external.entries]
    assert model.model.predict(replace(external, entries=failed, extractor=model.model.extractor)).values.empty

    # What ships is what was judged: in any order, in any company, and through the server.
    kept = [name for name in external.rows if name in ("case_id", "site", *task.path_columns, *task.input_columns)]
    cases = external.rows[kept + list(external.rows.filter(regex="^feature:"))]
    cases = cases.rename(columns=lambda name: name.removeprefix("feature:"))
    again, numbers = model.predict(cases[::-1]).set_index("case_id"), answer_columns(judged, task)
    assert set(again) <= {*_COMMON, *numbers, *task.writes, "file_sha256"}
    alone = Served(model.bundle.folder, "").predict(cases[cases["case_id"] == row["case_id"]]).set_index("case_id")
    for table in (again, alone):
        expected = judged.loc[table.index]
        assert table["status"].tolist() == expected["status"].tolist()
        given = table[numbers].astype(float).to_numpy()
        assert given == pytest.approx(expected[numbers].to_numpy(), abs=task.tolerance, nan_ok=True)
    if task.classifies:
        assert judged.query("status == 'ok'").filter(regex="^p_").sum(axis=1).to_numpy() == pytest.approx(1)

    if "file" in cases:
        (broken := scratch / f"broken{cases['file'].iloc[0][cases['file'].iloc[0].rindex('.') :]}").write_text("none")
        mixed = model.predict(pd.concat([cases[:1].assign(case_id="broken", file=str(broken)), cases[:1]]))
        assert (mixed["status"].tolist(), np.isnan(mixed[numbers[0]][0])) == (["failed", "ok"], True)
        assert str(scratch) not in mixed["reason"][0]
    assert len(model.predict(model.model.input_example().dropna(axis=1))) == 1
    assert "<script>" not in task.report_section("<script>", study.json("analysis.json"))


def _bundle_holds_no_pickle_and_no_patient(bundle, judged):
    for path in bundle.folder.iterdir():
        content = path.read_bytes()
        with pytest.raises((ValueError, UnicodeDecodeError)):
            list(pickletools.genops(content))
        names = zipfile.ZipFile(path).namelist() if zipfile.is_zipfile(path) else []
        assert not [name for name in names if name.endswith(".pkl")]
        assert not [case for case in judged.index if case.encode() in content]


def _bundle_holds_no_patients_features(model, samples):
    assert not [own.what for own in model.model.contents() if own.of_single_patients]
    for path in model.bundle.folder.glob("*.safetensors") if samples.size else ():
        for rows in (samples, samples.groupby(level=0).mean()):
            assert not holding_patients(read_weights(path), rows), path.name
