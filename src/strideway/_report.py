"""What `explain` returns."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from ._errors import Reason, printable
from ._plan.paths import grouped, summary_of_paths
from ._plan.planner import Action
from ._tables import Table, Tabular, counted, size_text

_MOST_ROWS = 24  # a longer report is grouped by reason
_MOST_MAPPED_ROWS = 200


class Hazard(str):
    """What could still go wrong. It equals its `code`: `"may-overflow" in plan.hazards`."""

    message: str
    fix: str

    def __new__(cls, code: str, message: str = "", fix: str = "") -> Hazard:
        self = super().__new__(cls, code)
        self.message, self.fix = printable(message), printable(fix)
        return self

    @property
    def code(self) -> str:
        return str(self)


class Plan(Tabular):
    """What `convert` would do with one tensor.

    action   "same" if it is returned as it is, or else "share", "copy" or "refuse".
    reasons  Why it is copied or refused. Each has a stable `code`, a `message` and a `fix`.
    hazards  What could still go wrong. Each has the same three fields, and equals its code.
    nbytes   The size of the result, or 0 if the tensor cannot be read.

    >>> plan = sw.explain(torch.arange(4), "jax")
    >>> plan.action, [reason.code for reason in plan.reasons], plan.nbytes
    ('copy', ['narrowing'], 16)
    >>> "may-overflow" in plan.hazards
    True
    """

    __module__ = "strideway"
    __slots__ = ("_sources", "action", "hazards", "nbytes", "reasons")

    def __init__(
        self, action: Action, reasons: tuple[Reason, ...], hazards: tuple[Hazard, ...], nbytes: int
    ) -> None:
        self.action, self.reasons, self.hazards, self.nbytes = action, reasons, hazards, nbytes
        self._sources: tuple[str, ...] = ()  # the paths that a WeightMap made the tensor from

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        for name, value in {"_sources": (), **state[1]}.items():  # an older pickle has none
            setattr(self, name, value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Plan):
            return NotImplemented
        return all(getattr(self, name) == getattr(other, name) for name in self.__slots__)

    def __hash__(self) -> int:
        return hash((self.action, self.reasons, self.hazards, self.nbytes))

    def _notes(self) -> list[Reason]:
        hazards = (Reason(f"hazard {each}", each.message, each.fix) for each in self.hazards)
        return [*self.reasons, *hazards]

    def _table(self) -> Table:
        sources = f" from {summary_of_paths(self._sources)}" if self._sources else ""
        return Table(f"{self.action} ({size_text(self.nbytes)}){sources}", notes=self._notes())


class Report(Tabular, Mapping[str, Plan]):
    """A mapping from each path of a tree, such as `encoder.layers[0].weight`, to its `Plan`.

    >>> report = sw.explain({"layers": [sw.zeros(4)], "names": np.array(["a"])}, "strideway")
    >>> report["layers[0]"].action, report.shared_bytes, list(report.skipped)
    ('share', 16, ['names'])
    """

    __module__ = "strideway"
    __slots__ = ("_is_tied", "_plans", "_remarks", "_skipped")

    def __init__(
        self,
        plans: Mapping[str, Plan],
        is_tied: Callable[[str], bool],
        skipped: dict[str, Reason] | None = None,
        remarks: Callable[[], Iterable[Reason]] = tuple,
    ) -> None:
        self._plans, self._skipped, self._remarks = plans, skipped or {}, remarks
        self._is_tied = is_tied

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        return None, {
            "_plans": dict(self),
            "_tied": set(filter(self._is_tied, self)),
            "_skipped": self._skipped,
            "_remarks": tuple(self._remarks()),
        }

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        stored = state[1]  # an older pickle has only the first two
        self._plans, self._is_tied = stored["_plans"], stored["_tied"].__contains__
        self._skipped = stored.get("_skipped", {})
        self._remarks = partial(tuple, stored.get("_remarks", ()))

    def __getitem__(self, path: str) -> Plan:
        return self._plans[path]

    def __iter__(self) -> Iterator[str]:
        return iter(self._plans)

    def __len__(self) -> int:
        return len(self._plans)

    @property
    def skipped(self) -> dict[str, Reason]:
        """By path, why each leaf that is an array or holds tensors would be left as it is."""
        return self._skipped

    @property
    def shared_bytes(self) -> int:
        """The bytes that are shared, or already in the target. Tied leaves count once."""
        return self._bytes([path for path in self if self[path].action in ("same", "share")])

    @property
    def copied_bytes(self) -> int:
        """The bytes of new memory. Tied leaves count once."""
        return self._bytes([path for path in self if self[path].action == "copy"])

    def _bytes(self, paths: list[str]) -> int:
        return sum(self[path].nbytes for path in paths if not self._is_tied(path))

    def _table(self) -> Table:
        title = (
            f"{counted(len(self), 'tensor')}: {size_text(self.shared_bytes)} shared, "
            f"{size_text(self.copied_bytes)} copied"
        )
        if refused := sum(plan.action == "refuse" for plan in self.values()):
            title += f", {refused} refused"
        if self._skipped:
            title += f", {len(self._skipped):,} left behind"
        # Each cause is spelled out once, with the numbers of the first tensor that has it.
        notes: dict[tuple[str, str], Reason] = {}
        for path, plan in self.items():
            for label, message, fix in plan._notes():
                notes.setdefault((label, fix), Reason(f"{label}, as in {path!r}", message, fix))
        header, rows = self._rows()
        left = [each._replace(code=f"left behind, {each.code}") for each in grouped(self._skipped)]
        remarks = [*notes.values(), *left, *self._remarks()]
        return Table(title, header, rows, ("size", "tensors"), remarks)

    def _why(self, path: str) -> str:
        return ", ".join(reason.code for reason in self[path].reasons)

    def _rows(self) -> tuple[list[str], list[list[str]]]:
        if any(plan._sources for plan in self.values()):
            header, rows = self._by_sources()
            if len(rows) <= _MOST_MAPPED_ROWS:
                return header, rows
        return self._by_tensor() if len(self) <= _MOST_ROWS else self._by_reason()

    def _by_sources(self) -> tuple[list[str], list[list[str]]]:
        """In a long report, paths that differ only in their numbers share a row."""
        groups: dict[tuple[str, str, str], list[str]] = {}
        for path, plan in self.items():
            family = path if len(self) <= _MOST_ROWS else re.sub(r"\d+", "0", path)
            groups.setdefault((family, plan.action, self._why(path)), []).append(path)
        return ["path", "action", "size", "why", "from"], [
            [
                summary_of_paths(paths),
                action,
                "tied" if all(map(self._is_tied, paths)) else size_text(self._bytes(paths)),
                why,
                summary_of_paths([*{each: 0 for path in paths for each in self[path]._sources}]),
            ]
            for (_, action, why), paths in groups.items()
        ]

    def _by_tensor(self) -> tuple[list[str], list[list[str]]]:
        return ["path", "action", "size", "why"], [
            [
                path,
                plan.action,
                "tied" if self._is_tied(path) else size_text(plan.nbytes),
                self._why(path),
            ]
            for path, plan in self.items()
        ]

    def _by_reason(self) -> tuple[list[str], list[list[str]]]:
        groups: dict[tuple[str, str], list[str]] = {}
        for path, plan in self.items():
            groups.setdefault((plan.action, self._why(path)), []).append(path)
        largest_first = sorted(groups.items(), key=lambda group: -self._bytes(group[1]))
        return ["action", "why", "tensors", "size", "largest"], [
            [
                *cause,
                f"{len(paths):,}",
                size_text(self._bytes(paths)),
                max(paths, key=lambda path: self[path].nbytes),
            ]
            for cause, paths in largest_first
        ]
