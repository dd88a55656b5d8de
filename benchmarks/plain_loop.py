"""A baseline of encode_speed.py: OpenSlide and PyTorch in a plain loop. It is given the tiles' places for free."""

import sys

import h5py
import numpy as np
import openslide
import timm
import torch
from PIL import Image

path, bag, out = sys.argv[1:]
device = "cuda" if torch.cuda.is_available() else "cpu"
network = timm.create_model("resnet50.tv_in1k", pretrained=True, features_only=True, out_indices=(3,)).eval().to(device)
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network) | {"crop_pct": 1})
slide, features = openslide.OpenSlide(path), []
with h5py.File(bag) as stored:
    corners = stored["coords"][:].tolist()
with torch.inference_mode():
    for start in range(0, len(corners), 32):
        tiles = [slide.read_region(xy, 0, (512, 512)).convert("RGB") for xy in corners[start : start + 32]]
        batch = torch.stack([prepare(tile.resize((256, 256), Image.Resampling.BOX)) for tile in tiles])
        features.append(network(batch.to(device))[0].mean(dim=(2, 3)).cpu().numpy())
np.save(out, np.concatenate(features))
