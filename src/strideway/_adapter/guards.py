"""The checks that C makes on a tensor that it has read by a protocol. They are data, not code."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .._model.dtypes import ALL, DType


def only(dtypes: Iterable[DType]) -> int:
    return sum(1 << dtype.number for dtype in dtypes)


class Guard(NamedTuple):
    """Passes if `question` gives the very object `expected`. If not, the reader's fallback runs."""

    question: object  # a function of the tensor, or a data descriptor of its type
    expected: object
    arguments: tuple[object, ...] | None = None  # given to `question` in place of the tensor
    dtypes: int = only(ALL)  # those that need it


class Storage(NamedTuple):
    """For a tensor whose memory belongs to another object, which may shrink under it."""

    of: Callable[[Any], Any]  # gives that object
    address: Callable[[Any], int]
    size: Callable[[Any], int]
