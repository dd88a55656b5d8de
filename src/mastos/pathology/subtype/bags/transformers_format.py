"""Vision transformers in the format of the transformers library. No code that comes with a model is run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch
from safetensors.torch import load_file

from mastos.core.arrays import Array
from mastos.core.errors import bad_input, first_line
from mastos.core.files import read_json
from mastos.core.pretrained import model_file
from mastos.core.weights import Weights
from mastos.pathology.subtype.settings import EncoderRecipe

# Each model type that gives its class token, any registers and then its patches, with its usual image processor.
_PROCESSORS = {"vit": "ViT", "dinov2": "Bit", "dinov2_with_registers": "Bit"}
# Hibou brings this class as code of its own. It is DINOv2 with registers, which the library has too.
_HIBOU = ["Dinov2ModelWithRegisters"]
_FILTERS: dict[int, Literal["bilinear", "bicubic"]] = {2: "bilinear", 3: "bicubic"}
_IDLE_WEIGHTS = {"classifier", "pooler", "mask_token"}
_BRING_BAGS = "Encode with the model's own code, and give its bags."


def describes(config: dict[str, Any]) -> bool:
    """Return whether a config.json is in this format, and not in timm's."""
    return "model_type" in config and "architecture" not in config


def read_layout(name: str, config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the library's model type for this config.json, and the settings that shape the network."""
    model_type = config["model_type"]
    if model_type == "dinov2" and config.get("architectures") == _HIBOU:
        model_type = "dinov2_with_registers"
    elif "auto_map" in config:
        raise bad_input("a model that needs no code of its own", f"{name}, which brings some", _BRING_BAGS)
    _require_known_type(name, model_type)
    return model_type, _shaping(model_type, config)


def _require_known_type(name: str, model_type: str) -> None:
    """Others of the library's types take the name of a further model, which they would download."""
    if model_type not in _PROCESSORS:
        expected = f"a transformers model of the type {', '.join(_PROCESSORS)}"
        raise bad_input(expected, f"{name}, of the type {model_type}", _BRING_BAGS)


def _shaping(model_type: str, config: dict[str, Any]) -> dict[str, Any]:
    """The settings that all of the library's models share are left out: some would have it download code."""
    import transformers

    own = set(transformers.CONFIG_MAPPING[model_type]().to_dict()) - set(transformers.PreTrainedConfig().to_dict())
    return {key: value for key, value in config.items() if key in own}


def read_recipe(name: str, model_type: str) -> EncoderRecipe:
    """Return how the model's image processor prepares a square tile."""
    import transformers

    remedy = "Give `encoder.recipe` the model's `input_px`, `interpolation`, `mean` and `std`."
    if not (path := model_file(name, "preprocessor_config.json")):
        raise bad_input("a preprocessor_config.json", f"none in {name}", remedy)
    expected = "an image processor that resizes, crops and normalises as those of ViT and DINOv2 do"
    if not isinstance(stated := read_json(path), dict):
        raise bad_input(expected, "no settings", remedy, path)
    called = str(stated.get("image_processor_type") or stated.get("feature_extractor_type") or "")
    family = called.partition("ImageProcessor")[0].removesuffix("FeatureExtractor") or _PROCESSORS[model_type]
    if family not in _PROCESSORS.values():
        raise bad_input(expected, called, remedy, path)
    try:
        # The library knows the defaults of what the file leaves out.
        own = getattr(transformers, f"{family}ImageProcessor").from_dict(stated)
        resized = _side(own.size)
        is_plain = own.do_resize and own.do_rescale and abs(255 * own.rescale_factor - 1) < 1e-6
        recipe = EncoderRecipe(
            resize_px=resized,
            input_px=_side(own.crop_size) if own.do_center_crop else resized,
            interpolation=_FILTERS[int(own.resample)],
            mean=own.image_mean if own.do_normalize else (0, 0, 0),
            std=own.image_std if own.do_normalize else (1, 1, 1),
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        is_plain = False
    if not is_plain:
        raise bad_input(expected, "other settings", remedy, path)
    return recipe


def _side(size: Any) -> int:
    """Raise ValueError unless a square tile stays square, with one side."""
    (side,) = {length for length in (size.height, size.width, size.shortest_edge, size.longest_edge) if length}
    return side


def read_checkpoint(name: str) -> dict[str, Array]:
    """Return the weights in float32, under their published names, which outlast the library's own."""
    if single := model_file(name, "model.safetensors"):
        paths = [single]
    elif index := model_file(name, "model.safetensors.index.json"):
        shards = sorted(set(read_json(index).get("weight_map", {}).values()))
        paths = [path for shard in shards if (path := model_file(name, shard))]
    elif pickled := model_file(name, "pytorch_model.bin"):
        paths = [pickled]
    else:
        remedy = "Copy the model's whole folder from the hub."
        raise bad_input("model.safetensors or pytorch_model.bin", f"neither in {name}", remedy)
    weights: dict[str, Array] = {}
    for path in paths:
        try:
            tensors = torch.load(path, "cpu", weights_only=True) if path.suffix == ".bin" else load_file(path)
            weights |= {key: values.float().numpy() for key, values in tensors.items()}
        except MemoryError:
            raise
        except Exception as error:  # noqa: BLE001 (a damaged file can raise anything)
            raise bad_input("weights", f"a damaged file ({first_line(error)})", "Download it again.", path) from None
    return weights


class Tokens(torch.nn.Module):
    """A network with every one of its weights from the checkpoint. It gives its tokens, as timm's transformers do."""

    def __init__(self, model_type: str, arguments: dict[str, Any], weights: Weights) -> None:
        import transformers

        super().__init__()
        _require_known_type("an encoder", model_type)
        expected, remedy = "the weights that config.json describes", "Copy the model's whole folder from the hub."
        try:
            config = transformers.CONFIG_MAPPING[model_type](**_shaping(model_type, arguments))
            with _quietly():
                self.model, report = transformers.MODEL_MAPPING[type(config)].from_pretrained(
                    None,
                    config=config,
                    state_dict={key: torch.from_numpy(values) for key, values in weights.items()},
                    dtype=torch.float32,
                    attn_implementation="sdpa",
                    ignore_mismatched_sizes=True,
                    output_loading_info=True,
                    **({"add_pooling_layer": False} if model_type == "vit" else {}),
                )
        except MemoryError:
            raise
        except Exception as error:  # noqa: BLE001 (the library has no one error for faulty settings)
            raise bad_input(expected, f"a model that does not build ({first_line(error)})", remedy) from None
        # The library would only warn, and fill the gaps at random.
        for fault, keys in (
            ("missing", report["missing_keys"]),
            ("left over", report["unexpected_keys"]),
            ("of another shape", [entry[0] for entry in report["mismatched_keys"]]),
        ):
            if used := sorted(key for key in keys if _IDLE_WEIGHTS.isdisjoint(key.split("."))):
                raise bad_input(expected, f"{len(used)} {fault}, such as {used[0]}", remedy)
        self.num_prefix_tokens = 1 + getattr(config, "num_register_tokens", 0)

    def forward(self, tiles: torch.Tensor) -> torch.Tensor:
        """Return the last layer's tokens, as tiles × tokens × numbers."""
        return self.model(pixel_values=tiles).last_hidden_state

    forward_features = forward


@contextmanager
def _quietly() -> Iterator[None]:
    """Hold back the library's progress bar and its report on the weights, which `Tokens` judges itself."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda make, arguments, options: make(*arguments, **options | {"disable": True}))
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)
