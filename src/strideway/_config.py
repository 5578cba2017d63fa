"""Settings for the whole process."""

from __future__ import annotations

import operator
import os
from contextvars import ContextVar

from . import _core

_LARGEST_ALIGNMENT = 1 << 30
_MOST_THREADS = 1 << 16


# That of the innermost sw.aligned() block; 0 outside one.
block_alignment = ContextVar("strideway.aligned", default=0)


def _integer(value: object) -> int | None:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        return None
    return operator.index(value)


def checked_alignment(value: object, name: str) -> int:
    number = _integer(value)
    if number is None or not 0 < number <= _LARGEST_ALIGNMENT or number & (number - 1):
        raise ValueError(f"{name} must be a power of two up to 2**30, such as 64, not {value!r}")
    return number


def _checked_threads(value: object, name: str) -> int:
    number = _integer(value)
    if number is None or number < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}")
    return number


def _from_environment(name: str) -> int | str | None:
    text = os.environ.get(name, "").strip()
    return int(text) if text.isdecimal() else text or None


class Config:
    """The type of `strideway.config`.

    >>> sw.config.threads = 4
    """

    __slots__ = ("_cpu_align", "_threads")

    def __init__(self) -> None:
        self._cpu_align = 64
        self._threads = 0
        if (alignment := _from_environment("STRIDEWAY_CPU_ALIGN")) is not None:
            self._cpu_align = checked_alignment(alignment, "STRIDEWAY_CPU_ALIGN")
        if (threads := _from_environment("STRIDEWAY_THREADS")) is not None:
            self._threads = _checked_threads(threads, "STRIDEWAY_THREADS")
        self._apply()

    def _apply(self) -> None:
        _core.configure(self._cpu_align, min(self._threads, _MOST_THREADS))

    @property
    def cpu_align(self) -> int:
        """The least alignment, in bytes, of the host memory that Strideway allocates."""
        return self._cpu_align

    @cpu_align.setter
    def cpu_align(self, value: int) -> None:
        self._cpu_align = checked_alignment(value, "config.cpu_align")
        self._apply()

    @property
    def threads(self) -> int:
        """The most threads that one copy uses. Set None for the default: the usable cores."""
        if self._threads:
            return self._threads
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1

    @threads.setter
    def threads(self, value: int | None) -> None:
        self._threads = 0 if value is None else _checked_threads(value, "config.threads")
        self._apply()

    def __repr__(self) -> str:
        return f"strideway.config(cpu_align={self.cpu_align}, threads={self.threads})"


config = Config()
