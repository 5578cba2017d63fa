"""Brings a tensor on any device to NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core import convert


def on_host(x: Any, dtype: Any = None, copy: bool | None = None) -> Any:
    if type(x) is np.ndarray and not copy and (dtype is None or dtype == x.dtype):
        return x
    return convert(x, "numpy", dtype=dtype, copy=copy, device="cpu")
