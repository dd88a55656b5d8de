"""Fitting a support vector machine so that it needs no support vectors, each of which would be a patient."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from mastos.core.arrays import Bools, Floats, Ints
from mastos.mammography.radiomics.heads import KERNEL_SVMS, Head, LinearSvm

_CENTRES, _LEAST_EIGENVALUE = 128, 1e-6


def fit_svm(columns: Ints, features: Floats, positive: Bools, kernel: str, cost: float, seed: int) -> Head:
    """Fit it to z-scores. A kernel is spanned by centres that are drawn at random, blind to the data (Nyström)."""
    if kernel == "linear":
        return LinearSvm(columns, *_hyperplane(features, positive, cost))
    kind, gamma = KERNEL_SVMS[kernel], np.array(1 / (len(columns) * features.var()))
    centres = np.random.default_rng(seed).normal(size=(_CENTRES, len(columns)))
    # The sigmoid kernel has negative eigenvalues too, which count by their size.
    eigenvalues, axes = np.linalg.eigh(kind.kernel(centres, centres, gamma))
    kept = abs(eigenvalues) > _LEAST_EIGENVALUE * abs(eigenvalues).max()
    basis = axes[:, kept] / np.sqrt(abs(eigenvalues[kept]))
    weights, intercept = _hyperplane(kind.kernel(features, centres, gamma) @ basis, positive, cost)
    return kind(columns, centres, gamma, basis @ weights, intercept)


def _hyperplane(features: Floats, positive: Bools, cost: float) -> tuple[Floats, Floats]:
    """Return the weights and the intercept under the squared hinge loss.

    Under the plain hinge loss some patients lie exactly on the margin, where one feature's value could be read off.
    """
    # liblinear penalises its intercept too, and centred features need hardly any.
    centre, svm = features.mean(axis=0), LinearSVC(C=cost, dual=False, tol=1e-3, intercept_scaling=3)
    # Cross-validation judges whatever it has reached.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        svm.fit(features - centre, positive)
    return svm.coef_[0], svm.intercept_ - svm.coef_ @ centre
