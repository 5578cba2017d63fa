"""Parses a checkpoint's JSON, within bounds that keep a bad file from costing much."""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

from .._errors import ConversionError
from .._process.signals import reraise_interrupt
from .errors import damaged, quoted

MAX_BYTES = 100_000_000  # the safetensors library's limit too
MAX_VALUES = 2_000_000  # each becomes a Python object, of up to 25 times the size of its text


def parse(text: bytes, subject: str, code: str) -> Any:
    try:
        return json.loads(text.decode(), object_pairs_hook=_without_repeats)
    except ConversionError:
        raise
    except (ValueError, RecursionError) as error:
        reraise_interrupt(error)
        raise damaged(code, f"{subject} is not valid JSON ({error})") from None


def excess(text: bytes, *, counts_values: bool = True) -> str | None:
    """Which limit the text passes, if any."""
    if len(text) > MAX_BYTES:
        return f"more than {MAX_BYTES:,} bytes"
    if counts_values and len(text) > MAX_VALUES and _count_values(text) > MAX_VALUES:
        return f"more than {MAX_VALUES:,} values"
    return None


def _count_values(text: bytes) -> int:
    """Each follows a comma or an opening bracket that is not inside a string."""
    unescaped = text.replace(rb"\\", b"").replace(rb"\"", b"")
    if unescaped.count(b'"') > 4 * MAX_VALUES:  # a value and its name have four at most
        return MAX_VALUES + 1
    count, is_inside = 0, 0
    for start in range(0, len(unescaped), 1 << 16):
        parts = unescaped[start : start + (1 << 16)].split(b'"')
        count += sum(map(b"".join(parts[is_inside::2]).count, b",[{"))
        is_inside = (is_inside + len(parts) - 1) % 2
    return count


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Left alone, the parser would keep the last of two equal keys."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise damaged("duplicate-name", f"the name {quoted(name)} is given twice")
    return fields
