"""The calibrated ensemble of the folds' aggregators: all that inference needs."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from mastos.core.arrays import Floats
from mastos.core.weights import Weights
from mastos.pathology.subtype.mil.aggregators import Aggregator, Pooled
from mastos.pathology.subtype.mil.bags import Batch
from mastos.pathology.subtype.mil.blending import Blend
from mastos.pathology.subtype.mil.settings import MilSettings
from mastos.pathology.subtype.mil.training import logits_of, network_from
from mastos.stats.recalibration import Calibration

Members = dict[str, dict[int, Weights]]
"""Each aggregator's weights, by the fold that they were neither trained nor stopped on."""


class Explained(NamedTuple):
    """Where a model's answer for one bag comes from. Both are classes × tiles."""

    evidence: Floats
    """What each tile adds to each class's calibrated logit, against the mean of all classes."""
    attention: Floats
    """Weights that sum to 1 for each class: a single network's own, or else the strongest evidence for any class."""


@dataclass(frozen=True)
class BagEnsemble:
    """Each aggregator once for each fold, and the blend that turns their mean logits into probabilities."""

    members: dict[str, dict[int, Aggregator]]
    blend: Blend

    def __call__(self, batch: Batch) -> Floats:
        """Return the class probabilities of these bags."""
        logits = np.split(logits_of(self.networks, [batch]), np.cumsum(list(map(len, self.members.values())))[:-1])
        return self.blend(np.array([own.mean(axis=0) for own in logits]))

    @property
    def networks(self) -> list[Aggregator]:
        """All members, by aggregator and then by fold."""
        return [member for own in self.members.values() for member in own.values()]

    @property
    def attends(self) -> bool:
        """Whether it is of one kind of aggregator, whose attention tells tiles apart."""
        return len(self.members) == 1 and all(own.attends for own in self.networks)

    def explain(self, bag: Floats, fold: int | None = None) -> Explained:
        """Return the evidence and the attention of each tile. `fold` asks only the members that never saw it."""
        pooled = self._pooled(bag, fold)
        each = [_mean([member.evidence for member in own if member.evidence is not None]) for own in pooled]
        evidence = np.tensordot(self.blend.weights, each, 1) * np.array(self.blend.calibration.slopes)[:, None]
        evidence -= evidence.mean(axis=0)
        if self.attends:
            return Explained(evidence, _mean([member.attention for member in pooled[0]]))
        # Like CLAM's, it names no class. Otherwise the patch review would get tiles that were chosen for a wrong call.
        strongest = evidence.max(axis=0) + 1e-12
        return Explained(evidence, np.tile(strongest / strongest.sum(), (len(evidence), 1)))

    def embed(self, bag: Floats) -> Floats:
        """Return the slide's embeddings as folds × width. Each fold has its own space, so do not average them."""
        each = [torch.stack([member.embedding.flatten() for member in own]) for own in self._pooled(bag)]
        return torch.cat(each, dim=1).cpu().numpy()

    @torch.inference_mode()
    def _pooled(self, bag: Floats, fold: int | None = None) -> list[list[Pooled]]:
        asked = [[own for number, own in folds.items() if fold in (None, number)] for folds in self.members.values()]
        batch = Batch(torch.from_numpy(bag), [len(bag)]).to(asked[0][0].centre.device)
        return [[member.explain(batch) for member in own] for own in asked]

    @staticmethod
    def to_weights(members: Members, blend: Blend) -> Weights:
        """Return the arrays to store for these members and their blend."""
        stored = {
            f"{name}/{fold}/{part}": values
            for name, folds in members.items()
            for fold, weights in folds.items()
            for part, values in weights.items()
        }
        numbers = {"blend": blend.weights, **vars(blend.calibration)}
        return stored | {name: np.array(values) for name, values in numbers.items()}

    @classmethod
    def from_weights(cls, stored: Weights, settings: MilSettings) -> Self:
        """Build the ensemble from the arrays that `to_weights` gave. Format 1 omits its one aggregator's name."""
        found: dict[str, dict[int, Any]] = {name: {} for name in settings.aggregators}
        for key, values in stored.items():
            if "/" in key:
                *name, fold, part = key.rsplit("/", 2)
                found[name[0] if name else settings.architecture].setdefault(int(fold), {})[part] = values
        calibration = Calibration(tuple(stored["slopes"]), tuple(stored["intercepts"]))
        return cls.of(found, Blend(tuple(stored.get("blend", [1.0])), calibration), settings)

    @classmethod
    def of(cls, members: Members, blend: Blend, settings: MilSettings) -> Self:
        """Build the ensemble from its members' weights."""
        count = len(blend.calibration.intercepts)
        networks = {
            name: {fold: network_from(name, folds[fold], count, settings) for fold in sorted(folds)}
            for name, folds in members.items()
        }
        return cls(networks, blend)


def _mean(values: list[torch.Tensor]) -> Floats:
    return torch.stack(values).mean(dim=0).cpu().numpy().astype(float)
