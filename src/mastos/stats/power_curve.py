"""A smooth curve through simulated shares of successes, with its uncertainty."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from mastos.core.arrays import Floats, Ints

# The prior's standard deviations in log odds: of the level, of the trend over the logarithm of the size, of smooth
# departures from that trend, and of a step. They are wide, so that the counts decide.
_LEVEL_SD, _TREND_SD, _BEND_SD, _STEP_SD = 5.0, 3.0, 3.0, 2.5
_GRID = np.linspace(-50, 50, 5001)
_STEPS = 15


@dataclass(frozen=True)
class PowerCurve:
    """The log odds of success at each size, and their standard errors."""

    log_odds: Floats
    error: Floats

    def chance(self, errors: float = 0) -> Floats:
        """Return the chance of success at each size, moved up by that many standard errors."""
        return special.expit(self.log_odds + errors * self.error)


def fit_power_curve(sizes: Ints, successes: Ints, trials: Ints, stretch: Ints) -> PowerCurve:
    """Fit a Gaussian process to binomial counts, by expectation propagation. A size may have no trials.

    The curve need not rise. It is smooth among sizes with the same number in `stretch`, and may step where that number
    goes up. The numbers start from 0.
    """
    x = np.log(sizes) - np.log(sizes).mean()
    apart = np.sqrt(5) * np.abs(np.subtract.outer(x, x))
    matern = (1 + apart + apart**2 / 3) * np.exp(-apart)
    prior = _LEVEL_SD**2 + _TREND_SD**2 * np.outer(x, x) + _BEND_SD**2 * matern
    prior = prior + _STEP_SD**2 * np.minimum.outer(stretch, stretch)
    seen = np.flatnonzero(trials)
    among, across = prior[np.ix_(seen, seen)], prior[:, seen]
    hits, misses = successes[seen], (trials - successes)[seen]
    likelihood = np.outer(hits, special.log_expit(_GRID)) + np.outer(misses, special.log_expit(-_GRID))
    # Each size's counts are stood in for by a normal observation: its precision, and that times its value.
    precision = 1 / (1 / (hits + 0.5) + 1 / (misses + 0.5))
    pull = precision * np.log((hits + 0.5) / (misses + 0.5))
    for _ in range(_STEPS):
        gain = np.linalg.solve(among + np.diag(1 / precision), across.T).T
        mean, variance = gain @ (pull / precision), np.diag(prior) - (gain * across).sum(axis=1)
        # What the other sizes say about this one, times its real likelihood, gives the moments to match.
        others_precision, others_pull = 1 / variance[seen] - precision, (mean / variance)[seen] - pull
        weights = special.softmax(
            likelihood + np.outer(others_pull, _GRID) - np.outer(others_precision, _GRID**2 / 2), 1
        )
        centre = weights @ _GRID
        matched = np.maximum(1 / (weights @ _GRID**2 - centre**2) - others_precision, 1e-6)
        precision, pull = (precision + matched) / 2, (pull + centre * (matched + others_precision) - others_pull) / 2
    return PowerCurve(mean, np.sqrt(variance))
