"""Settings for the whole process."""

from __future__ import annotations

import operator
import os
import sys
from contextvars import ContextVar

from . import _core

_LARGEST_ALIGNMENT = 1 << 30
_MOST_THREADS = 1 << 16
_DEFAULT_CACHE_BYTES = min(1 << 30, _core.memory_limit() // 16)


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


def _checked_bytes(value: object, name: str) -> int:
    number = _integer(value)
    if number is None or number < 0:
        raise ValueError(f"{name} must be a number of bytes, 0 or more, not {value!r}")
    return number


def _from_environment(name: str) -> int | str | None:
    text = os.environ.get(name, "").strip()
    return int(text) if text.isdecimal() else text or None


class Config:
    """The settings for the whole process, which are the attributes of `sw.config`.

    >>> sw.config.threads = 1
    >>> sw.config
    strideway.config(cpu_align=64, threads=1)
    >>> sw.config.threads = None
    """

    __slots__ = ("_cache_bytes", "_cpu_align", "_threads")

    def __init__(self) -> None:
        self._cpu_align = 64
        self._threads = 0
        if (alignment := _from_environment("STRIDEWAY_CPU_ALIGN")) is not None:
            self._cpu_align = checked_alignment(alignment, "STRIDEWAY_CPU_ALIGN")
        if (threads := _from_environment("STRIDEWAY_THREADS")) is not None:
            self._threads = _checked_threads(threads, "STRIDEWAY_THREADS")
        if (limit := _from_environment("STRIDEWAY_CACHE_BYTES")) is not None:
            self._cache_bytes = _checked_bytes(limit, "STRIDEWAY_CACHE_BYTES")
        self._apply()

    def _apply(self) -> None:
        _core.configure(
            self._cpu_align, min(self._threads, _MOST_THREADS), min(self.cache_bytes, sys.maxsize)
        )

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

    @property
    def cache_bytes(self) -> int:
        """The most memory of dropped results that is kept for the next copies, in bytes.

        What goes unused for a second is given back anyway. Set 0 to keep none, or None for the
        default: 1 GiB, or a sixteenth of the machine's or container's memory if that is less.

        >>> sw.config.cache_bytes = 256 << 20
        >>> sw.config.cache_bytes
        268435456
        >>> sw.config.cache_bytes = None
        """
        return getattr(self, "_cache_bytes", _DEFAULT_CACHE_BYTES)

    @cache_bytes.setter
    def cache_bytes(self, value: int | None) -> None:
        self._cache_bytes = (
            _DEFAULT_CACHE_BYTES if value is None else _checked_bytes(value, "config.cache_bytes")
        )
        self._apply()

    def __repr__(self) -> str:
        cache = (
            "" if self.cache_bytes == _DEFAULT_CACHE_BYTES else f", cache_bytes={self.cache_bytes}"
        )
        return f"strideway.config(cpu_align={self.cpu_align}, threads={self.threads}{cache})"


config = Config()
