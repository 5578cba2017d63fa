"""The parts of `Tensor` that need no speed."""

from __future__ import annotations

import sys
from typing import Any

from . import _core, _dtypes, _wording
from ._facts import HOST


def device_name(device_type: int, number: int) -> str:
    kind = _wording.device_kind(device_type)
    return kind if device_type == HOST else f"{kind}:{number}"


def tensor_repr(tensor: _core.Tensor) -> str:
    return (
        f"strideway.Tensor(shape={tensor.shape}, dtype={tensor.dtype}, strides={tensor.strides}, "
        f"device={tensor.device}, ptr={tensor.ptr:#x}, readonly={tensor.readonly})"
    )


def array_interface(tensor: _core.Tensor) -> dict[str, Any]:
    dtype = _dtypes.BY_NAME[tensor.dtype]
    if not dtype.is_standard:
        raise AttributeError(f"the array interface has no type string for {dtype.name}")
    order = "|" if dtype.size == 1 else "<" if sys.byteorder == "little" else ">"
    return {
        "version": 3,
        # Some consumers take address 0 for an error, even with no elements.
        "data": (tensor.ptr or 256, tensor.readonly),
        "shape": tensor.shape,
        "strides": tensor.strides,
        "typestr": f"{order}{dtype.kind}{dtype.size}",
    }


def copy_of(tensor: _core.Tensor) -> Any:
    return _core.convert(tensor, "strideway", copy=True)


def as_array(tensor: _core.Tensor, dtype: Any, copy: bool | None) -> Any:
    """NumPy comes here for the dtypes that its other protocols cannot name."""
    array = _core.convert(tensor, "numpy")
    dtype = array.dtype if dtype is None else dtype
    if copy is False and array.dtype != dtype:
        raise ValueError(f"copy=False, but a cast of {array.dtype} to {dtype} is a copy")
    return array.astype(dtype, copy=bool(copy))
