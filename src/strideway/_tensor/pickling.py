"""The stored form of a `Tensor`, which every later release must load. See docs/processes.md."""

from __future__ import annotations

import sys
from math import prod
from pickle import PickleBuffer
from typing import Any

from .. import _core
from .._config import config
from .._errors import ConversionError, refusal, type_name
from .._model import dtypes
from .._model.dtypes import DType
from .._model.facts import Access
from .._model.views import StridedView

VERSION = 1
_BYTE = dtypes.BY_NAME["uint8"]
_JAX_ALIGNMENT = 64  # the most that any framework asks for
_MAX_RANK = 64


def alignment() -> int:
    """That of a tensor which has come from another process."""
    return max(config.cpu_align, _JAX_ALIGNMENT)


def relabelled(
    memory: _core.Tensor,
    dtype: DType,
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None = None,
    offset: int = 0,
) -> _core.Tensor:
    """Another tensor in the same memory. The caller has checked that it lies inside."""
    access = Access.READ_ONLY if memory.readonly else Access.WRITABLE
    address = memory.ptr + offset
    return _core.describe(address, shape, strides, dtype.number, base=memory, access=access)


def bytes_of(tensor: _core.Tensor) -> memoryview:
    """The elements in row-major order: the tensor's own memory, if it is laid out so."""
    if not StridedView.of(tensor).is_row_major:
        tensor = _core.convert(tensor, "strideway", copy=True)
    return memoryview(relabelled(tensor, _BYTE, (tensor.nbytes,)))  # type: ignore[arg-type]


def reduce_tensor(tensor: _core.Tensor, protocol: int) -> tuple[Any, ...]:
    if tensor.device != "cpu":
        message = f"the tensor is on {tensor.device}, and only host memory can be pickled"
        raise refusal("device", message, 'x = sw.convert(x, "strideway", device="cpu")')
    data = (PickleBuffer if protocol >= 5 else bytes)(bytes_of(tensor))
    return _core.Tensor, (VERSION, tensor.dtype, tensor.shape, sys.byteorder, data)


def _damaged(detail: str, cause: Exception | None = None) -> ConversionError:
    fix = "store it again; pass out-of-band buffers whole, and in their order"
    return refusal("malformed", f"the stored tensor is damaged: {detail}", fix, cause)


def _from_the_future(detail: str) -> ConversionError:
    return refusal("malformed", f"the stored tensor has {detail}", "install a newer Strideway")


def load_tensor(stored: tuple[Any, ...]) -> _core.Tensor:
    """What calling `Tensor` does."""
    if not stored or type(stored[0]) is not int or all(type(each) is int for each in stored):
        raise TypeError("a Tensor comes from sw.view() or sw.convert()")
    version, *fields = stored
    if version > VERSION:
        raise _from_the_future(f"version {version}, newer than the {VERSION} of this release")
    if version < 1 or len(fields) != 4:
        raise _damaged(f"it has version {version} and {len(fields)} fields")
    return _from_bytes(*fields)


def _checked_layout(name: object, shape: object) -> tuple[DType, tuple[int, ...]]:
    if not isinstance(name, str):
        raise _damaged(f"its dtype has the type {type_name(type(name))}, and is not a name")
    if name not in dtypes.BY_NAME:
        raise _from_the_future(f"the dtype {name[:40]!r}, which this release does not know")
    if not (
        isinstance(shape, tuple)
        and len(shape) <= _MAX_RANK
        and all(type(extent) is int and 0 <= extent < 2**63 for extent in shape)
    ):
        raise _damaged(
            f"its shape is not a tuple of up to {_MAX_RANK} extents, from 0 to 2**63 - 1"
        )
    return dtypes.BY_NAME[name], shape


def _flat_view(data: Any) -> _core.Tensor:
    try:
        view = memoryview(data)
        return _core.read_buffer(view.cast("B") if view.nbytes else b"")
    except (TypeError, ValueError, BufferError) as error:
        detail = f"its data, of type {type_name(type(data))}, is not a contiguous buffer"
        raise _damaged(detail, error) from error


def _from_bytes(name: object, extents: object, byte_order: object, data: Any) -> _core.Tensor:
    """An aligned tensor, which shares `data` where it can."""
    dtype, shape = _checked_layout(name, extents)
    if byte_order not in ("little", "big"):
        raise _damaged("its byte order is neither 'little' nor 'big'")
    memory = _flat_view(data)
    if memory.nbytes != (needed := prod(shape) * dtype.size):
        detail = f"shape {shape} of {dtype.name} needs {needed} bytes, and it has {memory.nbytes}"
        raise _damaged(detail)

    part = dtypes.part_of(dtype).size
    if needed and byte_order != sys.byteorder and part > 1:
        memory = relabelled(memory, _BYTE, (needed // part, part), (part, -1), offset=part - 1)
    # In-band data may come as `bytes`, whose address must not decide what can be written.
    elif needed and memory.ptr % alignment() == 0 and not isinstance(data, bytes):
        return relabelled(memory, dtype, shape)
    tensor = _core.allocate(shape, dtype.number, alignment())
    _core.Fill([(relabelled(tensor, _BYTE, memory.shape), memory, 0)]).run()
    return tensor
