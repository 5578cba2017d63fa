"""Other views of a tensor of any framework, on any device."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core import convert
from .._model.views import StridedView


def on_host(x: Any, dtype: Any = None, copy: bool | None = None) -> Any:
    if type(x) is np.ndarray and not copy and (dtype is None or dtype == x.dtype):
        return x
    return convert(x, "numpy", dtype=dtype, copy=copy, device="cpu")


def row_of(x: Any, index: int) -> Any:
    """For reading only."""
    if type(x) is np.ndarray:
        return x[index, ...]
    whole = StridedView.of(convert(x, "strideway", writable=False))
    address = whole.address + index * whole.strides[0] if whole.nbytes else whole.address
    row = whole._replace(address=address, shape=whole.shape[1:], strides=whole.strides[1:])
    return row.tensor()


def reshaped(x: Any, shape: tuple[int, ...]) -> Any:
    """With axes of size 1 added or taken away."""
    tensor = convert(x, "strideway")
    if tensor.shape == shape:
        return tensor
    tensor = convert(tensor, "strideway", contiguous=True)
    return StridedView.of(tensor)._replace(shape=shape).packed().tensor()
