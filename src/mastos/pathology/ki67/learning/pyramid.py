"""A feature pyramid on a timm backbone, which the networks for tumour and nuclei share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import DeformConv2d

from mastos.core.errors import bad_input
from mastos.core.pretrained import build, downloading, shaping, stated_architecture, stored_layout, timm_name


class Deformable(nn.Module):
    """A 3 × 3 convolution that moves each of its nine taps by what it sees there. They start on the grid."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.offsets = nn.Conv2d(inputs, 2 * 9, 3, padding=1)
        self.convolution = DeformConv2d(inputs, outputs, 3, padding=1, bias=False)
        for values in self.offsets.parameters():
            nn.init.zeros_(values)

    def forward(self, maps: Tensor) -> Tensor:
        return self.convolution(maps, self.offsets(maps))


def block(inputs: int, outputs: int, size: int, deformable: bool = False) -> nn.Sequential:
    """Return a convolution of this kernel size, followed by batch normalisation and a ReLU."""
    first = Deformable(inputs, outputs) if deformable else nn.Conv2d(inputs, outputs, size, 1, size // 2, bias=False)
    return nn.Sequential(first, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def pretrained_backbone(
    name: str, root: Path, options: Mapping[str, Any] | None = None, coarsest_stride: int = 16
) -> tuple[Any, dict[str, Any]]:
    """Return the named backbone with its pretrained weights, and the card that `pyramid_backbone` rebuilds it from."""
    name, options = timm_name(name, root), dict(options or {})
    with downloading(name):
        architecture, arguments = stated_architecture(name)
        card = {"architecture": architecture, "arguments": shaping(arguments | options)}
        return _stages(name, options, coarsest_stride, pretrained=True), card


def pyramid_backbone(card: Mapping[str, Any], coarsest_stride: int = 16) -> Any:
    """Return the backbone that a card describes, without weights, and so without a download."""
    return _stages(*stored_layout(card["architecture"], card["arguments"]), coarsest_stride, pretrained=False)


def _stages(name: str, arguments: Mapping[str, Any], coarsest_stride: int, pretrained: bool) -> Any:
    wanted = [stride for stride in (4, 8, 16, 32) if stride <= coarsest_stride]
    with torch.device("meta"):
        strides = build(name, arguments, features_only=True).feature_info.reduction()
    if not set(wanted) <= set(strides):
        raise bad_input(f"a backbone with strides {wanted}", str(strides), "Choose one with stages, such as a ResNet.")
    stages = tuple(strides.index(stride) for stride in wanted)
    return build(name, arguments, features_only=True, out_indices=stages, pretrained=pretrained)


class Pyramid(nn.Module):
    """A feature pyramid on RGB from 0 to 255. If `deformable`, levels from a stride of 8 up merge deformably."""

    mean: Tensor
    spread: Tensor

    def __init__(self, backbone: Any, width: int, deformable: bool = False) -> None:
        super().__init__()
        self.backbone = backbone
        for name, key in (("mean", "mean"), ("spread", "std")):
            self.register_buffer(name, 255 * torch.tensor(backbone.pretrained_cfg[key])[:, None, None])
        self.lateral = nn.ModuleList(block(channels, width, 1) for channels in backbone.feature_info.channels())
        self.merge = nn.ModuleList(
            block(width, width, 3, deformable and stride >= 8) for stride in backbone.feature_info.reduction()[:-1]
        )

    def levels(self, pixels: Tensor) -> list[Tensor]:
        """Return the pyramid's feature maps, the finest first."""
        stages = self.backbone((pixels - self.mean) / self.spread)
        if getattr(self.backbone, "output_fmt", None) == "NHWC":
            stages = [stage.permute(0, 3, 1, 2) for stage in stages]
        levels = [self.lateral[-1](stages[-1])]
        for index in reversed(range(len(self.merge))):
            finer = self.lateral[index](stages[index])
            coarser = functional.interpolate(levels[0], scale_factor=2, mode="bilinear")
            levels.insert(0, self.merge[index](finer + coarser[..., : finer.shape[2], : finer.shape[3]]))
        return levels
