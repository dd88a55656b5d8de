"""Copying an encoder into a folder: its card, its weights and, for the CPU, its graph."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from timm.layers import GluMlp

from mastos.core.arrays import Array, Floats
from mastos.core.errors import bad_input, first_line
from mastos.core.files import read_json, write_json
from mastos.core.graphs import Graph, Precision, exported, quantised
from mastos.core.hashing import hash_file
from mastos.core.pretrained import build, downloading, model_file, own_preparation, shaping, stated_architecture
from mastos.core.weights import Weights, hash_weights, write_weights
from mastos.pathology.slides.stain import TARGET_STAINS
from mastos.pathology.subtype.bags import transformers_format
from mastos.pathology.subtype.bags.card import CARD_FILE, GRAPH_FILE, WEIGHTS_FILE, EncoderCard
from mastos.pathology.subtype.bags.encoder import head, pooled
from mastos.pathology.subtype.bags.recipes import Choice, choose_recipe, preparation, require_known_recipe, source_of
from mastos.pathology.subtype.settings import NO_RECIPE, WHOLE, EncoderSettings, Pooling


def probe_tiles(count: int, height: int, width: int, seed: int) -> Array:
    """Nuclei, fibres and gaps of many sizes, from pale to overstained."""
    random = np.random.default_rng(seed)

    def texture(grain: float | Floats) -> Floats:
        noise = ndimage.gaussian_filter(random.normal(size=(height, width)), grain)
        return noise / noise.std()

    tiles = []
    for _ in range(count):
        nuclei = np.clip(4 * (texture(random.uniform(1.5, 6)) - random.uniform(0, 1.8)), 0, 1)
        tissue = np.clip(5 * (texture(random.uniform(4, 20)) + random.uniform(-0.8, 2.5)), 0, 1)
        haematoxylin = nuclei * np.exp(0.25 * texture(0.8)) + 0.1
        eosin = np.exp(random.uniform(0.1, 0.6) * texture(random.uniform(0.6, 5, 2)))
        amounts = np.dstack([haematoxylin, eosin]) * tissue[..., None] * random.uniform((0.6, 0.2), (2.8, 1.4))
        tiles.append(random.uniform(230, 255) * np.exp(-amounts @ (TARGET_STAINS + random.normal(0, 0.05, (3, 2))).T))
    return np.clip(tiles, 0, 255).astype(np.uint8)


_KEPT_CONFIG = ("input_size", "fixed_input_size", "interpolation", "mean", "std")
_LEAST_COSINE = {"fp32": 0.99999, "int8": 0.99}
_RANGE_PROBES = 24
# Enough for a ViT-B. A graph is a second copy of the weights in each bundle, and larger ones are run on GPUs.
_MOST_TRANSFORMER_WEIGHTS = 100_000_000


@dataclass(frozen=True)
class _Loaded:
    """A network with its pretrained weights, and what builds it again and prepares its tiles."""

    network: Any
    weights: Weights
    architecture: str
    arguments: dict[str, Any]
    config: dict[str, Any]
    resize_px: int | None


def fetch_encoder(settings: EncoderSettings, root: Path, folder: Path) -> EncoderCard:
    """Write the encoder into `folder` and return its card. From there on it needs neither the hub nor its source."""
    name, choice = source_of(settings.name, root), choose_recipe(settings)
    stated, pooling = _stated_config(name), choice.recipe.pooling
    require_known_recipe(settings, name, stated)
    is_timm = not transformers_format.describes(stated)
    loaded = (_from_timm if is_timm else _from_transformers)(name, settings, choice)
    network, size = _FromBytes(loaded.network, loaded.config, pooling).eval(), loaded.config["input_size"][1:]
    try:
        with torch.inference_mode():
            width = network(torch.zeros(1, *size, 3)).shape[1]
    except (AssertionError, ValueError, RuntimeError) as error:
        found = f"{settings.title}, which does not ({first_line(error)})"
        raise bad_input(f"a network that takes {size[0]} px", found, "Correct its recipe or options.") from None
    folder.mkdir(parents=True, exist_ok=True)
    write_weights(folder / WEIGHTS_FILE, loaded.weights)
    if graph := _graph(network, size, settings.precision):
        (folder / GRAPH_FILE).write_bytes(graph)
    elif settings.precision == "int8":
        found = f"{settings.title}, which is not convolutional or whose features would change too much"
        raise bad_input("an encoder that keeps its features in int8", found, "Set `precision: fp32`.")
    card = EncoderCard(
        title=settings.title,
        recipe=choice.name,
        library="timm" if is_timm else "transformers",
        architecture=loaded.architecture,
        arguments=loaded.arguments,
        config={key: list(value) if isinstance(value, tuple) else value for key, value in loaded.config.items()},
        tile_px=choice.recipe.tile_px,
        resize_px=None if [loaded.resize_px] * 2 == list(size) else loaded.resize_px,
        cut=settings.cut,
        pooling=pooling,
        features=width,
        weights_sha256=hash_weights(loaded.weights),
        precision=settings.precision,
        graph_sha256=hash_file(folder / GRAPH_FILE) if graph else None,
        graph_decides=settings.precision == "int8",
    )
    write_json(folder / CARD_FILE, card.model_dump(mode="json"))
    return card


def _stated_config(name: str) -> dict[str, Any]:
    """Return the model's config.json. One of timm's own models needs none."""
    if ":" not in name:
        return {}
    path = model_file(name, "config.json")
    stated = read_json(path) if path else None
    if not isinstance(stated, dict) or not {"architecture", "model_type"} & set(stated):
        found = f"{name}, which has no config.json that names its `architecture` or `model_type`"
        remedy = "Encode with the model's own code, and give its bags."
        raise bad_input("a model in the format of timm or of transformers", found, remedy)
    return stated


def _from_timm(name: str, settings: EncoderSettings, choice: Choice) -> _Loaded:
    recipe, options = choice.recipe, choice.options | settings.options
    with downloading(name):
        architecture, arguments = stated_architecture(name)
        own = own_preparation(name)
        if recipe.input_px and own.get("fixed_input_size") and own["input_size"][-1] != recipe.input_px:
            # timm then resamples the position embeddings, as it would for each batch under `dynamic_img_size`.
            options = {"img_size": recipe.input_px} | options
        network = build(name, options, pretrained=True, **head(settings.cut, architecture))
    if recipe.pooling == "class_and_mean" and getattr(network, "cls_token", None) is None:
        remedy = "Leave `pooling` and `layer` at their defaults."
        raise bad_input("a class token for `class_and_mean`", f"none in {settings.title}", remedy)
    gates = [type(module.act) for module in network.modules() if isinstance(module, GluMlp)]
    is_unstated = "mlp_layer" in options and "act_layer" not in arguments | options
    if is_unstated and torch.nn.GELU in gates and settings.recipe != NO_RECIPE:
        remedy = "Add `act_layer: silu` to `encoder.options`, or whichever the model's page gives."
        raise bad_input("an `act_layer` beside `mlp_layer`", "none, for which timm would take GELU", remedy)
    config = {key: network.pretrained_cfg[key] for key in _KEPT_CONFIG if key in network.pretrained_cfg}
    # These share the network's memory, which for the largest models is 4.5 GB.
    weights = {key: values.numpy() for key, values in network.state_dict().items()}
    config |= preparation(recipe)
    return _Loaded(network, weights, architecture, shaping(arguments | options), config, recipe.resize_px)


def _from_transformers(name: str, settings: EncoderSettings, choice: Choice) -> _Loaded:
    if settings.options or choice.options or settings.cut != WHOLE:
        found = f"{settings.title}, which is in the transformers format"
        remedy = "Leave them out, and check that the recipe is this model's."
        raise bad_input("a timm model for `options` or `layer`", found, remedy)
    architecture, arguments = transformers_format.read_layout(name, _stated_config(name))
    config, resize_px = preparation(choice.recipe), choice.recipe.resize_px
    if set(config) != {"input_size", "interpolation", "mean", "std"}:
        own = transformers_format.read_recipe(name, architecture)
        config, resize_px = preparation(own) | config, resize_px if choice.recipe.input_px else own.resize_px
    weights = transformers_format.read_checkpoint(name)
    network = transformers_format.Tokens(architecture, arguments, weights)
    return _Loaded(network, weights, architecture, arguments, config, resize_px)


class _FromBytes(torch.nn.Module):
    def __init__(self, network: torch.nn.Module, config: dict[str, Any], pooling: Pooling) -> None:
        super().__init__()
        self.network, self.pooling = network, pooling
        self.mean, self.spread = (255 * torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))

    def forward(self, tiles: torch.Tensor) -> torch.Tensor:
        return pooled(self.network, (tiles.permute(0, 3, 1, 2).float() - self.mean) / self.spread, self.pooling)


def _graph(network: _FromBytes, size: tuple[int, int], precision: Precision) -> bytes | None:
    """Return the network as a graph, or None if it is too large for one, or if the graph does not reproduce it."""
    sizes = [(values.ndim == 4, values.numel()) for values in network.parameters()]
    weights = sum(count for _, count in sizes)
    is_transformer = sum(count for convolves, count in sizes if convolves) < weights / 2
    # In int8, a few outlying activations cost a transformer its features.
    if is_transformer and (precision == "int8" or weights > _MOST_TRANSFORMER_WEIGHTS):
        return None
    probes = probe_tiles(3, *size, seed=0)
    with torch.inference_mode():
        expected = network(torch.from_numpy(probes)).numpy()
    try:
        graph = exported(network, probes[:1], free_axes=[0])
    except RuntimeError:
        return None
    if precision == "int8":
        graph = quantised(graph, probe_tiles(_RANGE_PROBES, *size, seed=1)[:, None])
    try:
        found = Graph(graph)(probes)
    except MemoryError:
        raise
    except Exception:  # noqa: BLE001 (ONNX Runtime's errors share no class, and tracing may have fixed the batch)
        return None
    return graph if cosines(found, expected).min() >= _LEAST_COSINE[precision] else None


def cosines(first: Floats, second: Floats) -> Floats:
    """Return the cosine between each pair of rows."""
    return (first * second).sum(axis=-1) / np.linalg.norm(first, axis=-1) / np.linalg.norm(second, axis=-1)
