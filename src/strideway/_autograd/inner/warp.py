"""NVIDIA Warp. A forward pass that will be differentiated runs under a tape, which is kept."""

from __future__ import annotations

import inspect
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

import warp as wp

from ..._convert.options import find_dtype
from ..._core import convert
from ..._errors import refusal
from ..._process.forks import fork_safe_lock
from ..._process.signals import tolerating
from .. import graphs
from ..calls import Call, Op
from ..errors import WroteToInput, unsupported
from ..graphs import Graph
from ..specs import spec_of
from ..steps import Derivative, Record, Steps, derivatives
from ..templates import Path, tensor_paths
from ..views import on_host
from .aliasing import unaliased
from .looping import Looping
from .warp_dry_run import launches_skipped
from .warp_graph import WarpGraph
from .warp_tape import add

# Warp has one tape and one current device for all threads.
_LOCK = fork_safe_lock()


def _declared_dtypes(fn: Callable[..., Any]) -> dict[Path, Any]:
    """From annotations such as `wp.array(dtype=wp.vec3)`, by the argument's possible paths."""
    try:
        signature = inspect.signature(fn)
    except ValueError:  # a built-in that has none
        return {}
    with tolerating(Exception):  # a postponed annotation is any expression
        signature = inspect.signature(fn, eval_str=True)
    declared: dict[Path, Any] = {}
    for place, parameter in enumerate(signature.parameters.values()):
        dtype = getattr(parameter.annotation, "dtype", None)
        if isinstance(dtype, type) and dtype is not Any:
            native = {float: wp.float32, int: wp.int32}.get(dtype, dtype)
            declared[1, parameter.name] = native
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                declared[0, place] = native
    return declared


@lru_cache(maxsize=256, typed=True)
def _family(dtype: Any) -> Any:
    return find_dtype(dtype).scalar.family


def _checksum(array: Any) -> int:
    return zlib.crc32(on_host(array).reshape(-1).view("uint8"))


class Warp(Looping):
    framework, title = "warp", "Warp"
    tensor_types = (wp.array,)
    keeps_graphs = True
    lacks_scalars = True

    def __init__(self, fn: Callable[..., Any], outer: str, out_like: Any) -> None:
        super().__init__(fn, outer, out_like)
        self._declared = _declared_dtypes(fn)

    def check(self, steps: Steps) -> None:
        taken = derivatives(steps)
        if len(taken) > 1:
            message = f"{self.name} is written in Warp, whose tape has no second order gradients"
            raise unsupported(message, "differentiate it once, or write it in PyTorch or JAX")
        if taken and taken[0].is_forward:
            message = f"{self.name} is written in Warp, whose tape has no forward mode"
            raise unsupported(message, "use reverse mode, such as grad, vjp or jacrev")

    def run_row(
        self, op: Op, sources: Sequence[Any], kept: list[Graph], *, in_callback: bool
    ) -> list[Any]:
        with _LOCK:
            match op.steps:
                case [Record() as step]:
                    graph = self._record(op.call, sources)
                    results = [convert(x, "strideway", copy=True) for x in graph.results]
                    return [*results, graph.tokens(step, kept)]
                case [Derivative() as step]:
                    _, seeds, (token,) = step.split(sources)
                    ((serial, _),) = graphs.read(on_host(token))
                    return graphs.find(self.name, serial).backward(step, seeds)  # type: ignore[no-any-return]
            return self._forward(op.call, sources)

    def add(self, total: Any, gradient: Any) -> None:
        with _LOCK:
            add(total, gradient)

    def dry_run(self, call: Call, dummies: list[Any]) -> list[Any]:
        # So its program waits for it. Or a call that holds the lock could wait for its result.
        call.may_have_state = True
        with _LOCK, launches_skipped():
            return super().dry_run(call, dummies)

    def _dtypes(self, call: Call, sources: Sequence[Any]) -> list[Any]:
        """An annotation may fold axes into vectors or change the width, but not the kind."""
        if not self._declared:
            return [None] * len(sources)
        dtypes = [self._declared.get(path) for path in tensor_paths(call.arguments)]
        for dtype, x in zip(dtypes, sources, strict=True):
            if dtype and _family(dtype) != _family(x.dtype):
                message = f"{self.name} takes an array of {dtype.__name__}, but got {spec_of(x)}"
                raise refusal("dtype", message, "cast the argument before the call")
        return dtypes

    def _forward(self, call: Call, sources: Sequence[Any]) -> list[Any]:
        inputs, shared = [], []
        for x, dtype in zip(sources, self._dtypes(call, sources), strict=True):
            # A kernel can write to any array. PyTorch's memory is shared, and watched on the host.
            shares = self.outer == "torch" and getattr(x, "is_cpu", False) and x.is_contiguous()
            inputs.append(convert(x, "warp", dtype=dtype, copy=None if shares else True))
            if shares:
                shared.append(inputs[-1])
        with self._unwritten(shared), _on_device_of(inputs):
            # At once: a result may point into an input without keeping it alive.
            return unaliased(call.invoke(inputs), _owns_memory)

    def _record(self, call: Call, sources: Sequence[Any]) -> WarpGraph:
        _check_patches()
        # Copies, so that two arguments over the same memory have gradients of their own.
        pairs = zip(sources, self._dtypes(call, sources), strict=True)
        inputs = [convert(x, "warp", dtype=dtype, copy=True) for x, dtype in pairs]
        with _on_device_of(inputs):
            graph = WarpGraph(self.name, call.invoke, inputs)
        if graph.has_written_input:
            raise self._wrote_to_input()
        return graph

    @contextmanager
    def _unwritten(self, arrays: list[Any]) -> Iterator[None]:
        before = [_checksum(x) for x in arrays]
        yield
        if before != [_checksum(x) for x in arrays]:
            raise self._wrote_to_input()

    def _wrote_to_input(self) -> WroteToInput:
        return WroteToInput(
            f"{self.name} wrote to an input in place, which makes gradients wrong."
            "\n  fix: write to a new array, such as wp.zeros_like(x), and return that"
        )


@cache
def _check_patches() -> None:
    """Without them a gradient would be lost in silence, so there is no fallback."""
    graph = WarpGraph("", lambda _: [wp.clone(wp.empty(1, dtype=float, device="cpu"))], [])
    if not graph.launches:
        message = f"Strideway cannot attach gradients to the arrays of Warp {wp.__version__}"
        raise unsupported(message, "upgrade Strideway, or use an earlier version of Warp")


def _on_device_of(arrays: list[Any]) -> Any:
    """Launches and allocations that name no device go where the inputs are."""
    return wp.ScopedDevice(arrays[0].device if arrays else "cpu")


def _owns_memory(array: Any) -> bool:
    return array.deleter is not None and getattr(array, "_ref", array) is None


INNER = Warp
