"""From one score a class to probabilities that sum to 1."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from mastos.runtime.arrays import Floats, Ints

# A higher score never means a lower probability, even where noise suggests so.
_LEAST_SLOPE = 0.05
_SLOPE_PRIOR_SD = 2.5


@dataclass(frozen=True)
class Calibration:
    slopes: tuple[float, ...]
    intercepts: tuple[float, ...]

    def __call__(self, scores: Floats) -> Floats:
        return special.softmax(scores * self.slopes + self.intercepts, axis=1)


def calibrate(scores: Floats, labels: Ints) -> Calibration:
    """Fit a slope and an intercept a class to out-of-fold scores. It also undoes SMOTE's even class shares."""
    count = scores.shape[1]
    centre, spread = scores.mean(axis=0), scores.std(axis=0) + 1e-9
    standard, truth = (scores - centre) / spread, np.eye(count)[labels]

    def loss(weights: Floats) -> tuple[float, Floats]:
        slopes = weights[:count]
        log_p = special.log_softmax(standard * slopes + weights[count:], axis=1)
        error = np.exp(log_p) - truth
        gradient = np.concatenate([(error * standard).sum(axis=0) + slopes / _SLOPE_PRIOR_SD**2, error.sum(axis=0)])
        return -(truth * log_p).sum() + (slopes**2).sum() / (2 * _SLOPE_PRIOR_SD**2), gradient

    bounds = [(_LEAST_SLOPE, None)] * count + [(None, None)] * count
    fitted = optimize.minimize(loss, np.repeat([1.0, 0.0], count), jac=True, bounds=bounds, method="L-BFGS-B").x
    slopes = fitted[:count] / spread
    return Calibration(tuple(slopes.tolist()), tuple((fitted[count:] - slopes * centre).tolist()))
