"""The plans of a tree's tensors. Each is put into words only when it is looked at."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, cast

from .._core import PlannedTensor
from .._errors import Reason
from .._model.facts import WantedDType
from .._plan import wording
from .._plan.planner import wanted_dtype
from .._report import Hazard, Plan

Planned = PlannedTensor | Plan


class Findings(Mapping[str, Plan]):
    def __init__(
        self, plans: dict[str, Planned], tied: set[str], dtype: WantedDType | None
    ) -> None:
        self._plans, self._tied, self._dtype = plans, tied, dtype
        self._worded: dict[str, Plan] = {}

    def __getitem__(self, path: str) -> Plan:
        if path not in self._worded:
            self._worded[path] = worded(self._plans[path], path in self._tied)
        return self._worded[path]

    def __iter__(self) -> Iterator[str]:
        return iter(self._plans)

    def __len__(self) -> int:
        return len(self._plans)

    def remarks(self) -> Iterator[Reason]:
        """About the tree as a whole."""
        if self._dtype is None or not all(map(_ignores_dtype, self._plans.values())):
            return
        name = self._dtype.scalar.name
        message = f"dtype={name} casts only the leaves of its own kind, and the tree has none"
        yield Reason("dtype-unused", message, f'dtype={{"": "{name}"}}  # or name paths')


def _ignores_dtype(planned: Planned) -> bool:
    return isinstance(planned, PlannedTensor) and not wanted_dtype(planned.decision.facts)


def worded(planned: Planned, is_tied: bool = False) -> Plan:
    if isinstance(planned, Plan):
        return planned
    decision = planned.decision
    codes = decision.hazards
    if is_tied and decision.capabilities.is_immutable:
        codes += ("tied",)
    hazards = tuple(Hazard(*wording.hazard_of(code, planned)) for code in codes)
    reasons = wording.reasons_of(planned)
    return Plan(cast("Any", decision.action), reasons, hazards, wording.result_bytes(planned))
