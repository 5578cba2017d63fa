"""Packs Python's numbers into tensors."""

from __future__ import annotations

from array import array
from collections.abc import Sequence, Set
from typing import Any

from .. import _core
from .._errors import refusal
from .._model import dtypes
from .write import located

_DTYPES = ((complex, "complex128"), (float, "float64"), (int, "int64"))  # the widest first


def pack(numbers: Sequence[Any], types: Set[type], path: str, first_item: int = 0) -> _core.Tensor:
    """A vector of the widest kind among them."""
    kinds = (name for kind, name in _DTYPES for cls in types - {bool} if issubclass(cls, kind))
    dtype = next(kinds, "bool")
    try:
        memory = _core.read_buffer(_memory_of(numbers, dtype))
    except OverflowError:
        item = next(i for i, number in enumerate(numbers) if not _fits(number, dtype))
        bits = numbers[item].bit_length()
        message = f"a Python integer of {bits} bits, besides its sign, overflows {dtype}"
        error = refusal("overflow", message, "make it a NumPy scalar that holds it, or a string")
        raise located(error, path, first_item + item) from None
    number = dtypes.BY_NAME[dtype].number
    return _core.describe(memory.ptr, (len(numbers),), None, number, base=memory)


def _memory_of(numbers: Sequence[Any], dtype: str) -> array[Any]:
    if dtype == "complex128":
        return array("d", [part for each in numbers for part in (each.real, each.imag)])
    return array({"bool": "B", "int64": "q", "float64": "d"}[dtype], numbers)


def _fits(number: Any, dtype: str) -> bool:
    try:
        _memory_of([number], dtype)
    except OverflowError:
        return False
    return True
