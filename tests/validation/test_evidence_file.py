"""What goes back from another hospital, and which of it is pooled."""

import datetime
import json
from types import SimpleNamespace

import pandas as pd
import pytest

from mastos.core.bundle import Question
from mastos.core.errors import InputError
from mastos.report import elsewhere as said
from mastos.validation.elsewhere import Evidence, hospitals, pooled
from mastos.validation.evidence_file import evidence_of, read_evidence, write_evidence
from mastos.validation.policy import Policy
from mastos.validation.predictions import read_predictions
from mastos.validation.verdict import decide
from tests.support.tables import classifier, scorer, three_classes

CARD = SimpleNamespace(name="er", question=Question(title="ER", label="er", rules=()), classes=())
AUROC = {"check": "auroc", "at_least": 0.7}


@pytest.fixture
def sent(harness):
    def of(frame, *checks, **marks):
        frame = pd.concat(frame) if isinstance(frame, list) else frame
        frame = frame.assign(**{"trained_on": "", "file_sha256": frame["case_id"].str.replace(" ", "")} | marks)
        table, policy = read_predictions(harness.write(frame)), Policy.model_validate({"checks": checks or [AUROC]})
        return evidence_of(table, decide(table, policy), SimpleNamespace(id="0" * 16, card=CARD), policy.sha256, 3)

    return of


def test_a_small_class_loses_its_count_and_its_rates_and_so_does_the_count_that_would_give_it_away(sent):
    rates = ({"check": name, "at_least": 0.5} for name in ("sensitivity", "balanced_accuracy"))
    evidence = sent(classifier(64, share=7 / 64), AUROC, *rates)
    assert (evidence.overall.patients, evidence.patients_by_class) == (64, {"benign": None, "malignant": None})
    shown = {(own.check, own.subject) for own in evidence.checks if own.estimate is not None}
    assert shown == {("auroc", None), ("coverage", None)}
    assert (evidence.rows_left_out, evidence.verdict) == (None, "insufficient")
    assert "It has too few patients of the class malignant." in said.reasons(Evidence(evidence))

    assert sent(classifier(64, share=2 / 64)).overall.estimate is None
    evidence = sent(three_classes([3, 20, 40]), {"check": "sensitivity", "at_least": 0.5})
    assert evidence.patients_by_class == {"x": None, "y": None, "z": 40}
    assert {own.subject for own in evidence.checks if own.estimate is not None} == {"z", None}
    assert sent(three_classes([6, 7, 40])).patients_by_class == {"x": None, "y": None, "z": 40}


def test_small_sites_and_groups_and_all_readers_go_unnamed(sent):
    frame = [scorer(50, site="Large"), scorer(6, offset=30, site="SECRET clinic")]
    frame = pd.concat(frame).rename(columns={"reader_a": "reader_SECRET"})
    by = ({"check": "bias", "by": column, "between": [-8, 8]} for column in ("site", "ward"))
    evidence = sent(frame, *by, ward=["common"] * 50 + ["SECRET ward"] * 6, note="SECRET")
    assert "secret" not in evidence.model_dump_json().lower()
    assert (evidence.verdict, evidence.has_small_sites, evidence.overall.patients) == ("fail", True, None)
    assert {own.subject for own in evidence.checks if own.check == "bias"} == {"reader 1", "reader 2"}
    assert "suppressed as a small cell" in said.warning([Evidence(evidence)])[0]


def test_the_file_may_be_saved_again_but_not_edited(sent, tmp_path):
    write_evidence(path := tmp_path / "evidence.json", evidence := sent(classifier(200, auroc=0.55)))
    stored = json.loads(path.read_text())
    path.write_text(json.dumps(stored, indent=4, sort_keys=True), encoding="utf-8-sig", newline="\r\n")
    assert read_evidence(path) == evidence
    for change, cause in [
        ({"verdict": "pass"}, "does not follow from the checks"),
        ({"overall": stored["overall"] | {"estimate": 0.9}}, "changed since"),
        ({"format_version": 2}, "Upgrade Mastos"),
        ({"sites": "none"}, "a valid `sites`"),
    ]:
        path.write_text(json.dumps(stored | change))
        with pytest.raises(InputError, match=cause):
            read_evidence(path)


def test_each_independent_hospital_is_pooled_once_and_a_failure_stays_first(sent):
    def on(day, evidence, *held_out):
        return Evidence(evidence.model_copy(update={"date": datetime.date(2027, 1, day)}), held_out)

    same_cases = classifier(80, site="B")
    evidence = [
        on(2, sent(classifier(120, site="St Mary"))),
        on(1, sent(classifier(200, auroc=0.5, site="st. mary"))),
        on(1, sent(same_cases)),
        on(3, sent(same_cases.assign(site="B, renamed"))),
        on(1, sent(classifier(90, site="Trained"), trained_on="site")),
        on(1, sent(classifier(70, site="Held")), "Held"),
    ]
    found = hospitals(evidence)
    assert [own.site.site for own in found if not own.not_pooled] == ["B, renamed", "St Mary"]
    assert (found[0].site.site, pooled(evidence).patients) == ("st. mary", 200)
    assert said.table(evidence)["verdict"][0] == "fail"
    assert said.warning(evidence)[0].startswith("The validation at st. mary failed")
