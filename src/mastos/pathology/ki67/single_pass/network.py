"""One pass from pixels to tumour region, nucleus centres and their class."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mastos.core.arrays import Array, Floats
from mastos.core.device import INFERENCE_LOCK, device_of, in_full_precision, to_device
from mastos.core.errors import is_out_of_memory
from mastos.pathology.ki67.learning.pyramid import Pyramid

_LARGEST_INPUT_PX, _SMALLEST_INPUT_PX = 1280, 320
_WIDTH = 48


class SinglePass(Pyramid):
    """A network from RGB (0 to 255) of any size to centre, class and tumour logits at half that size."""

    def __init__(self, backbone: Any) -> None:
        super().__init__(backbone, _WIDTH)
        self.head = nn.Conv2d(_WIDTH, 3 * 4, 3, padding=1)
        with torch.no_grad():
            # The four pixels that a position expands into start alike, so that the maps start smooth.
            self.head.weight.copy_(0.1 * self.head.weight[::4].repeat_interleave(4, dim=0))
            self.head.get_parameter("bias").copy_(torch.tensor([-3.0, 0, 0]).repeat_interleave(4))

    def forward(self, pixels: Tensor) -> Tensor:
        return functional.pixel_shuffle(self.head(self.levels(pixels)[0]), 2)


@dataclass
class InPyTorch:
    """The network as a detector calls it. Whatever window was asked for, its memory stays bounded."""

    network: SinglePass
    largest_px: int = _LARGEST_INPUT_PX

    def __call__(self, pixels: Array) -> Floats:
        with INFERENCE_LOCK, torch.inference_mode(), in_full_precision():
            device = device_of(self.network)
            batch = to_device(torch.from_numpy(pixels), device).permute(0, 3, 1, 2).float()
            while True:
                try:
                    return self._logits(batch).cpu().numpy()
                except RuntimeError as error:
                    if self.largest_px <= _SMALLEST_INPUT_PX or not is_out_of_memory(error):
                        raise
                    self.largest_px //= 2

    def _logits(self, batch: Tensor) -> Tensor:
        if max(batch.shape[2:]) <= self.largest_px:
            return self.network(batch)
        from monai.inferers import sliding_window_inference

        size = [min(side, self.largest_px) for side in batch.shape[2:]]
        return sliding_window_inference(batch, size, 1, self.network, 0.2, "gaussian", sigma_scale=0.08)
