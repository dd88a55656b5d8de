import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from mastos.stats.folds import assign_folds, link


@given(st.integers(0, 10_000), st.integers(2, 6))
def test_groups_stay_whole_and_row_order_is_irrelevant(seed, count):
    random = np.random.default_rng(seed)
    groups, labels = random.integers(0, 30, 100), random.integers(0, 3, 100)
    fold = assign_folds(labels, groups, count, seed)
    assert (pd.Series(fold).groupby(groups).nunique() == 1).all()
    assert set(fold) == set(range(count))
    order = random.permutation(100)
    assert (assign_folds(labels[order], groups[order], count, seed) == fold[order]).all()


@given(st.lists(st.integers(1, 40), min_size=2, max_size=4), st.integers(0, 100))
def test_each_class_is_spread_evenly(sizes, seed):
    labels = np.repeat(range(len(sizes)), sizes)
    fold = assign_folds(labels, np.arange(len(labels)), 5, seed)
    for label in range(len(sizes)):
        assert np.ptp(np.bincount(fold[labels == label], minlength=5)) <= 1


def test_the_seed_changes_the_folds():
    labels, groups = np.arange(50) % 2, np.arange(50)
    assert (assign_folds(labels, groups, 5, 0) != assign_folds(labels, groups, 5, 1)).any()


def test_link_follows_chains():
    joined = link(np.array(list("aabcd")), np.array(list("xyyzw")))
    assert joined[0] == joined[1] == joined[2]
    assert len(set(joined)) == 3
