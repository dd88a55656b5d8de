"""A baseline of encode_speed.py, which runs it in an environment of its own: LazySlide, with the same encoder."""

import sys

import lazyslide
import numpy as np
import timm
import torch
from torchvision.transforms import v2


class Encoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = timm.create_model("resnet50.tv_in1k", pretrained=True, features_only=True, out_indices=(3,))

    def forward(self, tiles: torch.Tensor) -> torch.Tensor:
        return self.network(tiles)[0].mean(dim=(2, 3))


path, out = sys.argv[1:]
encoder = Encoder().eval()
normalise = v2.Normalize(*(encoder.network.pretrained_cfg[key] for key in ("mean", "std")))
prepare = v2.Compose([v2.ToImage(), v2.Resize((224, 224)), v2.ToDtype(torch.float32, scale=True), normalise])
slide = lazyslide.open_wsi(path, reader="openslide")
lazyslide.pp.find_tissues(slide)
lazyslide.pp.tile_tissues(slide, 256, mpp=0.5)
lazyslide.tl.feature_extraction(slide, encoder, transform=prepare, key_added="features", device="cpu", pbar=False)
np.save(out, slide.tables["features"].X)
