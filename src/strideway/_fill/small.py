"""A stack of small items: the core packs them as it reads them, and the rest is one conversion."""

from __future__ import annotations

from typing import Any

from .. import _core
from .._convert.options import find_dtype
from .._errors import ConversionError
from . import options


def stack(items: tuple[Any, ...], to: Any, dtype: Any, device: Any, out: Any) -> Any:
    """None if it takes the general code, which also words an error by its item."""
    try:
        if out is None:
            return _into_new(items, to, dtype, device)
        return _into(items, out) if to is dtype is device is None else None
    except ConversionError:
        return None


def _into_new(items: tuple[Any, ...], to: Any, dtype: Any, device: Any) -> Any:
    float_bits = 64 if to is None else _float_bits(to, dtype)
    packed = _core.pack(items, float_bits)
    if packed and to is None:
        to = options.framework_among(packed[1])
        if (needed := _float_bits(to, dtype)) != float_bits:
            packed = _core.pack(items, needed)
    return packed and _core.convert(packed[0], to, dtype=dtype, device=device)


def _float_bits(to: Any, dtype: Any) -> int:
    """Python's floats are narrowed here, since `convert` would warn. 0 leaves that open."""
    adapter = options.find_target(to, None).adapter
    if adapter.setting is None or "float64" not in adapter.capabilities().narrowed:
        return 64
    if dtype is None:
        return 32
    casts_floats = not isinstance(dtype, dict) and find_dtype(dtype).scalar.kind == "f"
    return 64 if casts_floats else 0


def _into(items: tuple[Any, ...], out: Any) -> Any:
    packed = _core.pack(items, 64)
    if packed is None or packed[2]:  # its lists have to be refilled too
        return None
    _core.fill(out, packed[0], None)
    return out
