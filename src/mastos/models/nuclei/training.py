"""Training the single-pass network on random crops, and setting its thresholds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from monai.data import get_track_meta, set_track_meta
from monai.losses import FocalLoss, MaskedDiceLoss
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from mastos.imaging.nuclei.cells import UNCERTAIN_UM, Cells, Kind
from mastos.imaging.nuclei.patches import Patch
from mastos.models.nuclei.augmentation import IMAGE, TARGETS, augmentation
from mastos.models.nuclei.detector import FAINTEST, SinglePassDetector
from mastos.models.nuclei.network import STRIDE, SinglePass
from mastos.models.nuclei.settings import SinglePassSettings
from mastos.models.nuclei.targets import targets_of
from mastos.runtime.device import pick_device
from mastos.runtime.errors import bad_input
from mastos.stats.detection import near

_PASSES, _STEPS = 42, (400, 20_000)
_PATCHES_IN_MEMORY, _PATCHES_FOR_THRESHOLDS = 96, 200
_WEIGHTS = (15.0, 0.3, 0.15)


def train(network: SinglePass, patches: Sequence[Patch], settings: SinglePassSettings, seed: int) -> SinglePassDetector:
    """`patches` may read themselves from disk. There is no early stopping, so no patient is spent on it."""
    device = pick_device()
    facts = np.array(
        [(p.counted.size, len(p.cells) > 0, (p.outlined & p.tumour).any(), p.cells.judged.any()) for p in patches],
        dtype=float,
    )
    area, has_cells = facts[:, 0], facts[:, 1] > 0
    steps = settings.steps or int(np.clip(_PASSES * area.sum() / settings.batch / settings.crop_px**2, *_STEPS))
    # However much tumour is outlined, two crops in three show marked cells.
    chance = area * np.where(has_cells, 1, min(1, area[has_cells].sum() / max(2 * area[~has_cells].sum(), 1)))
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    pretrained = set(network.backbone.parameters())
    groups = [{"params": [p for p in network.parameters() if (p in pretrained) == old]} for old in (True, False)]
    optimiser = torch.optim.AdamW(groups, weight_decay=0.02, fused=True)
    rates = [settings.learning_rate, 2 * settings.learning_rate]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rates, steps + 1, pct_start=0.1, cycle_momentum=False)
    tracked = get_track_meta()
    set_track_meta(False)
    try:
        batches = _batches(patches, chance / chance.sum(), settings, seed)
        for _ in tqdm(range(steps), desc="training", disable=None, leave=False):
            images, targets = (part.to(device) for part in next(batches))
            loss = _loss(network(images.contiguous(memory_format=torch.channels_last)), targets)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
    finally:
        set_track_meta(tracked)
    if not torch.isfinite(loss):
        raise bad_input("training that converges", "an infinite loss", "Lower `single_pass.learning_rate`.")
    detector = SinglePassDetector(network.eval(), settings.mpp, within_tumour=bool(facts[:, 2].any()))
    sample = np.random.default_rng(seed).permutation(np.flatnonzero(facts[:, 3]))[:_PATCHES_FOR_THRESHOLDS]
    return replace(detector, thresholds=_thresholds(detector, [patches[index] for index in sample]))


def _batches(
    patches: Sequence[Patch], chance: np.ndarray, settings: SinglePassSettings, seed: int
) -> Iterator[tuple[Tensor, Tensor]]:
    random, augment, room = np.random.default_rng(seed), augmentation(settings.crop_px, seed), settings.crop_px * 5 // 4

    @lru_cache(_PATCHES_IN_MEMORY)
    def prepared(index: int) -> Tensor:
        patch = patches[index]
        maps = np.concatenate([patch.pixels.transpose(2, 0, 1), targets_of(patch, settings.mpp)])
        # Mirrored, so that the edges are drawn as often as the middle.
        margins = [(0, 0), *((max(room // 4, -(-(room - side) // 2)),) * 2 for side in maps.shape[1:])]
        return torch.from_numpy(np.pad(maps, margins, "symmetric").astype(np.float16))

    while True:
        samples = []
        for index in random.choice(len(patches), settings.batch, p=chance):
            maps = prepared(int(index))
            y, x = (random.integers(side - room + 1) for side in maps.shape[1:])
            piece = maps[:, y : y + room, x : x + room].float()
            samples.append(augment({IMAGE: piece[:3], TARGETS: piece[3:]}))
        images, targets = (torch.stack([sample[key] for sample in samples]) for key in (IMAGE, TARGETS))
        yield images, functional.avg_pool2d(targets, STRIDE)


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


def _thresholds(detector: SinglePassDetector, patches: list[Patch]) -> tuple[float, float]:
    """For each class, the height at which as many are found as were marked: a score needs even-handed counts."""
    found, marked = [], []
    for patch in patches:
        cells = detector(patch.pixels).cells
        found.append(
            cells[cells.on(patch.counted) & ~near(cells.xy, patch.cells.unjudged.xy, UNCERTAIN_UM / detector.mpp)]
        )
        inside = (patch.cells.xy >= 0) & (patch.cells.xy < patch.counted.shape[::-1])
        marked.append(patch.cells[inside[:, 0] & inside[:, 1]])
    peaks, truth = Cells.joined(found), Cells.joined(marked)

    def threshold(kind: Kind) -> float:
        heights, count = np.sort(peaks.confidence[peaks.kind == kind])[::-1], int((truth.kind == kind).sum())
        heights = np.concatenate([[1], heights, np.full(count + 1, FAINTEST)])
        # Where the marked cells stand clear of the noise, this is the middle of the gap.
        return float(np.clip(heights[count : count + 2].mean(), 2 * FAINTEST, 0.5))

    return threshold(Kind.POSITIVE), threshold(Kind.NEGATIVE)
