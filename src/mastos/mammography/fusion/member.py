"""One trained network with its features, and what it makes of a set of views."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mastos.core.arrays import Floats, Ints, Lazy
from mastos.core.device import device_of, in_full_precision
from mastos.core.training import load_batches
from mastos.mammography.fusion.network import Fusion
from mastos.mammography.fusion.selected import Selected
from mastos.mammography.lesions.surroundings import as_channels, middle
from mastos.mammography.settings import CropSettings
from mastos.stats.recalibration import Calibration

_FLIPS = ((), (-1,), (-2,), (-1, -2))
MIRRORINGS = len(_FLIPS)
_PIXELS_A_BATCH = 32 * 96**2


@dataclass(frozen=True)
class Evidence:
    """The parts that each view's logits are the sum of, and where in the image they come from."""

    baseline: Floats
    image: Floats
    """Views × classes."""
    features: Floats
    """Views × classes × all features, with 0 for those that were not selected."""
    heat: Floats
    """Views × classes × rows × columns: Grad-CAM, before what speaks against a class is cut off."""

    @property
    def logits(self) -> Floats:
        """The sum of the parts, as views × classes."""
        return self.baseline + self.image + self.features.sum(axis=2)

    def calibrated(self, calibration: Calibration) -> "Evidence":
        """Return the evidence on the scale of a calibration, which must have one slope for all classes."""
        slope = calibration.slopes[0]
        baseline = slope * self.baseline + calibration.intercepts
        return Evidence(baseline, slope * self.image, slope * self.features, slope * self.heat)


def by_case(values: Floats, case: Ints) -> Floats:
    """Return the mean over each case's views. `case` gives each view's, numbered from 0."""
    sums = np.zeros((case.max() + 1, *values.shape[1:]))
    np.add.at(sums, case, values)
    return (sums.T / np.bincount(case)).T


@torch.no_grad()
def mean_maps(network: Fusion, crops: Sequence[Floats], settings: CropSettings, copies: int) -> Iterator[Tensor]:
    """Yield the backbone's maps, batch by batch, as the mean over mirrored copies. All that follows them is linear."""
    images: Lazy[Floats] = Lazy(lambda crop: middle(as_channels(crop, settings.pixel_mm), settings.side_px), crops)
    # A GPU's shorter arithmetic would move a probability by more than a gate on another machine allows.
    with in_full_precision():
        for batch in load_batches(images, batch_size=max(1, _PIXELS_A_BATCH // settings.side_px**2)):
            batch = batch.to(device_of(network))
            yield torch.stack([network.maps(batch.flip(axes)).flip(axes) for axes in _FLIPS[:copies]]).mean(dim=0)


@dataclass(frozen=True)
class Member:
    """One network of the ensemble, with the features that were selected for it."""

    network: Fusion
    selected: Selected

    def evidence(self, crops: Sequence[Floats], features: Floats, settings: CropSettings) -> Evidence:
        """Return the uncalibrated evidence for each view, given its crop and all its features."""
        image, heat = zip(*map(self._grad_cam, mean_maps(self.network, crops, settings, MIRRORINGS)), strict=True)
        weights, bias = (values.detach().cpu().numpy().astype(float) for values in self.network.head.parameters())
        each = np.zeros((len(features), len(bias), features.shape[1]))
        each[..., self.selected.columns] = self.selected(features)[:, None] * weights[:, self.network.width :]
        return Evidence(np.tile(bias, (len(features), 1)), np.concatenate(image), each, np.concatenate(heat))

    def _grad_cam(self, maps: Tensor) -> tuple[Floats, Floats]:
        """Return the image's part of each logit, and each channel's map weighted by its mean gradient."""
        with torch.enable_grad():
            logits = self.network.pooled(maps.requires_grad_()) @ self.network.head.weight[:, : self.network.width].T
            pulls = [torch.autograd.grad(own.sum(), maps, retain_graph=True)[0] for own in logits.T]
        heat = torch.einsum("kbc,bchw->bkhw", torch.stack(pulls).sum(dim=(3, 4)), maps.detach())
        # From the usual lesion's activations and not from 0, so that the map's mean is the image's part of the logit.
        heat += (logits.detach() - heat.mean(dim=(2, 3)))[..., None, None]
        return logits.detach().cpu().numpy().astype(float), heat.cpu().numpy()
