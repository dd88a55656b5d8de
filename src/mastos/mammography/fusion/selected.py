"""The radiomic features that LASSO logistic regression chooses on one set of training rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mastos.core.arrays import Floats, Ints
from mastos.mammography.radiomics.samples import Samples
from mastos.mammography.radiomics.scaling import ranks_among
from mastos.stats.disclosure import group_means

# Each fold's network has quantiles of its own. Groups of twice the usual size keep them coarse even taken together.
_MOST_QUANTILES, _PATIENTS_A_QUANTILE = 41, 10


@dataclass(frozen=True)
class Selected:
    """The selected features. They enter as ranks, since they are skewed and another site's outlier must not decide."""

    columns: Ints
    quantiles: Floats
    """Columns × levels. They are means over groups of patients, but true quantiles in bundles of formats 1 to 4."""
    weights: Floats
    """Classes × columns, of the LASSO's own logits."""
    intercepts: Floats

    @classmethod
    def fit(cls, samples: Samples, folds: int, least_icc: float, seed: int) -> Self:
        """Select among the features that vary and are stable, with a LASSO for each class against the rest."""
        from mastos.mammography.radiomics.candidates import usable_columns
        from mastos.mammography.radiomics.selection import logistic_lasso

        columns = usable_columns(samples, least_icc)
        quantiles = group_means(samples.features[:, columns], samples.groups, _MOST_QUANTILES, _PATIENTS_A_QUANTILE)
        ranks = _ranks(samples.features[:, columns], quantiles)
        fits = [logistic_lasso(ranks, samples.labels == k, samples.groups, folds, seed) for k in samples.targets]
        weights, intercepts = (np.array(part) for part in zip(*fits, strict=True))
        if samples.class_count == 2:
            weights, intercepts = np.concatenate([-weights, weights]) / 2, np.concatenate([-intercepts, intercepts]) / 2
        kept = weights.any(axis=0)
        return cls(columns[kept], quantiles[kept], weights[:, kept], intercepts)

    def __call__(self, features: Floats) -> Floats:
        """Return the selected features' ranks, of mean 0 and SD 1 in training. An empty feature gives 0."""
        return _ranks(features[:, self.columns], self.quantiles)

    def logits(self, features: Floats) -> Floats:
        """Return the logits of the LASSO alone."""
        return self(features) @ self.weights.T + self.intercepts


def _ranks(features: Floats, quantiles: Floats) -> Floats:
    """Return standardised ranks."""
    shares = np.nan_to_num(ranks_among(features, quantiles) / (quantiles.shape[1] - 1), nan=0.5)
    return ((shares - 0.5) * np.sqrt(12)).astype(np.float32)
