"""Reads a column's leaves as the rows of one tensor, and plans their writes."""

from __future__ import annotations

from typing import Any

from .. import _core
from .._convert.trees import is_tensor
from .._core import Purpose, Target, Tensor
from .._errors import ConversionError, refusal
from .._model import dtypes
from .._model.dtypes import DType
from .._plan.planner import Decision
from . import numbers
from .columns import Column, Kind
from .reading import read_sources
from .routes import FILL_TARGET
from .write import Write, located, rows_of


class Rows:
    """Items that are alike are planned once. Python's numbers are packed into one source."""

    __slots__ = ("_column", "_sources", "_to_plan", "dtypes", "first", "shape")

    def __init__(self, column: Column) -> None:
        self._column = column
        self._sources: Tensor | tuple[Tensor, ...]
        if column.kind is Kind.NUMBER:
            self.first = self._sources = numbers.pack(column.values, column.types, column.path)
            self._to_plan: tuple[Tensor, ...] = (self.first,)
            self.shape = self.first.shape
        else:
            tensors = self._sources = _read(column)
            self.first = tensors[0]
            self._to_plan = tensors[:1] if _core.all_alike(tensors) else tensors
            self.shape = (len(tensors), *self.first.shape)
            self._require_one("shape", "pad or crop the items to one shape")
        self.dtypes = {dtypes.BY_NAME[each.dtype] for each in self._to_plan}

    def _require_one(self, attribute: str, fix: str) -> None:
        expected = getattr(self.first, attribute)
        for item, tensor in enumerate(self._to_plan):
            if (own := getattr(tensor, attribute)) != expected:
                message = f"the {attribute} is {own}, and that of item 0 is {expected}"
                raise located(refusal(attribute, message, fix), self._column.path, item)

    def require_one_dtype(self) -> None:
        if len(self.dtypes) > 1:
            widest = max(self.dtypes, key=lambda each: ("bifc".index(each.family), each.size)).name
            column = self._column
            spelled = f'{{"{column.path}": "{widest}"}}' if column.in_tree else f'"{widest}"'
            self._require_one("dtype", f"dtype={spelled}  # or a narrower one that the target has")

    def plan(self, dtype: DType | None, target: Target = FILL_TARGET) -> list[Decision]:
        """One decision for each item, or one for all."""
        decisions: list[Decision] = []
        number = -1 if dtype is None else dtype.number
        try:
            for tensor in self._to_plan:
                decisions.append(_core.plan_write(tensor, Purpose.STACK, number, target))
        except ConversionError as error:
            located(error, self._column.path, len(decisions))
            raise
        return decisions

    def writes(
        self, destination: Tensor, decisions: list[Decision], *out_class: type
    ) -> list[Write]:
        path, sources = self._column.path, self._sources
        if isinstance(sources, Tensor):
            # A Python float has no width of its own that narrowing could take from it.
            decision = decisions[0]._replace(hazards=()) if decisions[0].hazards else decisions[0]
            return [Write(destination, sources, decision, path, is_packed=True, classes=out_class)]
        classes = (*out_class, *self._column.types)
        if len(decisions) == 1:
            return [Write(destination, sources, decisions[0], path, classes=classes)]
        rows = zip(rows_of(destination), sources, decisions, strict=True)
        return [Write(*row, path, item, classes=classes) for item, row in enumerate(rows)]


def _read(column: Column) -> tuple[Tensor, ...]:
    values = column.values
    if len(column.types) > 1:
        values = tuple(_as_tensor(x, column.path, item) for item, x in enumerate(values))
    return tuple(read_sources(values, lambda item: (column.path, item), None))


def _as_tensor(x: Any, path: str, item: int) -> Any:
    if not isinstance(x, int | float | complex) or is_tensor(x):
        return x
    return rows_of(numbers.pack([x], {type(x)}, path, item))[0]
