"""Separates a tree into its tensors and a hashable record of all the rest."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from enum import Enum
from functools import lru_cache, partial
from types import BuiltinFunctionType, EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any, NamedTuple

import numpy as np

from .._convert.trees.containers import container_of
from .._errors import refusal

Path = tuple[Any, ...]


class Placeholder:
    """Stands for a leaf that was taken out."""

    __slots__ = ()


TENSOR = Placeholder()  # it crosses between the frameworks
NATIVE = Placeholder()  # the inner framework's own tensor, which need not

_VALUES = (int, float, complex, str, slice, Enum, NoneType, EllipsisType)
_TOLD_BY_REPR = (float, complex, np.inexact, slice)
_CODE = (type, FunctionType, BuiltinFunctionType, ModuleType, partial)


class Constant:
    """Any other leaf. Two are equal only if a function could not tell them apart."""

    __slots__ = ("_key", "is_stable", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self.is_stable = _is_stable(value)
        # As numbers, 0.0 equals -0.0, and NaN equals nothing.
        told_by = repr(value) if isinstance(value, _TOLD_BY_REPR) else value
        self._key = type(value), told_by if self.is_stable else id(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def _is_stable(value: Any) -> bool:
    """Whether it is a value, and not an object whose attributes may change between calls."""
    if isinstance(value, (*_VALUES, *_CODE)):
        return True
    try:
        hash(value)
    except TypeError:
        return False
    # A program's own class may compare by value and still be changed in place.
    cls: Any = type(value)
    package = cls.__module__.partition(".")[0]
    if package == "torch":  # dtypes, layouts and devices
        return not hasattr(value, "__dict__")
    if package in ("jax", "jaxlib", "numpy", "ml_dtypes"):
        return callable(value) or cls.__eq__ is not object.__eq__
    is_standard = package in sys.stdlib_module_names
    return is_standard and cls.__eq__ is not object.__eq__ and not callable(value)


def _frozen(value: Any, constants: list[Constant]) -> Any:
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return tuple([_frozen(each, constants) for each in value])
    constants.append(Constant(value))
    return constants[-1]


class _Mould:
    """A container of a custom type, emptied so that it keeps no tensor alive."""

    __slots__ = ("_empty", "_key", "_rebuild", "is_stable")

    def __init__(self, old: Any, rebuild: Callable[..., Any], items: dict[Any, Any]) -> None:
        self._empty, self._rebuild = rebuild(old, items), rebuild
        attributes = getattr(self._empty, "__dict__", {}).items()
        constants: list[Constant] = []
        extras = _frozen([each for each in attributes if each[0] not in items], constants)
        self._key = type(self._empty), extras
        self.is_stable = all(each.is_stable for each in constants)

    def __call__(self, items: dict[Any, Any]) -> Any:
        return self._rebuild(self._empty, items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Mould) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


class Branch(NamedTuple):
    kind: Any  # tuple, list, dict or a _Mould
    keys: tuple[Any, ...] | None  # None for a tuple or a list
    children: tuple[Any, ...]


Structure = Branch | Constant | Placeholder
Take = Callable[[Any], Placeholder | None]

_container_of = lru_cache(maxsize=1024)(container_of)


def flatten(tree: Any, take: Take) -> Structure:
    """`take` sees each node that is no plain container, and may give a placeholder for it."""
    try:
        return _flatten(tree, take)
    except RecursionError:
        raise refusal("tree", "a tree contains itself, or is too deep", "flatten it") from None


def _flatten(node: Any, take: Take) -> Structure:
    cls = type(node)
    if cls is tuple or cls is list:
        return Branch(cls, None, tuple([_flatten(child, take) for child in node]))
    if cls is dict:
        return Branch(cls, tuple(node), tuple([_flatten(child, take) for child in node.values()]))
    if placeholder := take(node):
        return placeholder
    container = None if isinstance(node, Enum) else _container_of(cls)  # type: ignore[arg-type]
    if container is None:
        return Constant(node)
    children = {key: _flatten(child, take) for key, child in container.items(node)}
    emptied = {key: getattr(child, "value", None) for key, child in children.items()}
    mould = _Mould(node, container.rebuild, emptied)
    return Branch(mould, tuple(children), tuple(children.values()))


def unflatten(structure: Structure, tensors: Iterator[Any], native: Iterator[Any]) -> Any:
    if isinstance(structure, Placeholder):
        return next(tensors if structure is TENSOR else native)
    if isinstance(structure, Constant):
        return structure.value
    kind, keys, children = structure
    values = [unflatten(child, tensors, native) for child in children]
    return kind(values if keys is None else dict(zip(keys, values, strict=True)))


def leaves(structure: Structure, path: Path = ()) -> Iterator[tuple[Path, Constant | Placeholder]]:
    if not isinstance(structure, Branch):
        yield path, structure
        return
    keys = structure.keys or range(len(structure.children))
    for key, child in zip(keys, structure.children, strict=True):
        yield from leaves(child, (*path, key))


def is_stable(structure: Structure) -> bool:
    """Whether nothing in it can change without making it another structure."""
    if not isinstance(structure, Branch):
        return getattr(structure, "is_stable", True)
    is_plain = isinstance(structure.kind, type) or structure.kind.is_stable
    return is_plain and all(map(is_stable, structure.children))


def tensor_paths(structure: Structure) -> list[Path]:
    return [path for path, leaf in leaves(structure) if leaf is TENSOR]
