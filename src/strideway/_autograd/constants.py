"""The leaves of a tree that are no tensors, as keys for a cache of compiled functions."""

from __future__ import annotations

import sys
from enum import Enum
from functools import partial
from types import BuiltinFunctionType, EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

_VALUES = (int, float, complex, str, slice, Enum, NoneType, EllipsisType)
_TOLD_BY_REPR = (float, complex, np.inexact, slice)
_CODE = (type, FunctionType, BuiltinFunctionType, ModuleType, partial)


class Constant:
    """Two are equal only if a function could not tell them apart."""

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
