"""Batches of random crops, and what differs between laboratories and scanners as MONAI transforms."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, TypeVar

import numpy as np
import torch
from monai import transforms
from torch import Tensor

from mastos.core.arrays import Floats, Lazy
from mastos.core.training import load_batches
from mastos.pathology.ki67.nuclei.patches import Patch
from mastos.pathology.slides.stain import H_DAB

T = TypeVar("T")

IMAGE, TARGETS = "image", "targets"
_STRENGTHS, _LAMP_SDS = (0.3, 1.0), (0.025, 0.05)
_BOTH = (IMAGE, TARGETS)
_PATCHES_IN_MEMORY = 96


def random_batches(
    patches: Sequence[Patch],
    probabilities: Floats,
    size: int,
    random: np.random.Generator,
    prepare: Callable[[Patch], T],
    crop: Callable[[T], tuple[Any, Any]],
) -> Iterator[list[Any]]:
    """Yield batches without end, each joined from a new `crop` of `size` drawn patches. `prepare` is cached."""
    prepared = lru_cache(_PATCHES_IN_MEMORY)(lambda index: prepare(patches[index]))
    crops: Lazy[Any] = Lazy(lambda index: crop(prepared(index)), range(len(patches)))
    draws = (random.choice(len(patches), size, p=probabilities) for _ in count())
    return load_batches(crops, batch_sampler=draws, collate_fn=_joined)


def _joined(crops: list[tuple[Any, Any]]) -> list[Any]:
    return [torch.cat(part) if isinstance(part[0], Tensor) else list(part) for part in zip(*crops, strict=True)]


class RandStain(transforms.Randomizable):  # type: ignore[misc]
    """Give an image more or less of each stain, in a slightly other hue, under another lamp and gamma."""

    def __init__(self, lamp_sds: tuple[float, float] = _LAMP_SDS) -> None:
        """`lamp_sds` are the standard deviations of the lamp's colour and of its brightness, in optical density."""
        self.lamp_sds = lamp_sds
        self.stains = torch.tensor(H_DAB, dtype=torch.float32)

    def __call__(self, sample: dict[str, Tensor]) -> dict[str, Tensor]:
        device = sample[IMAGE].device

        def drawn(spread: float, *shape: int) -> Tensor:
            return torch.tensor(self.R.normal(0, spread, shape), dtype=torch.float32)

        strength = float(self.R.choice(_STRENGTHS))
        amounts = (strength * torch.tensor([0.3, 0.15, 0.3]) * drawn(1, 3)).exp()
        mix = (self.stains + strength * drawn(0.04, 3, 3)) * amounts @ self.stains.inverse()
        lamp = strength * (drawn(self.lamp_sds[0], 3, 1, 1) + drawn(self.lamp_sds[1], 1, 1, 1))
        density = -((sample[IMAGE] + 8) / 238).log()
        gamma = (strength * drawn(0.08, 1)).exp().item()
        changed = torch.einsum("ij,jhw->ihw", mix.to(device), density) * gamma + lamp.to(device)
        return sample | {IMAGE: (238 * (-changed).exp() - 8).clamp(0, 255)}


def augmentation(
    crop_px: int, seed: int, most_blur_px: float = 1.2, lamp_sds: tuple[float, float] = _LAMP_SDS
) -> transforms.Compose:
    """Return the random transforms that cut a crop of `crop_px` from a larger piece of image and targets."""
    turn = {"rotate_range": math.pi, "scale_range": (0.15, 0.15), "padding_mode": "reflection", "cache_grid": True}
    return transforms.Compose(
        [
            # First, as it darkens the edges, which the crop then loses.
            transforms.RandGaussianSmoothd(IMAGE, (0.3, most_blur_px), (0.3, most_blur_px), prob=0.15),
            transforms.OneOf(
                [
                    transforms.RandAffined(_BOTH, (crop_px, crop_px), prob=1, **turn),
                    transforms.RandSpatialCropd(_BOTH, (crop_px, crop_px)),
                ]
            ),
            transforms.RandFlipd(_BOTH, 0.5, spatial_axis=0),
            transforms.RandRotate90d(_BOTH, 0.75),
            RandStain(lamp_sds),
            transforms.RandGaussianNoised(IMAGE, 0.2, std=5),
        ]
    ).set_random_state(seed)
