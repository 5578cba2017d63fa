"""Runs a Warp function for the shapes of its results, without its kernels.

A kernel could crash on made-up indices, and has no say in the shapes of arrays. But native code,
such as that which builds a `wp.Mesh`, may then read what the kernel would have written. So new
arrays start as zeros, and whatever a skipped kernel writes holds zeros until the run is over.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from inspect import signature
from typing import Any

import warp as wp

from ..._process.signals import reraise_interrupt
from ..errors import GIVE_OUT_LIKE, unsupported
from .warp_accesses import accesses, arrays_named

_LAUNCH = signature(wp.launch)  # launch_tiled passes its arguments on to it


class _DryRun(ExitStack):
    """Patches Warp for this thread, and undoes the patches and its own writes when it ends."""

    def __init__(self) -> None:
        super().__init__()
        self._thread = threading.get_ident()
        self._zeroed: dict[int, Any] = {}  # by identity, which the values keep from being reused
        self.allocations = 0

    def patch(self) -> None:
        for name in ("launch", "launch_tiled"):
            self._replace(wp, name, partial(self._launch, getattr(wp, name)))
        construct = wp.array.__init__

        def construct_zeroed(array: Any, data: Any = None, *args: Any, **kwargs: Any) -> None:
            construct(array, data, *args, **kwargs)
            is_new = data is None and not args[3:] and kwargs.get("ptr") is None
            if is_new and array.ptr and threading.get_ident() == self._thread:
                array.zero_()
                self.allocations += 1

        self._replace(wp.array, "__init__", construct_zeroed)
        for cls, option in ((wp.Mesh, "bvh_constructor"), (wp.Bvh, "constructor")):
            self._replace(cls, "__init__", self._split_by_median(cls.__init__, option))

    def _split_by_median(self, construct: Callable[..., None], option: str) -> Callable[..., None]:
        """Warp 1.6's usual way to build a tree crashes on triangles that all lie at one point."""

        def construct_safely(*args: Any, **kwargs: Any) -> None:
            bound = signature(construct).bind(*args, **kwargs)
            if threading.get_ident() == self._thread and option in bound.signature.parameters:
                bound.arguments[option] = "median"
            construct(*bound.args, **bound.kwargs)

        return construct_safely

    def _replace(self, owner: Any, name: str, value: Any) -> None:
        self.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def _launch(self, launch: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != self._thread or kwargs.get("record_cmd"):
            return launch(*args, **kwargs)
        given = _LAUNCH.bind_partial(*args, **kwargs).arguments
        parameters, _, _, may_write = accesses(given["kernel"].func)
        values = [*given.get("inputs", ()), *given.get("outputs", ())]
        for _, array in arrays_named(may_write, dict(zip(parameters, values, strict=False))):
            if id(array) not in self._zeroed:  # it may be a buffer from before the run
                self._zeroed[id(array)] = array
                self.callback(wp.copy, array, wp.clone(array, requires_grad=False))
                array.zero_()
        return None


@cache
def _patches_work() -> bool:
    try:
        with _DryRun() as run:
            run.patch()
            array = wp.empty(2, dtype=wp.int32, device="cpu")
            wp.empty_like(array)
            array[1:].reshape((1, 1))  # views, which must not be zeroed
        return run.allocations == 2 and {"kernel", "inputs", "outputs"} <= {*_LAUNCH.parameters}
    except Exception as error:  # a patched attribute can change in any way
        reraise_interrupt(error)
        return False


@contextmanager
def launches_skipped(name: str) -> Iterator[None]:
    if not _patches_work():
        message = f"Strideway cannot run {name} without its kernels on Warp {wp.__version__}"
        raise unsupported(message, GIVE_OUT_LIKE)
    with _DryRun() as run:
        run.patch()
        yield
