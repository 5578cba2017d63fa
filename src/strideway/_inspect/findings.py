"""The plans of a tree's tensors. Each is put into words only when it is looked at."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, cast

from .._core import PlannedTensor
from .._errors import Reason
from .._model.facts import WantedDType
from .._plan import wording
from .._plan.paths import path_step, unused_name
from .._plan.planner import wanted_dtype
from .._report import Hazard, Plan
from .copies import staging_of

_Planned = PlannedTensor | Plan


class Findings(Mapping[str, Plan]):
    """`outline` has the tree's shape, in plain containers, with each tensor's plan in its place."""

    def __init__(
        self, outline: Any, tied: list[_Planned], dtype: WantedDType | None, files: list[range]
    ) -> None:
        self._files = files
        self._outline, self._tied, self._dtype = outline, tied, dtype
        self._index: tuple[dict[str, _Planned], set[int]] | None = None
        self._worded: dict[str, Plan] = {}

    def _indexed(self) -> tuple[dict[str, _Planned], set[int]]:
        if self._index is None:
            by_path: dict[str, _Planned] = {}
            _gather(self._outline, None, by_path)
            self._index = by_path, set(map(id, self._tied))
        return self._index

    def __getitem__(self, path: str) -> Plan:
        if path not in self._worded:
            self._worded[path] = worded(self._indexed()[0][path], self.is_tied(path), self._files)
        return self._worded[path]

    def __iter__(self) -> Iterator[str]:
        return iter(self._indexed()[0])

    def __len__(self) -> int:
        return len(self._indexed()[0])

    def is_tied(self, path: str) -> bool:
        by_path, tied = self._indexed()
        return id(by_path[path]) in tied

    def remarks(self) -> Iterator[Reason]:
        """About the tree as a whole."""
        if self._dtype is None or not all(map(_ignores_dtype, self._indexed()[0].values())):
            return
        name = self._dtype.scalar.name
        message = f"dtype={name} casts only the leaves of its own kind, and the tree has none"
        yield Reason("dtype-unused", message, f'dtype={{"": "{name}"}}  # or name paths')


def _gather(outline: Any, path: str | None, by_path: dict[str, _Planned]) -> None:
    if isinstance(outline, _Planned):
        by_path[unused_name(path or "", by_path)] = outline
    elif outline is not None:
        for key, child in outline.items() if isinstance(outline, dict) else enumerate(outline):
            _gather(child, (path or "") + path_step(key, path is None), by_path)


def _ignores_dtype(planned: _Planned) -> bool:
    return isinstance(planned, PlannedTensor) and not wanted_dtype(planned.decision.facts)


def worded(planned: _Planned, is_tied: bool = False, files: list[range] | None = None) -> Plan:
    if isinstance(planned, Plan):
        return planned
    decision = planned.decision
    codes = decision.hazards
    if is_tied and decision.capabilities.is_immutable:
        codes += ("tied",)
    hazards = tuple(Hazard(*wording.hazard_of(code, planned)) for code in codes)
    reasons = wording.reasons_of(planned, files)
    if staging := staging_of(planned):
        reasons += (staging[0],)
    return Plan(cast("Any", decision.action), reasons, hazards, wording.result_bytes(planned))
