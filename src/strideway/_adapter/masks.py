"""Subclasses of arrays that mark some of their elements as missing."""

from __future__ import annotations

from math import prod
from typing import Any

from .._errors import refusal


def refuse_masked(x: Any) -> None:
    """No protocol carries a mask, so the values under it would pass for data."""
    mask: Any = getattr(x, "mask", None)
    if not (mask.any() if hasattr(mask, "any") else mask is True):
        return
    count = int((mask != 0).sum()) if getattr(mask, "ndim", 0) else "all"
    message = f"{count} of its {prod(x.shape)} elements are masked, and no mask can be exchanged"
    fill = "x = x.filled(0)  # or another fill value"
    drop = "x[x.mask] = 0; x.mask = None  # or another fill value"
    raise refusal("masked", message, fill if hasattr(x, "filled") else drop)
