"""The usual `stack`: the core packs the items in their own dtypes, and the rest is one call."""

from __future__ import annotations

from typing import Any

from .. import _core
from .._convert.options import find_dtype
from .._errors import ConversionError
from . import batch, options
from .adapters import framework_among


def stack(items: tuple[Any, ...], to: Any, dtype: Any, device: Any, out: Any) -> Any:
    """None if it takes the general code, which also words an error by its item."""
    try:
        if out is None:
            return _into_new(items, to, dtype, device)
        return _into(items, out) if to is dtype is device is None else None
    except ConversionError:
        return None


def _into_new(items: tuple[Any, ...], to: Any, dtype: Any, device: Any) -> Any:
    # A large leaf must be copied only once, so if it is to be cast it takes the general code.
    large: list[tuple[Any, ...]] | None = [] if dtype is None else None
    packed = None
    if to is None:
        if (packed := _core.pack(items, 64, large)) is None:
            return None
        to = framework_among(packed[1])
    adapter = options.find_target(to, None).adapter
    narrowed = adapter.capabilities().narrowed if adapter.setting else ()
    if packed is None or narrowed:
        large = None if large is None else []
        packed = _core.pack(items, _narrowed_floats(dtype) if narrowed else 64, large)
    if packed is None:
        return None
    if large:
        if batch.gives_the_memory(adapter) or any(each.dtype in narrowed for each, *_ in large):
            return None
        _core.run_writes(large, False)
    return _core.convert(packed[0], to, dtype=dtype, device=device)


def _narrowed_floats(dtype: Any) -> int:
    """The bits of Python's floats. They are narrowed in the packing, since `convert` would warn."""
    if dtype is None:
        return 32
    is_cast_anyway = not isinstance(dtype, dict) and find_dtype(dtype).scalar.kind == "f"
    return 64 if is_cast_anyway else 0


def _into(items: tuple[Any, ...], out: Any) -> Any:
    tree, _, has_lists = _core.pack(items, 64, None) or (None, None, False)
    if tree is None or has_lists:
        return None
    _core.fill(out, tree, None)
    return out
