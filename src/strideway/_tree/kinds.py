"""What a type alone says about its instances' place in a tree."""

from __future__ import annotations

from collections import UserList, deque
from collections.abc import Mapping
from enum import Enum, auto
from functools import lru_cache
from types import NoneType
from typing import Any

from .._adapter.protocols import speaks_a_protocol
from .._convert import registry
from .._frameworks import pytrees
from .._model.blocks import Composite
from .containers import is_group


class Kind(Enum):
    """In the order in which they are tried. From PRODUCER on, a pytree registry comes first."""

    PLAIN = auto()  # a number, text, a class
    TENSOR = auto()  # a framework's own
    TABLE = auto()
    BUILT_IN = auto()  # a dict, list, tuple, deque or UserList, or a subclass of one
    PAYLOAD = auto()  # looks like a container, and must pass through whole
    PRODUCER = auto()  # a tensor by a protocol
    SPARSE = auto()
    ARRAY = auto()  # by __array__
    MAPPING = auto()
    DATACLASS = auto()
    OTHER = auto()


@lru_cache(maxsize=1024)
def kind_of(cls: type) -> Kind:
    if issubclass(cls, str | bytes | type | Enum) or cls in (int, float, complex, bool, NoneType):
        return Kind.PLAIN
    if registry.find_reader(cls):
        # Only a class that was written in Python is likely to be a wrapper.
        may_wrap = has_attributes(cls) and not (
            registry.adapter_of(cls) or issubclass(cls, Composite)
        )
        return Kind.PRODUCER if may_wrap else Kind.TENSOR
    if registry.find_columns(cls):
        return Kind.TABLE
    if _is_sparse(cls):
        return Kind.SPARSE
    if issubclass(cls, dict | list | tuple | deque | UserList):
        return Kind.BUILT_IN
    if pytrees.is_payload(cls):
        return Kind.PAYLOAD
    is_mapping = issubclass(cls, Mapping) or is_group(cls)
    if hasattr(cls, "__array__") and (not is_mapping or hasattr(cls, "shape")):
        return Kind.ARRAY
    if is_mapping:
        return Kind.MAPPING
    return Kind.DATACLASS if hasattr(cls, "__dataclass_fields__") else Kind.OTHER


registry.on_change.append(kind_of.cache_clear)


def _is_sparse(cls: type) -> bool:
    """A program's own record of indices and values is a container. SciPy's dict of keys is none."""
    is_container = issubclass(cls, Mapping | list | tuple) or hasattr(cls, "__dataclass_fields__")
    return hasattr(cls, "todense") and (not is_container or hasattr(cls, "tocsr"))


def has_attributes(cls: type) -> bool:
    return bool(cls.__dictoffset__) or any("__slots__" in vars(base) for base in cls.__mro__)


def role_of(cls: type) -> bool | None:
    """For the walk in C: True for a tensor, False for a plain value, and None for the rest."""
    return {Kind.TENSOR: True, Kind.PLAIN: False}.get(kind_of(cls))


def is_tensor(x: Any) -> bool:
    """Whether the core can read it as it is."""
    kind = kind_of(type(x))  # type: ignore[arg-type]
    return kind in (Kind.TENSOR, Kind.PRODUCER) or (kind is Kind.OTHER and speaks_a_protocol(x))


def is_array(x: Any) -> bool:
    """Whether it is an array by `__array__` alone, which only `convert` reads."""
    return kind_of(type(x)) is Kind.ARRAY  # type: ignore[arg-type]
