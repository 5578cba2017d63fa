"""Finds the copies in a program."""

from __future__ import annotations

import os
from typing import NamedTuple

from .. import _core
from .._errors import CopyRequiredError, Reason, error_from
from .._process.forks import fork_safe_lock
from .._tables import Table, Tabular, counted, size_text
from . import copies as events

_lock = fork_safe_lock()


class Copies(NamedTuple):
    """The copies that one line made for the same reasons, which are worded for the first."""

    filename: str
    line: int
    reasons: tuple[Reason, ...]
    times: int
    nbytes: int


class watch(Tabular):
    """Records the copies that Strideway makes inside a `with` block, on any thread.

    It prints as a table, by call site and reason. With `strict=True` the first copy raises
    `CopyRequiredError`.

    >>> with sw.watch() as copies:
    ...     array = sw.convert(torch.ones(8, 16).T, "jax")
    >>> copies.copied_bytes
    512
    """

    __module__ = "strideway"
    __slots__ = ("_copies", "_strict")

    def __init__(self, strict: bool = False) -> None:
        self._strict = strict
        self._copies: dict[object, Copies] = {}

    def __enter__(self) -> watch:
        with _lock:
            events.observers += (self._observe,)
            _core.set_watching(True)
        return self

    def __exit__(self, *_: object) -> None:
        with _lock:
            others = list(events.observers)
            others.remove(self._observe)
            events.observers = tuple(others)
            _core.set_watching(bool(others))

    def _observe(self, copy: events.Copy) -> None:
        if self._strict and copy.is_planned:
            raise error_from(
                CopyRequiredError, copy.reasons(), "a copy inside watch(strict=True): "
            )
        key = copy.site, copy.kind
        with _lock:
            seen = self._copies.get(key) or Copies(*copy.site, copy.reasons(), 0, 0)
            self._copies[key] = seen._replace(
                times=seen.times + 1, nbytes=seen.nbytes + copy.nbytes
            )

    def _largest_first(self) -> list[Copies]:
        with _lock:
            return sorted(self._copies.values(), key=lambda copies: -copies.nbytes)

    @property
    def copied_bytes(self) -> int:
        """The size of all the copies so far."""
        return sum(copies.nbytes for copies in self._largest_first())

    def _table(self) -> Table:
        found = self._largest_first()
        rows, notes = [], dict[tuple[str, str], Reason]()
        for copies in found:
            site = f"{copies.filename.removeprefix(os.getcwd() + os.sep)}:{copies.line}"
            why = ", ".join(reason.code for reason in copies.reasons)
            rows.append([site, f"{copies.times:,}", size_text(copies.nbytes), why])
            for code, message, fix in copies.reasons:
                notes.setdefault((code, fix), Reason(f"{code}, as at {site}", message, fix))
        times = sum(copies.times for copies in found)
        title = f"{counted(times, 'copy', 'copies')}: {size_text(self.copied_bytes)}"
        return Table(
            title,
            ["call site", "copies", "size", "why"],
            rows,
            ("copies", "size"),
            [*notes.values()],
        )
