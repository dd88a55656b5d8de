"""From one score a class to probabilities that sum to 1."""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy import special

from mastos.core.arrays import Floats, Ints

# A higher score never means a lower probability, even where noise suggests so.
_LEAST_SLOPE = 0.05
_SLOPE_PRIOR_SD = 2.5
_LOG_SLOPE_SD, _INTERCEPT_SD = 0.5, 0.15


@dataclass(frozen=True)
class Calibration:
    """A slope and an intercept for each class. Calling it turns scores (cases × classes) into probabilities."""

    slopes: tuple[float, ...]
    intercepts: tuple[float, ...]

    def __call__(self, scores: Floats) -> Floats:
        return special.softmax(scores * self.slopes + self.intercepts, axis=1)


def calibrate(scores: Floats, labels: Ints, joint: bool) -> Calibration:
    """Fit slopes and intercepts to out-of-fold scores. The intercepts also undo SMOTE's even class shares.

    The log probabilities of one `joint` model share a slope (a temperature). Separate models get one each.
    """
    count = scores.shape[1]
    sharing = np.ones((1, count)) if joint else np.eye(count)
    centre = scores.mean(axis=0)
    spread = (scores - centre).std(axis=None if joint else 0) + 1e-9
    standard, truth = (scores - centre) / spread, np.eye(count)[labels]

    def loss(weights: Floats) -> tuple[float, Floats]:
        slopes, intercepts = weights[:-count], weights[-count:]
        log_p = special.log_softmax(standard * (slopes @ sharing) + intercepts, axis=1)
        error, pull = np.exp(log_p) - truth, slopes / _SLOPE_PRIOR_SD**2
        gradient = np.concatenate([sharing @ (error * standard).sum(axis=0) + pull, error.sum(axis=0)])
        return -(truth * log_p).sum() + slopes @ pull / 2, gradient

    start, bounds = [1.0] * len(sharing) + [0.0] * count, [(_LEAST_SLOPE, None)] * len(sharing) + [(None, None)] * count
    fitted = scipy.optimize.minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B").x
    slopes = fitted[:-count] @ sharing / spread
    return Calibration(tuple(slopes.tolist()), tuple((fitted[-count:] - slopes * centre).tolist()))


def calibrate_balanced(logits: Floats, labels: Ints) -> Calibration:
    """Fit a temperature, and intercepts that restore the real class shares, for a network trained on even ones.

    Both are drawn towards what theory expects, as a few dozen cases would set them mostly by noise.
    """
    count = logits.shape[1]
    shares = np.log(np.bincount(labels, minlength=count) + 0.5)

    def loss(weights: Floats) -> float:
        log_p = special.log_softmax(logits * np.exp(weights[0]) + shares + weights[1:], axis=1)
        prior = (weights[0] / _LOG_SLOPE_SD) ** 2 + (weights[1:] @ weights[1:]) / _INTERCEPT_SD**2
        return prior / 2 - log_p[np.arange(len(labels)), labels].sum()

    fitted = scipy.optimize.minimize(loss, np.zeros(count + 1), method="L-BFGS-B", bounds=[(-8, 8)] * (count + 1)).x
    return Calibration((float(np.exp(fitted[0])),) * count, tuple((shares - shares.mean() + fitted[1:]).tolist()))
