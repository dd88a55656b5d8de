import numpy as np
import pytest
from scipy import special, stats

from mastos.stats.intervals import Z
from mastos.stats.power_curve import fit_power_curve


def test_one_well_sampled_size_has_the_exact_binomial_interval():
    curve = fit_power_curve(np.array([100, 200]), np.array([400, 0]), np.array([500, 0]), np.zeros(2, dtype=int))
    exact = stats.binomtest(400, 500).proportion_ci()
    assert [curve.chance(errors)[0] for errors in (-Z, 0, Z)] == pytest.approx([exact.low, 0.8, exact.high], abs=0.003)
    assert curve.error[1] > 10 * curve.error[0]


def test_it_finds_a_planted_curve_between_its_points_and_keeps_its_step():
    sizes = np.geomspace(30, 1000, 61).round().astype(int)
    stretch, trials = (sizes >= 200).astype(int), np.resize([300, 0], len(sizes))
    truth = special.expit(3 * np.log(sizes / 90) - 4 * stretch)
    curve = fit_power_curve(sizes, np.random.default_rng(1).binomial(trials, truth), trials, stretch)
    assert curve.chance() == pytest.approx(truth, abs=0.045)
    assert ((curve.chance(-Z) < truth) & (truth < curve.chance(Z))).mean() > 0.85
