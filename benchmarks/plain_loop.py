"""A baseline of encode_speed.py: OpenSlide and PyTorch in a plain loop. It is given the tiles' places for free."""

import sys

import h5py
import numpy as np
import openslide
import timm
import torch
from PIL import Image

name, path, bag, out = sys.argv[1:]
device = "cuda" if torch.cuda.is_available() else "cpu"
is_resnet = name.startswith("resnet")
options = {"features_only": True, "out_indices": (3,)} if is_resnet else {"num_classes": 0, "img_size": 224}
network = timm.create_model(name, pretrained=True, **options).eval().to(device)
config = timm.data.resolve_model_data_config(network) | {"crop_pct": 1, "input_size": (3, 224, 224)}
prepare = timm.data.create_transform(**config)
slide, features = openslide.OpenSlide(path), []
with h5py.File(bag) as stored:
    corners = stored["coords"][:].tolist()
with torch.inference_mode():
    for start in range(0, len(corners), 32):
        tiles = [slide.read_region(xy, 0, (512, 512)).convert("RGB") for xy in corners[start : start + 32]]
        batch = torch.stack([prepare(tile.resize((256, 256), Image.Resampling.BOX)) for tile in tiles])
        output = network(batch.to(device))
        features.append((output[0].mean(dim=(2, 3)) if is_resnet else output).cpu().numpy())
np.save(out, np.concatenate(features))
