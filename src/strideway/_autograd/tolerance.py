"""Tells whether two computations of the same thing agree."""

from __future__ import annotations

from functools import cache
from typing import Any

import ml_dtypes


@cache
def _epsilon(dtype: str) -> float:
    return float(ml_dtypes.finfo(getattr(ml_dtypes, dtype, dtype)).eps)


def differs(namespace: Any, new: Any, old: Any, dtype: str, *, same_kernels: bool) -> Any:
    """A boolean scalar of `namespace`, for tensors of one shape that were computed in `dtype`.

    Sums may be taken in another order even by the `same_kernels`. By others, such as batched ones,
    rounding differs throughout, and shows in a result that is small because its terms cancel.
    """
    xp, epsilon = namespace, _epsilon(dtype)
    scale = xp.where(xp.isfinite(old), abs(old), 0).max()
    allowed = epsilon**0.75 * scale if same_kernels else epsilon**0.5 * scale + epsilon**0.75
    agrees = (new == old) | (abs(new - old) <= allowed) | (xp.isnan(new) & xp.isnan(old))
    return ~agrees.all()


def probe_factor(tensors: list[Any]) -> int:
    """A backward pass that clips or masks is not proportional to cotangents of this sign and size.

    A power of two scales floats exactly.
    """
    return -(2**16) if all(x.dtype.itemsize > 2 for x in tensors) else -4
