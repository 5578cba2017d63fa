"""Finds what a function reads besides its arguments, which a trace of it would otherwise fix.

It follows the names in the program's own code, and in the function's own module: to cells, globals,
attributes and methods. Inside installed libraries it follows only cells, containers and registered
nodes such as models.
"""

from __future__ import annotations

import argparse
import inspect
import site
import sys
import sysconfig
import types
import zlib
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

from .calls import Call
from .constants import Constant

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
# These are libraries wherever they lie, and too large to walk.
_FRAMEWORKS = frozenset(
    {"strideway", "jax", "jaxlib", "numpy", "scipy", "torch", "warp", "flax", "equinox", "optax"}
)
_VALUES = (int, float, complex, str, types.NoneType)
_CODE = (CodeType, ModuleType, types.BuiltinFunctionType, np.ufunc)
_ABSENT = object()


@lru_cache(maxsize=1024)
def _is_own(module: str | None, home: str | None) -> bool:
    if module == "__main__":
        return True
    package = str(module).partition(".")[0]
    if module is None or package in _FRAMEWORKS or package in sys.stdlib_module_names:
        return False
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    return module == home or not path.startswith(_LIBRARIES)


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> dict[str, None]:
    """Of globals and attributes, in order. Text may be a name too, for `getattr`."""
    names = dict.fromkeys(code.co_names)
    for each in code.co_consts:
        if isinstance(each, CodeType):
            names |= _names_in(each)
        elif isinstance(each, str):
            names[each] = None
    return names


class Closure:
    """The JAX `arrays` within a function's reach, and a `key` that stands for all the rest."""

    def __init__(self, call: Call) -> None:
        self.arrays: list[Any] = []
        self._home = getattr(call.inner.fn, "__module__", None)
        self._key: list[Any] = []
        self._names: dict[str, None] = {"__call__": None}
        self._seen: dict[int, tuple[Any, Any]] = {}  # each object, after what stands for it
        self._objects: list[tuple[Any, set[str]]] = []  # with the names that were looked up
        # How each value was read, unless one was an object that can change by itself.
        self._reads: list[tuple[Callable[[], Any], Any]] | None = []
        if (model := call.inner.model) is not None:  # its leaves are arguments
            self._seen[id(model)] = None, model
            self._objects.append((type(model), set()))
        pending = self._pending = [call.inner.fn, *call.objects]
        while pending:
            while pending:
                self._visit(pending.pop())
            for x, done in self._objects:  # a method may name more of its object's attributes
                pending += _attributes(x, [name for name in self._names if name not in done])
                done.update(self._names)
        self.key = tuple(self._key)

    def is_current(self) -> bool:
        """A quick way to tell that a new walk would find the same, for a simple function."""
        for read, value in self._reads or ():
            if read() is not value:
                return False
        return self._reads is not None and not self._objects

    @property
    def is_closed(self) -> bool:
        """Whether it reaches only code and libraries, and asks those for nothing random."""
        values = [x.value if isinstance(x, Constant) else x for x in self.key]
        is_code = all(isinstance(x, _CODE) for x in values)
        return is_code and not self._objects and "random" not in self._names

    def has_lost_arrays(self, later: Closure) -> bool:
        return bool({*map(id, self.arrays)} - {*map(id, later.arrays)})

    def _visit(self, x: Any) -> None:
        key = self._key
        if isinstance(x, ModuleType) and not _is_own(x.__name__, self._home):
            key.append(x)
        elif isinstance(x, _VALUES):
            key.append((type(x), repr(x)))  # as numbers, 0.0 equals -0.0, and NaN equals nothing
        elif id(x) in self._seen:
            key.append(self._seen[id(x)][0])
        else:
            self._seen[id(x)] = len(key), x
            if isinstance(x, FunctionType):
                self._visit_function(x)
            else:
                self._visit_object(x)

    def _visit_function(self, function: FunctionType) -> None:
        self._key.append(function.__code__)
        reads = [partial(_contents, cell) for cell in function.__closure__ or ()]
        if _is_own(function.__module__, self._home):
            names, scope = _names_in(function.__code__), function.__globals__
            self._names |= names
            reads += [partial(scope.get, name) for name in names if name in scope]
            defaults = function.__defaults__ or (), (function.__kwdefaults__ or {}).values()
            self._pending += chain(*defaults)
        self._pending += (values := [read() for read in reads])
        if self._reads is not None:
            self._reads += zip(reads, values, strict=True)

    def _visit_object(self, x: Any) -> None:
        key, pending = self._key, self._pending
        if not isinstance(x, jax.Array):
            self._reads = None
        if isinstance(x, jax.core.Tracer):  # which an earlier trace left in a list
            key.append(None)
        elif isinstance(x, jax.Array):
            self.arrays.append(x)
            key.append((x.shape, x.dtype))
        elif isinstance(x, np.ndarray) and x.flags.writeable and not x.dtype.hasobject:
            key.append((x.shape, x.dtype, zlib.crc32(np.ravel(x).view("uint8").data)))
        elif isinstance(x, MethodType):
            pending += x.__func__, x.__self__
        elif isinstance(x, partial):
            pending += x.func, x.args, x.keywords
        elif isinstance(x, list | tuple) and {*map(type, x)} in ({int}, {float}, {str}):
            key.append((type(x), type(x[0]), tuple(x)))  # which may be a long table
        elif isinstance(x, dict | list | tuple):
            key.append((type(x), len(x)))
            pending += [*x, *x.values()] if isinstance(x, dict) else x
        else:
            leaves, structure = jax.tree_util.tree_flatten(x)
            is_node = [*map(id, leaves)] != [id(x)]
            key.append(structure if is_node else Constant(x))
            pending += leaves if is_node else ()
            module = x.__name__ if isinstance(x, ModuleType) else getattr(x, "__module__", None)
            is_record = isinstance(x, types.SimpleNamespace | argparse.Namespace)
            if is_record or _is_own(module, self._home):
                self._objects.append((type(x) if is_node else x, set()))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it is not assigned yet
        return None


def _attributes(x: Any, names: list[str]) -> list[Any]:
    """Without running any of the object's code."""
    found = []
    for name in names:
        value = inspect.getattr_static(x, name, _ABSENT)
        if isinstance(value, types.MemberDescriptorType) and not isinstance(x, type):  # a slot
            value = getattr(x, name, _ABSENT)
        elif isinstance(value, property | staticmethod | classmethod):
            value = value.fget if isinstance(value, property) else value.__func__
        if value is not _ABSENT:
            found.append(value)
    return found
