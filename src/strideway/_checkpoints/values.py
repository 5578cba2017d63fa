"""The stored form of plain values, and of the kinds of random keys: one metadata string.

docs/checkpoints.md describes it. Every later release must read what any release wrote.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, NamedTuple

from .._errors import refusal
from .._process.signals import reraise_interrupt
from . import json_text
from .errors import damaged, quoted

VALUES_KEY = "__strideway__"
VERSION = 1
_SUBJECT = f"its {VALUES_KEY} metadata"


class RandomKey(NamedTuple):
    """Says that the tensor of the same name is the data of a JAX key."""

    implementation: str


Value = bool | int | float | complex | str | RandomKey

_READERS: dict[str, Callable[[str], Value]] = {
    "bool": {"True": True, "False": False}.__getitem__,
    "int": lambda text: int(text, 0),
    "float": float,
    "complex": complex,
    "str": str,
    "key": RandomKey,
}


def is_plain(x: object) -> bool:
    """A member of an enum is not, since it would come back as another thing."""
    return isinstance(x, int | float | complex | str) and not isinstance(x, Enum)


def encode(values: Mapping[str, Value]) -> str:
    record = {"version": VERSION, "values": {name: _spell(x) for name, x in values.items()}}
    text = json.dumps(record, ensure_ascii=False, separators=(",", ":"))
    if excess := json_text.excess(text.encode(errors="replace")):
        message = f"the tree's numbers and strings need {excess}"
        raise refusal("header-too-large", message, "make long lists of numbers into arrays")
    return text


def _spell(x: Value) -> str:
    """By the methods of the built-in types, which a subclass cannot change."""
    if isinstance(x, RandomKey):
        return f"key:{x.implementation}"
    if isinstance(x, bool):
        return f"bool:{x}"
    if isinstance(x, int):  # Python refuses very long decimals, whose cost is quadratic
        return f"int:{int.__repr__(x) if x.bit_length() <= 128 else hex(x)}"
    if isinstance(x, float):
        return f"float:{float.__repr__(x)}"
    if isinstance(x, complex):
        return f"complex:{complex.__repr__(x)}"
    return f"str:{str.__str__(x)}"


def decode(text: str) -> dict[str, Value]:
    encoded = text.encode(errors="surrogatepass")
    if excess := json_text.excess(encoded):
        raise damaged("bad-values", f"{_SUBJECT} has {excess}")
    record = json_text.parse(encoded, _SUBJECT, "bad-values")
    version = record.get("version") if isinstance(record, dict) else None
    if type(version) is int and version > VERSION:
        message = f"{_SUBJECT} has version {quoted(version)}, and this release reads {VERSION}"
        raise refusal("newer-format", message, "upgrade Strideway")
    if version != VERSION or not isinstance(record.get("values"), dict):
        raise damaged("bad-values", f"{_SUBJECT} needs a version and values")
    return {name: _read(name, spelled) for name, spelled in record["values"].items()}


def _read(name: str, spelled: Any) -> Value:
    try:
        kind, text = str.split(spelled, ":", 1)
        return _READERS[kind](text)
    except (KeyError, TypeError, ValueError) as error:
        reraise_interrupt(error)
        message = f"{_SUBJECT} gives {quoted(name)} as {quoted(spelled)}, which is no value"
        raise damaged("bad-values", message) from None
