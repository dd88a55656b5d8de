"""The paper's two phases: the CNN alone, then the whole network again with the selected features joined to it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, count
from typing import Any

import numpy as np
import torch
from monai import transforms
from torch import Tensor
from torch.nn import functional

from mastos.core.arrays import Floats, Ints, Lazy
from mastos.core.curves import Curve, collecting_curves
from mastos.core.device import pick_device
from mastos.core.training import load_batches, optimise
from mastos.mammography.fusion.member import MIRRORINGS, Evidence, Member, mean_maps
from mastos.mammography.fusion.network import Fusion
from mastos.mammography.fusion.selected import Selected
from mastos.mammography.lesions.surroundings import as_channels
from mastos.mammography.radiomics.samples import Samples
from mastos.mammography.settings import FusionSettings

ARMS = ("radiomics", "cnn", "frozen", "end_to_end")
_PHASES = {"cnn": "CNN alone", "end_to_end": "CNN joined with the features"}
_SMOOTHING, _WEIGHT_DECAY = 0.1, 0.05
_START_SHARE, _PULL_TO_START = 0.6, 300
_BYTES_IN_MEMORY = 2**30


@dataclass(frozen=True)
class Views:
    """The features and the crop of each view, which is one image of a case."""

    samples: Samples
    crops: Sequence[Floats]
    """They may read themselves from disk."""

    def take(self, rows: Ints) -> "Views":
        """Return these rows, without reading their crops."""
        return Views(self.samples.take(rows), Lazy(self.crops.__getitem__, rows.tolist()))


@dataclass(frozen=True)
class Trained:
    """One trained network, and what it made of the views that were held out from it."""

    member: Member
    arms: dict[str, Floats]
    """The held-out views' logits under each arm of the ablation."""
    evidence: Evidence | None
    curves: Sequence[Curve] = ()
    """The learning curve of each phase."""


def train(
    backbone: Any, known: Views, held: Views | None, settings: FusionSettings, least_icc: float, seed: int
) -> Trained:
    """Train one network on `known`, and predict `held`, which stops and tunes nothing."""
    selected = Selected.fit(known.samples, settings.lasso_folds, least_icc, seed)
    device = pick_device()
    torch.manual_seed(seed)
    network = Fusion(backbone, len(selected.columns), known.samples.class_count)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    features = torch.tensor(selected(known.samples.features), device=device)
    labels, batches = torch.tensor(known.samples.labels, device=device), _batches(known, settings, seed)
    steps = max(settings.min_steps, math.ceil(settings.epochs * len(labels) / settings.batch))
    joint_steps = max(1, round(settings.joint_share * steps))
    curves: list[Curve] = []

    def phase(name: str, joined: Tensor, steps: int, rate: float) -> None:
        def loss(images: Tensor, rows: Tensor) -> Tensor:
            return _loss(network(images.to(device), joined[rows]), labels[rows])

        with collecting_curves() as found:
            optimise(network, name, batches, loss, steps, rate, weight_decay=_WEIGHT_DECAY)
        curves.extend(replace(curve, model=_PHASES[name]) for curve in found)

    @torch.no_grad()
    def head_inputs(views: Views, copies: int) -> Tensor:
        pooled = torch.cat([network.pooled(maps) for maps in mean_maps(network, views.crops, settings.crop, copies)])
        return torch.cat([pooled, torch.tensor(selected(views.samples.features), device=device)], dim=1)

    phase("cnn", torch.zeros_like(features), max(1, steps - joint_steps), settings.learning_rate)
    alone = [values.detach().clone() for values in network.head.parameters()]
    _join(network, selected, head_inputs(known, copies=1), labels)
    arms = {}
    if held:
        inputs = head_inputs(held, MIRRORINGS)
        arms = {
            "radiomics": selected.logits(held.samples.features),
            "cnn": functional.linear(inputs, *alone).cpu().numpy(),
            "frozen": network.head(inputs).detach().cpu().numpy(),
        }
    phase("end_to_end", features, joint_steps, settings.joint_learning_rate)
    member = Member(network, selected)
    evidence = member.evidence(held.crops, held.samples.features, settings.crop) if held else None
    # The result may travel to a machine without a GPU.
    network.zero_grad()
    network.cpu()
    return Trained(member, arms | {"end_to_end": evidence.logits} if evidence else {}, evidence, curves)


def _loss(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits, labels, label_smoothing=_SMOOTHING)


def _join(network: Fusion, selected: Selected, inputs: Tensor, labels: Tensor) -> None:
    """Fit the last layer to the frozen CNN's features and the selected ones.

    The CNN has seen these views, so they flatter it. The layer is therefore drawn to an even mix of the two models.
    """
    weight, bias = network.head.parameters()
    with torch.no_grad():
        weight[:, network.width :] = weight.new_tensor(selected.weights)
        weight.mul_(_START_SHARE)
    start = weight.detach().clone()
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = _loss(network.head(inputs), labels) + _PULL_TO_START * (weight - start).square().sum() / len(labels)
        value.backward()
        return value

    optimiser.step(loss)


def _batches(views: Views, settings: FusionSettings, seed: int) -> Iterator[list[Tensor]]:
    """Yield augmented images and their rows without end, in one shuffled epoch after another.

    They are made on the CPU, as MONAI's affine transform needs float64, which not every device has.
    """
    random, side = np.random.default_rng(seed), settings.crop.side_px
    moves = {"rotate_range": math.pi, "scale_range": (0.15, 0.15), "translate_range": (side / 24, side / 24)}
    augment = transforms.Compose(
        [
            transforms.RandAffine(1, spatial_size=(side, side), padding_mode="border", **moves),
            transforms.RandFlip(0.5, spatial_axis=0),
            transforms.RandScaleIntensity(0.2, prob=1),
            transforms.RandShiftIntensity(0.2, prob=1),
        ]
    ).set_random_state(seed)

    @lru_cache(int(_BYTES_IN_MEMORY / (12 * views.crops[0][0].size)))
    def prepared(row: int) -> Tensor:
        return torch.tensor(as_channels(views.crops[row], settings.crop.pixel_mm))

    augmented: Lazy[Any] = Lazy(lambda row: (augment(prepared(row)), row), range(len(views.crops)))
    shuffled = chain.from_iterable(random.permutation(len(augmented)) for _ in count())
    return load_batches(augmented, batch_size=settings.batch, sampler=shuffled)
