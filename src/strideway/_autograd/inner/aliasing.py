"""Keeps a result from sharing memory with anything that may write to it later."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ..._core import convert


def unaliased(results: list[Any], owns_memory: Callable[[Any], bool]) -> list[Any]:
    """Copies each result, unless it owns its memory and only this list refers to it.

    A function may return its input, one array twice, or a buffer that it fills on every call.
    """
    results.append(object())  # shows what the count is with no other reference
    counts = [sys.getrefcount(results[index]) for index in range(len(results))]
    results.pop()
    alone = counts.pop()
    return [
        x if count == alone and owns_memory(x) else convert(x, "strideway", copy=True)
        for x, count in zip(results, counts, strict=True)
    ]
