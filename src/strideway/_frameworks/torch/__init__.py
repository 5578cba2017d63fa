"""PyTorch.

Its exports drop lazy negation and conjugation, label 4-bit integers as 8-bit ones, describe
tensors that have no memory, and hold the tensor where only its storage keeps the memory alive.
Its import aborts on negative strides and ignores the read-only flag.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.dlpack import from_dlpack

from ... import _core
from ..._adapter.adapter import Adapter, Like, require_version
from ..._adapter.backend import NOWHERE, Backend
from ..._adapter.memo import Getter
from ..._errors import refusal, unexchangeable
from ..._model.devices import CUDA, HOST, METAL, ONEAPI, ROCM, SEVERAL, Device, plain_kind
from ..._model.facts import WantedDType
from . import host, storages

if TYPE_CHECKING:
    from ..._adapter.sharding import Sharding

require_version("PyTorch", torch.__version__, "2.5")

_GPU_TYPE = ROCM if torch.version.hip else CUDA  # it calls both "cuda"


def _is_distributed(cls: type, module: str, name: str) -> bool:
    """Without importing torch.distributed, which takes most of a second."""
    return issubclass(cls, getattr(sys.modules.get(f"torch.distributed.{module}"), name, ()))


def _as_leaf(x: Any, requires_grad: bool) -> Any:
    """`x` may be the caller's own tensor, whose flag must stay."""
    return x if x.requires_grad == requires_grad else x.detach().requires_grad_(requires_grad)


class Torch(Adapter):
    name = "torch"
    title = "PyTorch"
    is_array_library = True
    shards = True
    modules = (torch.nn.Module,)

    def reader(self, cls: Any) -> _core.Reader | None:
        if not issubclass(cls, torch.Tensor):
            return None
        if _is_distributed(cls, "tensor", "DTensor"):
            from .sharding import read

            return _core.Reader(self, fallback=read)
        if cls.__dlpack__ is not torch.Tensor.__dlpack__:
            return _core.Reader(self, fallback=host.read_overridden, look=host.look_at_overridden)
        # Any other subclass may change what the guards answer, and the exchange API cannot know.
        is_plain = cls in (torch.Tensor, torch.nn.Parameter)
        return _core.Reader(
            self,
            host.READ_SPEC if is_plain else None,
            storage=storages.STORAGE,
            fallback=host.read_plain,
            look=host.look_at,
            tagged=True,
        )

    def new_backend(self, device_type: int) -> Backend:
        if device_type == HOST:
            return host.TorchHost(self.reader(torch.Tensor))
        module = {_GPU_TYPE: torch.cuda, METAL: torch.backends.mps, ONEAPI: torch.xpu}.get(
            device_type
        )
        if module is None or not module.is_available():
            return NOWHERE
        if device_type == CUDA:
            from .cuda import TorchCuda

            return TorchCuda(self.backend(HOST))
        from ..._adapter.gpu import PassThrough

        return PassThrough(from_dlpack, self.backend(HOST).capabilities)

    def note_writes(self, tensors: list[Any]) -> None:
        # So that a backward pass which saved the old values raises, and no cast of them is reused.
        torch.autograd.graph.increment_version(tensors)
        torch.clear_autocast_cache()

    def check_may_detach(self) -> None:
        if torch.is_grad_enabled():
            message = "the items require a gradient, which would not flow through the batch"
            raise refusal("autograd", message, "torch.stack(items)  # or detach them")

    def module_loader(self, module: Any) -> Any:
        from .modules import ModuleLoader

        return ModuleLoader(module)

    def describe(self, x: Any) -> Like | None:
        if not isinstance(x, torch.Tensor):
            return None
        if not (dtype := self.dtype_from(x.dtype)) or x.layout is not torch.strided:
            raise unexchangeable(
                f"{x.dtype} with the layout {x.layout}", "put a dense tensor there"
            )
        device = self.device_of(x)
        if device and device.kind == "meta":
            device = Device("cpu")
        cls = torch.nn.Parameter if isinstance(x, torch.nn.Parameter) else _as_leaf
        finish = partial(cls, requires_grad=x.requires_grad)
        is_plain = type(x) in (torch.Tensor, torch.nn.Parameter) and x.numel()
        place = (
            (x.untyped_storage(), x.storage_offset(), x.shape, x.stride(), x.dtype)
            if is_plain
            else id(x)
        )
        return Like(tuple(x.shape), dtype, device, finish, place)

    def dtype_from(self, spelled: Any) -> WantedDType | None:
        dtype = getattr(torch, spelled, None) if isinstance(spelled, str) else spelled
        return (
            WantedDType(host.DTYPES[dtype])
            if isinstance(dtype, torch.dtype) and dtype in host.DTYPES
            else None
        )

    def device_from(self, device: Any) -> Device | None:
        if _is_distributed(type(device), "device_mesh", "DeviceMesh"):
            return Device(SEVERAL, native=(device, None))
        if not isinstance(device, torch.device):
            return None
        return self.own_device(Device(plain_kind(device.type), device.index))

    def own_device(self, device: Device) -> Device:
        return (
            device._replace(kind="rocm") if device.kind == "cuda" and _GPU_TYPE == ROCM else device
        )

    def device_of(self, x: Any) -> Device | None:
        if _is_distributed(type(x), "tensor", "DTensor"):
            return Device(SEVERAL, native=(x.device_mesh, tuple(x.placements)))
        return self.device_from(x.device)

    def placement(self, x: Any) -> Sequence[Getter] | None:
        if type(x) not in (torch.Tensor, torch.nn.Parameter):
            return None if _is_distributed(type(x), "tensor", "DTensor") else ("device",)
        return (torch.Tensor.is_cpu,) if x.is_cpu else (torch.Tensor.is_cpu, torch.Tensor.device)

    def sharding(self) -> Sharding:
        from .sharding import TorchSharding

        return TorchSharding()


ADAPTER = Torch()
