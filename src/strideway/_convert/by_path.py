"""Options that are given for some of a tree's leaves, by their paths."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

from .._errors import refusal
from .._model.facts import WantedDType
from .._plan.paths import nearest, path_name, some_of
from .options import find_dtype, for_one_leaf

_STEP = re.compile(r"[.\[]")
_LAST_INDEX = re.compile(r"(?<=.)\[\d+\]$")
_Value = TypeVar("_Value")


class ByPath(Generic[_Value]):
    """A dict from paths, or their starts, to values. The longest that fits a leaf counts."""

    def __init__(self, option: str, values: Mapping[Any, _Value | None]) -> None:
        self._option = option
        self._values = {path_name([key]): value for key, value in values.items()}
        self._unused = dict.fromkeys(self._values)

    def peek(self, path: str) -> _Value | None:
        starts = self._starts_of(path)
        return self._values[starts[-1]] if starts else None

    def of(self, path: str) -> _Value | None:
        """For a tensor."""
        for start in self._starts_of(path):
            self._unused.pop(start, None)
        return self.peek(path)

    def _starts_of(self, path: str) -> list[str]:
        starts = ("", *(path[: step.start()] for step in _STEP.finditer(path)), path)
        return [start for start in starts if start in self._values]

    def check_all_used(self, paths: Sequence[str]) -> None:
        if self._unused:
            unused = list(self._unused)
            known = list(dict.fromkeys(_LAST_INDEX.sub("", path) for path in paths[:1000]))
            hint = nearest(unused[0], known)
            message = f"{self._option}= names {some_of(unused)}, where there is no tensor{hint}"
            fix = f"name paths such as {some_of(known)}"
            raise refusal(f"{self._option}-path", message, fix)


def dtypes_by_path(dtypes: Mapping[Any, Any]) -> ByPath[WantedDType]:
    found = {key: None if dtype is None else find_dtype(dtype) for key, dtype in dtypes.items()}
    return ByPath("dtype", {key: each and for_one_leaf(*each) for key, each in found.items()})
