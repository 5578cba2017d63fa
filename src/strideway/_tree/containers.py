"""Builds a container again with new children, keeping its type and its other attributes."""

from __future__ import annotations

import copy
from collections import ChainMap, OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from .._process.signals import tolerating

Items = dict[Any, Any]
STORING_MAPPINGS = (OrderedDict, defaultdict)  # whose values are surely not made on demand


def is_group(cls: type) -> bool:
    """A zarr group, which has a mapping's methods without being one."""
    return all(hasattr(cls, name) for name in ("keys", "array_keys", "__getitem__"))


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_make")


def fields_of(record: Any) -> Items:
    from dataclasses import fields

    names = [field.name for field in fields(record) if hasattr(record, field.name)]
    return {name: getattr(record, name) for name in names}


def kept_attributes(old: Any, beside: Collection[Any] = ()) -> Items:
    """A cached property is dropped, since it was worked out from the old tensors."""
    return {
        name: value
        for name, value in getattr(old, "__dict__", {}).items()
        if name not in beside and not isinstance(getattr(type(old), name, None), cached_property)
    }


def _with_attributes(old: Any, new: Any) -> Any:
    if attributes := kept_attributes(old):
        vars(new).update(attributes)
    return new


def sequence_attributes(old: Any) -> Items:
    return kept_attributes(old, ("data",) if isinstance(old, UserList) else ())


def rebuild_dataclass(old: Any, items: Items) -> Any:
    # Not through __init__, which would run __post_init__ on values that have been through it.
    try:
        new = _with_attributes(old, object.__new__(type(old)))
    except TypeError:  # it has a built-in base, such as Exception
        new = copy.copy(old)
    for name, value in items.items():
        object.__setattr__(new, name, value)
    return new


def rebuild_sequence(old: Any, values: list[Any]) -> Any:
    if is_named_tuple(type(old)):
        return _with_attributes(old, old._make(values))
    if isinstance(old, list):
        new = _with_attributes(old, list.__new__(type(old)))
        list.extend(new, values)
        return new
    if isinstance(old, deque):
        new = _with_attributes(old, deque.__new__(type(old)))
        deque.__init__(new, values, old.maxlen)
        return new
    if isinstance(old, UserList):
        new = _with_attributes(old, object.__new__(type(old)))
        new.data = values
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
    if isinstance(new, ChainMap):  # its other maps would still hold the source's tensors
        new.maps[1:] = [{} for _ in new.maps[1:]]
    for key, value in items.items():
        new[key] = value
    return new


def _by_constructor(old: Any, items: Items) -> Any:
    return type(old)(dict(items))


def _built(build: Callable[[Any, Items], Any], old: Any, items: Items) -> Any:
    with tolerating(Exception):  # a third party's type may refuse in any way
        new = build(old, items)
        if new is not None and _holds(new, items):
            return new
    return None


def rebuild_mapping(old: Any, items: Items) -> Any:
    if type(old) is OrderedDict:  # as every state_dict is
        return _with_attributes(old, OrderedDict(items))
    if isinstance(old, WeakValueDictionary):  # nothing else would hold the results
        return items
    for build in (_by_updating_a_copy, _by_constructor):
        if (new := _built(build, old, items)) is not None:
            return new
    return items


def mapping_attributes(old: Any) -> Items:
    """Those that `rebuild_mapping` would carry over, as they are once the items are replaced."""
    if type(old) is OrderedDict or not getattr(old, "__dict__", None):
        return kept_attributes(old)
    if not isinstance(old, dict | UserDict | ChainMap):
        return {}
    emptied = _built(_by_updating_a_copy, old, dict.fromkeys(old))
    attributes = getattr(emptied, "__dict__", {})
    return {name: x for name, x in attributes.items() if not _mirrors_items(name, x, old)}


def _mirrors_items(name: str, value: Any, old: Any) -> bool:
    is_storage = (name, type(value)) in (("data", dict), ("maps", list)) and not isinstance(
        old, dict
    )
    return is_storage or (value is None and name in old)


def _holds(mapping: Any, items: Items) -> bool:
    """A mapping may wrap the containers that it is given, but a lazy one may ignore them all."""
    return len(mapping) == len(items) and all(
        (held := mapping[key]) is value
        or (isinstance(value, Mapping) and isinstance(held, Mapping))
        for key, value in items.items()
    )
