"""Paddle.

Its import ignores byte_offset and the read-only flag, and misreads negative strides. Its C exchange
API skips the checks of its `__dlpack__`. It calls bfloat16 "uint16" in places.
"""

from __future__ import annotations

from typing import Any

import paddle

from .. import _core
from .._adapter.adapter import Adapter, require_version, wanted_by_name
from .._adapter.backend import NOWHERE, AdoptingBackend, Backend
from .._adapter.protocols import read_any
from .._errors import refusal
from .._model.devices import HOST, Device
from .._model.dtypes import STANDARD
from .._model.facts import Capabilities, Trait, WantedDType

require_version("Paddle", paddle.__version__, "3.3")

_CAPABILITIES = Capabilities(
    STANDARD | {"bfloat16", "float8_e4m3fn", "float8_e5m2"},
    max_rank=9,
    copied_layouts=Trait.REVERSED | Trait.OVERLAPPING,
    storage_dtypes=frozenset({"uint16", "uint32", "uint64"}),
)


def _read(x: Any) -> object:
    if isinstance(x, paddle.pir.Value):
        message = "it is a value of a static graph, and has no memory yet"
        raise refusal("tracer", message, "convert outside the graph")
    if x.is_dist():
        raise refusal("sharded", "it is distributed", "x = paddle.distributed.unshard_dtensor(x)")
    if not x.is_dense():
        raise refusal("not-dense", "it is sparse, not dense", "x = x.to_dense()")
    if not (x.stop_gradient or x.is_leaf) and paddle.is_grad_enabled():
        message = "it is part of an autograd graph, and gradients would not flow through the result"
        raise refusal("autograd", message, "x = x.detach()")
    if 0 not in x.shape and not x._is_initialized():
        raise refusal("no-storage", "it has not been given its values", "initialise it first")
    return read_any(x.detach())


def _adopt(tensor: _core.Tensor) -> Any:
    return paddle.from_dlpack(tensor.__dlpack__())


class Paddle(Adapter):
    name = "paddle"
    title = "Paddle"

    def reader(self, cls: type) -> _core.Reader | None:
        if not issubclass(cls, (paddle.Tensor, paddle.pir.Value)):
            return None
        return _core.Reader(self, fallback=_read, tagged=True)

    def new_backend(self, device_type: int) -> Backend:
        if device_type != HOST:
            return NOWHERE
        return AdoptingBackend(_CAPABILITIES, _adopt, self.reader(paddle.Tensor))

    def dtype_from(self, spelled: Any) -> WantedDType | None:
        return wanted_by_name(spelled.name.lower()) if isinstance(spelled, paddle.dtype) else None

    def device_from(self, device: Any) -> Device | None:
        if isinstance(device, paddle.CPUPlace):
            return Device("cpu")
        if not hasattr(device, "is_cpu_place"):
            return None
        if device.is_gpu_place():
            return Device("cuda", device.gpu_device_id())
        return Device("cpu") if device.is_cpu_place() else None


ADAPTER = Paddle()
