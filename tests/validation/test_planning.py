import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score

import mastos as api
from mastos.core.errors import InputError
from mastos.stats.agreement import absolute_agreement
from mastos.validation.planning.design import Known, design_cohorts
from mastos.validation.planning.expectations import Expectations
from mastos.validation.policy import Policy
from mastos.validation.predictions import read_predictions
from mastos.validation.verdict import decide
from tests.support.tables import classifier, find

AUROC, ICC = {"check": "auroc", "at_least": 0.7}, {"check": "icc", "at_least": 0.8}
DROP = {"check": "auroc_drop", "at_most": 0.2}


def design(*checks, table=None, **stated):
    policy = Policy.model_validate({"checks": checks})
    return design_cohorts(policy, Expectations.model_validate(stated), Known(table)), policy


def cohort(patients, *checks, **stated):
    return design(*checks, **stated)[0].draw(np.random.default_rng(3), patients)


def test_a_simulated_classifier_is_as_stated():
    shares, sets = np.array([0.5, 0.3, 0.15, 0.05]), {"check": "set_coverage", "at_least": 0.5}
    rows = cohort(40_000, sets, auroc=0.8, shares=[50, 30, 15, 5], sites=[5, 2, 1], failure_rate=0.1, set_coverage=0.8)
    assert rows.frame["site"].value_counts().tolist() == [25_000, 10_000, 5_000]
    assert rows.failed.mean() == pytest.approx(0.1, abs=0.005)
    rows = rows.scored
    assert roc_auc_score(rows.truth.argmax(axis=1), rows.predicted, multi_class="ovr") == pytest.approx(0.8, abs=0.005)
    assert [rows.truth.mean(axis=0), rows.predicted.mean(axis=0)] == [pytest.approx(shares, abs=0.006)] * 2
    assert (rows.called == (rows.predicted / shares).argmax(axis=1)).all()
    assert rows.sets[rows.truth[:, 0], 0].mean() == pytest.approx(0.8, abs=0.01)


def test_a_trained_model_stays_calibrated_to_its_own_shares(harness):
    table = read_predictions(harness.write(classifier(200, share=0.5)))
    rows = cohort(20_000, AUROC, table=table, auroc=0.85, shares=[85, 15])
    assert rows.truth[:, 1].mean() == pytest.approx(0.15, abs=0.01)
    assert roc_auc_score(rows.truth[:, 1], rows.predicted[:, 1]) == pytest.approx(0.85, abs=0.01)
    # Calibrated to even classes, the two classes' mean probabilities sum to 1.
    assert sum(rows.predicted[own, 1].mean() for own in rows.truth.T) == pytest.approx(1, abs=0.02)


def test_sites_differ_by_the_stated_standard_deviation():
    rows = cohort(50_000, AUROC, auroc=0.8, auroc_sd=0.08, sites=50)
    aurocs = [roc_auc_score(own.truth[:, 1], own.predicted[:, 1]) for own in rows.groups("site").values()]
    assert (np.mean(aurocs), np.std(aurocs)) == pytest.approx((0.8, 0.08), abs=0.025)


@pytest.mark.parametrize(("against", "errors"), [("each", "growing"), ("mean", "constant")])
def test_a_simulated_scorer_is_as_stated(against, errors):
    rows = cohort(40_000, ICC, icc=0.85, against=against, errors=errors, readers=3, reader_icc=0.9, bias=-4)
    reference = rows.truth.mean(axis=1) if against == "mean" else rows.truth[:, 2]
    assert absolute_agreement(np.column_stack([rows.predicted, reference])) == pytest.approx(0.85, abs=0.005)
    assert absolute_agreement(rows.truth) == pytest.approx(0.9, abs=0.005)
    assert rows.predicted.mean() - rows.truth.mean() == pytest.approx(-4, abs=0.15)


def test_covariates_and_internal_cases_reach_their_checks():
    by_age = AUROC | {"by": "age", "bands": [40, 50, 70]}
    cohorts, policy = design(DROP, by_age, auroc=0.8, internal_auroc=0.9, internal_patients=4000)
    verdict = decide(cohorts.draw(np.random.default_rng(0), 4000), policy)
    assert (verdict.verdict, verdict.evidence, verdict.synthetic) == ("pass", "external", True)
    assert find(verdict, "auroc_drop").estimate == pytest.approx(0.1, abs=0.02)
    assert [r.patients for r in verdict.checks if r.by == "age"] == pytest.approx([1000] * 4, rel=0.1)


def test_resampled_patients_are_new_ones_and_keep_all_their_cases(harness):
    frame = classifier(60).assign(cohort="internal")
    second_cases = frame[:30].assign(case_id=lambda own: own["case_id"] + "b")
    table = read_predictions(harness.write([frame, second_cases]))
    cohorts, policy = design(AUROC, DROP, table=table, shares={"malignant": 20, "benign": 80})
    rows = cohorts.draw(np.random.default_rng(0), 2000)
    verdict, external = decide(rows, policy), rows.external
    assert (verdict.verdict, verdict.basis.patients) == ("pass", 2000)
    assert find(verdict, "auroc_drop").estimate == pytest.approx(0, abs=0.02)
    # Just the malignant patients have two cases.
    cases, malignant = np.bincount(external.patient), np.bincount(external.patient, external.truth[:, 1]) > 0
    assert (cases == 1 + malignant).all()
    assert malignant.mean() == pytest.approx(0.2, abs=0.02)


