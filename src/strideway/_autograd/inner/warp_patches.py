"""Shows the run of a wrapped function what Warp does without telling a tape.

Outside such a run, and in every other thread, a patch only calls what it replaces. Those that a
tape needs stay in place, since Python runs a class's code slowly for a while after each change.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

import warp as wp

Events = dict[str, list[tuple[Any, str]]]

_LASTING: Events = {
    "on_replay": [(wp, "capture_launch"), (wp.Launch, "launch")],
    "on_new_grad": [(wp.array, "_alloc_grad")] * hasattr(wp.array, "_alloc_grad"),
    "on_fill": [(wp.array, "zero_"), (wp.array, "fill_")],
    "on_import": [(wp.array, "_init_from_data")] * hasattr(wp.array, "_init_from_data"),
    "on_export": [
        (wp.array, name)
        for name in ("__array_interface__", "__cuda_array_interface__", "__dlpack__")
    ],
    "on_new_tree": [(wp.Mesh, "__init__"), (wp.Bvh, "__init__"), (wp.HashGrid, "__init__")],
    "on_rebuild": [(wp.Mesh, "refit"), (wp.Bvh, "refit"), (wp.HashGrid, "build")],
}


class _Current(threading.local):
    watcher: Any = None
    adjoints: Any = None


current = _Current()
_watches: list[None] = []  # of all threads, which is quicker to ask than `current`


@contextmanager
def watched(watcher: object, adjoints: object = None, more: Events | None = None) -> Iterator[None]:
    """The watcher's method for an event gets the standard function, and then its arguments."""
    _patch_for_good()
    before = current.watcher, current.adjoints
    originals = list(_patch(more)) if more else ()
    _watches.append(None)
    try:
        current.watcher, current.adjoints = watcher, adjoints
        yield
    finally:
        current.watcher, current.adjoints = before
        _watches.pop()
        for owner, name, original in originals:
            setattr(owner, name, original)


def _grad(array: Any) -> Any:
    if _watches and (adjoints := current.adjoints) and id(array) not in adjoints.by_array:
        adjoints.meet(array)
    return array._grad


def _patched(standard: Any, event: str) -> Callable[..., Any]:
    @wraps(standard)
    def patched(*args: Any, **kwargs: Any) -> Any:
        if _watches and (handler := getattr(current.watcher, event, None)):
            return handler(standard, *args, **kwargs)
        return standard(*args, **kwargs)

    return patched


def _patch(events: Events) -> Iterator[tuple[Any, str, Any]]:
    for event, places in events.items():
        for owner, name in places:
            if isinstance(old := getattr(owner, name), property):
                setattr(owner, name, old.getter(_patched(old.fget, event)))
            else:
                setattr(owner, name, _patched(old, event))
            yield owner, name, old


@cache
def _patch_for_good() -> None:
    wp.array.grad = wp.array.grad.getter(_grad)
    list(_patch(_LASTING))
