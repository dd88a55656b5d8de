"""What a checkpoint holds of a training: its network, optimiser and schedule, and PyTorch's sources of chance."""

from collections.abc import Sequence
from typing import Any

import torch

from mastos.runtime.device import device_of


def state_of(parts: Sequence[Any], **more: Any) -> dict[str, Any]:
    """The first of the `parts` is the network."""
    device = device_of(parts[0])
    chance = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        chance[device.type] = torch.get_device_module(device).get_rng_state(device)
    return {"parts": [part.state_dict() for part in parts], "chance": chance, **more}


def restore_state(parts: Sequence[Any], stored: dict[str, Any]) -> None:
    for part, state in zip(parts, stored["parts"], strict=True):
        part.load_state_dict(state)
    torch.set_rng_state(stored["chance"]["cpu"])
    if (device := device_of(parts[0])).type in set(stored["chance"]) - {"cpu"}:
        torch.get_device_module(device).set_rng_state(stored["chance"][device.type], device)
