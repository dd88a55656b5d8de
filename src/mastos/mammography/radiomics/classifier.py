"""A fitted classifier on tabular features: all that inference needs, and nothing of training."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mastos.core.arrays import Array, Floats, Ints
from mastos.core.weights import Weights, numbered, prefixed, under
from mastos.mammography.radiomics.heads import HEADS, Head
from mastos.mammography.radiomics.scaling import Scaling
from mastos.stats.recalibration import Calibration

_KINDS = {kind: name for name, kind in HEADS.items()}


def class_scores(heads: list[Head], scaled: Floats) -> Floats:
    """Return uncalibrated scores, as rows × classes."""
    scores = np.hstack([head.scores(scaled[:, head.columns]) for head in heads])
    return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores


@dataclass(frozen=True)
class Classifier:
    """One family's fitted scaling, estimators and calibration."""

    scaling: Scaling
    heads: list[Head]
    """One for all classes, or one for each against the rest."""
    spread: Floats
    """The SD of its out-of-fold scores. Dividing by it makes the scores of different models comparable."""
    calibration: Calibration

    def scores(self, features: Floats) -> Floats:
        """Return the scores that its calibration takes, as rows × classes."""
        return class_scores(self.heads, self.scaling(features)) / self.spread

    def to_weights(self) -> Weights:
        """Return the arrays to store."""
        stored = prefixed("scaling", vars(self.scaling)) | prefixed("calibration", vars(self.calibration))
        for number, head in enumerate(self.heads):
            stored |= prefixed(f"{number}/{_KINDS[type(head)]}", vars(head))
        return stored | {"spread": self.spread}

    @classmethod
    def from_weights(cls, stored: Weights) -> Self:
        """Build the classifier from the arrays that `to_weights` gave."""
        heads = []
        for own in numbered(stored):
            (kind,) = {name.partition("/")[0] for name in own}
            heads.append(HEADS[kind](**under(kind, own)))
        calibration = Calibration(**{name: tuple(own) for name, own in under("calibration", stored).items()})
        return cls(Scaling(**under("scaling", stored)), heads, stored["spread"], calibration)


@dataclass(frozen=True)
class Ensemble:
    """The weighted mean calibrated probability of one or more classifiers."""

    columns: Ints
    """The input features that it reads."""
    members: list[Classifier]
    weights: list[float]

    def probabilities(self, features: Floats) -> Floats:
        """Return each row's class probabilities, given all the features."""
        each = [member.calibration(member.scores(features[:, self.columns])) for member in self.members]
        return np.average(each, axis=0, weights=self.weights)

    def to_weights(self) -> Weights:
        """Return the arrays to store."""
        stored: dict[str, Array] = {"columns": self.columns, "weights": np.array(self.weights)}
        for number, member in enumerate(self.members):
            stored |= prefixed(str(number), member.to_weights())
        return stored

    @classmethod
    def from_weights(cls, stored: Weights) -> Self:
        """Build the ensemble from the arrays that `to_weights` gave."""
        return cls(stored["columns"], list(map(Classifier.from_weights, numbered(stored))), stored["weights"].tolist())
