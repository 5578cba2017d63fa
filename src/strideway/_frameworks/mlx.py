"""MLX.

On Linux its import always copies, and narrows float64 unasked. So it allocates, and Strideway's one
copy fills that. It is read by the buffer protocol, which gives host memory on every backend.
"""

from __future__ import annotations

import copy
from typing import Any

import mlx.core as mx

from .. import _core
from .._adapter.adapter import Adapter
from .._adapter.backend import NOWHERE, Backend, Handover
from .._errors import refusal
from .._model.devices import HOST, Device
from .._model.dtypes import BY_NAME, STANDARD, DType
from .._model.facts import Capabilities, Element
from .._model.views import StridedView

_DTYPES = {
    name: getattr(mx, "bool_" if name == "bool" else name)
    for name in (STANDARD | {"bfloat16"}) - {"complex128"}
}


def _read(x: Any) -> _core.Tensor:
    # `x += 1` points x itself at other memory, so a second handle is held.
    held = x.view(mx.uint16) if x.dtype == mx.bfloat16 else copy.copy(x)
    try:
        mx.eval(held)
    except ValueError as error:
        message = "it is being traced: inside compile or vmap there are no values to convert"
        raise refusal("tracer", message, "convert outside the function", error) from error
    tensor = _core.read_buffer(held)
    if x.dtype == mx.bfloat16:
        return StridedView.of(tensor).split(BY_NAME["bfloat16"]).tensor()
    return tensor


class _MlxHost(Backend):
    def capabilities(self, setting: int) -> Capabilities:
        return Capabilities(frozenset(_DTYPES), is_immutable=True, shares=False, allocates=True)

    def handover(self, dtype: DType, element: Element | None) -> Handover:
        return Handover(_core.Protocol.NONE)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        return mx.zeros(shape, _DTYPES[dtype.name], stream=mx.cpu)


class Mlx(Adapter):
    name = "mlx"
    title = "MLX"
    native_dtypes = _DTYPES
    immutable = True

    def reader(self, cls: type) -> _core.Reader | None:
        return (
            _core.Reader(self, fallback=_read, immutable=True)
            if issubclass(cls, mx.array)
            else None
        )

    def new_backend(self, device_type: int) -> Backend:
        return _MlxHost() if device_type == HOST else NOWHERE

    def device_from(self, device: Any) -> Device | None:
        return Device("cpu") if isinstance(device, mx.Device | mx.DeviceType) else None

    def device_of(self, x: Any) -> Device | None:
        return Device("cpu")  # its memory is unified


ADAPTER = Mlx()
