"""Gives every Warp array that a function uses an adjoint.

Warp passes no gradient through an array that was made without `requires_grad=True`, or through a
second array over the same memory, and says nothing. It always asks by the property `grad`, so for
the length of a recording that property makes whatever is missing. Arrays over the same memory get
adjoints over the same memory.
"""

from __future__ import annotations

import threading
from bisect import bisect_left
from functools import cache
from typing import Any, NamedTuple

import warp as wp

from ..._errors import ConversionError
from ..._process.signals import reraise_interrupt
from ..errors import unsupported
from ..specs import spec_of


class _Region(NamedTuple):
    start: int
    end: int
    adjoint: Any  # the array that keeps its adjoints' memory alive; None if it is such memory
    shift: int  # from the address of a value to that of its adjoint


def _span(array: Any) -> tuple[int, int]:
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    start = array.ptr + sum(min(reach, 0) for reach in reaches)
    return start, start + sum(map(abs, reaches)) + wp.types.type_size_in_bytes(array.dtype)


def _can_have_adjoint(array: Any) -> bool:
    if not array.ptr or not array.size:
        return False
    try:
        return spec_of(array).is_differentiable
    except ConversionError:  # a struct
        return hasattr(array.dtype, "vars")


class Adjoints:
    """A context in which each array's `grad` exists, and starts at zero. Only one may be open."""

    def __init__(self, inputs: list[Any]) -> None:
        self._inputs = inputs
        self._thread = threading.get_ident()
        self._standard = wp.array.grad
        self._is_busy = False
        self._seen: dict[int, Any] = {}  # also keeps their addresses from being reused
        self._attached: list[Any] = []
        self._regions: list[_Region] = []  # in order, and apart

    def __enter__(self) -> Adjoints:
        wp.array.grad = self._standard.getter(lambda array: self._grad(array))
        for array in self._inputs:  # before any other array over their memory
            self._grad(array)
        return self

    def __exit__(self, *_: object) -> None:
        wp.array.grad = self._standard
        for array in self._attached:
            array.grad = None

    def memory_of(self, array: Any) -> int | None:
        """The same number for every array that shares a gradient with this one."""
        region = self._region_at(*_span(array)) if id(array) in self._seen else None
        return region.start if region else None

    def _grad(self, array: Any) -> Any:
        is_new = id(array) not in self._seen
        if is_new and not self._is_busy and threading.get_ident() == self._thread:
            self._is_busy = True
            try:
                self._register(array)
            finally:
                self._is_busy = False
        return self._standard.fget(array)

    def _register(self, array: Any) -> None:
        if id(array) in self._seen or not _can_have_adjoint(array):
            return
        self._seen[id(array)] = array
        if isinstance(parent := getattr(array, "_ref", None), wp.array):
            self._register(parent)
        start, end = _span(array)
        region = self._region_at(start, end) or self._add_region(array, start, end)
        if region.adjoint is None:
            return
        address = array.ptr + region.shift
        if array.grad is None:
            array.grad = wp.array(
                ptr=address,
                dtype=array.dtype,
                shape=array.shape,
                strides=array.strides,
                device=array.device,
            )
            self._attached.append(array)
        elif array.grad.ptr != address:
            raise _aliased()

    def _region_at(self, start: int, end: int) -> _Region | None:
        place = bisect_left(self._regions, (end,))
        if not place or (region := self._regions[place - 1]).end <= start:
            return None
        if not (region.start <= start and end <= region.end):
            raise _aliased()
        return region

    def _add_region(self, array: Any, start: int, end: int) -> _Region:
        if array.grad is None:
            adjoint = wp.zeros(-(-(end - start) // 8), dtype=wp.uint64, device=array.device)
            shift = adjoint.ptr - start
        else:
            adjoint, shift = array.grad, array.grad.ptr - array.ptr
            adjoint.zero_()  # a buffer that is used on every call still has the last gradient
        region = _Region(start, end, adjoint, shift)
        for each in (region, _Region(start + shift, end + shift, None, 0)):
            self._regions.insert(bisect_left(self._regions, (each.start,)), each)
        return region


def _aliased() -> ConversionError:
    return unsupported(
        "two Warp arrays overlap in memory, but neither is a view of the other, so they cannot "
        "share a gradient",
        "make views by slicing or reshape, or copy with wp.clone",
    )


def _patch_works() -> bool:
    try:
        source = wp.zeros(2, dtype=wp.float32, device="cpu")
        with Adjoints([source]):
            with wp.Tape() as tape:
                copy = wp.clone(source[1:])
            copy.grad.fill_(1.0)
            tape.backward()
            gradient = source.grad.numpy().tolist()
        return bool(gradient == [0, 1] and source.grad is None)
    except Exception as error:  # a patched attribute can change in any way
        reraise_interrupt(error)
        return False


@cache
def check_patch() -> None:
    """Without the patch a gradient would be lost in silence, so there is no fallback."""
    if not _patch_works():
        message = f"Strideway cannot attach gradients to the arrays of Warp {wp.__version__}"
        raise unsupported(message, "upgrade Strideway, or use an earlier version of Warp")
