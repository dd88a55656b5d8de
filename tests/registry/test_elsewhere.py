"""A champion goes to other hospitals, and their evidence comes back."""

import json
import shutil
import socket

import numpy as np
import pandas as pd
import pytest

import mastos as api
from mastos.mammography.model import LesionModel
from mastos.study.kit import write_kit
from mastos.validation.policy import read_policy
from tests.support.shortcuts import shortcuts
from tests.support.studies import TABLE_STUDY, TASK, Study, write_feature_cohort

FEATURES = ["Strong", "weak", "n1", "n2", "n3"]


def cases_at(site, signal=1.0, count=120):
    random, positive = np.random.default_rng(list(site.encode())), np.arange(count) % 2
    rows = pd.DataFrame(random.normal(size=(count, 5)), columns=FEATURES)
    # Both classes move to the middle, so that they stay familiar to the model.
    rows[["Strong", "weak"]] += np.outer(0.5 + signal * (positive - 0.5), [4, 1.9])
    ids = [f"PRIVATE-{site}-{number}" for number in range(count)]
    return rows.assign(case_id=ids, patient_id=ids, site=site, label=np.where(positive, "malignant", "benign"))


@pytest.fixture(scope="module")
def exported(crowned, tmp_path_factory):
    """A study that has sent its champion out, and the kit."""
    folder = tmp_path_factory.mktemp("exported")
    study = crowned.copy(folder / "trial")
    study.policy.write_text("# SECRET\nchecks: [{check: auroc, at_least: 0.7}, {check: auroc_drop, at_most: 0.1}]")
    with shortcuts():
        assert "lacks auroc_drop" in str(api.export(TASK, out=folder / "kit", study=study.root))
    return study, folder / "kit"


@pytest.fixture
def kit(exported, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(exported[1], tmp_path / "kit")


def test_a_hospital_gets_the_figures_of_evaluate_without_a_study_a_program_or_a_network(
    exported, kit, mastos, monkeypatch
):
    assert not [file for file in kit.rglob("*.*") if b"SECRET" in file.read_bytes()]
    rows = cases_at("D", signal=0.5)
    rows.loc[:11, "label"] = ""
    assert set(pd.read_csv(kit / "cases.csv")) == {*rows, "exclude_reason"}
    rows.to_csv("cases.csv", index=False, sep=";", decimal=",")
    shutil.make_archive("sent", "zip", ".", "kit")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        patch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection"))
        said = mastos("validate", "sent.zip", "cases.csv", "--out", "results")
    assert (said.code, "12 rows are left out" in said.out) == (0, True)

    model = api.load_model(f"models:/trial-{TASK}@champion", study=exported[0].root)
    expected = api.evaluate(model.predict(rows[12:]), kit / "policy.yaml").checks.iloc[0]
    text = (kit.parent / "results" / "evidence.json").read_text()
    sent = json.loads(text)
    assert 0.85 < expected["estimate"] < 0.99
    for figure in (sent["overall"], sent["sites"][0], sent["checks"][0]):
        assert [figure[name] for name in ("estimate", "low", "high")] == expected[["estimate", "low", "high"]].tolist()
    assert (sent["model"], sent["rows_left_out"], sent["patients_by_class"]["benign"]) == (model.bundle.id, 12, 54)
    assert "PRIVATE" not in text
    assert "cases.csv" not in text


def test_grades_are_read_as_in_training(tmp_path):
    study = Study.new(tmp_path / "trial", **TABLE_STUDY | {"classes": ["grade_1_2", "grade_3"]}, external_sites=["B"])
    write_feature_cohort(study.data, {"A": 40, "B": 4})
    pd.read_csv(path := study.data / "cases.csv").replace({"benign": "II", "malignant": "III"}).to_csv(
        path, index=False
    )
    with shortcuts():
        study.build()
        policy = read_policy(study.policy)
        write_kit(tmp_path / "kit", api.load_model(study.outputs / "model"), policy, "trial", "1", None)
        rows = cases_at("D", count=40).drop(columns="label")
        for column, grades in (
            ("label", ["1", "G3", "II", "3"]),
            ("Grade", ["I", "III", "2", "3"]),
            ("nottingham_total", [4, 9, 7, 8]),
        ):
            found = api.validate(tmp_path / "kit", rows.assign(**{column: grades * 10}), out=tmp_path / column)
            sent = json.loads(found.evidence.read_text())
            assert sent["patients_by_class"] == {"grade_1_2": 20, "grade_3": 20}
            assert sent["overall"]["estimate"] > 0.9


def test_the_models_own_sites_and_files_are_no_evidence(exported, kit):
    data = exported[0].data
    own = pd.read_csv(data / "cases.csv").merge(pd.read_csv(data / "features.csv")).query("site == 'A'")
    leaked = api.validate(kit, own.assign(site="Elsewhere", patient_id=range(60), case_id=range(60)), out="files")
    assert (leaked.verdict, leaked.checks.query("status == 'fail'")["check"].tolist()) == ("fail", ["leakage"])
    assert json.loads(leaked.evidence.read_text())["sites"][0]["trained_on"] == "file"
    local = api.validate(kit, cases_at("a."), out="site")
    assert (local.verdict, local.record["evidence"]) == ("insufficient", "local")


def test_a_faulty_table_is_refused_whole_before_anything_is_predicted(kit, mastos):
    rows = cases_at("D")
    rows.loc[3, "patient_id"], rows.loc[5, "site"], rows["weak"] = "", "d", ["high", *rows["weak"][1:]]
    for table, causes in [
        (rows, ["row 5, column patient_id", "one spelling", "row 2, column weak"]),
        (rows.replace("benign", "equivocal"), ["found 'equivocal'", "column patient_id", "column weak"]),
        (cases_at("D").drop(columns="label"), ["a column `label`"]),
        (cases_at("D").drop(columns="site"), ["a column `site`"]),
        (pd.read_csv(kit / "cases.csv"), ["Fill in the table"]),
    ]:
        table.to_csv("cases.csv", index=False)
        said = mastos("validate", kit, "cases.csv", "--out", "results")
        assert said.code == 2
        assert all(cause in said.err for cause in causes), said.err
    assert not (kit.parent / "results").exists()
    with pytest.raises(api.InputError, match="a folder, found a file"):
        api.validate(kit, cases_at("D"), out="cases.csv")


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("policy.yaml", "0.7", "0.5", "the policy that was exported"),
        ("model/bundle.json", '"description": "', '"description": "Better. ', "which was exported, found another"),
        ("model/known_input.json", "{", "{ ", "Ask its sender"),
        ("kit.json", '"format_version": 1', '"format_version": 2', "Upgrade Mastos"),
    ],
)
def test_a_changed_kit_is_refused(kit, file, old, new, cause):
    (kit / file).write_text((kit / file).read_text().replace(old, new, 1))
    with pytest.raises(api.InputError, match=cause):
        api.validate(kit, cases_at("D"), out="results")


