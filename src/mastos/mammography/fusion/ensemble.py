"""A network for each fold and one for all cases, calibrated on the folds: all that inference needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch

from mastos.core.arrays import Floats, Ints
from mastos.core.device import device_of, pick_device
from mastos.core.weights import Weights, numbered, prefixed, restore, under, weights_of
from mastos.mammography.fusion.member import Evidence, Member
from mastos.mammography.fusion.network import Fusion
from mastos.mammography.fusion.selected import Selected
from mastos.mammography.settings import CropSettings
from mastos.stats.recalibration import Calibration


@dataclass(frozen=True)
class FusionEnsemble:
    """The trained networks, and the calibration of their mean."""

    members: list[Member]
    calibration: Calibration

    @property
    def columns(self) -> Ints:
        """The features that any member reads."""
        return np.unique(np.concatenate([member.selected.columns for member in self.members]))

    def evidence(self, crops: Sequence[Floats], features: Floats, settings: CropSettings) -> Evidence:
        """Return the members' mean evidence, calibrated. The softmax of a case's mean logits is its prediction."""
        each = [member.evidence(crops, features, settings) for member in self.members]
        mean = Evidence(*(np.mean([getattr(own, f.name) for own in each], axis=0) for f in fields(Evidence)))
        return mean.calibrated(self.calibration)

    @torch.no_grad()
    def answer_to_blank(self, settings: CropSettings, features: int) -> Floats:
        """Return the probabilities of a blank crop with this many empty features, which shows whether it can answer."""
        image, empty = torch.zeros(1, 3, settings.side_px, settings.side_px), np.full((1, features), np.nan)
        logits = [
            own.network(*(part.to(device_of(own.network)) for part in (image, torch.tensor(own.selected(empty)))))
            for own in self.members
        ]
        return self.calibration(torch.stack(logits).mean(dim=0).cpu().numpy())

    def to_weights(self) -> Weights:
        """Return the arrays to store."""
        stored = {name: np.array(values) for name, values in vars(self.calibration).items()}
        for number, member in enumerate(self.members):
            for part, own in (("network", weights_of(member.network)), ("selected", vars(member.selected))):
                stored |= prefixed(f"{number}/{part}", own)
        return stored

    @classmethod
    def from_weights(cls, stored: Weights, backbone: Callable[[], Any]) -> Self:
        """Build the ensemble from the arrays that `to_weights` gave. `backbone` makes one for each member."""
        members = []
        for own in numbered(stored):
            selected = Selected(**under("selected", own))
            network = Fusion(backbone(), len(selected.columns), len(selected.intercepts))
            restore(network, under("network", own))
            network.eval().to(pick_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
            members.append(Member(network, selected))
        return cls(members, Calibration(tuple(stored["slopes"]), tuple(stored["intercepts"])))
