"""Planted changes, from tables to the outcome."""

import numpy as np
import pandas as pd

from mastos.validation.monitoring.cases import FOLDER, Cases
from mastos.validation.monitoring.outcome import watch
from mastos.validation.policy import Policy
from tests.support.tables import classifier, scorer

AUROC = Policy.model_validate({"checks": [{"check": "auroc", "at_least": 0.7}]})
ICC = Policy.model_validate({"checks": [{"check": "icc", "at_least": 0.8}]})


def outcome(validation, folders, policy=AUROC):
    results = pd.concat([pd.concat(parts).assign(**{FOLDER: n}) for n, parts in enumerate(folders, 1)])
    validation = pd.concat(validation)
    validation = validation.assign(cohort=validation.get("cohort", "external"))
    classes = ("benign", "malignant") if "label" in validation else ()
    return watch(Cases.of(validation, results, classes, len(folders)), policy)


def alarms(found, *kinds):
    return {(t.stream.name, t.group.site) for t in found.changed if not kinds or t.stream.kind in kinds}


def placed(rows, centre, seed):
    places = np.random.default_rng(seed).normal(centre, size=(len(rows), 3))
    return rows.assign(**{f"component:{n + 1}": own for n, own in enumerate(places.T)})


def test_a_fall_at_one_site_asks_for_a_validation_and_one_at_all_for_a_rollback():
    validation, sites = [classifier(120, 0.9, site) for site in "AB"], "AB"
    quiet = [[classifier(50, 0.9, site, seed) for site in sites] for seed in (1, 2)]
    assert outcome(validation, quiet).action == "none"
    one = [[classifier(50, 0.9, "A", seed), classifier(50, 0.55, "B", seed)] for seed in (3, 4, 5)]
    found = outcome(validation, quiet + one)
    assert (found.action, found.worse_at) == ("validate", ["B"])
    (change,) = (track.change for track in found.changed if track.stream.name == "auroc")
    assert (change.began, outcome(validation, (quiet + one)[: found.first_alarm]).first_alarm) == (3, found.first_alarm)
    both = [[classifier(50, 0.6, site, seed) for site in sites] for seed in (3, 4, 5)]
    assert outcome(validation, quiet + both).action == "roll back"


def test_each_site_is_compared_with_its_own_patients_and_a_new_one_with_all():
    validation = [placed(classifier(80, site=site), centre, centre) for site, centre in (("St. Mary's", 0), ("B", 3))]
    validation = [rows.assign(cohort="external") for rows in validation]
    validation.append(placed(classifier(80, site="home"), 6, 6).assign(cohort="internal"))

    def later(site, centre):
        return placed(classifier(60, site=site, seed=1), centre, 10 + centre).drop(columns="label")

    known = [later("st marys", 0), later("home", 6)]
    assert outcome(validation, [known]).first_alarm is None
    found = outcome(validation, [known, [later("new", -2)]])
    assert (alarms(found), found.first_alarm, found.action) == ({("input", "new")}, 2, "validate")


def test_failures_withheld_cases_and_the_mix_are_seen_without_labels():
    def later(**changes):
        rows = classifier(200, seed=1, share=changes.pop("share", 0.5)).drop(columns="label").assign(status="ok")
        for status, count in changes.items():
            rows.loc[rows.index[:: 200 // count], ["status", "p_benign", "p_malignant"]] = status, np.nan, np.nan
        return outcome([classifier(200)], [[rows]])

    assert alarms(later(failed=2)) == set()
    assert alarms(later(failed=20)) == {("failed", "A")}
    assert alarms(later(withheld=20)) == {("withheld", "A")}
    assert alarms(later(share=0.1)) == {("called.malignant", "A")}


def test_a_patients_many_cases_count_once():
    wrong = classifier(40, 0.05, seed=1).assign(patient_id=["x", "y"] * 20)
    assert outcome([classifier(100)], [[wrong, classifier(20, seed=2)]]).first_alarm is None


def test_a_scorer_is_held_against_whichever_readers_there_are():
    def later(**changes):
        rows = [scorer(60, seed=seed, **changes) for seed in (1, 2, 3)]
        return outcome([scorer(150)], [[own.drop(columns="reader_b")] for own in rows], ICC)

    assert later().action == "none"
    assert ("bias", "A") in alarms(later(offset=3))
    assert (alarms(found := later(noise=8), "performance"), found.action) == ({("error", "A")}, "roll back")


def test_a_bar_that_is_clearly_missed_alarms_even_without_a_change():
    checks = [{"check": "auroc", "at_least": 0.9}, {"check": "auroc", "by": "age", "at_least": 0.5}]
    folders = [[classifier(100, 0.7, seed=seed)] for seed in (1, 2, 3)]
    found = outcome([classifier(100, 0.7)], folders, Policy.model_validate({"checks": checks}))
    assert (found.changed, found.action, [check.by for check in found.bars.skipped]) == ([], "roll back", ["age"])