def test_evidence_is_pooled_once_with_failures_first_and_moves_no_champion(exported, kit, work_in_copy_of, mastos):
    signals = {"D": 0.5, "<b>E</b>": 0.4, "F": 0, "C": 0.5}
    files = [
        api.validate(kit, cases_at(site, signal), out=kit.parent / str(number)).evidence
        for number, (site, signal) in enumerate(signals.items())
    ]
    study = work_in_copy_of(exported[0])
    assert mastos("evidence", "add", TASK, files[0], kit / "kit.json").code == 2
    assert len(api.add_evidence(TASK, [files[0], files[0].parent]).added) == 1
    said = mastos("evidence", "add", TASK, *files)
    assert (said.code, "counts it once" in said.out, "Files added: 3" in said.out) == (0, True, True)

    table = api.add_evidence(TASK, files).table.set_index("site")
    assert table.index.tolist() == ["F", "<b>E</b>", "C", "D", "pooled over sites", "the next hospital"]
    assert "own held-out sites" in table.loc["C", "note"]
    assert table.loc["pooled over sites", "patients"] == 360
    history = mastos("history", TASK).out
    assert history.startswith("The validation at F failed")
    assert (history.count("evidence: "), "At the next hospital, expect an AUROC" in history) == (4, True)
    assert history.endswith("the champion is version 1.\n")
    page = (study.outputs / "elsewhere.html").read_text()
    assert ("&lt;b&gt;E" in page, "<b>E" in page) == (True, False)

    # The evidence is about the first model alone.
    study.policy.write_text("checks: [{check: auroc, at_least: 0.75}]")
    assert mastos("promote").code == 0
    assert "at other hospitals" not in mastos("history", TASK).out
    said = mastos("evidence", "add", TASK, files[0])
    assert (said.code, "another model" in said.err, "--version 1" in said.err) == (2, True, True)
    assert api.add_evidence(TASK, files[0], version=1).repeated == [files[0]]
    assert not (study.outputs / "elsewhere.html").exists()
    assert mastos("rollback", TASK).code == 0
    assert (study.outputs / "elsewhere.html").read_text() == page


def test_the_studys_held_out_files_are_not_pooled_under_another_name(exported, kit, work_in_copy_of):
    data = exported[0].data
    own = pd.read_csv(data / "cases.csv").merge(pd.read_csv(data / "features.csv")).query("site == 'C'")
    file = api.validate(kit, own.assign(site="The clinic"), out=kit.parent / "results").evidence
    work_in_copy_of(exported[0])
    assert "own held-out sites" in api.add_evidence(TASK, file).table["note"].item()


def test_evidence_by_a_policy_that_was_never_sent_is_refused(crowned, kit, work_in_copy_of):
    file = api.validate(kit, cases_at("D"), out=kit.parent / "results").evidence
    work_in_copy_of(crowned).policy.write_text("checks: [{check: auroc, at_least: 0.8}]")
    with pytest.raises(api.InputError, match="another policy"):
        api.add_evidence(TASK, file)


def test_patients_values_leave_only_by_consent_and_no_kit_is_replaced(study, mastos, monkeypatch):
    monkeypatch.setattr(LesionModel, "contents", lambda _: [api.Holding("Support vectors.", of_single_patients=True)])
    said = mastos("export", TASK, "--out", "kit.zip")
    assert (said.code, "Support vectors." in said.err, (study.root / "kit.zip").exists()) == (2, True, False)
    assert mastos("export", TASK, "--out", "kit.zip", "--include-patient-values").code == 0
    assert "kit.zip" not in study.run("git", "status", "--short")
    assert "values of single training patients" in mastos("history", TASK).out
    assert "one that exists" in mastos("export", TASK, "--out", "kit.zip", "--include-patient-values").err
