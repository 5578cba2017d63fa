"""The frameworks of a call's tensors."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from .._adapter.adapter import Adapter
from .._convert import registry
from .._errors import refusal

adapter_of = lru_cache(maxsize=256)(registry.adapter_of)
registry.on_change.append(adapter_of.cache_clear)


def note_writes(destinations: Iterable[object]) -> None:
    for each in destinations:
        if adapter := adapter_of(type(each)):  # type: ignore[arg-type]
            adapter.note_write(each)


def framework_among(adapters: Iterable[Adapter | None]) -> str:
    """The one that a batch of their tensors should have. NumPy gives way to any other."""
    names = sorted({each.name for each in adapters if each and each.is_target} - {"numpy"})
    if len(names) > 1:
        message = f"the items hold tensors of {' and '.join(names)}, and `to` does not choose one"
        raise refusal("target", message, f'to="{names[0]}"')
    return names[0] if names else "numpy"
