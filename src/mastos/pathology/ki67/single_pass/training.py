"""Training the single-pass network on random crops, and setting its thresholds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.losses import FocalLoss, MaskedDiceLoss
from torch import Tensor
from torch.nn import functional

from mastos.core.device import pick_device
from mastos.core.training import optimise
from mastos.pathology.ki67.learning.augmentation import IMAGE, TARGETS, augmentation, random_batches
from mastos.pathology.ki67.learning.targets import Survey, targets_of
from mastos.pathology.ki67.learning.thresholds import fit_thresholds
from mastos.pathology.ki67.nuclei.patches import Patch
from mastos.pathology.ki67.settings import SinglePassSettings
from mastos.pathology.ki67.single_pass.detector import STRIDE, SinglePassDetector
from mastos.pathology.ki67.single_pass.network import InPyTorch, SinglePass

_PASSES, _STEPS = 50, (400, 20_000)
_WEIGHTS = (15.0, 0.3, 0.15)
_HIGHEST_THRESHOLD = 0.5
_MOST_ZOOM, _ZOOMED_SHARE, _MOST_BLUR_PX = 1.45, 0.5, 1.8
LAMP_SDS = (0.015, 0.025)
"""What the white balance leaves of a lamp's colour and brightness."""


def train(network: SinglePass, patches: Sequence[Patch], settings: SinglePassSettings, seed: int) -> SinglePassDetector:
    """Train the network and return it as a detector. There is no early stopping, so no patient is spent on it."""
    device, survey, rate = pick_device(), Survey.of(patches), settings.learning_rate
    enough = _PASSES * survey.pixels.sum() / settings.batch / settings.crop_px**2
    steps, batches = settings.steps or int(np.clip(enough, *_STEPS)), _batches(patches, survey, settings, seed)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def loss(images: Tensor, targets: Tensor) -> Tensor:
        logits = network(images.to(device).contiguous(memory_format=torch.channels_last))
        return _loss(logits, functional.avg_pool2d(targets, STRIDE).to(device))

    optimise(network, "single_pass", batches, loss, steps, 2 * rate, (network.backbone, rate))
    detector = SinglePassDetector(InPyTorch(network), settings.mpp, within_tumour=bool(survey.outlined.any()))
    return replace(detector, thresholds=fit_thresholds(detector, patches, settings.mpp, _HIGHEST_THRESHOLD, seed))


def _batches(patches: Sequence[Patch], survey: Survey, settings: SinglePassSettings, seed: int) -> Iterator[Any]:
    random, room = np.random.default_rng(seed), settings.crop_px * 5 // 4
    augment = augmentation(settings.crop_px, seed, _MOST_BLUR_PX, LAMP_SDS)

    def prepare(patch: Patch) -> Tensor:
        maps = np.concatenate([patch.pixels.transpose(2, 0, 1), targets_of(patch, settings.mpp)])
        # Mirrored, so that the edges are drawn as often as the middle.
        widest = math.ceil(room * _MOST_ZOOM)
        margins = [(0, 0), *((max(room // 4, -(-(widest - side) // 2)),) * 2 for side in maps.shape[1:])]
        return torch.from_numpy(np.pad(maps, margins, "symmetric").astype(np.float16))

    def crop(maps: Tensor) -> tuple[Tensor, Tensor]:
        cut = round(room * _MOST_ZOOM ** random.uniform(-1, 1)) if random.random() < _ZOOMED_SHARE else room
        y, x = (random.integers(side - cut + 1) for side in maps.shape[1:])
        piece = functional.interpolate(maps[None, :, y : y + cut, x : x + cut].float(), (room, room), mode="bilinear")
        image, targets = piece[0].tensor_split([3])
        sample = augment({IMAGE: image, TARGETS: targets})
        return sample[IMAGE][None], sample[TARGETS][None]

    return random_batches(patches, survey.crop_probabilities, settings.batch, random, prepare, crop)


def _loss(logits: Tensor, targets: Tensor) -> Tensor:
    centres, positive, tumour, counted, classified, outlined = targets.split(1, dim=1)
    centre_logits, class_logits, tumour_logits = logits.split(1, dim=1)
    entropy = FocalLoss(gamma=0, reduction="none")
    parts = (
        (entropy(centre_logits, centres) * counted).mean(),
        (entropy(class_logits, positive / (classified + 1e-6)) * classified).sum() / (classified.sum() + 1),
        (entropy(tumour_logits, tumour) * outlined).mean()
        + MaskedDiceLoss(batch=True)(tumour_logits.sigmoid(), tumour, outlined),
    )
    return torch.stack([weight * part for weight, part in zip(_WEIGHTS, parts, strict=True)]).sum()
