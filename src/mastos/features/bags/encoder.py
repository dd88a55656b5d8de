"""A timm network that turns tiles into features."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose, NormalizeIntensity, TorchVision
from torchvision.transforms import InterpolationMode

from mastos.bundle.pretrained import build, downloading, stated_architecture, timm_name
from mastos.bundle.weights import hash_weights, read_weights, restore, weights_of, write_weights
from mastos.features.bags.card import CARD_FILE, WEIGHTS_FILE, EncoderCard
from mastos.features.bags.settings import WHOLE, EncoderSettings
from mastos.imaging.stain import TARGET_GLASS
from mastos.runtime.arrays import Array, Floats
from mastos.runtime.device import pick_device
from mastos.runtime.errors import bad_input
from mastos.runtime.files import write_json

_KEPT_CONFIG = ("input_size", "fixed_input_size", "interpolation", "mean", "std")


def _head(cut: str, architecture: str) -> dict[str, Any]:
    """The arguments that end the network where it is to be cut."""
    if cut == WHOLE:
        return {"num_classes": 0}
    with torch.device("meta"):
        layers = build(architecture, {}, features_only=True).feature_info.module_name()
    if cut not in layers:
        raise bad_input(f"an encoder `layer` among {', '.join(layers)} or {WHOLE}", repr(cut), "Correct it.")
    return {"features_only": True, "out_indices": (layers.index(cut),)}


def _pooled(network: torch.nn.Module, tiles: torch.Tensor) -> torch.Tensor:
    output = network(tiles)
    if isinstance(output, list):
        return output[0].mean(dim=(1, 2) if getattr(network, "output_fmt", None) == "NHWC" else (2, 3))
    # A transformer without pooling gives its tokens, the class token first.
    return output[:, 0] if output.ndim == 3 else output


def fetch_encoder(settings: EncoderSettings, root: Path, folder: Path) -> EncoderCard:
    """Copy the encoder into `folder`. From there on it needs neither the hub nor its own folder."""
    name = timm_name(settings.name, root)
    with downloading(name):
        architecture, arguments = stated_architecture(name)
        network = build(name, settings.options, pretrained=True, **_head(settings.cut, architecture)).eval()
        config = {key: network.pretrained_cfg[key] for key in _KEPT_CONFIG if key in network.pretrained_cfg}
        with torch.inference_mode():
            width = _pooled(network, torch.zeros(1, *config["input_size"])).shape[1]
    weights = weights_of(network)
    card = EncoderCard(
        title=settings.title,
        architecture=architecture,
        arguments=arguments | settings.options,
        config={key: list(value) if isinstance(value, tuple) else value for key, value in config.items()},
        cut=settings.cut,
        features=width,
        weights_sha256=hash_weights(weights),
    )
    folder.mkdir(parents=True, exist_ok=True)
    write_weights(folder / WEIGHTS_FILE, weights)
    write_json(folder / CARD_FILE, card.model_dump(mode="json"))
    return card


class Encoder:
    def __init__(self, card: EncoderCard, folder: Path) -> None:
        config: dict[str, Any] = card.config
        weights = read_weights(folder / WEIGHTS_FILE)
        if hash_weights(weights) != card.weights_sha256:
            raise bad_input("the weights that its card names", "others", "Restore them (`dvc checkout`).", folder)
        network = build(card.architecture, card.arguments, pretrained_cfg=config, **_head(card.cut, card.architecture))
        restore(network, weights)
        self.device = pick_device()
        # A few tiles stay in a CPU's cache from layer to layer.
        self.batch = 4 if self.device.type == "cpu" else 64
        self._network = network.eval().to(self.device, memory_format=torch.channels_last)
        mean, spread = (255 * torch.tensor(config[key], device=self.device)[:, None, None] for key in ("mean", "std"))
        # MONAI's own Resize does not filter as Pillow does, which is how timm's and CLAM's encoders get their tiles.
        resize = TorchVision("Resize", config["input_size"][1:], InterpolationMode(config["interpolation"]))
        self._prepare = Compose([resize, NormalizeIntensity(mean, spread)])

    @torch.inference_mode()
    def __call__(self, tiles: Array, stain: tuple[Floats, Floats] | None = None) -> Floats:
        """`tiles` are N × height × width × RGB bytes. `stain` is the slide's glass and its Macenko matrix."""
        pixels = torch.from_numpy(tiles).to(self.device).float()
        if stain is not None:
            glass, matrix = (torch.from_numpy(part.astype(np.float32)).to(self.device) for part in stain)
            pixels = (TARGET_GLASS * torch.exp(torch.log(pixels.clamp(min=1) / glass) @ matrix.T)).clamp(max=255)
        prepared = self._prepare(pixels.permute(0, 3, 1, 2)).as_tensor()
        return _pooled(self._network, prepared.contiguous(memory_format=torch.channels_last)).cpu().numpy()
