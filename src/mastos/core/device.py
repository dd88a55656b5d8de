"""The device that PyTorch's networks run on."""

import re
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch

from mastos.core import compute, job
from mastos.core.errors import MachineError, first_line

_REMEDY = "Free its memory, update its driver, or set `device: cpu`."
INFERENCE_LOCK = threading.RLock()
"""Threads that share a network take turns at it: it keeps the cores or the GPU busy by itself."""


def pick_device() -> torch.device:
    """Return this process's device. Of several GPUs, it is the one that the fewest others have taken."""
    kind, gpus = compute.accelerator()
    if kind != "cuda":
        return torch.device(kind)
    number = job.claim_gpu(tuple(str(torch.cuda.get_device_properties(own).uuid) for own in range(gpus)))
    _require_supported(number)
    return torch.device(kind, number)


def _require_supported(number: int) -> None:
    """Refuse an NVIDIA card that is older than all that this PyTorch has code for. It would be found, and then fail."""
    built = [int(found[1]) for name in torch.cuda.get_arch_list() if (found := re.match(r"sm_(\d+)", name))]
    card = torch.cuda.get_device_properties(number)
    if built and 10 * card.major + card.minor < min(built):
        raise MachineError(
            f"The GPU {card.name} has compute capability {card.major}.{card.minor}, and PyTorch {torch.__version__} "
            f"needs {min(built) / 10:.1f} or more. Install its build for an earlier CUDA, or set `device: cpu`."
        )


def tried_gpus() -> str:
    """Return the GPUs that are to be used in words, once a convolution's gradient has come out right on each."""
    kind, gpus = compute.accelerator()
    if not gpus:
        build = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "is built without CUDA"
        return f"a GPU driver, but no GPU that PyTorch can use (it {build}: install a build that suits the driver)"
    for number in range(gpus):
        if kind == "cuda":
            _require_supported(number)
        try:
            is_right = torch.allclose(_gradient(torch.device(kind, number)), _gradient(torch.device("cpu")), rtol=0.01)
        except RuntimeError as error:
            raise MachineError(f"GPU {number} cannot be used ({first_line(error)}). {_REMEDY}") from None
        if not is_right:
            raise MachineError(f"GPU {number} gives other numbers than the CPU. {_REMEDY}")
    return ", ".join(torch.cuda.get_device_properties(own).name if kind == "cuda" else kind for own in range(gpus))


def _gradient(device: torch.device) -> torch.Tensor:
    pixels = torch.linspace(0, 1, 3 * 32 * 32).reshape(1, 3, 32, 32).to(device)
    weights = torch.full((4, 3, 3, 3), 0.1, device=device, requires_grad=True)
    return torch.autograd.grad(torch.conv2d(pixels, weights).square().mean(), weights)[0].cpu()


def device_of(network: torch.nn.Module) -> torch.device:
    """Return the device that holds the network's parameters."""
    return next(network.parameters()).device


def to_device(pixels: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy pixels to the device. From pinned memory, a copy to a GPU runs beside the work that is already there."""
    return pixels.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else pixels.to(device)


def in_full_precision() -> AbstractContextManager[None]:
    """Return a block in which a GPU's convolutions keep all of float32's digits, as the CPU's do."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


def in_mixed_precision(forward: Callable[[], torch.Tensor], device: torch.device) -> torch.Tensor:
    """Return `forward()`, in half precision on a GPU, and in full precision for the rare input that overflows it."""
    if device.type != "cpu":
        with torch.autocast(device.type, torch.float16):
            result = forward().float()
        if result.isfinite().all():
            return result
    return forward()
