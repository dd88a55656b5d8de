"""Tests of whether a finding differs between classes."""

from dataclasses import dataclass

import numpy as np
import scipy

from mastos.core.arrays import Array, Floats, Ints
from mastos.stats.ranks import codes

_SHUFFLES = 9_999
_LEAST_EXPECTED = 5


@dataclass(frozen=True)
class Association:
    """The result of a test, with NaN for whatever is undefined."""

    statistic: float = np.nan
    p: float = np.nan
    sparse: bool = False
    """Whether some expected count is too small for the chi-square distribution."""


def _by_class(counts: Floats, classes: Ints) -> Floats:
    """Sum counts of units × levels into classes × levels, once for each row of `classes`."""
    return np.stack([(classes == k) @ counts for k in range(classes.max() + 1)], axis=-2)


def _expected(tables: Floats) -> Floats:
    total = tables.sum(axis=(-2, -1), keepdims=True)
    return tables.sum(axis=-1, keepdims=True) * tables.sum(axis=-2, keepdims=True) / total


def _pearson(tables: Floats) -> Floats:
    expected = _expected(tables)
    return ((tables - expected) ** 2 / expected).sum(axis=(-2, -1))


def chi_square(values: Array, classes: Array) -> Association:
    """Return Pearson's test without a continuity correction. It takes every row as independent."""
    if min(len(set(values)), len(set(classes))) < 2:
        return Association()
    table = scipy.stats.contingency.crosstab(classes, values).count.astype(float)
    statistic, freedom = float(_pearson(table)), (table.shape[0] - 1) * (table.shape[1] - 1)
    sparse = bool(_expected(table).min() < _LEAST_EXPECTED)
    return Association(statistic, float(scipy.stats.chi2.sf(statistic, freedom)), sparse)


def patient_permutation(values: Array, classes: Array, patients: Array) -> float:
    """Return the p of Pearson's statistic when classes are shuffled among whole patients, who have one each."""
    if min(len(set(values)), len(set(classes))) < 2:
        return np.nan
    counts = scipy.stats.contingency.crosstab(patients, values).count.astype(float)
    own = codes(classes)[np.unique(patients, return_index=True)[1]]
    shuffled = np.random.default_rng(0).permuted(np.tile(own.astype(np.int8), (_SHUFFLES, 1)), axis=1)
    as_large = _pearson(_by_class(counts, shuffled)) >= _pearson(_by_class(counts, own)) - 1e-9
    return (1 + int(as_large.sum())) / (1 + _SHUFFLES)


def kruskal_wallis(values: Floats, classes: Array) -> Association:
    """Return the Kruskal-Wallis test of whether the values differ between the classes."""
    if min(len(set(values)), len(set(classes))) < 2:
        return Association()
    result = scipy.stats.kruskal(*(values[classes == name] for name in np.unique(classes)))
    return Association(float(result.statistic), float(result.pvalue))
