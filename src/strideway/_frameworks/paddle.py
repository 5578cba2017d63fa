"""Paddle.

Its import ignores byte_offset and the read-only flag, and misreads negative strides. Its C exchange
API skips the checks of its `__dlpack__`. It calls bfloat16 "uint16" in places.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from operator import methodcaller
from typing import Any

import paddle

from .. import _core
from .._adapter.adapter import Adapter, require_version, wanted_by_name
from .._adapter.backend import NOWHERE, Backend, Exporter, FixedBackend
from .._adapter.dlpack import exchange_api
from .._adapter.guards import Guard
from .._adapter.memo import Getter
from .._adapter.protocols import read_any
from .._errors import refusal
from .._model.devices import HOST, Device
from .._model.dtypes import STANDARD, DType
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


def _spec(cls: Any) -> _core.ReadSpec | None:
    """On a GPU the stream is left to `__dlpack__`."""
    api = exchange_api(cls)
    if not api or not hasattr(cls, "_is_initialized") or not _is_for_the_host_only():
        return None
    guards = (
        Guard(cls.is_dist, False),
        Guard(cls.is_dense, True),
        Guard("is_leaf", True),
        Guard(cls._is_initialized, True),
    )
    return _core.ReadSpec(_core.Protocol.EXCHANGE_API, api=api, guards=guards)


def _is_for_the_host_only() -> bool:
    accelerated = paddle.is_compiled_with_cuda() or paddle.is_compiled_with_xpu()
    return not (accelerated or paddle.device.get_all_custom_device_type())


def _exporter(reader: _core.Reader | None, dtype: DType) -> Exporter:
    if api := exchange_api(paddle.Tensor):
        return Exporter(_core.Protocol.EXCHANGE_API, result_reader=reader, api=api)
    constructor = paddle.from_dlpack
    return Exporter(
        _core.Protocol.CAPSULE, constructor=constructor, result_reader=reader, label=dtype.number
    )


class Paddle(Adapter):
    name = "paddle"
    title = "Paddle"

    def reader(self, cls: type) -> _core.Reader | None:
        if not issubclass(cls, (paddle.Tensor, paddle.pir.Value)):
            return None
        return _core.Reader(self, _spec(cls), fallback=_read, tagged=True)

    def new_backend(self, device_type: int) -> Backend:
        if device_type != HOST:
            return NOWHERE
        return FixedBackend(_CAPABILITIES, partial(_exporter, self.reader(paddle.Tensor)))

    def note_writes(self, tensors: list[Any]) -> None:
        for x in tensors:  # so that a backward pass which saved the old values raises
            x._bump_inplace_version()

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

    def device_of(self, x: Any) -> Device | None:
        return Device("cpu") if _is_for_the_host_only() else super().device_of(x)

    def placement(self, x: Any) -> Sequence[Getter] | None:
        return () if _is_for_the_host_only() else (methodcaller("__dlpack_device__"),)


ADAPTER = Paddle()
