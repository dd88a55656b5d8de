"""Pretrained networks, from the Hugging Face hub or a folder."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import (
    GatedRepoError,
    HFValidationError,
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from timm.models._hub import load_model_config_from_hf, load_model_config_from_path

from mastos.core.errors import InputError, MachineError, bad_input, first_line
from mastos.core.spelling import closest

_FORMS = "a model: a name such as resnet18.a1_in1k, hf-hub:OWNER/NAME, or a folder with config.json and weights"
# The arguments of `timm.create_model` that name files or addresses, or say how to load and wrap a network.
_LOADING = {"model_name", "checkpoint_path", "cache_dir", "device", "model_cfg", "feature_cfg", "feature_cls"}
_LOADING |= {f"pretrained{part}" for part in ("", "_cfg", "_cfg_overlay", "_strict", "_filter_fn", "_model_args")}


def timm_name(name: str, root: Path, others: Iterable[str] = ()) -> str:
    """Return the name under which timm loads a model. A relative folder is looked for in `root`.

    For an unknown name, the error suggests the closest among `others`, which the caller knows, or else among timm's.
    """
    folder = root / Path(name.removeprefix("local-dir:")).expanduser()
    if name.startswith("local-dir:") or folder.is_dir():
        if not (folder / "config.json").is_file():
            raise bad_input(_FORMS, "no config.json", "Copy the model's whole folder from the hub.", folder)
        return f"local-dir:{folder}"
    if name.startswith("hf-hub:") or timm.is_model_pretrained(name):
        return name
    close = closest(name, others) or closest(name, timm.list_pretrained())
    if close:
        remedy = f"Did you mean {close}?"
    elif name.count("/") == 1 and name[0].isalnum():
        remedy = f"There is no such folder. For a model on the hub, write `hf-hub:{name}`."
    else:
        remedy = "Correct the name or the folder's path. `timm.list_pretrained()` lists timm's names."
    raise bad_input(_FORMS, repr(name), remedy)


def model_file(name: str, file: str) -> Path | None:
    """Return a file of a model on the hub or in a folder, named as by `timm_name`, or None if it has no such file."""
    source, _, place = name.partition(":")
    if source == "local-dir":
        return path if (path := Path(place, file)).is_file() else None
    repository, _, revision = place.partition("@")
    with _reaching(name):
        # The cache also remembers which files a model lacks.
        if (cached := try_to_load_from_cache(repository, file, revision=revision or None)) is not None:
            return Path(cached) if isinstance(cached, str) else None
        try:
            return Path(hf_hub_download(repository, file, revision=revision or None))
        except RemoteEntryNotFoundError:
            return None


def build(architecture: str, arguments: Mapping[str, Any], **more: Any) -> Any:
    """Create a timm model. The argument `mlp_layer` names a class of `timm.layers`, since settings hold no class."""
    if "mlp_layer" in arguments:
        layer = getattr(timm.layers, arguments["mlp_layer"], None)
        # timm gives some of its layers as a class with fixed arguments.
        kind = layer.func if isinstance(layer, partial) else layer
        if not (isinstance(kind, type) and issubclass(kind, torch.nn.Module)):
            raise bad_input("a layer of `timm.layers` as `mlp_layer`", repr(arguments["mlp_layer"]), "Correct it.")
        more["mlp_layer"] = layer
    return timm.create_model(architecture, **{**arguments, **more})


def shaping(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that shape a network, without those that say where its weights come from."""
    return {name: value for name, value in arguments.items() if name not in _LOADING}


def stored_layout(architecture: str, arguments: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return what `build` may be given of a stored network, so that it reads no file and reaches no hub."""
    if not timm.is_model(architecture):
        remedy = "Upgrade timm if the model is newer. Otherwise do not use this bundle."
        raise bad_input("the name of one of timm's own architectures", repr(architecture), remedy)
    return architecture, shaping(arguments)


def stated_architecture(name: str) -> tuple[str, dict[str, Any]]:
    """Return the architecture and arguments that build the named network without its hub entry or folder."""
    source, _, place = name.partition(":")
    if not place:
        return name.partition(".")[0], {}
    load_config = load_model_config_from_hf if source == "hf-hub" else load_model_config_from_path
    _, architecture, arguments = load_config(place)
    return architecture, dict(arguments)


def own_preparation(name: str) -> dict[str, Any]:
    """Return the named timm model's `pretrained_cfg`, which says what input it takes, without building the model."""
    source, _, place = name.partition(":")
    if not place:
        return timm.get_pretrained_cfg(name).to_dict()
    load_config = load_model_config_from_hf if source == "hf-hub" else load_model_config_from_path
    return {"input_size": (3, 224, 224)} | load_config(place)[0]


def is_at_hand(name: str) -> bool:
    """Return whether a model, named as by `timm_name`, can be loaded without a download."""
    source, _, place = name.partition(":")
    if source == "local-dir":
        return True
    repository, _, revision = (place or timm.get_pretrained_cfg(name).hf_hub_id or "").partition("@")

    def is_cached(file: str) -> bool:
        return isinstance(try_to_load_from_cache(repository, file, revision=revision or None), str)

    has_weights = bool(repository) and any(map(is_cached, ("model.safetensors", "pytorch_model.bin")))
    return has_weights and (not place or is_cached("config.json"))


@contextmanager
def downloading(name: str) -> Iterator[None]:
    """Tell a wrong name or wrong options, which are bad input, from a hub that cannot be reached."""
    offline = constants.HF_HUB_OFFLINE
    with _reaching(name):
        try:
            # The hub's client would ask for a newer version every time.
            constants.HF_HUB_OFFLINE = offline or is_at_hand(name)
            yield
        except (AssertionError, AttributeError, KeyError, RuntimeError, TypeError) as error:
            raise _cannot_build(name, error) from None
        finally:
            constants.HF_HUB_OFFLINE = offline


@contextmanager
def _reaching(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MachineError, MemoryError):
        raise
    except GatedRepoError:
        page = f"https://huggingface.co/{name.removeprefix('hf-hub:').partition('@')[0]}"
        remedy = f"Accept its terms {f'at {page}' if ':' in name else 'on the hub'}, then run `hf auth login`."
        raise bad_input(f"access to {name}", "a gated model", remedy) from None
    except (RepositoryNotFoundError, RevisionNotFoundError, RemoteEntryNotFoundError, HFValidationError):
        remedy = "Correct the name, or log in with `hf auth login`."
        raise bad_input(_FORMS, f"no {name} on the hub", remedy) from None
    except Exception as error:
        if name.startswith("local-dir:"):
            raise _cannot_build(name, error) from None
        # The hub's client reports a refusal, whether of a token or by a proxy, as a lost connection.
        if getattr(getattr(error.__cause__ or error, "response", None), "status_code", None) in (401, 403):
            raise MachineError(
                f"Access to {name} was refused. Accept its terms on the hub, and run `hf auth login` with a token that "
                "may read gated models. Behind a proxy, download the model elsewhere and give its folder as the name."
            ) from error
        raise MachineError(
            f"The weights of {name} could not be fetched ({first_line(error)}). Connect this machine to the "
            "Hugging Face hub, or download the model elsewhere and give its folder as the name."
        ) from error


def _cannot_build(name: str, error: Exception) -> InputError:
    remedy = "Give the options that the model's page passes to `timm.create_model`."
    return bad_input(f"a model that timm can build from {name}", first_line(error), remedy)
