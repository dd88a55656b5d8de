"""The classifiers of bundles of formats 1 to 4, which stored scikit-learn's own estimators."""

from pathlib import Path
from typing import Any

import numpy as np

from mastos.core.arrays import Floats, Ints
from mastos.core.estimators import read_estimators
from mastos.mammography.radiomics.classifier import Classifier, Ensemble
from mastos.mammography.radiomics.heads import KERNEL_SVMS, Forest, Head, LinearSvm, Logistic, NaiveBayes
from mastos.mammography.radiomics.scaling import Scaling
from mastos.stats.recalibration import Calibration

_PATIENTS_IN = {
    "SimpleImputer": "Each feature's median in training, which can be one patient's value.",
    "QuantileTransformer": "Each feature's lowest and highest value in training, and up to 48 quantiles between them.",
    "SVC": "Support vectors, which are the selected features of single training patients, with their classes.",
    "RandomForestClassifier": "Trees whose thresholds lie halfway between the values of two training patients.",
}


def read_earlier(path: Path) -> tuple[Ensemble, list[str]]:
    """Return the ensemble in such a file, and a sentence for each way in which it holds single patients' values."""
    stored, members, kinds = read_estimators(path), [], set()
    for member in stored["members"]:
        steps = {step.kind: step for _, step in member["transform"].steps}
        kinds |= {*steps, *(estimator.kind for _, estimator, _ in member["heads"])}
        heads = [_head(*own) for own in member["heads"]]
        calibration = Calibration(tuple(member["slopes"]), tuple(member["intercepts"]))
        members.append(Classifier(_scaling(steps), heads, member["spread"], calibration))
    held = [what for kind, what in _PATIENTS_IN.items() if kind in kinds]
    return Ensemble(stored["columns"], members, stored["weights"]), held


def _scaling(steps: dict[str, Any]) -> Scaling:
    fill, scaler = steps["SimpleImputer"].statistics_, steps["StandardScaler"]
    if "QuantileTransformer" not in steps:
        return Scaling(fill, np.empty((len(fill), 0)), scaler.mean_, scaler.scale_)
    # scikit-learn's ranks end at 1.
    quantiles = steps["QuantileTransformer"].quantiles_.T
    last = quantiles.shape[1] - 1
    return Scaling(fill, quantiles, last * scaler.mean_, last * scaler.scale_)


def _head(columns: Ints, fitted: Any, shares: Floats) -> Head:
    if fitted.kind == "GaussianNB":
        return NaiveBayes.of(columns, fitted)
    if fitted.kind == "LogisticRegression":
        return Logistic.of(columns, fitted, shares)
    if fitted.kind == "RandomForestClassifier":
        return Forest.of(columns, [_tree(own.tree_) for own in fitted.estimators_], shares)
    (weights,), vectors = fitted.dual_coef_, fitted.support_vectors_
    if fitted.kernel == "linear":
        return LinearSvm(columns, weights @ vectors, fitted.intercept_)
    kind = KERNEL_SVMS["radial" if fitted.kernel == "rbf" else fitted.kernel]
    return kind(columns, vectors, fitted._gamma, weights, fitted.intercept_)


def _tree(tree: Any) -> tuple[Ints, Ints, Floats, Floats]:
    children = np.column_stack([tree.nodes["left_child"], tree.nodes["right_child"]])
    return children, tree.nodes["feature"], tree.nodes["threshold"], tree.values[:, 0]
