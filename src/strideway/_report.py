"""What `explain` returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set

from ._errors import Reason
from ._plan.planner import Action
from ._tables import Table, Tabular, counted, size_text

_MOST_ROWS = 24  # a longer report is grouped by reason


class Hazard(str):
    """What could still go wrong. It equals its `code`: `"may-overflow" in plan.hazards`."""

    message: str
    fix: str

    def __new__(cls, code: str, message: str = "", fix: str = "") -> Hazard:
        self = super().__new__(cls, code)
        self.message, self.fix = message, fix
        return self

    @property
    def code(self) -> str:
        return str(self)


class Plan(Tabular):
    """What `convert` would do with one tensor.

    action   "same", "share", "copy" or "refuse"
    reasons  why it copies or refuses, each with a `code`, a `message` and a `fix`
    hazards  what could still go wrong, with the same three fields
    nbytes   the size of the result; 0 if the tensor cannot be read
    """

    __module__ = "strideway"
    __slots__ = ("action", "hazards", "nbytes", "reasons")

    def __init__(
        self, action: Action, reasons: tuple[Reason, ...], hazards: tuple[Hazard, ...], nbytes: int
    ) -> None:
        self.action, self.reasons, self.hazards, self.nbytes = action, reasons, hazards, nbytes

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
        return Table(f"{self.action} ({size_text(self.nbytes)})", notes=self._notes())


class Report(Tabular, Mapping[str, Plan]):
    """The `Plan` for each tensor of a tree, by its path, such as `encoder.layers[0].weight`."""

    __module__ = "strideway"
    __slots__ = ("_plans", "_tied")

    def __init__(self, plans: dict[str, Plan], tied: Set[str]) -> None:
        self._plans, self._tied = plans, tied

    def __getitem__(self, path: str) -> Plan:
        return self._plans[path]

    def __iter__(self) -> Iterator[str]:
        return iter(self._plans)

    def __len__(self) -> int:
        return len(self._plans)

    @property
    def shared_bytes(self) -> int:
        """The bytes that need no copy. Tied leaves count once."""
        return self._bytes([path for path in self if self[path].action in ("same", "share")])

    @property
    def copied_bytes(self) -> int:
        """The bytes of new memory. Tied leaves count once."""
        return self._bytes([path for path in self if self[path].action == "copy"])

    def _bytes(self, paths: list[str]) -> int:
        return sum(self[path].nbytes for path in paths if path not in self._tied)

    def _table(self) -> Table:
        title = (
            f"{counted(len(self), 'tensor')}: {size_text(self.shared_bytes)} shared, "
            f"{size_text(self.copied_bytes)} copied"
        )
        if refused := sum(plan.action == "refuse" for plan in self.values()):
            title += f", {refused} refused"
        # Each cause is spelled out once, with the numbers of the first tensor that has it.
        notes: dict[tuple[str, str], Reason] = {}
        for path, plan in self.items():
            for label, message, fix in plan._notes():
                notes.setdefault((label, fix), Reason(f"{label}, as in {path!r}", message, fix))
        header, rows = self._by_tensor() if len(self) <= _MOST_ROWS else self._by_reason()
        return Table(title, header, rows, ("size", "tensors"), list(notes.values()))

    def _why(self, path: str) -> str:
        return ", ".join(reason.code for reason in self[path].reasons)

    def _by_tensor(self) -> tuple[list[str], list[list[str]]]:
        return ["path", "action", "size", "why"], [
            [
                path,
                plan.action,
                "tied" if path in self._tied else size_text(plan.nbytes),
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
