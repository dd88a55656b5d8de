import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special, stats

from mastos.stats.sampling import even_turns, lined_up, sampling_error


@given(units=st.integers(1, 300), seed=st.integers(0, 99))
def test_every_unit_has_one_turn_and_each_beginning_is_spread_over_the_line(units, seed):
    order = even_turns(units, np.random.default_rng(seed))
    assert sorted(order) == list(range(units))
    assert np.abs(np.cumsum(order < units / 2) - np.arange(1, units + 1) / 2).max() <= 5


def test_every_unit_is_as_likely_to_be_drawn():
    by_start = {order[0]: order for order in (even_turns(37, np.random.default_rng(seed)) for seed in range(500))}
    assert np.bincount(np.concatenate([order[:9] for order in by_start.values()])).tolist() == [9] * 37


@given(units=st.integers(1, 100), seed=st.integers(0, 99))
def test_a_line_has_every_unit_once(units, seed):
    assert sorted(lined_up(np.random.default_rng(seed).integers(0, 4, (units, 2)))) == list(range(units))


def test_neighbours_on_the_line_are_alike():
    traits = np.random.default_rng(0).random((1000, 2))
    # The shortest tour of random points has steps of 0.71 / √n (Beardwood, Halton and Hammersley).
    assert np.linalg.norm(np.diff(traits[lined_up(traits)], axis=0), axis=1).mean() < 2 * 0.71 / 1000**0.5


def test_on_a_line_in_no_order_the_error_is_that_of_a_simple_random_sample():
    random = np.random.default_rng(0)
    totals, places = random.poisson(200, 2000), random.permutation(2000)
    hits = random.binomial(totals, random.beta(2, 5, 2000))
    # Cochran's variance of a ratio, in Sampling Techniques.
    deviation = np.std(hits - totals * hits.sum() / totals.sum(), ddof=1) / totals.mean() * np.sqrt(0.75 / 2000)
    assert sampling_error(hits, totals, places, 8000) == pytest.approx(stats.norm.ppf(0.985) * deviation, rel=0.05)
    assert sampling_error(hits, totals, places, 2000) == 0
    assert sampling_error(hits[:2], totals[:2], places[:2], 2000) == np.inf


@pytest.mark.parametrize("sharpness", [1, 50])
def test_the_error_covers_the_truth_on_patchy_ground_and_strata_make_it_smaller(sharpness):
    random, line, covered, gains = np.random.default_rng(0), lined_up(np.indices((20, 20)).reshape(2, -1).T), [], []
    for _ in range(500):
        patches = ndimage.gaussian_filter(random.normal(size=(20, 20)), 4).ravel()
        totals = random.poisson(300, 400)
        hits = random.binomial(totals, special.expit(sharpness * stats.zscore(patches)))
        own = line[places := even_turns(400, random)[:60]]
        error = sampling_error(hits[own], totals[own], places, 400)
        covered.append(abs(hits[own].sum() / totals[own].sum() - hits.sum() / totals.sum()) <= error)
        gains.append(error / sampling_error(hits[own], totals[own], random.permutation(60), 400))
    assert np.mean(covered) >= 0.95
    assert np.mean(gains) < 0.8
