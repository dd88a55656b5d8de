"""One pass from pixels to tumour region, nucleus centres and their class."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mastos.models.nuclei.pyramid import Pyramid

STRIDE = 2
CENTRE, POSITIVE, TUMOUR = range(3)
_WIDTH = 48


class SinglePass(Pyramid):
    """Takes RGB from 0 to 255, of any size, and gives three maps of logits at half that size."""

    def __init__(self, backbone: Any) -> None:
        super().__init__(backbone, _WIDTH)
        self.head = nn.Conv2d(_WIDTH, 3 * 4, 3, padding=1)
        with torch.no_grad():
            # The four pixels that a position expands into start alike, so that the maps start smooth.
            self.head.weight.copy_(0.1 * self.head.weight[::4].repeat_interleave(4, dim=0))
            self.head.get_parameter("bias").copy_(torch.tensor([-3.0, 0, 0]).repeat_interleave(4))

    def forward(self, pixels: Tensor) -> Tensor:
        return functional.pixel_shuffle(self.head(self.levels(pixels)[0]), 2)
