"""A small logistic regression that joins a model's class probabilities with further predictors."""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy import special

from mastos.core.arrays import Array, Floats, Ints
from mastos.stats.folds import assign_folds, splits

PRIOR_SDS = (0.02, 0.1, 0.3, 1.0, 3.0)
"""The strengths of regularisation to choose among, as the prior SD of each predictor's effect on a class's logit."""
_INNER_FOLDS = 5
_WEIGHT_PRIOR_SD = 0.25
_LEAST_PROBABILITY = 1e-9


@dataclass(frozen=True)
class Joiner:
    """The logits are `weight` times the model's log probabilities, plus the predictors' `effects` and `intercepts`."""

    weight: float
    effects: tuple[tuple[float, ...], ...]
    """Predictors × classes."""
    intercepts: tuple[float, ...]

    def __call__(self, predictors: Floats, probabilities: Floats | None = None) -> Floats:
        """Return the probabilities, as cases × classes."""
        logits = self.weight * _logs(probabilities) + predictors @ np.array(self.effects) + self.intercepts
        return special.softmax(logits, axis=1)


def _logs(probabilities: Floats | None) -> Floats:
    return np.zeros((1, 1)) if probabilities is None else np.log(np.maximum(probabilities, _LEAST_PROBABILITY))


@dataclass(frozen=True)
class Sample:
    """Cases to fit a `Joiner` on. Without `probabilities`, it is a regression on the predictors alone."""

    predictors: Floats
    """Cases × predictors, centred and of about unit size."""
    labels: Ints
    groups: Array
    """What no two folds may share, such as the patient."""
    class_count: int
    probabilities: Floats | None = None
    """Each case's, from a model that was not trained on it."""

    def take(self, rows: Ints) -> "Sample":
        """Return the cases at these positions."""
        probabilities = None if self.probabilities is None else self.probabilities[rows]
        return Sample(self.predictors[rows], self.labels[rows], self.groups[rows], self.class_count, probabilities)


def fit_at(sample: Sample, prior_sd: float) -> Joiner:
    """Return the most probable joiner under a normal prior on the effects.

    The model's weight is drawn firmly towards 1, and is never negative. One fold's out-of-fold scores come from a model
    that learnt the other folds' labels, and a free weight would turn that echo into apparent skill.
    """
    count, logs = sample.class_count, _logs(sample.probabilities)
    logs, truth = logs - logs.mean(axis=1, keepdims=True), np.eye(count)[sample.labels]

    def loss(values: Floats) -> tuple[float, Floats]:
        weight, intercepts, effects = values[0], values[1 : count + 1], values[count + 1 :].reshape(-1, count)
        log_p = special.log_softmax(weight * logs + sample.predictors @ effects + intercepts, axis=1)
        error, weight_pull, pull = np.exp(log_p) - truth, (weight - 1) / _WEIGHT_PRIOR_SD**2, effects / prior_sd**2
        penalty = (weight_pull * (weight - 1) + (pull * effects).sum()) / 2
        slopes = [(error * logs).sum() + weight_pull], error.sum(axis=0), (sample.predictors.T @ error + pull).ravel()
        return penalty - (truth * log_p).sum(), np.concatenate(slopes)

    start = np.concatenate([[1.0], np.zeros(count * (1 + sample.predictors.shape[1]))])
    bounds = [(0, None)] + [(None, None)] * (len(start) - 1)
    values = scipy.optimize.minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B").x
    effects = tuple(map(tuple, values[count + 1 :].reshape(-1, count).tolist()))
    weight = 0.0 if sample.probabilities is None else float(values[0])
    return Joiner(weight, effects, tuple(values[1 : count + 1].tolist()))


def fit_joiner(sample: Sample, seed: int) -> Joiner:
    """Fit a joiner at the strength of regularisation that has the least log loss in folds of whole groups."""
    losses = np.zeros(len(PRIOR_SDS))
    for training, held in splits(assign_folds(sample.labels, sample.groups, _INNER_FOLDS, seed)):
        known, unseen = sample.take(training), sample.take(held)
        for index, prior_sd in enumerate(PRIOR_SDS if len(training) else ()):
            predicted = fit_at(known, prior_sd)(unseen.predictors, unseen.probabilities)
            losses[index] -= _logs(predicted)[np.arange(len(held)), unseen.labels].sum()
    return fit_at(sample, PRIOR_SDS[losses.argmin()])


def out_of_fold(sample: Sample, fold: Ints, seed: int) -> Floats:
    """Return each case's probabilities from a joiner that was tuned and fitted on the other folds."""
    predicted = np.empty((len(fold), sample.class_count))
    for training, held in splits(fold):
        unseen = sample.take(held)
        predicted[held] = fit_joiner(sample.take(training), seed)(unseen.predictors, unseen.probabilities)
    return predicted
