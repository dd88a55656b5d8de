"""Networks' weights in a bundle, stored with safetensors."""

import hashlib
from collections.abc import Mapping
from itertools import count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from mastos.core.arrays import Array
from mastos.core.errors import bad_input, require_file

if TYPE_CHECKING:
    import torch

Weights = Mapping[str, Array]


def write_weights(path: Path, weights: Weights) -> None:
    """Write named arrays to a safetensors file."""
    # safetensors stores an array's buffer as it lies, and `save_file` would make the file private to its writer.
    path.write_bytes(save({name: np.array(values, order="C") for name, values in weights.items()}))


def read_weights(path: Path) -> dict[str, Array]:
    """Return the named arrays in a safetensors file, and raise InputError if it is missing or damaged."""
    remedy = "Restore it (`dvc checkout` or `dvc pull`)."
    try:
        return load_file(require_file(path, remedy))
    except SafetensorError as error:
        raise bad_input("weights in safetensors", f"a damaged file ({error})", remedy, path) from None


def prefixed(prefix: str, weights: Mapping[str, Any]) -> dict[str, Array]:
    """Return the values as arrays under the names `prefix/name`, so that several parts can share one file."""
    return {f"{prefix}/{name}": np.asarray(values) for name, values in weights.items()}


def under(prefix: str, weights: Weights) -> dict[str, Array]:
    """Return the arrays that were `prefixed` so, under their own names."""
    return {name.removeprefix(f"{prefix}/"): own for name, own in weights.items() if name.startswith(f"{prefix}/")}


def numbered(weights: Weights) -> list[dict[str, Array]]:
    """Return the parts whose prefixes are 0, 1, 2 and so on."""
    return list(takewhile(bool, (under(str(number), weights) for number in count())))


def hash_weights(weights: Weights) -> str:
    """Return the SHA-256 of the arrays' names and numbers, whatever file they came in."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(name.encode() + np.ascontiguousarray(weights[name]).tobytes())
    return digest.hexdigest()


def weights_of(network: "torch.nn.Module") -> dict[str, Array]:
    """Return a copy of a network's state as NumPy arrays."""
    return {name: values.detach().cpu().numpy().copy() for name, values in network.state_dict().items()}


def restore(network: "torch.nn.Module", weights: Weights) -> None:
    """Load weights, as `weights_of` returns them, into a network."""
    import torch

    network.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
