"""Random-effects pooling of one figure over sites, and what to expect at a site that is not among them."""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy import special

from mastos.core.arrays import Floats
from mastos.stats.intervals import UPPER_QUANTILE, Estimate

FEWEST_TO_POOL, FEWEST_TO_PREDICT = 2, 3
_LEVELS = (np.arange(200) + 0.5) / 200


@dataclass(frozen=True)
class RandomEffects:
    """The summary of several sites' estimates, on the scale on which they were given."""

    mean: Estimate
    between_variance: float
    """τ², the variance of the sites' true values."""
    q: float
    """Cochran's Q."""
    i_squared: float
    """The share of the estimates' variation that chance does not explain."""
    next_site: Estimate
    """The mean with its 95% prediction interval, which has no ends with fewer than `FEWEST_TO_PREDICT` sites."""


def random_effects(values: Floats, variances: Floats, least_share: float = 1) -> RandomEffects:
    """Pool two or more independent estimates, given their sampling variances.

    τ² is Paule and Mandel's. The mean's interval is Hartung and Knapp's, and never narrower than the plain t interval.
    The prediction interval is the wider, at each end, of Higgins, Thompson and Spiegelhalter's and of one that allows
    for how little is known about τ². The first alone is too narrow where chance hides the differences between sites.
    Variances that err on the large side hide them too, so the second takes only `least_share` of each for chance.
    """
    freedom = len(values) - 1
    between = float(_variances_at_which_q_is(np.array([freedom]), values, variances)[0])
    mean, variance, _ = _weighted(values, variances + between).tolist()
    # At Paule and Mandel's τ², Hartung and Knapp's factor on the variance is 1, or less where τ² is 0.
    reach = float(special.stdtrit(freedom, UPPER_QUANTILE) * np.sqrt(variance))
    q, next_site = float(_weighted(values, variances)[2]), Estimate(mean)
    if len(values) >= FEWEST_TO_PREDICT:
        spread = float(special.stdtrit(freedom - 1, UPPER_QUANTILE) * np.sqrt(between + variance))
        ends = _allowing_for_tau(values, least_share * variances)
        next_site = Estimate(mean, mean - spread, mean + spread).covering(*ends)
    i_squared = 1 - freedom / q if q > freedom else 0.0
    return RandomEffects(Estimate(mean, mean - reach, mean + reach), between, q, i_squared, next_site)


def _weighted(values: Floats, variances: Floats) -> Floats:
    """Return the inverse-variance mean, its variance, and the weighted sum of squares about it, which is Q.

    Given several rows of variances, it returns a row of each.
    """
    weights = 1 / variances
    mean = weights @ values / weights.sum(axis=-1)
    squares = (weights * (values - np.expand_dims(mean, -1)) ** 2).sum(axis=-1)
    return np.array([mean, 1 / weights.sum(axis=-1), squares])


def _variances_at_which_q_is(targets: Floats, values: Floats, variances: Floats) -> Floats:
    """Return for each target the τ² that brings Q down to it, or 0 if Q is no higher. Q falls as τ² grows."""
    low, high = np.zeros(len(targets)), len(values) * values.var() / targets
    for _ in range(64):
        middle = (low + high) / 2
        is_too_small = _weighted(values, variances + middle[:, None])[2] > targets
        low, high = np.where(is_too_small, middle, low), np.where(is_too_small, high, middle)
    return low


def _allowing_for_tau(values: Floats, variances: Floats) -> tuple[float, float]:
    """Return the middle 95% of a new site's value, averaged over every τ² that the estimates leave plausible.

    At the true τ², Q has a χ² distribution. So each quantile of that distribution gives one equally plausible τ².
    """
    between = _variances_at_which_q_is(special.chdtri(len(values) - 1, _LEVELS), values, variances)
    means, errors, _ = _weighted(values, variances + between[:, None])
    spreads = np.sqrt(between + errors)

    def quantile(level: float) -> float:
        ends = (means - 5 * spreads).min(), (means + 5 * spreads).max()
        return float(scipy.optimize.brentq(lambda x: special.ndtr((x - means) / spreads).mean() - level, *ends))

    return quantile(1 - UPPER_QUANTILE), quantile(UPPER_QUANTILE)
