"""A function with no fixed `outer`: each call follows the framework of its tensor arguments."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from ..._convert import registry
from ..._core import convert
from ..._errors import refusal
from ..._tree import flatten
from ..arguments import DIFFERENTIATING, begin, is_numeric_array
from ..calls import Inner
from . import plain

_SOURCE_ONLY = "array"  # such as an HDF5 dataset or a pandas column, which count as NumPy's


@lru_cache(maxsize=1024)
def _framework_of(cls: type) -> str | None:
    """None unless `cls` is a tensor of a framework that results can be given in."""
    if issubclass(cls, np.generic):  # a number
        return None
    # Neither a tracer nor a random key can be read, and so the adapter may not claim them.
    jax = sys.modules.get("jax")
    if jax and issubclass(cls, (jax.Array, jax.core.Tracer)):
        return "jax"
    adapter = registry.adapter_of(cls)
    return adapter.name if adapter and adapter.is_target else None


registry.on_change.append(_framework_of.cache_clear)


def _frameworks_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> set[Any]:
    found: set[Any] = set(map(_framework_of, map(type, args)))
    if not kwargs and None not in found:
        return found
    for x in flatten((args, kwargs))[0]:
        if framework := _framework_of(type(x)):  # type: ignore[arg-type]
            found.add(framework)
        elif is_numeric_array(x):
            found.add(_SOURCE_ONLY)
    return found - {None}


class _Dispatcher:
    def __init__(self, make_inner: Callable[[str], Inner], inside: str) -> None:
        self._make_inner, self._inside = make_inner, inside
        self._bridges: dict[str, Callable[..., Any]] = {}
        self._own = make_inner(inside)
        # Now, since torch.compile cannot make one while it traces.
        self.for_torch = make_inner("torch")

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        found = _frameworks_in(args, kwargs)
        if found <= {self._inside}:
            return self._own.fn(*args, **kwargs)
        outer, *others = sorted(found - {"numpy", _SOURCE_ONLY}) or ["numpy"]
        if others:
            message = (
                f"{self._own.name} got tensors of {' and '.join([outer, *others])}, so there is "
                "no one framework to give its results in"
            )
            fix = "convert the arguments to one framework, or name the caller by outer= in sw.wrap"
            raise refusal("option", message, fix)
        if outer == self._inside:  # with other arrays beside
            call, arrays = begin(self._own, (), args, kwargs)
            return call.bind([convert(x, outer) for x in arrays])()
        return (self._bridges.get(outer) or self._new_bridge(outer))(*args, **kwargs)

    def _new_bridge(self, outer: str) -> Callable[..., Any]:
        module = import_module(f".{outer}", __package__) if outer in DIFFERENTIATING else plain
        inner = self.for_torch if outer == "torch" else self._make_inner(outer)
        return self._bridges.setdefault(outer, module.bridge(inner))


def bridge(make_inner: Callable[[str], Inner], inside: str) -> Callable[..., Any]:
    dispatch = _Dispatcher(make_inner, inside)
    key = dispatch.for_torch.key
    native = dispatch.for_torch.fn if inside == "torch" else None

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" in sys.modules:
            import torch

            if torch.compiler.is_dynamo_compiling():
                from .torch_dynamo import dispatch_in_graph

                return dispatch_in_graph(key, native, dispatch, args, kwargs)
        return dispatch(args, kwargs)

    # torch.compile counts recompilations by code object, and gives up after a few.
    wrapped.__code__ = wrapped.__code__.replace()
    return wrapped
