"""A device that computes on the CPU, and is as strict as a GPU.

PyTorch lets a process have one backend of its own, from before its first backward pass to its end. So whoever imports
this needs a process to itself.
"""

from contextlib import contextmanager
from functools import partial

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

NAME = "standin"
aten = torch.ops.aten
# CUDA lets these take a tensor from the CPU.
_COPIES = (aten.copy_.default, aten._to_copy.default, aten._copy_from.default)
_INDEXING = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default)
refused_dtypes, operations = set(), set()


class Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, _=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, _=None):
        torch.set_rng_state(state)


_setup_privateuseone_for_python_backend(NAME, Backend())
DEVICE = torch.device(NAME, 0)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype in refused_dtypes:
            raise TypeError(f"The device does not support {values.dtype}.")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        # A view of a network's weights is no inference tensor, even in inference mode.
        with torch.inference_mode(values.is_inference()):
            tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=DEVICE, **layout)
        tensor.values_on_cpu = values
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnDevice({self.values_on_cpu})"

    @classmethod
    def __torch_dispatch__(cls, function, _, arguments=(), options=None):
        return run(function, *arguments, **options or {})


def run(function, *arguments, **options):
    operations.add(function)
    tensors = [own for own in tree_leaves((arguments, options)) if isinstance(own, torch.Tensor)]
    if function in _INDEXING:
        indices = {id(own) for own in arguments[1]} if isinstance(arguments[0], OnDevice) else set()
        tensors = [own for own in tensors if id(own) not in indices]
    if function not in _COPIES and any(not isinstance(own, OnDevice) and own.ndim for own in tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {function}.")

    def to_cpu(value):
        if isinstance(value, torch.device):
            return torch.device("cpu")
        return value.values_on_cpu if isinstance(value, OnDevice) else value

    with torch.autocast(NAME, enabled=False):
        result = function(*tree_map(to_cpu, arguments), **tree_map(to_cpu, options))
    if getattr(options.get("device"), "type", NAME) != NAME:
        return result
    if function is aten.copy_.default:
        return arguments[0]
    moved = tree_map(lambda own: OnDevice(own) if isinstance(own, torch.Tensor) else own, result)
    return return_and_correct_aliasing(function, arguments, options, moved)


_kernels, _fallbacks = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
_fallbacks.fallback(run, "PrivateUse1")
# It computes in full precision where a GPU would take half.
_fallbacks.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
# These would otherwise fill an empty tensor that they then resize.
for _factory in (
    aten.arange.default,
    aten.arange.start,
    aten.arange.start_step,
    aten.linspace.default,
    aten.eye.default,
):
    _kernels.impl(_factory, partial(run, _factory), "PrivateUse1")
_kernels.impl("_copy_from", lambda source, target, *_: run(aten.copy_.default, target, source), "PrivateUse1")


@contextmanager
def refusing(*dtypes):
    """Within this, the device is like Apple's, which has no float64."""
    refused_dtypes.update(dtypes)
    try:
        yield
    finally:
        refused_dtypes.clear()
