import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special, stats
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from mastos.pathology.ki67.nuclei import statistics as ki67
from mastos.stats.detection import matched


@given(seed=st.integers(0, 999), found=st.integers(0, 25), marked=st.integers(0, 25))
def test_matching_is_one_to_one_and_as_large_as_can_be(seed, found, marked):
    first, second = np.split(np.random.default_rng(seed).integers(12, size=(found + marked, 2)).astype(float), [found])
    close = cdist(first, second) <= 2
    assert matched(first, second, 2).sum() == close[linear_sum_assignment(close, maximize=True)].sum()


def patchy(random, side_um=2000, cells=4000):
    """Cells whose chance of being positive drifts over about 200 µm, and is 50% on average."""
    field = ndimage.gaussian_filter(random.normal(size=(side_um // 20,) * 2), 3, mode="wrap") * 12
    xy = random.uniform(0, side_um, (cells, 2))
    return xy, random.random(cells) < special.expit(field[tuple((xy // 20).astype(int).T)])


def test_the_interval_covers_where_one_over_cells_would_not():
    random, covered = np.random.default_rng(0), []
    for _ in range(200):
        xy, positive = patchy(random)
        own, naive = ki67.percent_positive(xy, positive), stats.binomtest(int(positive.sum()), len(xy)).proportion_ci()
        covered.append((own.low <= 50 <= own.high, naive.low <= 0.5 <= naive.high))
    by_region, by_cell = np.mean(covered, axis=0)
    assert by_region >= 0.9
    assert by_cell < 0.6


@pytest.mark.parametrize(("cells", "share"), [(1, 1), (3, 0), (600, 0), (600, 1), (40, 0.3)])
def test_the_interval_is_never_narrower_than_the_exact_binomial(cells, share):
    random = np.random.default_rng(0)
    positive = random.random(cells) < share
    own, exact = (
        ki67.percent_positive(random.uniform(0, 300, (cells, 2)), positive),
        stats.binomtest(int(positive.sum()), cells).proportion_ci(),
    )
    assert own.value == pytest.approx(100 * positive.mean())
    assert 0 <= own.low <= 100 * exact.low + 1e-9
    assert 100 * exact.high - 1e-9 <= own.high <= 100


@pytest.mark.parametrize("seed", range(3))
def test_the_hot_spot_is_the_planted_one_and_nearly_the_best_of_all(seed):
    random = np.random.default_rng(seed)
    xy = random.uniform(0, 900, (4000, 2))
    positive = random.random(4000) < np.where(np.hypot(*(xy - (600, 300)).T) < 190, 0.6, 0.1)
    spot = ki67.hot_spot(xy, positive, 500)
    best = positive[np.argsort(cdist(xy, xy), axis=1)[:, :500]].mean(axis=1).max()
    assert np.hypot(spot.x - 600, spot.y - 300) < 40
    assert (len(spot.cells), spot.score) == (500, pytest.approx(100 * best, abs=0.5))
    assert ki67.hot_spot(xy[:499], positive[:499], 500) is None


def test_small_fields_are_pooled_into_a_hot_spot_and_distant_cells_are_not_one():
    random = np.random.default_rng(0)
    cold, hot = ((random.uniform(0, 300, (n, 2)), np.arange(n) < share * n) for n, share in ((600, 0.05), (300, 0.8)))
    assert ki67.hottest([cold, hot, hot], 500) == pytest.approx(80)
    assert ki67.hottest([cold, hot], 500) >= 100 * 270 / 900
    assert np.isnan(ki67.hottest([hot], 500))
    assert ki67.hot_spot(np.vstack([hot[0], hot[0] + 15_000]), np.tile(hot[1], 2), 500) is None


def test_heterogeneity_is_the_planted_spread_and_not_the_counting_noise():
    random = np.random.default_rng(0)
    xy = random.uniform(0, 4000, (10_000, 2))
    for chance, expected in ((0.3, 0), (np.where(xy[:, 0] < 2000, 0.1, 0.5), 20)):
        squares = ki67.local_scores(xy, random.random(len(xy)) < chance)
        assert ki67.heterogeneity(squares.scores, squares.cells) == pytest.approx(expected, abs=2.5)


def test_categories_are_the_working_groups():
    assert [ki67.category(score) for score in (5, 5.01, 29.99, 30)] == ["low", "intermediate", "intermediate", "high"]


def test_the_weighted_score_goes_by_area_and_its_interval_covers_it():
    """A dense half at 60% and a sparse half at 10%, with stray negative cells far from both."""
    dense, sparse = (np.mgrid[1:1000:step, 1:2000:step].reshape(2, -1).T for step in (10, 20))
    xy = np.vstack([dense, sparse + np.array([1000, 0]), np.mgrid[2200:3000:200, 0:2000:200].reshape(2, -1).T])
    chance = np.repeat([0.6, 0.1, 0], [len(dense), len(sparse), 40])
    positive = np.random.default_rng(0).random(len(xy)) < chance
    whole, weighted = (ki67.percent_positive(xy, positive, by_area=own) for own in (False, True))
    assert (whole.value, weighted.value) == pytest.approx((50, 35), abs=0.6)
    assert weighted.low < 35 < weighted.high
