"""What the options of `stack` mean for each column."""

from __future__ import annotations

from collections.abc import Set
from functools import lru_cache
from typing import Any

from .._convert import options, registry
from .._convert.trees import DTypeByPath
from .._core import Target, Tensor
from .._errors import refusal
from .._model import dtypes
from .._model.dtypes import DType
from .._model.facts import WantedDType
from .._process.shutdown import at_exit
from .columns import Column
from .write import located

_target_named = lru_cache(maxsize=64)(options.find_target)
registry.on_change.append(_target_named.cache_clear)
at_exit(_target_named.cache_clear)  # a target remembers the devices of its sources


def find_target(to: Any, device: Any) -> Target:
    is_plain = type(to) is str and device is None
    return _target_named(to) if is_plain else options.find_target(to, device)


def check_beside_out(to: Any, device: Any, leaves: list[Any]) -> None:
    """`out` settles the framework and the device, so an option may only repeat them."""
    if to is None and device is None:
        return
    for leaf in leaves:
        own = registry.adapter_of(type(leaf))
        target = options.find_target(leaf if to is None else to, device)
        if own is not target.adapter:
            message = f"`to` names {target.adapter.title}, and `out` holds another's tensor"
            raise refusal("option", message, "to=None")
        if device is not None and options.place(leaf, target.adapter, target.device)[1]:
            raise refusal("option", f"`out` is not on the device {device!r}", "device=None")


class WantedDTypes:
    """`dtype=`, as `convert` reads it."""

    __slots__ = ("_by_path", "_for_all")

    def __init__(self, dtype: Any) -> None:
        self._by_path = DTypeByPath(dtype) if isinstance(dtype, dict) else None
        is_one = dtype is not None and self._by_path is None
        self._for_all = options.find_dtype(dtype) if is_one else None

    def of(self, column: Column, present: Set[DType]) -> WantedDType | None:
        if self._by_path is not None:
            return self._by_path.of(column.path)
        if self._for_all is None or not column.in_tree:
            return self._for_all
        widest = max((dtype.family for dtype in present), key="bifc".index)
        return self._for_all if widest == self._for_all.scalar.family else None

    def beside_out(self, column: Column, present: Set[DType], out: Tensor) -> DType:
        """The dtype of `out`, which the option may only repeat."""
        wanted = self.of(column, present)
        if wanted and wanted.scalar.name != out.dtype:
            message = f"`dtype` asks for {wanted.scalar.name}, and `out` holds {out.dtype}"
            raise located(refusal("option", message, "dtype=None"), column.path)
        return dtypes.BY_NAME[out.dtype]

    def check_all_used(self) -> None:
        if self._by_path is not None:
            self._by_path.check_all_used()
