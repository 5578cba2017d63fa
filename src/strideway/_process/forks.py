"""Keeps a forked child from waiting for a lock that another thread of its parent held.

Only the forking thread lives on in the child, so such a lock would never be released. Python has
one for each module that is being imported, and Strideway imports much at first use.
"""

from __future__ import annotations

import os
import sys
import time
from _thread import RLock, get_ident
from types import FrameType
from typing import Any

PATIENCE_SECONDS = 5.0  # with an import that does not move, since it may be waiting for the fork
_PAUSE_SECONDS = 0.002
_IMPORTER = ("importlib._bootstrap", "_frozen_importlib")


def fork_safe_lock() -> RLock:
    """A reentrant lock that a forked child finds free. It is never freed, so make few."""
    lock: Any = RLock()

    def renew() -> None:
        if lock.acquire(blocking=False):  # it is free, or is the forking thread's own
            lock.release()
        else:
            lock._at_fork_reinit()

    os.register_at_fork(after_in_child=renew)
    return lock  # type: ignore[no-any-return]


def install() -> None:
    os.register_at_fork(before=_wait_for_imports, after_in_child=_forget_broken_imports)


def _imports_in_progress() -> list[tuple[int, int]]:
    """How far each other thread has come, of those that are importing on Strideway's behalf."""
    frames = sys._current_frames()
    del frames[get_ident()]
    return [(id(frame.f_code), frame.f_lasti) for frame in frames.values() if _is_importing(frame)]


def _is_importing(frame: FrameType | None) -> bool:
    importing = ours = False
    while frame:
        module = str(frame.f_globals.get("__name__"))
        importing |= module in _IMPORTER
        ours |= module.partition(".")[0] == "strideway"
        frame = frame.f_back
    return importing and ours


def _wait_for_imports() -> None:
    """Many packages, NumPy and PyTorch among them, cannot be imported again from half way."""
    if not (progress := _imports_in_progress()):
        return
    # The fork hook of `logging` may have run already, and many imports need the lock that it took.
    logging_lock: Any = getattr(sys.modules.get("logging"), "_lock", None)
    if holds_it := isinstance(logging_lock, RLock) and logging_lock._is_owned():  # type: ignore[attr-defined]
        logging_lock.release()
    try:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while progress and time.monotonic() < deadline:
            time.sleep(_PAUSE_SECONDS)
            if progress != (progress := _imports_in_progress()):
                deadline = time.monotonic() + PATIENCE_SECONDS
    finally:
        if holds_it:
            logging_lock.acquire()


def _forget_broken_imports() -> None:
    """One may begin between the wait and the fork. The child treats it as having failed."""
    locks = getattr(sys.modules.get("_frozen_importlib"), "_module_locks", {})
    for name, reference in list(locks.items()):
        lock = reference()
        if getattr(lock, "owner", None) == get_ident():
            continue
        locks.pop(name, None)
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            del sys.modules[name]
