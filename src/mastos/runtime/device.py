"""Where networks run. Like the number of workers, it is no parameter of any stage."""

import os

import torch

from mastos.runtime.errors import MachineError, bad_input


def pick_device() -> torch.device:
    stated = os.environ.get("MASTOS_DEVICE") or "auto"
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if stated == "auto":
        return torch.device(next(name for name, available in present.items() if available))
    if stated not in present:
        raise bad_input(f"auto, {', '.join(present)} in MASTOS_DEVICE", repr(stated), "Correct or unset it.")
    if not present[stated]:
        raise MachineError(f"MASTOS_DEVICE is {stated}, which PyTorch does not find here. Correct or unset it.")
    return torch.device(stated)


def network_workers() -> int | None:
    """On a GPU, networks train one after another: each may need most of its memory."""
    return None if pick_device().type == "cpu" else 1


def device_of(network: torch.nn.Module) -> torch.device:
    return next(network.parameters()).device
