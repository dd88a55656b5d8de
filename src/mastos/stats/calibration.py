"""Measures of calibration and net benefit. `patient` numbers the patients from 0 without gaps."""

import numpy as np
import scipy
from scipy import special

from mastos.core.arrays import Bools, Floats, Ints
from mastos.stats.intervals import Estimate, Jackknife, Z, jackknife_of_mean

_CLIP = 1e-6


def brier(truth: Bools, probabilities: Floats, patient: Ints) -> Estimate:
    """Return the Brier score as scikit-learn does: 0 to 1 for two classes, and 0 to 2 for more."""
    top = 1 if truth.shape[1] == 2 else 2
    jackknife = jackknife_of_mean(((probabilities - truth) ** 2).sum(axis=1) * top / 2, patient)
    if len(jackknife.without) < 2:
        return Estimate(jackknife.value)
    low, high = jackknife.error_bounds(least_step=top / len(jackknife.without))
    return Estimate(jackknife.value, low, min(high, top))


def mean_of_bounded(values: Floats, patient: Ints, step: float = 1) -> Estimate:
    """Return the mean of values that one wrong answer changes by up to `step`.

    A small sample of a good model has often met no wrong answer, so the interval allows for two more. Where a few rare
    cases make the mean, a low one also looks too certain. So the variance follows the mean, as in Wilson's interval.
    """
    if patient.max(initial=0) < 1:
        return Estimate(float(values.mean()) if len(values) else np.nan)
    jackknife = jackknife_of_mean(values, patient)
    mean, variance = jackknife.value, jackknife.spread()[0] + 2 * (step / len(jackknife.without)) ** 2
    # The third cumulant over the second says how fast the variance grows with the mean.
    shift = Z**2 / 2 * ((mean - jackknife.without) ** 3).sum() / variance
    reach, skewed_reach = Z * np.sqrt(variance), np.sqrt(Z**2 * variance + shift**2)
    symmetric = jackknife.interval().covering(mean - reach, mean + reach)
    return symmetric.covering(mean + shift - skewed_reach, mean + shift + skewed_reach)


def calibration_in_the_large(positive: Bools, probability: Floats, patient: Ints) -> Estimate:
    """Return the mean predicted probability less the observed share. Above 0, the class is expected too often."""
    return mean_of_bounded(probability - positive, patient)


def overconfidence(truth: Bools, probabilities: Floats, patient: Ints) -> Estimate:
    """Return the mean probability of the most probable class, less the share of cases in which it is the true one."""
    cases, top = np.arange(len(truth)), probabilities.argmax(axis=1)
    return mean_of_bounded(probabilities[cases, top] - truth[cases, top], patient)


def net_benefit(positive: Bools, treated: Bools, threshold: float, patient: Ints) -> tuple[Estimate, Estimate]:
    """Return the net benefit of treating these cases, over treating none and over treating all.

    It is the share of true positives, less that of false positives weighed by the odds of the risk `threshold`.
    """
    odds = threshold / (1 - threshold)
    worth, step = np.where(positive, 1, -odds), max(1, odds)
    return mean_of_bounded(worth * treated, patient, step), mean_of_bounded(-worth * ~treated, patient, step)


def calibration_slope(positive: Bools, probability: Floats, patient: Ints) -> Estimate:
    """Return the slope of a logistic regression of the outcome on the log odds. Under 1 is overconfident."""
    odds = special.logit(np.clip(probability, _CLIP, 1 - _CLIP))
    ones, zeros = odds[positive], odds[~positive]
    if not ones.size or not zeros.size or ones.min() >= zeros.max() or zeros.min() >= ones.max():
        return Estimate()
    if np.isin(probability, (0, 1)).all():
        # These are calls, whose log odds are infinite. A slope would only reflect where they were clipped.
        return Estimate()
    design = np.column_stack([np.ones(len(odds)), odds - odds.mean()])

    def loss(weights: Floats) -> tuple[float, Floats]:
        linear = design @ weights
        return (np.logaddexp(0, linear) - positive * linear).sum(), design.T @ (special.expit(linear) - positive)

    def curvatures(weights: Floats) -> Floats:
        fitted = special.expit(design @ weights)
        return (fitted * (1 - fitted))[:, None, None] * design[:, :, None] * design[:, None, :]

    solver = {"method": "trust-exact", "options": {"gtol": 1e-8}}
    weights = scipy.optimize.minimize(loss, np.zeros(2), jac=True, hess=lambda w: curvatures(w).sum(axis=0), **solver).x
    # Leaving a patient out is one Newton step from the full fit.
    pull, curvature = np.zeros((patient.max() + 1, 2)), np.zeros((patient.max() + 1, 2, 2))
    np.add.at(pull, patient, design * (positive - special.expit(design @ weights))[:, None])
    np.add.at(curvature, patient, curvatures(weights))
    steps = np.linalg.pinv(curvature.sum(axis=0) - curvature, hermitian=True) @ pull[:, :, None]
    slope, wald = float(weights[1]), Z * np.sqrt(np.linalg.pinv(curvature.sum(axis=0))[1, 1])
    # Close to separation the residuals vanish and the jackknife with them, while Wald's interval grows.
    return Jackknife(slope, slope - steps[:, 1, 0]).interval().covering(slope - wald, slope + wald)
