"""Gives every Warp array that a function uses an adjoint.

Warp passes no gradient through an array that was made without `requires_grad=True`, or through a
second array over the same memory, and says nothing. It always asks by the property `grad`, so
during both passes that property makes whatever is missing. Arrays over the same memory get adjoints
over the same memory.
"""

from __future__ import annotations

from bisect import bisect_left
from ctypes import memset
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import warp as wp

from ..._core import allocate, convert
from ..._errors import ConversionError
from ..._model.dtypes import BY_NAME
from ..errors import unsupported
from ..specs import spec_of

size_of = lru_cache(maxsize=256)(wp.types.type_size_in_bytes)


def span_of(array: Any) -> tuple[int, int]:
    if array.is_contiguous:
        return array.ptr, array.ptr + array.size * size_of(array.dtype)
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    start = array.ptr + sum(min(reach, 0) for reach in reaches)
    return start, start + sum(map(abs, reaches)) + size_of(array.dtype)


@lru_cache(maxsize=256)
def _floats_in(dtype: Any) -> tuple[tuple[int, ...], int] | None:
    """The shape of one element and the number of its scalar type, if those are floats."""
    try:
        spec = spec_of(SimpleNamespace(shape=(), dtype=dtype))
    except ConversionError:  # a struct
        return None
    return (spec.shape, BY_NAME[spec.dtype].number) if spec.is_differentiable else None


class Memory:
    """That of one array and of its views, and what the tape has seen done to it."""

    adjoint: Any = None  # the array that holds its adjoints
    shift = 0  # from the address of a value to that of its adjoint
    is_input = False
    is_written = False  # on the tape
    may_be_written = False  # on the tape, by a native function
    is_filled = False  # with a constant, by `fill_`
    is_zeroed = False
    is_read = False  # by a kernel, whose adjoint will read it again
    is_private = False  # nothing but the tape refers to it
    read_span: tuple[int, int] | None = None

    def __init__(self, start: int, end: int, escapes: int) -> None:
        self.start, self.end = start, end
        self.escapes = escapes  # how values had left the tape's sight before its first use
        self.arrays: list[Any] = []  # the first covers the others
        self.reads: list[Any] = []  # those that are not yet in `read_span`

    @property
    def has_changed(self) -> bool:
        return self.is_written or self.is_filled or self.is_zeroed


class Adjoints:
    """It holds every array that it has met, which keeps their identities from being reused."""

    def __init__(self) -> None:
        self.memories: list[Memory] = []
        self.by_array: dict[int, Memory | None] = {}  # None for an adjoint, which needs none
        self.escapes = 0
        self._gradients: list[Any] = []
        self._given: dict[int, Any] = {}  # the gradients that we made, by the array's identity
        self._starts: list[int] = []
        self._in_order: list[Memory] = []  # those that have adjoints

    def attach(self, *, attached: bool) -> None:
        """Between the passes the function's buffers may serve other calls, and must have none."""
        for memory in self.memories if self._given else ():
            for array in () if memory.is_private else memory.arrays:
                if id(array) in self._given:
                    array.grad = self._given[id(array)] if attached else None

    def memory_of(self, array: Any) -> Memory | None:
        """None for an adjoint, and for an array without elements."""
        return self.by_array.get(id(array)) or self.meet(array)

    def allocate(self, array: Any) -> Memory | None:
        """Gives a host array that nothing overlaps a gradient, in less time than Warp would."""
        floats = array.is_contiguous and _floats_in(array.dtype)
        if not (floats and array.size and array.device.is_cpu) or id(array) in self.by_array:
            return None
        values = allocate(array.shape + floats[0], floats[1], 64)
        memset(address := values.ptr, 0, size := values.nbytes)
        gradient = convert(values, "warp", dtype=array.dtype)
        array._grad, array._requires_grad, array.ctype = gradient, True, None
        memory = self._new_memory(array.ptr, array.ptr + size)
        memory.arrays.append(array)
        self._set_adjoint(memory, gradient, address - array.ptr)
        self.by_array[id(array)], self.by_array[id(gradient)] = memory, None
        return memory

    def _new_memory(self, start: int, end: int) -> Memory:
        self.memories.append(memory := Memory(start, end, self.escapes))
        return memory

    def _set_adjoint(self, memory: Memory, adjoint: Any, shift: int) -> None:
        memory.adjoint, memory.shift = adjoint, shift
        self._starts.insert(place := bisect_left(self._starts, memory.start), memory.start)
        self._in_order.insert(place, memory)

    def meet(self, array: Any) -> Memory | None:
        if not (array.ptr and array.size) or id(array) in self.by_array:
            return None
        parent = None
        if isinstance(array._ref, wp.array) and not (parent := self.memory_of(array._ref)):
            return None
        start, end = span_of(array)
        is_differentiable = _floats_in(array.dtype) or hasattr(array.dtype, "vars")
        memory = self._memory_at(start, end) if is_differentiable else parent
        memory = memory or self._new_memory(start, end)
        memory.arrays.append(array)
        self.by_array[id(array)] = memory
        if is_differentiable:
            self._give_adjoint(array, memory)
        return memory

    def _memory_at(self, start: int, end: int) -> Memory | None:
        place = bisect_left(self._starts, end)
        if not place or (memory := self._in_order[place - 1]).end <= start:
            return None
        if not (memory.start <= start and end <= memory.end):
            raise _aliased()
        return memory

    def _give_adjoint(self, array: Any, memory: Memory) -> None:
        gradient = own = array._grad
        if memory.adjoint is None:
            if own is not None:  # a buffer that is used on every call still has the last gradient
                self.by_array[id(own)] = None
                own.zero_()
                self._set_adjoint(memory, own, own.ptr - array.ptr)
            else:
                words = wp.zeros(
                    -((memory.start - memory.end) // 8), wp.uint64, device=array.device
                )
                self._set_adjoint(memory, words, words.ptr - memory.start)
        if gradient is None:
            layout = {"dtype": array.dtype, "shape": array.shape, "strides": array.strides}
            gradient = wp.array(ptr=array.ptr + memory.shift, device=array.device, **layout)
        elif gradient.ptr != array.ptr + memory.shift:
            raise _aliased()
        self._gradients.append(gradient)
        self.by_array[id(gradient)] = None
        if own is None:
            array.grad = self._given[id(array)] = gradient


def _aliased() -> ConversionError:
    return unsupported(
        "two Warp arrays overlap in memory, but neither is a view of the other, so they cannot "
        "share a gradient",
        "make views by slicing or reshape, or copy with wp.clone",
    )
