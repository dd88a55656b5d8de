"""What the classifiers keep of their training patients, and that they answer as scikit-learn's do."""

from dataclasses import replace

import numpy as np
import pytest
import skops.io
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler
from sklearn.svm import SVC

from mastos.core.weights import read_weights, write_weights
from mastos.mammography.fusion.selected import Selected
from mastos.mammography.radiomics.candidates import Candidate, Fitter
from mastos.mammography.radiomics.classifier import Classifier, Ensemble
from mastos.mammography.radiomics.earlier import read_earlier
from mastos.mammography.radiomics.forest import fit_forest
from mastos.mammography.radiomics.heads import HEADS, LEAF
from mastos.mammography.radiomics.samples import Samples
from mastos.mammography.radiomics.svm import fit_svm
from mastos.mammography.settings import ClassifierSettings
from mastos.stats.disclosure import group_means, of_few_patients
from mastos.stats.recalibration import Calibration
from tests.support.bundles import holding_patients

LABELS = np.arange(61) % 2
FEATURES = np.exp(np.random.default_rng(0).normal(size=(61, 5)) + LABELS[:, None])
SAMPLES = Samples(FEATURES, LABELS, np.arange(61), 2)
KERNELS = ("linear", "radial", "sigmoid")


def test_no_family_stores_a_patients_value_and_each_answers_the_same_after_storage(tmp_path):
    fitter = Fitter(SAMPLES, ClassifierSettings(lasso_folds=2, trees=10), 0)
    each = [Candidate("svm", kernel, 1) for kernel in KERNELS]
    each += [Candidate("naive_bayes"), Candidate("logistic", cost=1), Candidate("random_forest")]
    calibration = Calibration((1, 2), (0, 1))
    members = [Classifier(fitter.scaling(own.family), fitter.heads([own]), np.ones(2), calibration) for own in each]
    assert {type(member.heads[0]) for member in members} == set(HEADS.values())
    model = Ensemble(fitter.columns, members, [1, 2, 3, 4, 5, 6])
    write_weights(tmp_path / "stored", model.to_weights())
    stored = read_weights(tmp_path / "stored")
    np.testing.assert_allclose(Ensemble.from_weights(stored).probabilities(FEATURES), model.probabilities(FEATURES))
    assert not holding_patients(stored | vars(Selected.fit(SAMPLES, 2, 0.75, 0)), FEATURES)
    # Halfway between two whole ranks, a threshold is no more telling than the quantiles are.
    assert not (2 * stored["5/0/random_forest/thresholds"] % 1).any()


def test_earlier_bundles_answer_as_scikit_learn_does_and_their_patients_are_found(tmp_path):
    training, new = FEATURES.copy(), np.r_[FEATURES, FEATURES * 1.3, FEATURES / 2]
    training[:20, 0] = new[::3, 0] = 0
    new[::7, 1] = np.nan
    shares, members, expected = np.bincount(LABELS) / len(LABELS), [], []
    svms = [SVC(kernel=kernel) for kernel in ("linear", "rbf", "sigmoid")]
    for estimator in (*svms, GaussianNB(), LogisticRegression(), RandomForestClassifier(5, random_state=0)):
        ranks = [QuantileTransformer(n_quantiles=50)] if isinstance(estimator, LogisticRegression) else []
        transform = make_pipeline(SimpleImputer(strategy="median"), *ranks, StandardScaler())
        estimator.fit(transform.fit_transform(training), LABELS)
        scaled, floor = transform.transform(new), 1e-12 if ranks else 1 / 5
        if estimator in svms:
            expected.append(estimator.decision_function(scaled))
        elif isinstance(estimator, GaussianNB):
            expected.append(np.arcsinh(np.diff(estimator.predict_joint_log_proba(scaled)))[:, 0])
        else:
            expected.append(np.log((estimator.predict_proba(scaled) + floor) / (shares + floor))[:, 1])
        heads, calibration = [(np.arange(5), estimator, shares)], {"slopes": (1, 1), "intercepts": (0, 0)}
        members.append({"transform": transform, "heads": heads, "spread": np.ones(2)} | calibration)
    skops.io.dump({"columns": np.arange(5), "members": members, "weights": [1] * 6}, tmp_path / "stored")

    model, held = read_earlier(tmp_path / "stored")
    np.testing.assert_allclose([member.scores(new)[:, 1] for member in model.members], expected, atol=1e-9)
    assert len(held) == 4
    assert holding_patients(model.to_weights(), training) >= {
        "0/scaling/fill",
        "1/0/radial/centres",
        "4/scaling/quantiles",
    }


def test_each_quantile_is_the_mean_of_five_patients_however_many_rows_one_has():
    values, patients = np.r_[np.arange(12.0) ** 2, [121] * 20], np.r_[0:12, [11] * 20]
    assert group_means(values[:, None], patients, 50)[0] == pytest.approx([55 / 6, 451 / 6])
    assert group_means(np.full((30, 1), 0.1), np.arange(30), 4).tolist() == [[0.1] * 4]
    assert not holding_patients({"few": group_means(FEATURES[:7], np.arange(7), 50)}, FEATURES[:7])


def test_a_feature_whose_mean_would_be_of_a_few_patients_is_not_used():
    features, patients = np.column_stack([FEATURES[:, 0], np.zeros((61, 3)), np.full(61, np.nan)]), np.arange(61) // 2
    features[:8, 1], features[:10, 2], features[:8, 4] = 3, 3, 3
    assert of_few_patients(features, patients).tolist() == [False, True, False, False, True]
    samples = replace(SAMPLES, features=features, groups=patients)
    assert Fitter(samples, ClassifierSettings(), 0).columns.tolist() == [0, 2]


def test_no_leaf_is_of_under_five_patients_though_each_has_many_rows():
    patients = np.arange(300) // 10
    labels = (patients >= 15) ^ np.isin(patients, [3, 22])
    forest = fit_forest(patients[:, None].astype(float), labels.astype(int), patients, 1, 0)
    edges = np.sort(forest.thresholds[forest.children[:, 0] != LEAF])
    assert len(edges) > 0
    assert np.bincount(np.searchsorted(edges, np.arange(30))).min() >= 5
    assert len(forest.children) == 2 * len(edges) + 1


def test_a_radial_svm_without_support_vectors_finds_a_ring_as_well_as_one_with_them():
    known, new = np.random.default_rng(0).normal(size=(2, 300, 4))
    inside, truth = (np.hypot(*own.T[:2]) < 1.2 for own in (known, new))
    ours = roc_auc_score(truth, fit_svm(np.arange(4), known, inside, "radial", 1, 0).scores(new)[:, 0])
    assert ours > roc_auc_score(truth, SVC().fit(known, inside).decision_function(new)) - 0.01 > 0.95
