import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import special, stats
from statsmodels.stats.meta_analysis import combine_effects

from mastos.stats.pooling import random_effects
from mastos.validation.context import describe
from mastos.validation.pooling import pool
from mastos.validation.predictions import read_predictions
from tests.support.tables import classifier, scorer


def sites(random, count, tau):
    variances = random.uniform(0.15, 0.5, count) ** 2
    return random.normal(0, np.sqrt(variances + tau**2)), variances


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(2, 20), st.sampled_from([0, 0.3, 1]))
def test_it_matches_statsmodels(seed, count, tau):
    values, variances = sites(np.random.default_rng(seed), count, tau)
    ours, theirs = random_effects(values, variances), combine_effects(values, variances, "iterated", atol=1e-7)
    # Where rounding takes its last step past the root, statsmodels gives up and reports 0.
    assume(theirs.tau2 > 0 or theirs.q <= count - 1)
    found = ours.mean.value, ours.between_variance, ours.q, ours.i_squared
    assert found == pytest.approx((theirs.mean_effect_re, theirs.tau2, theirs.q, max(theirs.i2, 0)), abs=1e-6)
    _, plain, _, hartung_knapp = theirs.conf_int(use_t=True)
    assert (ours.mean.low, ours.mean.high) == pytest.approx(hartung_knapp if theirs.tau2 else plain, abs=1e-6)
    if count == 2:
        assert np.isnan([ours.next_site.low, ours.next_site.high]).all()
    else:
        reach = stats.t.ppf(0.975, count - 2) * np.hypot(theirs.sd_eff_w_re, np.sqrt(theirs.tau2))
        assert ours.next_site.low <= theirs.mean_effect_re - reach + 1e-6
        assert ours.next_site.high >= theirs.mean_effect_re + reach - 1e-6


def test_the_prediction_interval_covers_where_chance_hides_how_sites_differ():
    """Higgins, Thompson and Spiegelhalter's interval alone covers about 85% here."""
    random, tau = np.random.default_rng(1), 0.15
    intervals = [random_effects(*sites(random, 20, tau)).next_site for _ in range(100)]
    assert 0.92 < np.mean([special.ndtr(own.high / tau) - special.ndtr(own.low / tau) for own in intervals]) < 0.98


def figure(estimate, low, high, patients=100):
    return {"check": "auroc", "title": "AUROC", "patients": patients, "estimate": estimate, "low": low, "high": high}


def test_aurocs_are_pooled_on_the_logit_scale_with_the_errors_that_their_intervals_imply():
    values, errors = np.array([0.4, 1.5, 2.2]), np.array([0.2, 0.3, 0.25])
    ends = special.expit([values, values - stats.norm.ppf(0.975) * errors, values + stats.norm.ppf(0.975) * errors])
    pooled, next_site = pool(
        [*map(figure, *ends), figure(0.1, 0.01, 0.5, patients=9), figure(None, None, None)]
    ).figures()
    theirs = combine_effects(values, errors**2, "iterated", atol=1e-7)
    assert pooled["estimate"] == pytest.approx(special.expit(theirs.mean_effect_re), abs=1e-6)
    assert (pooled["sites"], pooled["patients"], "leaves out 2" in pooled["note"]) == (3, 300, True)
    assert 0 < next_site["low"] < pooled["low"] < pooled["high"] < next_site["high"] <= 1


def test_a_perfect_site_is_pooled_and_one_site_is_not():
    ordinary = [figure(0.8, 0.7, 0.873), figure(0.82, 0.72, 0.89)]
    with_perfect = pool([*ordinary, figure(1.0, 0.9, 1.0)]).figures()[0]
    assert with_perfect["sites"] == 3
    assert pool(ordinary).figures()[0]["estimate"] < with_perfect["estimate"] < 1
    assert len(pool(ordinary).figures()) == 1
    assert pool(ordinary[:1]) is None


@pytest.mark.parametrize("classifies", [True, False])
def test_the_interval_of_a_studys_own_sites_is_wider_where_they_differ(harness, classifies):
    def next_site(levels):
        tables = [
            classifier(300, 0.9 - 0.1 * level, site) if classifies else scorer(300, noise=5 + 4 * level, site=site)
            for site, level in zip("ABCDE", levels, strict=True)
        ]
        return describe(read_predictions(harness.write(tables)))["across_sites"][1]

    alike, unlike = next_site([1] * 5), next_site([0, 0.5, 1, 2, 3])
    assert unlike["low"] < alike["low"] - 0.1
    assert unlike["i_squared"] > 0.8 > alike["i_squared"]
