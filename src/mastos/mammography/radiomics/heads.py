"""Fitted estimators as plain arrays. They hold what a prediction needs, and nothing else that was in their fit."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

from mastos.core.arrays import Floats, Ints

LEAF = -1


@dataclass(frozen=True)
class Head(ABC):
    """One estimator, for all classes or for one against the rest."""

    columns: Ints
    """The scaled features that it reads."""

    @abstractmethod
    def scores(self, features: Floats) -> Floats:
        """Return one column for a model against the rest, else one a class. Above 0 means "this class"."""


@dataclass(frozen=True)
class LinearSvm(Head):
    """A linear support vector machine, as a weight for each feature."""

    weights: Floats
    intercept: Floats

    def scores(self, features: Floats) -> Floats:
        return (features @ self.weights + self.intercept)[:, None]


@dataclass(frozen=True)
class KernelSvm(Head):
    """A support vector machine as a weighted sum of its kernel around some centres."""

    centres: Floats
    gamma: Floats
    weights: Floats
    intercept: Floats

    @staticmethod
    @abstractmethod
    def kernel(features: Floats, centres: Floats, gamma: Floats) -> Floats:
        """Return the kernel as rows × centres."""

    def scores(self, features: Floats) -> Floats:
        return (self.kernel(features, self.centres, self.gamma) @ self.weights + self.intercept)[:, None]


class RadialSvm(KernelSvm):
    """A support vector machine with a Gaussian kernel."""

    @staticmethod
    def kernel(features: Floats, centres: Floats, gamma: Floats) -> Floats:
        return np.exp(-gamma * cdist(features, centres, "sqeuclidean"))


class SigmoidSvm(KernelSvm):
    """A support vector machine with a sigmoid kernel."""

    @staticmethod
    def kernel(features: Floats, centres: Floats, gamma: Floats) -> Floats:
        return np.tanh(gamma * features @ centres.T)


@dataclass(frozen=True)
class NaiveBayes(Head):
    """Gaussian naive Bayes. Each array has a row for the rest, and then one for the class."""

    means: Floats
    variances: Floats
    shares: Floats

    @classmethod
    def of(cls, columns: Ints, fitted: Any) -> Self:
        """Return scikit-learn's `GaussianNB` as arrays."""
        return cls(columns, fitted.theta_, fitted.var_, fitted.class_prior_)

    def scores(self, features: Floats) -> Floats:
        misfit = np.log(self.variances) + (features[:, None] - self.means) ** 2 / self.variances
        # Its log odds grow with the square of a feature. This keeps their order and tames them.
        return np.arcsinh(np.diff(np.log(self.shares) - misfit.sum(axis=2) / 2, axis=1))


@dataclass(frozen=True)
class Logistic(Head):
    """Multinomial logistic regression."""

    weights: Floats
    """Classes × columns. Of two classes, only the second has a row."""
    intercepts: Floats
    shares: Floats
    """Each class's share in training."""

    @classmethod
    def of(cls, columns: Ints, fitted: Any, shares: Floats) -> Self:
        """Return scikit-learn's `LogisticRegression` as arrays."""
        return cls(columns, fitted.coef_, fitted.intercept_, shares)

    def scores(self, features: Floats) -> Floats:
        logits = features @ self.weights.T + self.intercepts
        logits = np.pad(logits, ((0, 0), (len(self.shares) - logits.shape[1], 0)))
        return np.log((special.softmax(logits, axis=1) + 1e-12) / (self.shares + 1e-12))


@dataclass(frozen=True)
class Forest(Head):
    """A random forest, with the nodes of all its trees in one list. It keeps no count of cases, and no seed."""

    roots: Ints
    children: Ints
    """Nodes × 2: where a value up to the threshold goes, and where a greater one does. A leaf has `LEAF` twice."""
    splits: Ints
    """The column that each node looks at."""
    thresholds: Floats
    votes: Floats
    """Nodes × classes: the classes' shares in each leaf."""
    shares: Floats
    """Each class's share in training."""

    def __post_init__(self) -> None:
        """Make sure that every path ends in a leaf, and looks only at what is there."""
        count, inner = len(self.children), np.flatnonzero(self.children[:, 0] != LEAF)
        leads_on = (self.children[inner] > inner[:, None]) & (self.children[inner] < count)
        is_whole = self.splits.shape == self.thresholds.shape == (count,) and len(self.votes) == count
        if not (is_whole and leads_on.all() and np.isin(self.splits, range(len(self.columns))).all()):
            raise ValueError("a tree that leads outside its nodes or its features")

    @classmethod
    def of(cls, columns: Ints, trees: list[tuple[Ints, Ints, Floats, Floats]], shares: Floats) -> Self:
        """Return the forest of trees that each give their `children`, `splits`, `thresholds` and `votes`."""
        sizes = [len(tree[0]) for tree in trees]
        roots = np.cumsum(sizes) - sizes
        children, splits, thresholds, votes = map(np.concatenate, zip(*trees, strict=True))
        is_leaf = children[:, :1] == LEAF
        children = np.where(is_leaf, LEAF, children + np.repeat(roots, sizes)[:, None])
        splits, thresholds = (np.where(is_leaf[:, 0], 0, own) for own in (splits, thresholds))
        return cls(columns, roots, children, splits, thresholds, np.where(is_leaf, votes, 0), shares)

    def scores(self, features: Floats) -> Floats:
        # scikit-learn grows its trees on single precision.
        values, rows = features.astype(np.float32), np.arange(len(features))[:, None]
        nodes = np.tile(self.roots, (len(features), 1))
        while (is_inner := self.children[nodes, 0] != LEAF).any():
            side = (values[rows, self.splits[nodes]] > self.thresholds[nodes]).astype(int)
            nodes = np.where(is_inner, self.children[nodes, side], nodes)
        # A forest can give a class no vote at all.
        floor = 1 / len(self.roots)
        return np.log((self.votes[nodes].mean(axis=1) + floor) / (self.shares + floor))


KERNEL_SVMS: dict[str, type[KernelSvm]] = {"radial": RadialSvm, "sigmoid": SigmoidSvm}
HEADS: dict[str, type[Head]] = {
    "linear": LinearSvm,
    **KERNEL_SVMS,
    "naive_bayes": NaiveBayes,
    "logistic": Logistic,
    "random_forest": Forest,
}
"""Each kind, by the name that it is stored under."""
