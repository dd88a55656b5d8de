"""How far a case's features lie from those of a cohort, of which only a summary is kept.

A case has one row of features or several, such as tiles. It is measured in two ways. A shrunk Mahalanobis distance sees
features that are combined as they never were. The rows' length sees zeros and rescaled features, which that distance
misses, since they may lie nearer to the cohort's centre than any real case.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from mastos.core.arrays import Floats, Ints

_MOST_COMPONENTS, _ROWS_A_COMPONENT, _CASES_A_COMPONENT = 128, 5, 2
_LEAST_VARIANCE = 0.05
# In standard deviations. Beyond this, a feature counts by its logarithm, since radiomics has long tails.
_LINEAR_RANGE = 2.0
# Normalised features are all of one length, and to be 1% longer is no fault.
_LEAST_LOG_LENGTH_SD = 0.02
_IQR_IN_SD = 1.349
_MOST_TAIL, _FEWEST_FOR_TOO_SHORT, _SMALL_COHORT = 3.0, 8, 12


def _log_length(rows: Floats, centre: Floats) -> float:
    """Return the logarithm of the rows' median length, with the mean in place of what is missing."""
    squares = np.square(np.where(np.isfinite(rows), rows, centre), dtype=float).mean(axis=1)
    return float(np.median(np.log(squares + 1e-24))) / 2


@dataclass(frozen=True)
class Summary:
    """A cohort's features as their means, their spreads and a few principal components. No row can be read from it."""

    centre: Floats
    inverse_spread: Floats
    """It is 0 for a feature that never varied."""
    components: Floats
    """Components × features."""
    variances: Floats
    """Along each component, and last along any other direction."""
    log_length: Floats
    """The mean and the standard deviation of the logarithm of a case's length."""
    limits: Floats
    """The 99th percentile of each of the two measures, out-of-fold."""

    @classmethod
    def fit(cls, cases: Sequence[Floats], fold: Ints) -> tuple[Self, Floats]:
        """Return the summary of these cases, and each one's `distances` from a summary that lacks its fold."""
        measures = np.empty((len(cases), 2))
        for number in np.unique(fold):
            others = cls._of(list(compress(cases, fold != number)))
            measures[fold == number] = others._measures(list(compress(cases, fold == number)))
        usual, rare = np.quantile(measures, [0.9, 0.99], axis=0)
        # A few spoilt cases in the cohort itself must not make all others look familiar.
        limits = np.maximum(np.minimum(rare, _MOST_TAIL * usual), [1.0, 2.5])
        # The furthest of a dozen or two says little of how far a real case may lie.
        limits *= 1 + (_SMALL_COHORT / len(cases)) ** 2
        return replace(cls._of(cases), limits=limits), (measures / limits).max(axis=1)

    @classmethod
    def _of(cls, cases: Sequence[Floats]) -> Self:
        from sklearn.utils.extmath import randomized_svd

        rows = np.ma.masked_invalid(np.concatenate(cases))
        filled = rows.filled(rows.mean(axis=0).filled(0))
        tamed = np.clip(filled, *np.quantile(filled, [0.01, 0.99], axis=0))
        centre, spread = tamed.mean(axis=0, dtype=float), tamed.std(axis=0, dtype=float)
        varies = spread > 1e-6 * np.abs(centre)
        inverse_spread = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
        scores, dimensions = _standardised(filled, centre, inverse_spread), max(int(varies.sum()), 1)
        count = min(_MOST_COMPONENTS, len(rows) // _ROWS_A_COMPONENT, len(cases) // _CASES_A_COMPONENT, dimensions - 1)
        components = randomized_svd(scores, max(count, 1), n_iter=2, random_state=0)[2][:count]
        variances = np.square(scores @ components.T).mean(axis=0)
        rest = (np.square(scores).sum(axis=1).mean() - variances.sum()) / (dimensions - count)
        variances = np.maximum(np.append(variances, rest), max(rest, _LEAST_VARIANCE))
        low, high = np.quantile([_log_length(case, centre) for case in cases], [0.25, 0.75])
        log_length = np.array([(low + high) / 2, max((high - low) / _IQR_IN_SD, _LEAST_LOG_LENGTH_SD)])
        return cls(centre, inverse_spread, components, variances, log_length, np.ones(2))

    def distances(self, cases: Sequence[Floats]) -> Floats:
        """Return how far each case lies from the cohort. One in a hundred of its own cases lies further than 1."""
        return (self._measures(cases) / self.limits).max(axis=1)

    @cached_property
    def axes(self) -> Floats:
        """The components and, where they leave just one direction, as of a few features, that one too."""
        varies = self.inverse_spread > 0
        if varies.sum() != len(self.components) + 1:
            return self.components
        rest = np.diag(varies.astype(float)) - self.components.T @ self.components
        last = rest[np.argmax(np.diag(rest).round(3))]
        return np.vstack([self.components, last / np.linalg.norm(last)])

    def coordinates(self, case: Floats) -> Floats:
        """Return the case's mean place along each of the `axes`, in the standard deviations of the cohort's rows."""
        along = _standardised(case, self.centre, self.inverse_spread) @ self.axes.T
        return along.mean(axis=0) / np.sqrt(self.variances[: len(self.axes)])

    def moved(self, move: Floats) -> Floats:
        """Return how far a move in the `coordinates` takes each feature, in standard deviations of its own."""
        return (move * np.sqrt(self.variances[: len(self.axes)])) @ self.axes

    def _measures(self, cases: Sequence[Floats]) -> Floats:
        measures, dimensions = np.empty((len(cases), 2)), max(int(np.count_nonzero(self.inverse_spread)), 1)
        for number, rows in enumerate(cases):
            scores = _standardised(rows, self.centre, self.inverse_spread)
            along = np.square(scores @ self.components.T, dtype=float)
            rest = np.maximum(np.square(scores, dtype=float).sum(axis=1) - along.sum(axis=1), 0)
            squared = np.column_stack([along, rest]) @ (1 / self.variances)
            off_length = (_log_length(rows, self.centre) - self.log_length[0]) / self.log_length[1]
            # A few centred features may all be near 0 by chance.
            off_length = abs(off_length) if dimensions >= _FEWEST_FOR_TOO_SHORT else max(off_length, 0)
            measures[number] = np.median(np.sqrt(squared / dimensions)), off_length
        return measures


def _standardised(rows: Floats, centre: Floats, inverse_spread: Floats) -> Floats:
    """Return each feature's distance from its mean in standard deviations, which is 0 where it is missing."""
    scores = np.nan_to_num((rows - centre) * inverse_spread / _LINEAR_RANGE)
    return (_LINEAR_RANGE * np.arcsinh(scores)).astype(np.float32)
