"""The cascade's second step: teaching a network to outline the tumour's nuclei, and asking it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mastos.core.arrays import Array, Bools, Floats
from mastos.core.device import device_of, pick_device
from mastos.core.training import optimise
from mastos.pathology.ki67.cascade.crops import Variation, channels_first, cut
from mastos.pathology.ki67.cascade.instances import Truth, outlines_of
from mastos.pathology.ki67.cascade.settings import SCNetSettings
from mastos.pathology.ki67.learning.augmentation import random_batches
from mastos.pathology.ki67.learning.targets import Survey, distance_um
from mastos.pathology.ki67.nuclei.cells import TUMOUR_KINDS, UNCERTAIN_UM, Cells, Kind
from mastos.pathology.ki67.nuclei.outlines import traced
from mastos.pathology.ki67.nuclei.patches import Patch
from mastos.pathology.ki67.nuclei.seams import Seams, spans

TILE_PX = 512
_OVERLAP_UM = 32
_STRIDE = 32


@dataclass(frozen=True)
class NucleusFinder:
    """Outlines the tumour's nuclei in an image of any size, tile by tile."""

    network: Any
    """It has a `backbone`, and `losses` and `find` as SCNet has them."""
    settings: SCNetSettings

    def learn(self, patches: Sequence[Patch], mpp: float, seed: int) -> None:
        """Train the network. A nucleus that was marked by a point is given an outline traced from its stain."""
        settings, survey, device = self.settings, Survey.of(patches), pick_device()
        # On Apple's GPUs, a deformable convolution has no backward pass.
        network = self.network.to("cpu" if device.type == "mps" else device)

        def loss(images: Tensor, truths: list[Truth]) -> Tensor:
            return torch.stack(list(network.losses(images, truths).values())).sum()

        batches, backbone = self._batches(patches, survey, mpp, seed), (network.backbone, settings.backbone_rate)
        steps = settings.steps_over(survey.pixels.sum() / settings.crop_px**2)
        optimise(network, "nuclei", batches, loss, steps, settings.learning_rate, backbone, clip=5)

    @torch.inference_mode()
    def __call__(self, pixels: Array, least: float, wanted: Bools | None = None) -> Cells:
        """Return the nuclei of at least that confidence. A tile with no `wanted` pixel is skipped."""
        seams, overlap = Seams(self.settings.mpp), round(_OVERLAP_UM / self.settings.mpp)
        for down, across in product(*(spans(side, TILE_PX, overlap) for side in pixels.shape[:2])):
            if wanted is None or wanted[down[1] : down[2], across[1] : across[2]].any():
                seams.add(self._find(pixels[down[0] : down[3], across[0] : across[3]], least), across, down)
        return seams.joined()

    def _find(self, tile: Array, least: float) -> Cells:
        height, width = tile.shape[:2]
        padded = np.pad(tile, ((0, -height % _STRIDE), (0, -width % _STRIDE), (0, 0)), "symmetric")
        found = self.network.find(channels_first(padded, device_of(self.network)), (height, width), least)
        xy, corners = (part.cpu().numpy() for part in outlines_of(found))
        cells = Cells.of(np.minimum(xy, (width - 0.5, height - 0.5)), [Kind.UNCLASSIFIED] * len(xy))
        # Half precision, as a slide may have millions.
        return replace(cells, confidence=found.scores.cpu().numpy(), outline=corners.astype(np.float16))

    def _batches(self, patches: Sequence[Patch], survey: Survey, mpp: float, seed: int) -> Iterator[list[Any]]:
        vary, device, side = Variation(seed), device_of(self.network), self.settings.crop_px

        def prepare(patch: Patch) -> tuple[Tensor, Tensor, Floats]:
            doubtful = distance_um(patch.cells[patch.cells.kind == Kind.UNCERTAIN], patch.counted.shape, mpp)
            known = (patch.counted & (doubtful >= UNCERTAIN_UM))[..., None]
            return channels_first(patch.pixels, device), channels_first(known, device), _polygons(patch, mpp)

        def crop(prepared: tuple[Tensor, Tensor, Floats]) -> tuple[Tensor, Truth]:
            image, known, polygons = prepared
            # Large-scale jitter. Whatever the crop shows beyond the patch is mirrored, and teaches nothing.
            enlarged = vary.random.uniform(*self.settings.jitter, 1)
            centre, axes = vary.centre(image, side / 2 / enlarged[0]), vary.axes(enlarged)
            polygons = (polygons - centre) @ np.linalg.inv(axes[0]).T + side / 2
            inside = (np.abs(polygons.mean(axis=1) - side / 2) < side / 2).all(axis=1)
            known = cut(known, centre, axes, side, "nearest", mirror=False)[0, 0] > 0
            return vary.recoloured(cut(image, centre, axes, side)), Truth(image.new_tensor(polygons[inside]), known)

        batches = random_batches(patches, survey.crop_probabilities, self.settings.batch, vary.random, prepare, crop)
        return ([images, truths] for images, truths in batches if any(len(t.polygons) or t.known.any() for t in truths))


def _polygons(patch: Patch, mpp: float) -> Floats:
    cells = patch.own_cells
    polygons = cells.polygons
    if (points := np.isnan(polygons).any(axis=(1, 2))).any():
        polygons[points] = (cells.xy[:, None] + traced(patch.pixels, cells.xy, mpp))[points]
    return polygons[np.isin(cells.kind, TUMOUR_KINDS)]
