"""Looks for a tensor inside an object that is no container, such as a module or a cache.

It reads what the garbage collector sees, so that no property or other code of the object runs.
"""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from itertools import chain, islice
from numbers import Number
from types import FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from .._convert import registry
from .._core import is_plain_data
from .kinds import Kind, has_attributes, kind_of

MAX_DEPTH = 16  # references, of which a submodule takes two or three
MAX_PER_OBJECT = 1_000
MAX_PER_LEVEL = 20_000

# These lead to the whole program.
_CODE = (type, ModuleType, FunctionType, MethodType, partial, BaseException)
_VIEWS: tuple[type, ...] = (type({}.values()), type({}.items()), MappingProxyType, SimpleNamespace)

_PROTOCOLS = ("__dlpack__", "__array_interface__", "__cuda_array_interface__", "__array__")
_SIGNS_OF_A_TENSOR = ("__dlpack__", "__len__", "__iter__")  # which a framework's scalars lack

_Contents = Callable[[Any], Iterable[Any]]


def _first(iterate: _Contents, x: Any) -> Iterable[Any]:
    return islice(iterate(x), MAX_PER_OBJECT)


@lru_cache(maxsize=1024)
def _is_tensor_type(cls: type) -> bool:
    """Numbers and bare bytes are tensors only to those who pass them as such."""
    kind = kind_of(cls)
    if issubclass(cls, Number) or cls.__name__ == "bool":  # NumPy's have DLPack from 2.6
        return False
    if kind in (Kind.TENSOR, Kind.PRODUCER):
        signs = _SIGNS_OF_A_TENSOR if registry.adapter_of(cls) else _PROTOCOLS
        return any(hasattr(cls, name) for name in signs)
    return kind in (Kind.ARRAY, Kind.SPARSE, Kind.TABLE)


@lru_cache(maxsize=1024)
def _opener_of(cls: type) -> _Contents | None:
    if kind_of(cls) is Kind.PLAIN or issubclass(cls, _CODE):
        return None
    if issubclass(cls, dict):
        return partial(_first, dict.values)
    for base in (list, tuple, set, frozenset, deque):
        if issubclass(cls, base):
            return partial(_first, base.__iter__)
    is_open = has_attributes(cls) or issubclass(cls, _VIEWS) or hasattr(cls, "__next__")
    return partial(_first, gc.get_referents) if is_open else None


registry.on_change += [_is_tensor_type.cache_clear, _opener_of.cache_clear]


def find_tensor(x: Any, is_wanted: Callable[[type], bool] | None = None) -> Any:
    """One of the wanted tensors nearest to `x`, which may be `x` itself; or None."""
    if is_plain_data(x):
        return None
    level, seen = [x], set[int]()
    for _ in range(MAX_DEPTH):
        types = set(map(type, level))
        if tensors := set(filter(is_wanted, filter(_is_tensor_type, types))):
            return next(each for each in level if type(each) in tensors)
        openers = {cls: opener for cls in types if (opener := _opener_of(cls))}
        if not openers:
            return None
        fresh = {id(each): each for each in level if type(each) in openers and id(each) not in seen}
        seen.update(fresh)
        contents = (openers[type(each)](each) for each in fresh.values())
        level = list(islice(chain.from_iterable(contents), MAX_PER_LEVEL))
    return None
