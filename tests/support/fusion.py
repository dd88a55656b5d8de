"""Synthetic views whose label shows in two independent ways of equal strength."""

import numpy as np
import torch

from mastos.mammography.fusion.network import backbone_of
from mastos.mammography.fusion.training import Views, train
from mastos.mammography.radiomics.samples import Samples
from mastos.mammography.settings import FusionSettings

SETTINGS = FusionSettings(crop={"pixel_mm": 1, "side_px": 32}, coarsest_stride=8, min_steps=110, batch=16, epochs=1)


def halves(count, seed=0, apart=1.5):
    """Feature 3 carries one half. The other is a spot's brightness, 7 px right of and above the middle."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    features = random.normal(size=(count, 12))
    features[:, 3] += apart * labels
    y, x = np.mgrid[:48, :48] - 23.5
    brightness = 0.5 + 0.2 * (random.normal(size=count) + apart * (labels - 0.5))
    grey = 0.2 + brightness[:, None, None] * np.exp(-((x - 7) ** 2 + (y + 7) ** 2) / 18)
    grey += random.normal(0, 0.02, grey.shape)
    crops = np.stack([grey, np.broadcast_to(np.hypot(x, y) < 3, grey.shape)], axis=1)
    return Views(Samples(features, labels, np.arange(count).astype(str), 2), crops)


def trained(known, held, settings=SETTINGS, architecture="test_resnet"):
    torch.manual_seed(0)
    return train(backbone_of(architecture, {}, settings, pretrained=False), known, held, settings, 0.75, 0)
