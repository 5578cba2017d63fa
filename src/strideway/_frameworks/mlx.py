"""MLX.

On Linux its import always copies, and narrows float64 unasked. So it is given only memory that
needs no other change. For the rest it allocates, and Strideway's one copy fills that.

It is read by DLPack where that gives host memory, and else by the buffer protocol.
"""

from __future__ import annotations

import copy
from array import array
from functools import cache
from typing import Any

import mlx.core as mx

from .. import _core
from .._adapter.adapter import Adapter
from .._adapter.backend import NOWHERE, Backend, Exporter
from .._errors import refusal
from .._model.devices import HOST, Device
from .._model.dtypes import BY_NAME, STANDARD, DType
from .._model.facts import Capabilities, Element
from .._model.views import StridedView
from .._process.signals import tolerating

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


@cache
def _spec() -> _core.ReadSpec | None:
    """A capsule holds a handle of its own, and is refused inside a trace."""
    with tolerating(Exception):
        if mx.array([1]).__dlpack_device__()[0] == HOST:
            return _core.ReadSpec(_core.Protocol.CAPSULE, via=mx.array.__dlpack__)
    return None


@cache
def _copies_capsules() -> bool:
    """Whether its constructor takes one, keeps the dtype, and has made its copy when it returns."""
    values = array("d", [1 + 2**-40, 2])
    with tolerating(Exception):
        made = mx.array(_core.view(values).__dlpack__(), mx.float64)
        values[1] = 0
        return bool(made.tolist() == [1 + 2**-40, 2])
    return False


class _MlxHost(Backend):
    def capabilities(self, setting: int) -> Capabilities:
        return Capabilities(
            frozenset(_DTYPES),
            is_immutable=True,
            shares=False,
            allocates=True,
            copies_row_major=_copies_capsules(),
        )

    def exporter(self, dtype: DType, element: Element | None) -> Exporter:
        constructor = _core.Call(mx.array, ..., _DTYPES[dtype.name])
        return Exporter(_core.Protocol.CAPSULE, constructor=constructor, label=dtype.number)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        return mx.zeros(shape, _DTYPES[dtype.name], stream=mx.cpu)


class Mlx(Adapter):
    name = "mlx"
    title = "MLX"
    native_dtypes = _DTYPES
    immutable = True

    def reader(self, cls: type) -> _core.Reader | None:
        return (
            _core.Reader(self, _spec(), fallback=_read, immutable=True)
            if issubclass(cls, mx.array)
            else None
        )

    def new_backend(self, device_type: int) -> Backend:
        return _MlxHost() if device_type == HOST else NOWHERE

    def device_from(self, device: Any) -> Device | None:
        return Device("cpu") if isinstance(device, mx.Device | mx.DeviceType) else None

    def device_of(self, x: Any) -> Device | None:
        return Device("cpu")  # its memory is unified

    def placement(self, x: Any) -> tuple[()]:
        return ()


ADAPTER = Mlx()
