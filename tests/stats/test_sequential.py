import numpy as np
import pytest
from scipy import stats

from mastos.stats import sequential
from mastos.stats.novelty import Summary


@pytest.mark.parametrize(("later", "events", "hits"), [(5, 1, 1), (50, 4, 4), (20, 30, 8), (150, 12, 11)])
def test_rare_events_get_about_their_exact_p_and_never_much_less(later, events, hits):
    values, step = np.zeros(300), (np.arange(300) >= 300 - later).astype(int)
    values[-hits:] = values[: events - hits] = 1
    exact = stats.hypergeom.sf(hits - 1, 300, events, later)
    assert 0.75 * exact < sequential.rise(values, step, 0 * step)[0] < 4 * exact


def test_another_mix_of_strata_is_no_change_and_an_outlier_is_no_shift():
    rng, step = np.random.default_rng(0), np.repeat([0, 1], [200, 100])
    stratum = (rng.random(300) < np.where(step, 0.9, 0.1)).astype(int)
    rows = rng.normal(size=(300, 6)) + 3 * stratum[:, None]
    assert max(sequential.rise(rows[:, 0], step, 0 * step), sequential.shift(rows, step, 0 * step)) < 1e-9
    rows[-1, 1:] = 1e4
    assert min(sequential.rise(rows[:, 0], step, stratum), sequential.shift(rows, step, stratum)) > 0.05


def test_the_limits_give_the_stated_rate_with_a_small_baseline_and_uneven_batches():
    rng, sizes = np.random.default_rng(0), np.array([20, 2, 60, 0, 9, 200, 5])
    step, rates = np.repeat(range(7), sizes), np.full(6, 0.2 / 6)
    limits = sequential.limits(sizes, rates, sharpen=True)
    assert (limits > 0).tolist() == [False, True, False, True, True, True]
    assert limits[:4].tolist() == sequential.limits(sizes[:5], rates[:4], sharpen=True).tolist()

    def alarms(values):
        return any(
            sequential.look_p(sequential.rise(values[:end], step[:end], 0 * step[:end]), weights) <= limit
            for look, (end, limit) in enumerate(zip(np.cumsum(sizes)[1:], limits, strict=True))
            if (weights := sequential.start_weights(sizes[: look + 2])).any()
        )

    assert 0.14 < np.mean([alarms(rng.normal(size=len(step))) for _ in range(600)]) < 0.23
    assert np.convolve(sequential.spending(100), np.ones(sequential.HORIZON)).max() == pytest.approx(1)


@pytest.mark.parametrize("features", [1, 3])
def test_the_coordinates_of_a_few_features_lose_no_direction(features):
    rows = np.random.default_rng(0).normal(size=(100, 1, features + 1)) * np.arange(features + 1)
    summary = Summary.fit(list(rows), np.arange(100) % 5)[0]
    for move in np.eye(features + 1)[1:]:
        places = [summary.coordinates((summary.centre + step * move)[None]) for step in (0, 0.1)]
        assert summary.moved(places[1] - places[0]) == pytest.approx(0.1 * move * summary.inverse_spread, abs=1e-3)