def test_the_size_has_the_power_of_the_t_test():
    """With normal errors, a one-sided bar on the bias is Student's test, whose power is known."""
    icc, log_odds = 0.5, special.logit(0.55) / stats.norm.ppf(0.75) * stats.norm.ppf(np.linspace(0, 1, 9999)[1:-1])
    error = np.std(100 * special.expit(log_odds)) * np.sqrt(1 / icc - 1)
    policy = {"checks": [{"check": "bias", "at_most": 2.5}]}
    plan = api.plan(policy, icc=icc, readers=1, quartiles=(45, 55), errors="constant", cohorts=300, seed=1)

    def power(size):
        return stats.nct.sf(stats.t.ppf(0.975, size - 1), size - 1, 2.5 * np.sqrt(size / 2) / error)

    assert 0.76 < power(plan.patients) < 0.88
    assert plan.record["chance_low"] < power(plan.patients) < plan.record["chance_high"]
    assert power(plan.record["patients_low"]) < 0.8 < power(plan.record["patients_high"])
    assert (plan.hardest_check, plan.record["dips"]) == ("Bias", [])


def test_it_warns_where_sites_come_to_be_judged_alone():
    policy = {"checks": [{"check": "icc", "by": "site", "at_least": 0.8}]}
    plan = api.plan(policy, icc=0.91, readers=1, sites=4, quartiles=(40, 60), cohorts=40)
    assert plan.patients < 100
    (dip,) = plan.record["dips"]
    assert dip["above"] < 120 < dip["until"]
    assert "Caution: between about" in str(plan)
    assert "4 such sites" in str(plan)


def test_a_model_that_misses_a_bar_gets_no_size_and_no_held_out_row_counts(mastos, harness, tmp_path):
    """The held-out rows are excellent, and one could not even be read."""
    name = "=<b>x"
    held_out = classifier(300, 0.99, site="B").assign(cohort="external").astype({"p_benign": object})
    held_out.loc[0, "p_benign"] = "unreadable"
    frame = pd.concat([classifier(200, 0.6).assign(cohort="internal"), held_out])
    frame = frame.replace("malignant", name).rename(columns={"p_malignant": f"p_{name}"})
    policy, out = harness.policy(AUROC | {"class": name, "at_least": 0.8}, min_patients=3000), tmp_path / "plan"
    done = mastos("plan", harness.write(frame), "--policy", policy, "--out", out)
    record = json.loads((out / "plan.json").read_text())
    assert (done.code, record["patients"], record["hardest_check"]) == (1, None, f"AUROC ({name})")
    assert done.out.startswith("No number of patients will do")
    assert "from 200 out-of-fold patients" in done.out
    assert "optimistic" in done.out
    assert "A-1" not in "".join((out / file).read_text() for file in ("plan.json", "plan.html", "power_curve.csv"))
    assert name not in (out / "plan.html").read_text()
    assert pd.read_csv(out / "power_curve.csv")["passed"].sum() == 0


def test_the_seed_alone_decides_the_cohorts(monkeypatch):
    from mastos.validation.planning import trials

    def estimates(seed, processes):
        monkeypatch.setattr(trials, "cores", lambda: processes)
        outcomes = trials.Trials(*design(AUROC, auroc=0.6), seed).run(40, 4)
        return [outcome.obstacles["AUROC"].estimate for outcome in outcomes]

    assert len(set(first := estimates(0, 1))) == 4
    assert first == estimates(0, 3) != estimates(1, 1)


@pytest.mark.parametrize(
    ("check", "options", "message"),
    [
        (AUROC, "", "the --auroc that you expect"),
        (ICC, "--auroc 0.8", "the --icc that you expect"),
        (AUROC, "--auroc 0.8 --readers 3", "found --readers"),
        (AUROC, "--auroc 0.8 --set-coverage 0.8", "a check of prediction sets"),
        (AUROC, "--auroc 0.8 --shares 50,30", "They sum to 80"),
        (AUROC, "--auroc 0.8 --sites 1000000000", "from 1 to 50"),
        (AUROC, "--auroc 0.8 --sites many", "numbers between commas in --sites"),
        (AUROC, "--auroc 0.8 --groups age=2", "the policy's covariates (none)"),
        (AUROC, "--auroc 0.95 --auroc-sd 0.1", "an --auroc-sd under 0.05"),
        (AUROC | {"class": "tnbc"}, "--auroc 0.8 --shares 70,30", "other=70,tnbc=30"),
        (DROP, "--auroc 0.8", "--internal-auroc and --internal-patients"),
        (ICC, "--icc 0.95 --bias 10", "which the other figures allow"),
    ],
)
def test_figures_that_make_no_plan_are_refused(mastos, harness, check, options, message):
    done = mastos("plan", "--policy", harness.policy(check), *options.split())
    assert (done.code, done.out) == (2, "")
    assert message in done.err


def test_unmarked_or_few_predictions_and_a_users_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="rows with `internal`"):
        api.plan({"checks": [AUROC]}, predictions=classifier(100))
    with pytest.raises(InputError, match="30 out-of-fold patients"):
        api.plan({"checks": [AUROC]}, predictions=classifier(20).assign(cohort="internal"))
    (tmp_path / "plan.json").write_text('{"mine": true}')
    with pytest.raises(InputError, match="which no plan wrote"):
        api.plan({"checks": [AUROC]}, auroc=0.8, out=tmp_path)
