"""One pass from pixels to tumour region, nucleus centres and their class."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mastos.bundle.pretrained import build
from mastos.runtime.errors import bad_input

STRIDE = 2
CENTRE, POSITIVE, TUMOUR = range(3)
_REDUCTIONS = (4, 8, 16)
_WIDTH = 48


def _block(inputs: int, outputs: int, size: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
    )


def pyramid_backbone(name: str, arguments: dict[str, Any], pretrained: bool) -> Any:
    with torch.device("meta"):
        reductions = build(name, arguments, features_only=True).feature_info.reduction()
    if not set(_REDUCTIONS) <= set(reductions):
        raise bad_input("a backbone with strides 4, 8 and 16", str(reductions), "Choose a convolutional one.")
    stages = tuple(reductions.index(reduction) for reduction in _REDUCTIONS)
    return build(name, arguments, features_only=True, out_indices=stages, pretrained=pretrained)


class SinglePass(nn.Module):
    """Takes RGB from 0 to 255, of any size, and gives three maps of logits at half that size."""

    mean: Tensor
    spread: Tensor

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.backbone = backbone
        for name, key in (("mean", "mean"), ("spread", "std")):
            self.register_buffer(name, 255 * torch.tensor(backbone.pretrained_cfg[key])[:, None, None])
        self.lateral = nn.ModuleList(_block(width, _WIDTH, 1) for width in backbone.feature_info.channels())
        self.merge = nn.ModuleList(_block(_WIDTH, _WIDTH, 3) for _ in _REDUCTIONS[1:])
        self.head = nn.Conv2d(_WIDTH, 3 * 4, 3, padding=1)
        with torch.no_grad():
            # The four pixels that a position expands into start alike, so that the maps start smooth.
            self.head.weight.copy_(0.1 * self.head.weight[::4].repeat_interleave(4, dim=0))
            self.head.get_parameter("bias").copy_(torch.tensor([-3.0, 0, 0]).repeat_interleave(4))

    def forward(self, pixels: Tensor) -> Tensor:
        stages = self.backbone((pixels - self.mean) / self.spread)
        merged = self.lateral[-1](stages[-1])
        for index in reversed(range(len(self.merge))):
            finer = self.lateral[index](stages[index])
            coarser = functional.interpolate(merged, scale_factor=2, mode="bilinear")
            merged = self.merge[index](finer + coarser[..., : finer.shape[2], : finer.shape[3]])
        return functional.pixel_shuffle(self.head(merged), 2)
