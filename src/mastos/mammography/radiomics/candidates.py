"""The classifiers on offer, and fitting any of them to one set of training rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from imblearn.over_sampling import SMOTE
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from mastos.core.arrays import Array, Floats, Ints
from mastos.core.errors import bad_input
from mastos.mammography.radiomics.forest import fit_forest
from mastos.mammography.radiomics.heads import Head, Logistic, NaiveBayes
from mastos.mammography.radiomics.samples import Samples
from mastos.mammography.radiomics.scaling import Scaling
from mastos.mammography.radiomics.selection import lasso, stable, uncorrelated, varying
from mastos.mammography.radiomics.svm import fit_svm
from mastos.mammography.settings import ClassifierSettings, Family
from mastos.stats.disclosure import group_means, of_few_patients

ONE_AGAINST_REST = ("svm", "naive_bayes")
_MOST_QUANTILES = 50


@dataclass(frozen=True)
class Candidate:
    """A family of classifiers, with one choice of its hyperparameters."""

    family: Family
    kernel: str | None = None
    cost: float | None = None

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.kernel, f"cost {self.cost:g}" if self.cost else None]))


def candidates(family: Family, settings: ClassifierSettings) -> list[Candidate]:
    """Return the candidates that tuning tries for one family."""
    if family == "svm":
        return [Candidate(family, kernel, cost) for kernel in settings.svm_kernels for cost in settings.svm_costs]
    if family == "logistic":
        return [Candidate(family, cost=cost) for cost in settings.logistic_costs]
    return [Candidate(family)]


def usable_columns(samples: Samples, least_icc: float) -> Ints:
    """Return the features that vary among more than a few patients and, where masks were perturbed, are stable."""
    usable = varying(samples.features) & ~of_few_patients(samples.features, samples.groups)
    if samples.perturbed is not None:
        usable &= stable(samples.features, samples.perturbed, least_icc)
    if not usable.any():
        remedy = "Check the features or, with a stability filter, lower `model.min_stability`."
        raise bad_input("a feature that varies and is stable", "none", remedy)
    if len(np.unique(samples.labels)) < samples.class_count:
        raise bad_input("every class in every training fold", "one missing", "Add patients of the rarest class.")
    return np.flatnonzero(usable)


class Fitter:
    """Fits candidates to one set of training rows, so that none can see any other row. Shared steps run once."""

    def __init__(self, samples: Samples, settings: ClassifierSettings, seed: int) -> None:
        self.samples, self.settings, self.seed = samples, settings, seed
        self.columns = usable_columns(samples, settings.min_stability)
        self._features = samples.features[:, self.columns]
        self._quantiles = group_means(self._features, samples.groups, _MOST_QUANTILES)
        self._middle = np.median(self._quantiles, axis=1)

    def _standardised(self, quantiles: Floats | None) -> tuple[Scaling, Floats]:
        scaling = Scaling.plain(self._middle, quantiles).standardising(self._features)
        return scaling, scaling(self._features)

    @cached_property
    def _z_scores(self) -> tuple[Scaling, Floats]:
        return self._standardised(None)

    @cached_property
    def _ranks(self) -> tuple[Scaling, Floats]:
        # Radiomic features are skewed, and a linear model would follow another site's outlier anywhere.
        return self._standardised(self._quantiles)

    def scaling(self, family: Family) -> Scaling:
        """Return what fills in and scales the features for this family."""
        if family == "random_forest":
            return Scaling.plain(self._middle, self._quantiles)
        return (self._ranks if family == "logistic" else self._z_scores)[0]

    @cached_property
    def after_pearson(self) -> Ints:
        """The positions in `columns` that the filter on correlation keeps."""
        return uncorrelated(self._z_scores[1], self.settings.max_correlation)

    @cached_property
    def lasso_coefficients(self) -> dict[int, Floats]:
        """Each target's LASSO coefficients, over the columns that the Pearson filter left."""
        samples, features = self.samples, self._z_scores[1][:, self.after_pearson]
        return {
            target: lasso(features, samples.labels == target, samples.groups, self.settings.lasso_folds, self.seed)
            for target in samples.targets
        }

    @cached_property
    def _against_rest(self) -> dict[int, tuple[Ints, Floats, Array]]:
        """For each target: its selected columns, and the balanced rows and outcome to fit."""
        prepared = {}
        for target, coefficients in self.lasso_coefficients.items():
            positive, z_scores = self.samples.labels == target, self._z_scores[1]
            columns = self.after_pearson[coefficients != 0]
            if not columns.size:
                # The feature that the LASSO would admit first.
                pull = np.abs(z_scores[:, self.after_pearson].T @ (positive - positive.mean()))
                columns = self.after_pearson[[pull.argmax()]]
            features = z_scores[:, columns]
            neighbours = min(5, positive.sum() - 1, (~positive).sum() - 1)
            if self.settings.smote and neighbours > 0:
                smote = SMOTE(k_neighbors=int(neighbours), random_state=self.seed)
                features, positive = smote.fit_resample(features, positive)
            prepared[target] = columns, features, positive
        return prepared

    def _head_against_rest(self, candidate: Candidate, target: int) -> Head:
        columns, features, positive = self._against_rest[target]
        if candidate.kernel and candidate.cost:
            return fit_svm(columns, features, positive, candidate.kernel, candidate.cost, self.seed)
        return NaiveBayes.of(columns, GaussianNB().fit(features, positive))

    def heads(self, choice: list[Candidate]) -> list[Head]:
        """Fit one candidate for each target, or one candidate for all classes."""
        first = choice[0]
        if first.family in ONE_AGAINST_REST:
            return [self._head_against_rest(*each) for each in zip(choice, self.samples.targets, strict=True)]
        labels = self.samples.labels
        if first.family == "logistic":
            fitted = LogisticRegression(C=first.cost, max_iter=2000).fit(self._ranks[1], labels)
            return [Logistic.of(np.arange(len(self.columns)), fitted, np.bincount(labels) / len(labels))]
        ranks = self.scaling(first.family)(self._features)
        return [fit_forest(ranks, labels, self.samples.groups, self.settings.trees, self.seed)]
