"""The plans of a tree's tensors. Each is put into words only when it is looked at."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, cast

from .._core import PlannedTensor
from .._errors import Reason
from .._model.facts import WantedDType
from .._plan import wording
from .._plan.paths import unused_name
from .._plan.planner import wanted_dtype
from .._report import Hazard, Plan

Planned = PlannedTensor | Plan


class Mapped(NamedTuple):
    """The plan of a tensor that a WeightMap made, and the paths of those that it is made of."""

    plan: Planned
    sources: tuple[str, ...]


Found = Planned | Mapped


class Findings(Mapping[str, Plan]):
    def __init__(
        self, paths: tuple[str, ...], plans: list[Any], tied: list[int], dtype: WantedDType | None
    ) -> None:
        self._paths, self._plans, self._tied, self._dtype = paths, plans, set(tied), dtype
        self._index: dict[str, int] | None = None
        self._worded: dict[str, Plan] = {}

    def _leaves(self) -> dict[str, int]:
        if self._index is None:
            index: dict[str, int] = {}
            for leaf, path in enumerate(self._paths):
                if self._plans[leaf] is not None:
                    index[unused_name(path, index)] = leaf
            self._index = index
        return self._index

    def __getitem__(self, path: str) -> Plan:
        if path not in self._worded:
            self._worded[path] = worded(self._plans[self._leaves()[path]], self.is_tied(path))
        return self._worded[path]

    def __iter__(self) -> Iterator[str]:
        return iter(self._leaves())

    def __len__(self) -> int:
        return len(self._leaves())

    def is_tied(self, path: str) -> bool:
        return self._leaves()[path] in self._tied

    def remarks(self) -> Iterator[Reason]:
        """About the tree as a whole."""
        if self._dtype is None or not all(map(_ignores_dtype, filter(None, self._plans))):
            return
        name = self._dtype.scalar.name
        message = f"dtype={name} casts only the leaves of its own kind, and the tree has none"
        yield Reason("dtype-unused", message, f'dtype={{"": "{name}"}}  # or name paths')


def _ignores_dtype(found: Found) -> bool:
    planned = found.plan if isinstance(found, Mapped) else found
    return isinstance(planned, PlannedTensor) and not wanted_dtype(planned.decision.facts)


def worded(planned: Found, is_tied: bool = False) -> Plan:
    if isinstance(planned, Mapped):
        plan = worded(planned.plan, is_tied)
        plan._sources = planned.sources
        return plan
    if isinstance(planned, Plan):
        return planned
    decision = planned.decision
    codes = decision.hazards
    if is_tied and decision.capabilities.is_immutable:
        codes += ("tied",)
    hazards = tuple(Hazard(*wording.hazard_of(code, planned)) for code in codes)
    reasons = wording.reasons_of(planned)
    return Plan(cast("Any", decision.action), reasons, hazards, wording.result_bytes(planned))
