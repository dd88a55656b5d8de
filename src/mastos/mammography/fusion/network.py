"""The joined network. Its last layer is linear, so each answer is a sum of parts that can be shown."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from mastos.core.errors import bad_input
from mastos.core.pretrained import build, stored_layout
from mastos.mammography.settings import FusionSettings


def backbone_of(name: str, arguments: Mapping[str, Any], settings: FusionSettings, pretrained: bool) -> Any:
    """Return a CNN or a transformer that gives the map of its last stage within `coarsest_stride`."""
    with torch.device("meta"):
        whole = build(name, arguments, features_only=True)
    strides, sized = whole.feature_info.reduction(), whole.pretrained_cfg.get("fixed_input_size")
    if min(strides) > settings.coarsest_stride:
        expected = f"a stage with a stride of {settings.coarsest_stride} or less"
        raise bad_input(expected, f"only {min(strides)}", "Raise `coarsest_stride`.")
    stage = max(index for index, stride in enumerate(strides) if stride <= settings.coarsest_stride)
    options: dict[str, Any] = {"out_indices": (whole.feature_info.out_indices[stage],)}
    if sized:
        options["img_size"] = settings.crop.side_px
    return build(name, arguments, features_only=True, pretrained=pretrained, **options)


def stored_backbone(card: Mapping[str, Any], settings: FusionSettings) -> Any:
    """Return the backbone that a bundle's card describes, without weights, and so without a download."""
    return backbone_of(*stored_layout(card["architecture"], card["arguments"]), settings, pretrained=False)


class Fusion(nn.Module):
    """A linear layer on the backbone's pooled map and the selected features."""

    def __init__(self, backbone: Any, features: int, classes: int) -> None:
        super().__init__()
        (width,) = backbone.feature_info.channels()
        self.backbone, self.width = backbone, width
        # Centred and scaled as the radiomic features are, so that neither kind outweighs the other by its units.
        self.standard = nn.Sequential(nn.BatchNorm1d(width, eps=1e-3, affine=False), nn.Dropout(0.2))
        self.head = nn.Linear(width + features, classes)
        for values in self.head.parameters():
            nn.init.zeros_(values)

    def maps(self, images: Tensor) -> Tensor:
        """Return the backbone's maps, as batch × channels × rows × columns."""
        (maps,) = self.backbone(images.contiguous(memory_format=torch.channels_last))
        return maps.permute(0, 3, 1, 2) if getattr(self.backbone, "output_fmt", None) == "NHWC" else maps

    def pooled(self, maps: Tensor) -> Tensor:
        """Return each map's standardised mean, which is the image's input to the last layer."""
        return self.standard(maps.mean(dim=(2, 3))) / self.width**0.25

    def forward(self, images: Tensor, features: Tensor) -> Tensor:
        return self.head(torch.cat([self.pooled(self.maps(images)), features], dim=1))
