"""A simulated accelerator, as strict as the strictest real one.

Its tensors say that they are on the "meta" device, and hide their values on the CPU. Like a CUDA
GPU, it refuses to mix them with the CPU's; like Apple's, it has no float64; and it counts the times
that Python waits for one of its values. It serves only the thread that enters it.
"""

from contextlib import contextmanager
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
DEVICE, CPU = torch.device("meta"), torch.device("cpu")
MAY_MIX = (aten.copy_.default, aten.index.Tensor, aten.index_put_.default, aten.index_put.default)
WAITS = (aten._local_scalar_dense.default, aten.nonzero.default, aten.masked_select.default)


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError("this device has no float64")
        shape = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=DEVICE, **shape
        )
        self.hidden = values
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError("used outside `simulated_device`, or on another thread")


class _Operations(TorchDispatchMode):
    reads = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        there = any(isinstance(x, Remote) for x in tensors)
        if there and func not in MAY_MIX and any(x.is_cpu and x.ndim for x in tensors):
            raise RuntimeError(f"{func}: expected all tensors to be on the same device")
        stays = there
        if kwargs.get("device") is not None:
            stays, kwargs["device"] = torch.device(kwargs["device"]) == DEVICE, CPU
        self.reads += there and (func in WAITS or not stays)
        inner = tree_map(lambda x: x.hidden if isinstance(x, Remote) else x, (args, kwargs))
        result = func(*inner[0], **inner[1])
        if func._schema.is_mutable and func.__name__.split(".")[0].endswith("_"):
            return args[0]
        return tree_map(lambda x: Remote(x) if stays and isinstance(x, torch.Tensor) else x, result)


class _Lists(TorchFunctionMode):
    """Torch drops the values of a list on its way to "meta", so they go by way of the CPU."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.Tensor.new_tensor and args[0].is_meta:
            return torch.tensor(args[1], dtype=args[0].dtype).to(DEVICE)
        if func is torch.Tensor.__getitem__ and args[0].is_meta and isinstance(args[1], tuple):
            args = args[0], tuple(torch.tensor(k) if isinstance(k, list) else k for k in args[1])
        return func(*args, **kwargs)


@contextmanager
def simulated_device():
    """Make `DEVICE` work; what this lends counts its `reads`."""
    autocast = torch.autocast  # which does not know "meta"
    as_on_cpu = mock.patch("torch.autocast", lambda _, *args, **kw: autocast("cpu", *args, **kw))
    with as_on_cpu, _Lists(), _Operations() as operations:
        yield operations
