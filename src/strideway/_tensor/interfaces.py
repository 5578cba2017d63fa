"""The parts of `Tensor` that need no speed."""

from __future__ import annotations

import sys
from typing import Any

from .. import _core
from .._model import dtypes
from .._model.devices import CUDA, HOST, LEGACY_STREAM, Stream


def tensor_repr(tensor: _core.Tensor) -> str:
    return (
        f"strideway.Tensor(shape={tensor.shape}, dtype={tensor.dtype}, strides={tensor.strides}, "
        f"device={tensor.device}, ptr={tensor.ptr:#x}, readonly={tensor.readonly})"
    )


def array_interface(tensor: _core.Tensor) -> dict[str, Any]:
    # Some consumers take address 0 for an error, even with no elements.
    return _interface(tensor, HOST, tensor.ptr or 256)


def cuda_array_interface(tensor: _core.Tensor) -> dict[str, Any]:
    stream = _core.stream_of(tensor)
    handle = stream.handle if isinstance(stream, Stream) else stream
    return {**_interface(tensor, CUDA, tensor.ptr), "stream": handle or LEGACY_STREAM}


def _interface(tensor: _core.Tensor, device_type: int, address: int) -> dict[str, Any]:
    if tensor.__dlpack_device__()[0] != device_type:
        raise AttributeError(f"a tensor on '{tensor.device}' does not have this interface")
    dtype = dtypes.BY_NAME[tensor.dtype]
    if not dtype.is_standard:
        raise AttributeError(f"the array interface has no type string for {dtype.name}")
    order = "|" if dtype.size == 1 else "<" if sys.byteorder == "little" else ">"
    return {
        "version": 3,
        "data": (address, tensor.readonly),
        "shape": tensor.shape,
        "strides": tensor.strides,
        "typestr": f"{order}{dtype.kind}{dtype.size}",
    }


def copy_of(tensor: _core.Tensor, to_host: bool) -> Any:
    return _core.convert(tensor, "strideway", copy=True, device="cpu" if to_host else None)


def as_array(tensor: _core.Tensor, dtype: Any, copy: bool | None) -> Any:
    """NumPy comes here for the dtypes that its other protocols cannot name."""
    array = _core.convert(tensor, "numpy")
    dtype = array.dtype if dtype is None else dtype
    if copy is False and array.dtype != dtype:
        raise ValueError(f"copy=False, but a cast of {array.dtype} to {dtype} is a copy")
    return array.astype(dtype, copy=bool(copy))
