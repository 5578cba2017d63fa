"""Reads arrays that offer only `__array__`, such as those of h5py, zarr, xarray and Dask.

Some give their own memory. Others compute or load their values, which is a copy.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .. import _core
from .._errors import CopyRequiredError, Reason, error_from, type_name
from .._model import dtypes
from .._model.facts import Access, Mark
from .._process.signals import tolerating
from .masks import refuse_masked


def own_memory(x: Any) -> _core.Tensor | None:
    # Dask, and xarray over a file, load their values even when they are told not to copy.
    if getattr(x, "chunks", None) is not None or not getattr(x, "_in_memory", True):
        return None
    box = []
    with tolerating(ValueError, TypeError):  # it refuses, or has no such argument
        box.append(x.__array__(copy=False))
    if not box:
        return None
    refuse_masked(x)
    return _as_copy(box) if _is_unshared(box) else _core.read_raw(box[0])


def read_in_place(x: Any) -> _core.Tensor:
    """For the callers that never copy, such as `view`."""
    if tensor := own_memory(x):
        return tensor
    message = f"this {type_name(type(x))} has no memory of its own, and must be loaded"
    fix = 'x = sw.convert(x, "numpy")'
    raise error_from(CopyRequiredError, [Reason("source-copies", message, fix)])


def load(x: Any, align_allocations: Callable[[], Callable[[], object]]) -> _core.Tensor:
    refuse_masked(x)
    restore = align_allocations()  # so that any target can use this copy
    try:
        box = [x.__array__()]
    finally:
        restore()
    return _as_copy(box)


def describe_loaded(x: Any) -> _core.Tensor:
    """What `load` would give, at no real address. It is for planning only."""
    shape, dtype = getattr(x, "shape", None), getattr(x, "dtype", None)
    scalar = dtypes.BY_NAME.get(getattr(dtype, "name", ""))
    if not (scalar and isinstance(shape, tuple) and all(hasattr(n, "__index__") for n in shape)):
        shape = (0,)
    marks = Mark.COPIED | (Mark.NONE if getattr(dtype, "isnative", True) else Mark.BYTE_SWAPPED)
    number = (scalar or dtypes.BY_NAME["float32"]).number
    return _core.describe(4096, tuple(map(int, shape)), None, number, marks=marks)


def _as_copy(box: list[Any]) -> _core.Tensor:
    """An array that its producer still holds cannot serve as the result, and is copied again."""
    access = Access.WRITABLE if _is_unshared(box) else Access.IMMUTABLE
    return _core.marked(_core.read_raw(box[0]), Mark.COPIED, access)


def _is_unshared(box: list[Any]) -> bool:
    """Whether nothing but `box` leads to the memory of the array in it."""
    control = [object()]
    one_holder = sys.getrefcount(control[0])
    if sys.getrefcount(box[0]) != one_holder or not hasattr(box[0], "flags"):
        return False
    array = box[0]
    while not array.flags.owndata:
        if type(array.base) is not type(array) or sys.getrefcount(array.base) != one_holder:
            return False
        array = array.base
    return bool(box[0].flags.writeable)
