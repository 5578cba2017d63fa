"""The plans of a tree's tensors. Each is put into words only when it is looked at."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, cast

from .._core import PlannedTensor
from .._errors import Reason
from .._model.facts import WantedDType
from .._plan import wording
from .._plan.paths import unused_name
from .._plan.planner import wanted_dtype
from .._report import Hazard, Plan
from .copies import staging_of


class Findings(Mapping[str, Plan]):
    def __init__(
        self,
        paths: list[str],
        plans: list[PlannedTensor | Plan],
        tied: list[int],
        dtype: WantedDType | None,
    ) -> None:
        self._paths, self._planned, self._tied, self._dtype = paths, plans, tied, dtype
        self._index: tuple[dict[str, int], set[int]] | None = None
        self._worded: dict[int, Plan] = {}

    def _indexed(self) -> tuple[dict[str, int], set[int]]:
        """The position of each path, and those of the leaves that repeat an earlier one."""
        if self._index is None:
            positions = dict(zip(self._paths, range(len(self._paths)), strict=True))
            if len(positions) < len(self._paths):
                positions = {}
                for position, path in enumerate(self._paths):
                    positions[unused_name(path, positions)] = position
            self._index = positions, set(self._tied)
        return self._index

    def __getitem__(self, path: str) -> Plan:
        positions, tied = self._indexed()
        position = positions[path]
        if position not in self._worded:
            self._worded[position] = _plan_of(self._planned[position], position in tied)
        return self._worded[position]

    def __iter__(self) -> Iterator[str]:
        return iter(self._indexed()[0])

    def __len__(self) -> int:
        return len(self._paths)

    def is_tied(self, path: str) -> bool:
        positions, tied = self._indexed()
        return positions[path] in tied

    def remarks(self) -> Iterator[Reason]:
        """About the tree as a whole."""
        if self._dtype is None or not all(map(_ignores_dtype, self._planned)):
            return
        name = self._dtype.scalar.name
        message = f"dtype={name} casts only the leaves of its own kind, and the tree has none"
        yield Reason("dtype-unused", message, f'dtype={{"": "{name}"}}  # or name paths')


def _ignores_dtype(planned: PlannedTensor | Plan) -> bool:
    return isinstance(planned, PlannedTensor) and not wanted_dtype(planned.decision.facts)


def _plan_of(planned: PlannedTensor | Plan, is_tied: bool) -> Plan:
    if isinstance(planned, Plan):
        return planned
    decision = planned.decision
    codes = decision.hazards
    if is_tied and decision.capabilities.is_immutable:
        codes += ("tied",)
    hazards = tuple(Hazard(*wording.hazard_of(code, planned)) for code in codes)
    reasons = wording.reasons_of(planned)
    if staging := staging_of(planned):
        reasons += (staging[0],)
    return Plan(cast("Any", decision.action), reasons, hazards, wording.result_bytes(planned))
