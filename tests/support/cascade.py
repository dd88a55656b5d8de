"""The cascade's networks at sizes that train in seconds, with nothing pretrained."""

import numpy as np
import torch

from mastos.pathology.ki67.cascade.files import PARTS
from mastos.pathology.ki67.cascade.settings import CascadeSettings
from mastos.pathology.ki67.learning.pyramid import pyramid_backbone
from mastos.pathology.ki67.nuclei.cells import Cells
from mastos.pathology.ki67.nuclei.outlines import DIRECTIONS
from mastos.pathology.ki67.nuclei.patches import Patch
from tests.support.nuclei import planted

SWIN = {"embed_dim": 8, "depths": [1, 1, 1, 1], "num_heads": [1, 1, 1, 1]}
BACKBONES = {
    "knet": {"architecture": "swin_tiny_patch4_window7_224", "arguments": SWIN | {"strict_img_size": False}},
    "scnet": {"architecture": "test_resnet", "arguments": {}},
}
TINY = {
    "knet": {"width": 16, "input_px": 64, "steps": 70, "backbone_rate": 0.003, "learning_rate": 0.005},
    "scnet": {
        "mpp": 0.5,
        "width": 16,
        "crop_px": 64,
        "box_width": 32,
        "boxes_a_crop": 24,
        "steps": 100,
        "jitter": [0.9, 1.1],
    }
    | {"learning_rate": 0.01, "backbone_rate": 0.01, "batch": 2},
    "psvit": {"width": 16, "points_a_side": 3, "depth": 1, "batch": 16, "steps": 60, "learning_rate": 0.005},
}


def untrained(name, **changes):
    torch.manual_seed(0)
    (part,) = (part for part in PARTS if part.name == name)
    settings = getattr(CascadeSettings(**TINY), name).model_copy(update=changes)
    return part.make(settings, name in BACKBONES and pyramid_backbone(BACKBONES[name]))


def outlined_patch(side_um=64, seed=0):
    """Synthetic: outlined nuclei at 0.5 µm/px, with bare tissue in the right quarter."""
    pixels, centres, positive = planted(side_um, side_um, seed=seed, share=0.5)
    pixels = np.pad(pixels, ((0, 0), (0, 2 * side_um // 3), (0, 0)), "edge")
    cells = Cells.of(centres, np.where(positive, 1, 2))
    everywhere = np.ones(pixels.shape[:2], bool)
    tumour = everywhere & (np.arange(pixels.shape[1]) < 2 * side_um)
    circles = np.tile(7 * DIRECTIONS, (len(cells), 1, 1))
    return Patch(pixels, Cells(cells.xy, cells.kind, cells.confidence, circles), everywhere, tumour, everywhere)
