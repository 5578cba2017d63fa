"""Runs a Warp function for the shapes of its results, without its kernels.

A kernel could crash on made-up indices, and has no say in the shapes of arrays. But native code,
such as that which builds a `wp.Mesh`, may then read what the kernel would have written. So new
arrays start as zeros, and whatever a skipped kernel writes holds zeros until the run is over.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from inspect import signature
from typing import Any

import warp as wp

from .warp_accesses import accesses
from .warp_patches import Events, watched

_LAUNCH = signature(wp.launch)  # launch_tiled passes its arguments on to it
_EVENTS: Events = {
    "on_launch": [(wp, "launch"), (wp, "launch_tiled")],
    "on_new_array": [(wp.array, "__init__")],
    "on_copy": [(wp, "copy")],
}


@contextmanager
def launches_skipped() -> Iterator[None]:
    """Afterwards every array that was there before has its values back."""
    with ExitStack() as undo, watched(_DryRun(undo), more=_EVENTS):
        yield


class _DryRun:
    def __init__(self, undo: ExitStack) -> None:
        self._undo = undo
        self._settled: dict[int, Any] = {}  # by identity, which the values keep from being reused

    def on_new_array(
        self, construct: Any, array: Any, data: Any = None, *args: Any, **kw: Any
    ) -> None:
        is_new = not args[3:] and kw.get("ptr") is None and kw.get("copy", True)
        if is_new:
            self._settled[id(array)] = array
        construct(array, data, *args, **kw)
        if is_new and data is None and array.ptr:
            array.zero_()

    def on_fill(self, write: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        array = args[0] if args else kwargs["dest"]
        if id(array) not in self._settled and array.size:
            self._settled[id(array)] = array
            self._undo.callback(array.assign, wp.clone(array, requires_grad=False))
        return write(*args, **kwargs)

    on_copy = on_fill

    def on_launch(self, launch: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("record_cmd"):
            return launch(*args, **kwargs)
        given = _LAUNCH.bind_partial(*args, **kwargs).arguments
        values = [*given.get("inputs", ()), *given.get("outputs", ())]
        for access in accesses(given["kernel"]).found:
            if access.writes and (array := access.array_among(values)) is not None:
                array.zero_()
        return None

    def on_replay(self, *_: Any, **__: Any) -> None:
        pass

    def on_new_tree(self, construct: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """Warp 1.6's usual way to build one crashes on triangles that all lie at one point."""
        bound = signature(construct).bind(*args, **kwargs)
        for option in {"bvh_constructor", "constructor"} & bound.signature.parameters.keys():
            bound.arguments[option] = "median"
        construct(*bound.args, **bound.kwargs)
