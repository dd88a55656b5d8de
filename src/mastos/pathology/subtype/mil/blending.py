"""Weighing candidate aggregators against each other on cases that none of them was trained on."""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy import special

from mastos.core.arrays import Floats, Ints
from mastos.stats.recalibration import Calibration, calibrate_balanced

_LOG_RATIO_SD, _LOG_SCALE_SD, _INTERCEPT_SD = 0.5, 0.25, 0.03


@dataclass(frozen=True)
class Blend:
    """A weight for each candidate's logits, and the calibration of their sum."""

    weights: tuple[float, ...]
    calibration: Calibration

    def __call__(self, logits: Floats) -> Floats:
        """Return the probabilities for logits of candidates × cases × classes."""
        return self.calibration(np.tensordot(self.weights, logits, 1))

    def shares(self, logits: Floats) -> Floats:
        """Return each candidate's part in the spread of the blended logits of these cases. They sum to 1."""
        contrasts = logits - logits.mean(axis=2, keepdims=True)
        parts = self.weights * (np.sqrt(contrasts.var(axis=1).mean(axis=1)) + 1e-9)
        return parts / parts.sum()


def fit_blend(logits: Floats, labels: Ints, prior: Floats | None = None) -> Blend:
    """Return the most probable blend of candidates that were trained on even classes, given their held-out logits.

    It is drawn towards the mean of their logits, weighted by `prior`, as a few dozen cases would choose by noise.
    Intercepts stay near the log class shares, because an offset that some hospitals need says little about the next.
    """
    count, _, classes = logits.shape
    if count == 1:
        return Blend((1.0,), calibrate_balanced(logits[0], labels))
    truth, usual = np.eye(classes)[labels], np.full(count, 1 / count) if prior is None else prior / prior.sum()
    class_shares = np.log(truth.sum(axis=0) + 0.5)

    def loss(values: Floats) -> tuple[float, Floats]:
        weights, offsets = np.exp(values[:count]) * usual, values[count:]
        log_p = special.log_softmax(np.tensordot(weights, logits, 1) + class_shares + offsets, axis=1)
        error, ratios, scale = np.exp(log_p) - truth, values[:count] - values[:count].mean(), np.log(weights.sum())
        pulls = ratios / _LOG_RATIO_SD**2, scale / _LOG_SCALE_SD**2, offsets / _INTERCEPT_SD**2
        penalty = (ratios @ pulls[0] + scale * pulls[1] + offsets @ pulls[2]) / 2
        slopes = weights * (logits * error).sum(axis=(1, 2)) + pulls[0] + pulls[1] * weights / weights.sum()
        return penalty - (truth * log_p).sum(), np.r_[slopes, error.sum(axis=0) + pulls[2]]

    bounds = [(-12, 12)] * (count + classes)
    fitted = scipy.optimize.minimize(loss, np.zeros(count + classes), jac=True, bounds=bounds, method="L-BFGS-B").x
    intercepts = class_shares - class_shares.mean() + fitted[count:]
    weights = np.exp(fitted[:count]) * usual
    return Blend(tuple(weights.tolist()), Calibration((1.0,) * classes, tuple(intercepts.tolist())))
