"""A network that turns tiles into features, in PyTorch: on a GPU, or where it has no graph."""

from pathlib import Path
from typing import Any

import torch
from torchvision.transforms import CenterCrop, Compose, InterpolationMode, Normalize, Resize

from mastos.core.arrays import Array, Floats
from mastos.core.device import in_mixed_precision, pick_device
from mastos.core.errors import bad_input, is_out_of_memory
from mastos.core.pretrained import build, stored_layout
from mastos.core.weights import hash_weights, read_weights
from mastos.pathology.slides.stain import TARGET_GLASS, Stain
from mastos.pathology.subtype.bags import transformers_format
from mastos.pathology.subtype.bags.card import WEIGHTS_FILE, EncoderCard
from mastos.pathology.subtype.settings import WHOLE, Pooling


def head(cut: str, architecture: str) -> dict[str, Any]:
    """Return the timm arguments that end the network at the layer `cut`."""
    if cut == WHOLE:
        return {"num_classes": 0}
    with torch.device("meta"):
        layers = build(architecture, {}, features_only=True).feature_info.module_name()
    if cut not in layers:
        raise bad_input(f"an encoder `layer` among {', '.join(layers)} or {WHOLE}", repr(cut), "Correct it.")
    return {"features_only": True, "out_indices": (layers.index(cut),)}


def pooled(network: Any, tiles: torch.Tensor, pooling: Pooling) -> torch.Tensor:
    """Return one vector of features for each tile, whatever form the network's output has."""
    if pooling == "class_and_mean":
        # Register tokens lie between the class token and the patches, and are left out.
        tokens = network.forward_features(tiles)
        return torch.cat([tokens[:, 0], tokens[:, network.num_prefix_tokens :].mean(dim=1)], dim=1)
    output = network(tiles)
    if isinstance(output, list):
        return output[0].mean(dim=(1, 2) if getattr(network, "output_fmt", None) == "NHWC" else (2, 3))
    # A transformer without pooling gives its tokens, the class token first.
    return output[:, 0] if output.ndim == 3 else output


class Encoder:
    """The network that a card describes, with its weights from `folder`, on the best device."""

    def __init__(self, card: EncoderCard, folder: Path) -> None:
        config: dict[str, Any] = card.config
        weights = read_weights(folder / WEIGHTS_FILE)
        if hash_weights(weights) != card.weights_sha256:
            raise bad_input("the weights that its card names", "others", "Restore them (`dvc checkout`).", folder)
        if card.library == "transformers":
            network: Any = transformers_format.Tokens(card.architecture, card.arguments, weights)
        else:
            architecture, arguments = stored_layout(card.architecture, card.arguments)
            network = build(architecture, arguments, pretrained_cfg=config, **head(card.cut, architecture))
            # Unlike `restore`, this makes no further copy of what may be gigabytes.
            network.load_state_dict({name: torch.from_numpy(values) for name, values in weights.items()})
        self._pooling = card.pooling
        self.device = pick_device()
        self.keeps_cores_busy = self.device.type == "cpu"
        # A few tiles stay in a CPU's cache from layer to layer.
        self.batch = self._fitting = 4 if self.device.type == "cpu" else 128
        self._network = network.eval().to(self.device, memory_format=torch.channels_last)
        size, interpolation = config["input_size"][1:], InterpolationMode(config["interpolation"])
        resize = Resize([card.resize_px] * 2 if card.resize_px else size, interpolation)
        normalise = Normalize(*([255 * value for value in config[key]] for key in ("mean", "std")))
        self._prepare = Compose([resize, *([CenterCrop(size)] if card.resize_px else []), normalise])

    def begin(self, tiles: Array, stain: Stain | None) -> tuple[torch.Tensor, Stain | None]:
        """Prepare a batch of tiles for the device. It runs in the threads that read the slide."""
        pixels = torch.from_numpy(tiles)
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                pixels = pixels.pin_memory()
        return pixels, stain

    def finish(self, begun: tuple[torch.Tensor, Stain | None]) -> Floats:
        """Return the batch's features. When the device's memory runs out, batches are halved from then on."""
        tiles, stain = begun
        while True:
            try:
                return torch.cat([self._features(part, stain) for part in tiles.split(self._fitting)]).cpu().numpy()
            except RuntimeError as error:
                if self._fitting == 1 or not is_out_of_memory(error):
                    raise
                self._fitting //= 2

    @torch.inference_mode()
    def _features(self, tiles: torch.Tensor, stain: Stain | None) -> torch.Tensor:
        pixels = tiles.to(self.device, non_blocking=tiles.is_pinned()).float()
        if stain is not None:
            glass, matrix = (pixels.new_tensor(part) for part in stain)
            pixels = (TARGET_GLASS * torch.exp(torch.log(pixels.clamp(min=1) / glass) @ matrix.T)).clamp(max=255)
        prepared = self._prepare(pixels.permute(0, 3, 1, 2)).contiguous(memory_format=torch.channels_last)
        return in_mixed_precision(lambda: pooled(self._network, prepared, self._pooling), self.device)
