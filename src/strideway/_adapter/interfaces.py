"""Reads `__array_interface__` and `__cuda_array_interface__`."""

from __future__ import annotations

import operator
import sys
from typing import Any

from .. import _core
from .._errors import bad_producer, refusal, unexchangeable
from .._model import dtypes
from .._model.devices import CUDA, HOST, LEGACY_STREAM, Stream
from .._model.facts import Access, Mark

_STANDARD_DTYPES = {f"{each.kind}{each.size}": each for each in dtypes.ALL if each.is_standard}
_FOREIGN_ORDER = ">" if sys.byteorder == "little" else "<"


def read_cuda_interface(x: Any) -> _core.Tensor:
    interface = x.__cuda_array_interface__
    address, _ = interface["data"]
    number = _core.cuda_locate(address) if address else 0
    if number is None:
        raise bad_producer(x, f"__cuda_array_interface__ points at {address:#x}, on no device")
    if "stream" not in interface and interface.get("version", 0) < 3:
        return read_interface(x, interface, Mark.NO_STREAM, (CUDA, number), None)
    # None should mean that no work is pending, but Numba says it of the default stream.
    stream = Stream(operator.index(interface.get("stream") or LEGACY_STREAM), x)
    return read_interface(x, interface, Mark.NONE, (CUDA, number), stream)


def read_interface(
    x: Any,
    interface: Any,
    marks: Mark = Mark.NONE,
    device: tuple[int, int] = (HOST, 0),
    stream: Stream | None = None,
) -> _core.Tensor:
    if interface.get("mask") is not None:
        raise refusal("masked", "its array interface has a mask", "fill the masked elements first")
    typestr = interface["typestr"]
    dtype = _STANDARD_DTYPES.get(typestr.lstrip("<>|="))
    if dtype is None:
        raise unexchangeable(typestr, "cast it to a plain numeric type first")

    data, buffer = interface.get("data"), None
    if isinstance(data, tuple):
        address, readonly = data
    else:
        buffer = _core.read_buffer(x if data is None else data)
        address, readonly = buffer.ptr + interface.get("offset", 0), buffer.readonly
    strides = interface.get("strides")
    tensor = _core.describe(
        address or 0,
        tuple(interface["shape"]),
        None if strides is None else tuple(strides),
        dtype.number,
        base=(x, interface, buffer),  # any of them may be what holds the memory
        access=Access.READ_ONLY if readonly else Access.WRITABLE,
        marks=marks | Mark.BYTE_SWAPPED
        if typestr[0] == _FOREIGN_ORDER and dtype.size > 1
        else marks,
        device=device,
        stream=stream,
    )
    if buffer is not None and tensor.nbytes:
        (_, low, high, _), (_, first, last, _) = _core.span(tensor), _core.span(buffer)
        if low < first or high > last:
            raise bad_producer(x, "__array_interface__ reaches outside its data")
    return tensor
