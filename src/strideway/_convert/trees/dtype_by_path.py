"""The `dtype=` that is given for some of a tree's leaves, by their paths."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ..._errors import refusal
from ..._model.facts import LeafDType, WantedDType
from ..._plan.paths import path_name, shortened
from ..options import find_dtype

_STEP = re.compile(r"[.\[]")


@lru_cache(maxsize=256)
def _for_leaf(wanted: WantedDType) -> LeafDType:
    """One object for each, since the cache of plans knows a dtype by its identity."""
    return LeafDType(*wanted)


class DTypeByPath:
    """A dict from paths, or their starts, to dtypes. The longest that fits a leaf counts."""

    def __init__(self, dtypes: Mapping[Any, Any]) -> None:
        self._wanted = {
            path_name([key]): None if dtype is None else _for_leaf(find_dtype(dtype))
            for key, dtype in dtypes.items()
        }
        self._unused = dict.fromkeys(self._wanted)
        self._paths: list[str] = []

    def of(self, path: str) -> LeafDType | None:
        starts = ("", *(path[: step.start()] for step in _STEP.finditer(path)), path)
        found = None
        for start in starts:
            if start in self._wanted:
                found = self._wanted[start]
                self._unused.pop(start, None)
        if self._unused and len(self._paths) < 1000:
            self._paths.append(path)
        return found

    def check_all_used(self) -> None:
        if not self._unused:
            return
        from difflib import get_close_matches

        keys = ", ".join(map(repr, self._unused))
        close = get_close_matches(next(iter(self._unused)), self._paths, n=1)
        hint = f" (did you mean {close[0]!r}?)" if close else ""
        message = f"dtype= names {shortened(keys)}, where there is no tensor{hint}"
        raise refusal("dtype-path", message, "list(sw.explain(x, to))  # the paths that there are")
