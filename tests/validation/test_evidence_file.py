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
        ({"verdict": "pass"}, "follows from the checks"),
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

    same_cases, whole = classifier(80, site="B"), classifier(100, site="Whole")
    evidence = [
        on(1, sent(classifier(200, auroc=0.5, site="st. mary"))),
        on(2, sent(classifier(120, site="St Mary"))),
        on(3, sent(classifier(300, site="ST MARY").assign(label="benign"))),
        on(1, sent(same_cases)),
        on(3, sent(same_cases.assign(site="B, renamed"))),
        on(1, sent(whole)),
        on(2, sent(whole.assign(site=["East", "East", "West", "West"] * 25))),
        on(1, sent(classifier(90, site="Trained"), trained_on="site")),
        on(1, sent(classifier(70, site="Held")), "Held"),
    ]
    found = hospitals(evidence)
    assert {own.site.site for own in found if not own.not_pooled} == {"B, renamed", "st. mary", "Whole"}
    assert (found[0].site.site, pooled(evidence).patients) == ("st. mary", 380)
    table = said.table(evidence).set_index("site")
    assert (table["verdict"].iloc[0], "East, West together" in table.loc["East", "note"]) == ("fail", True)
    assert "left out under 10 rows" in table.loc["Whole", "note"]
    assert said.warning(evidence)[0].startswith("The validation at st. mary failed")
    assert "may flatter" not in " ".join(said.findings(evidence))
    unanswered = on(1, sent(classifier(60, site="Silent"), status="failed", p_benign=None, p_malignant=None))
    assert "leaves out Silent" in " ".join(said.findings([*evidence, unanswered]))


def test_no_two_figures_differ_by_one_patient(sent):
    checks = [{"check": "bias", "between": [-8, 8]} | by for by in ({}, {"by": "site"}, {"by": "ward"})]

    def groups_with_a_bias(*frames, ward):
        evidence = sent(list(frames), *checks, ward=ward)
        return evidence, {own.group for own in evidence.checks if own.check == "bias" and own.estimate is not None}

    evidence, groups = groups_with_a_bias(scorer(12, site="Main"), scorer(1, site="Annex"), ward="one")
    assert (groups, evidence.overall.estimate, evidence.sites[0].patients) == ({"Main"}, None, 12)
    assert groups_with_a_bias(scorer(40, site="Main"), ward=["one"] * 39 + ["two"])[1] == {"all", "Main"}
