"""What the padding options of `stack` mean for each column. The core calls these methods."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from numbers import Number
from typing import Any

from .._convert.by_path import ByPath
from .._errors import ConversionError, refusal
from .._model import dtypes
from .._model.views import Shape
from .._plan.paths import dotted
from .._tree.search import find_tensor


class Padding:
    __slots__ = ("_by_path", "_is_left", "_multiple", "_value", "shapes")

    def __init__(self, pad: Any, multiple: Any, side: Any) -> None:
        if pad is None:
            raise refusal("option", "pad_multiple and pad_side need a value to pad with", "pad=0")
        if side not in ("left", "right"):
            message = f'pad_side must be "left" or "right", not {side!r}'
            raise refusal("option", message, 'pad_side="right"')
        self._is_left = side == "left"
        self._multiple: ByPath[int] | int
        if type(multiple) is not int and isinstance(multiple, Mapping):
            self._multiple = ByPath(
                "pad_multiple", {key: _positive(x) for key, x in multiple.items()}
            )
        else:
            self._multiple = _positive(multiple)
        self.shapes: dict[str, Shape] = {}  # of `out`, by dotted path
        self._by_path: ByPath[Any] | None = None
        if type(pad) is not int and isinstance(pad, Mapping):
            self._by_path = ByPath("pad", {key: _checked(value) for key, value in pad.items()})
        self._value = None if self._by_path else _checked(pad)

    def is_leaf(self, path: str, x: Any) -> bool:
        """A list of numbers, or of such lists, is one tensor wherever padding applies."""
        if not isinstance(x, list | range):
            return False
        first: Any = x
        for _ in range(64):
            if not isinstance(first, list | tuple | range) or not first:
                break
            first = first[0]
        if self._by_path and self._by_path.peek(path) is None:
            return False
        if isinstance(first, str | bytes):  # a list of strings is gathered, whatever its length
            return all(isinstance(each, str | bytes) for each in x)
        has_numbers = isinstance(first, Number | list | tuple | range) or _is_numpy_bool(first)
        return has_numbers and find_tensor(x) is None

    def value_at(self, path: str) -> Any:
        return self._by_path.peek(path) if self._by_path else self._value

    def shape_for(self, path: str, longest: Shape | None) -> tuple[Shape, bool]:
        """What each row is padded to, and whether on the left. Without `longest`, all are `[]`."""
        shape = self.shapes.get(dotted(path), ())[1:] if self.shapes else ()
        if shape and (longest is None or len(longest) == len(shape)):
            if longest and any(map(operator.gt, longest, shape)):
                message = f"the items need rows of shape {longest}, and `out` has {shape}"
                raise refusal("shape", message, "crop the items, or make `out` larger")
            return shape, self._is_left
        first, *rest = longest or (0,)
        multiple = (
            self._multiple if isinstance(self._multiple, int) else self._multiple.of(path) or 1
        )
        return (first + -first % multiple, *rest), self._is_left

    def check_all_used(self, paths: tuple[str, ...], columns: list[Any]) -> None:
        if not isinstance(self._multiple, int) and not self.shapes:
            self._multiple.check_all_used(paths)
        if self._by_path:
            for path, column in zip(paths, columns, strict=True):
                if type(column) is not list:
                    self._by_path.of(path)
            self._by_path.check_all_used(paths)


def _positive(multiple: Any) -> int:
    if not hasattr(multiple, "__index__") or multiple < 1:
        message = f"pad_multiple must be a positive integer, not {multiple!r}"
        raise refusal("option", message, "pad_multiple=1")
    return operator.index(multiple)


def _is_numpy_bool(x: Any) -> bool:
    return type(x).__name__ in ("bool", "bool_")


def _checked(value: Any) -> Any:
    if type(value) is int or value is None or isinstance(value, Number) or _is_numpy_bool(value):
        return value
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        return value.item()
    message = f"pad must be a number, or a dict from paths to numbers, not {value!r:.60}"
    raise refusal("option", message, "pad=0")


def padding_does_not_fit(dtype: int) -> ConversionError:
    name = dtypes.ALL[dtype].name
    message = f"the value to pad with does not fit {name}"
    return refusal("overflow", message, f"pad with a value that {name} holds, or pass dtype=")
