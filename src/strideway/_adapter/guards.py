"""The parts of a `ReadSpec`, by which C reads a tensor. They are data, not code."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .._model.devices import AnyStream
from .._model.dtypes import DType
from .._model.facts import Element
from .memo import Getter


def only(dtypes: Iterable[DType]) -> int:
    return sum(1 << dtype.number for dtype in dtypes)


class Guard(NamedTuple):
    """Passes if `getter` gives the very object `expected`. If not, the reader's fallback runs."""

    getter: Getter
    expected: object
    # Given to `getter` in place of the tensor. That may then be a dict, and this its key.
    arguments: tuple[object, ...] | None = None
    dtypes: int = 0  # if any, it is asked after the read, and only of those
    marks: int = 0  # if any, a tensor that fails gets them, and is read all the same
    needs: int = 0  # it is asked only of a tensor to which an earlier guard gave these marks


class Storage(NamedTuple):
    """For a tensor whose memory belongs to another object, which may shrink under it."""

    of: Callable[[Any], Any]  # gives that object
    address: Callable[[Any], int]
    size: Callable[[Any], int]
    spare: Callable[[Any], Any]  # gives another that borrows its memory, or None; see pin.h
    swap: Callable[[Any, Any], object] | None  # exchanges the memory of the two
    uses: Getter  # counts the tensors over it, and itself


class Item(NamedTuple):
    """One entry of an array whose protocol gives only the outer axes: a number, or a block."""

    dtype: int
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    element: Element | None = None


class OnGpu(NamedTuple):
    """Where a spec's tensors are, and how their stream is found."""

    number: int  # of the CUDA device
    current_stream: Callable[[int], AnyStream] | None = None  # ATTRIBUTES
    lender: Getter = None  # ATTRIBUTES: gives the Tensor, if any, whose memory it borrows
    export: Callable[..., object] | None = None  # CAPSULE: as `__dlpack__`, of immutable tensors
