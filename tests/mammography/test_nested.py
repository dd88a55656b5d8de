from dataclasses import replace

import numpy as np
import pytest
from scipy import special
from sklearn.metrics import roc_auc_score

from mastos.mammography.radiomics.candidates import Fitter
from mastos.mammography.radiomics.nested import cross_validate, fit
from mastos.mammography.radiomics.samples import Samples
from mastos.mammography.radiomics.selection import lasso, stable, uncorrelated, varying
from mastos.mammography.settings import ClassifierSettings
from mastos.stats.folds import assign_folds
from mastos.stats.recalibration import calibrate

QUICK = ClassifierSettings(inner_folds=3, lasso_folds=3, svm_costs=(1,), logistic_costs=(0.1,), trees=20)


def planted(count=120, classes=3, signal=2.0, width=12, seed=0):
    labels = np.arange(count) % classes
    features = np.random.default_rng(seed).normal(size=(count, width))
    features[np.arange(count), labels] += signal
    return Samples(features, labels, np.arange(count), classes)


def validate(samples, settings=QUICK):
    return cross_validate(samples, assign_folds(samples.labels, samples.groups, 3, 0), settings, 0)


def test_every_family_finds_a_planted_signal_despite_missing_values():
    samples = planted()
    samples.features[::7, 5] = np.nan
    result = validate(samples)
    np.testing.assert_allclose(result.probabilities.sum(axis=1), 1)
    assert roc_auc_score(samples.labels, result.probabilities, multi_class="ovr") > 0.9
    assert len(result.scores) == 4
    for scores in result.scores.values():
        assert roc_auc_score(samples.labels == 1, scores[:, 1]) > 0.85
        assert ((scores[:, 1] > 0) == (samples.labels == 1)).mean() > 0.75


def test_a_held_out_patient_influences_nothing_in_its_fold():
    samples = planted(60, classes=2)
    fold = assign_folds(samples.labels, samples.groups, 3, 0)
    victim, *others = np.flatnonzero(fold == 0)
    features, labels = samples.features.copy(), samples.labels.copy()
    features[victim] *= 1000
    labels[fold == 0] = 1 - labels[fold == 0]
    before = cross_validate(samples, fold, QUICK, 0).probabilities
    after = cross_validate(replace(samples, features=features, labels=labels), fold, QUICK, 0).probabilities
    np.testing.assert_array_equal(before[others], after[others])
    assert not np.allclose(before[fold == 1], after[fold == 1])


def test_repeated_cases_of_a_patient_do_not_fool_the_inner_folds():
    noise = planted(60, classes=2, signal=0, width=40).take(np.tile(np.arange(60), 3))
    assert max(fit(noise, QUICK, 0).inner_auroc.values()) < 0.72
    assert max(fit(replace(noise, groups=np.arange(180)), QUICK, 0).inner_auroc.values()) > 0.85


def test_nested_choice_prefers_a_nonlinear_model_for_a_ring():
    features = np.random.default_rng(0).normal(size=(200, 2))
    samples = Samples(features, (np.hypot(*features.T) > 1.2).astype(int), np.arange(200), 2)
    assert (
        fit(samples, QUICK.model_copy(update={"classifiers": ("logistic", "random_forest"), "blend": False}), 0).chosen
        == "random_forest"
    )


def test_probabilities_keep_the_real_class_shares_after_smote():
    labels = (np.arange(400) < 60).astype(int)
    features = np.random.default_rng(0).normal(size=(400, 4)) + labels[:, None] * 0.6
    result = validate(Samples(features, labels, np.arange(400), 2), QUICK.model_copy(update={"classifiers": ("svm",)}))
    assert result.probabilities[:, 1].mean() == pytest.approx(0.15, abs=0.04)


def test_calibration_recovers_planted_probabilities():
    random = np.random.default_rng(0)
    scores = random.normal(size=(6000, 3))
    truth = special.softmax(scores * [2, 1, 0.5] + [0, -1, 1], axis=1)
    labels = (random.random((6000, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    assert np.abs(calibrate(scores, labels, joint=False)(scores) - truth).mean() < 0.015


def test_the_pearson_filter_drops_the_more_connected_of_a_pair():
    a, b, c = np.random.default_rng(0).normal(size=(3, 500))
    assert uncorrelated(np.column_stack([a + 0.5 * b, -a, b, c]), 0.8).tolist() == [1, 2, 3]


def test_the_lasso_finds_the_planted_features_with_their_signs():
    samples = planted(300, classes=2, width=30)
    weights = lasso(samples.features, samples.labels == 1, samples.groups, 10, 0)
    assert weights[0] < -0.1 < 0.1 < weights[1]
    assert np.abs(weights[2:]).max() < 0.05


def test_constant_and_mostly_empty_features_are_left_out():
    features = np.array([[1, 5, np.nan, np.nan], [2, 5, np.nan, np.nan], [3, 5, 1, np.nan]])
    assert varying(features).tolist() == [True, False, False, False]


def test_features_that_move_with_the_mask_are_filtered():
    samples = planted(width=4)
    jitter = np.random.default_rng(1).normal(size=(120, 4, 4)) * [0.1, 0.1, 3, 0.1]
    perturbed = samples.features[:, None] + jitter
    assert stable(samples.features, perturbed, 0.75).tolist() == [True, True, False, True]
    assert Fitter(replace(samples, perturbed=perturbed), QUICK, 0).columns.tolist() == [0, 1, 3]
