"""Makes the frameworks' own allocations aligned."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial

from .. import _frameworks
from .._config import block_alignment, checked_alignment, config
from .imports import when_imported

# What undoes each open block. Not in the block's object, which several threads may enter.
_exits: ContextVar[tuple[Callable[[], None], ...]] = ContextVar("strideway.exits", default=())


def _hook(name: str) -> None:
    _frameworks.load(name).hook_allocator()


def _begin(alignment: int) -> Callable[[], None]:
    from .._frameworks.numpy import align_allocations

    for name, entry in _frameworks.KNOWN.items():
        if entry.hooks_allocator:
            when_imported(entry.packages[0], partial(_hook, name))
    restore_numpy = align_allocations(alignment)
    token = block_alignment.set(alignment)

    def end() -> None:
        block_alignment.reset(token)
        restore_numpy()

    return end


class aligned:
    """Inside it, NumPy and Warp allocate host memory at multiples of `n`, so that JAX shares it.

    `n` is `config.cpu_align` by default. A block covers the thread or task that enters it.

    >>> with sw.aligned():
    ...     x = np.ones(1000, "float32") * 2
    >>> x.ctypes.data % 64
    0
    """

    __module__ = "strideway"
    __slots__ = ("_alignment",)

    def __init__(self, n: int | None = None) -> None:
        self._alignment = None if n is None else checked_alignment(n, "the alignment")

    def __enter__(self) -> None:
        _exits.set((*_exits.get(), _begin(self._alignment or config.cpu_align)))

    def __exit__(self, *_: object) -> None:
        *outer, end = _exits.get()
        _exits.set(tuple(outer))
        end()

    def enable(self) -> None:
        """Turns it on for good: in this thread, and in every `threading.Thread` started later."""
        alignment = self._alignment or config.cpu_align
        if _exits.get():
            raise RuntimeError("call enable() outside any sw.aligned() block, whose end undoes it")
        profiler = threading.getprofile()

        # NumPy keeps its allocator in a context variable, which new threads do not inherit. The
        # profile hook is the one public way to run code in each, and is handed back at once.
        def begin_in_thread(*event: object) -> None:
            if event[1] != "call":  # from 3.14, the thread has yet to enter its own context
                return
            sys.setprofile(profiler)
            if profiler:
                profiler(*event)  # type: ignore[arg-type]
            _begin(alignment)

        _begin(alignment)
        threading.setprofile(begin_in_thread)
