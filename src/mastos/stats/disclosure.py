"""Summaries of a cohort's features in which no single patient's value can be read."""

import numpy as np
import pandas as pd

from mastos.core.arrays import Array, Bools, Floats

FEWEST_PATIENTS = 5
"""A number that describes fewer would say too much of each."""


def group_means(features: Floats, patients: Array, most: int, size: int = FEWEST_PATIENTS) -> Floats:
    """Return rising means that stand in for each feature's quantiles, as features × means.

    A quantile is one patient's value. Here each patient gives one value, the sorted values are cut into at most `most`
    groups of at least `size`, and each group gives its mean (microaggregation). Where there are too few patients for
    two groups, the result is the mean less and plus the standard deviation.
    """
    each = pd.DataFrame(features).groupby(patients).first().to_numpy()
    columns = [np.sort(own[np.isfinite(own)]) for own in each.T]
    if (count := min(most, min(map(len, columns)) // size)) < 2:
        return np.array([[own.mean() - own.std(), own.mean() + own.std()] for own in columns])
    means = np.empty((len(columns), count))
    for number, own in enumerate(columns):
        edges = np.arange(count + 1) * len(own) // count
        # The mean of equal values must be that value to the last digit, or they would no longer count as tied.
        means[number] = (np.add.reduceat(own, edges[:-1]) / np.diff(edges)).clip(own[edges[:-1]], own[edges[1:] - 1])
    return means


def of_few_patients(features: Floats, patients: Array) -> Bools:
    """Return which features only a few patients have, or differ in. Their mean and spread would give those away."""
    table = pd.DataFrame(features)
    present = table.notna()
    having, differing = (own.groupby(patients).any().sum() for own in (present, present & table.ne(table.median())))
    fewest = min(FEWEST_PATIENTS, len(set(patients)) // 2)
    return (having.between(1, fewest - 1) | differing.between(1, fewest - 1)).to_numpy()
