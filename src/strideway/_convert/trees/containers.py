"""Takes containers apart, and builds them again with the same type and keys."""

from __future__ import annotations

import copy
from collections import ChainMap, UserDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from operator import methodcaller
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

Items = dict[Any, Any]


class Container(NamedTuple):
    items: Callable[[Any], Iterable[tuple[Any, Any]]]
    rebuild: Callable[[Any, Items], Any]  # from the original and its new items


def container_of(cls: type) -> Container | None:
    if cls is dict:
        return Container(dict.items, lambda _, items: items)
    if cls in (list, tuple):
        return Container(enumerate, lambda _, items: cls(items.values()))
    # Before dataclasses: Hugging Face's ModelOutput is both, and is kept in step as a mapping.
    if issubclass(cls, Mapping):
        return Container(methodcaller("items"), _rebuild_mapping)
    if issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_make"):
        return Container(
            _named_items, lambda old, items: _with_attributes(old, old._make(items.values()))
        )
    if hasattr(cls, "__dataclass_fields__"):
        return Container(_dataclass_items, _rebuild_dataclass)
    if issubclass(cls, list | tuple):
        return Container(enumerate, _rebuild_sequence)
    return None


def _named_items(record: Any) -> Iterable[tuple[str, Any]]:
    return zip(record._fields, record, strict=True)


def _dataclass_items(record: Any) -> Iterable[tuple[str, Any]]:
    from dataclasses import fields

    names = [field.name for field in fields(record) if hasattr(record, field.name)]
    return ((name, getattr(record, name)) for name in names)


def _with_attributes(old: Any, new: Any) -> Any:
    """A cached property is dropped, since it was worked out from the old tensors."""
    for name, value in getattr(old, "__dict__", {}).items():
        if not isinstance(getattr(type(old), name, None), cached_property):
            vars(new)[name] = value
    return new


def _rebuild_dataclass(old: Any, items: Items) -> Any:
    # Not through __init__, which would run __post_init__ on values that have been through it.
    try:
        new = _with_attributes(old, object.__new__(type(old)))
    except TypeError:  # it has a built-in base, such as Exception
        new = copy.copy(old)
    for name, value in items.items():
        object.__setattr__(new, name, value)
    return new


def _rebuild_sequence(old: Any, items: Items) -> Any:
    values = list(items.values())
    if isinstance(old, list):
        new = _with_attributes(old, list.__new__(type(old)))
        list.extend(new, values)
        return new
    try:
        return _with_attributes(old, tuple.__new__(type(old), values))
    except TypeError:  # a tuple type written in C, such as torch.Size
        return type(old)(values)


def _by_updating_a_copy(old: Any, items: Items) -> Any:
    """Keeps what a constructor would lose, such as a default factory or a tokenizer's extras."""
    # Another mapping's shallow copy may share its storage, and the source would be written.
    if not isinstance(old, dict | UserDict | ChainMap) or getattr(old, "__dict__", None) is old:
        return None
    new = copy.copy(old)
    if new is old:
        return None
    for name, value in getattr(new, "__dict__", {}).items():
        if type(value) in (dict, list):  # __setitem__ may keep a second record there
            vars(new)[name] = value.copy()
    for key, value in items.items():
        new[key] = value
    return new


def _by_constructor(old: Any, items: Items) -> Any:
    return type(old)(dict(items))


def _rebuild_mapping(old: Any, items: Items) -> Any:
    if isinstance(old, WeakValueDictionary):  # nothing else would hold the results
        return items
    for build in (_by_updating_a_copy, _by_constructor):
        with suppress(Exception):  # a stranger's type may refuse in any way
            new = build(old, items)
            if new is not None and _holds(new, items):
                return new
    return items


def _holds(mapping: Any, items: Items) -> bool:
    """A mapping may wrap the containers that it is given, but a lazy one may ignore them all."""
    return len(mapping) == len(items) and all(
        (held := mapping[key]) is value
        or (isinstance(value, Mapping) and isinstance(held, Mapping))
        for key, value in items.items()
    )
