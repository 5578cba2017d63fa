"""NVIDIA Warp.

The forward pass only runs the function. The backward pass runs it again under a tape: a tape kept
from the forward pass would read whatever a later call had left in the function's buffers.
"""

from __future__ import annotations

import inspect
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import warp as wp

from ..._convert.options import find_dtype
from ..._core import convert, view
from ..._errors import refusal
from ..._process.forks import fork_safe_lock
from ..._process.signals import tolerating
from .. import clones
from ..calls import Call, Op
from ..errors import WroteToInput, not_repeatable, unsupported
from ..host import on_host
from ..specs import spec_of
from ..steps import Derivative, Steps, derivatives
from ..structure import Path, tensor_paths
from ..tolerance import differs
from .aliasing import unaliased
from .looping import Looping
from .warp_adjoints import Adjoints, check_patch
from .warp_dry_run import launches_skipped
from .warp_tape import Tape, add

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


def _checksum(array: Any) -> int:
    return zlib.crc32(on_host(array).reshape(-1).view("uint8"))


class Warp(Looping):
    title = "Warp"
    tensor_types = (wp.array,)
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

    def run_row(self, op: Op, sources: Sequence[Any], *, in_callback: bool) -> list[Any]:
        with _LOCK:
            if not op.steps:
                return self._forward(op.call, sources)
            (step,) = derivatives(op.steps)
            return self._backward(op.call, step, sources)

    def dry_run(self, call: Call, dummies: list[Any]) -> list[Any]:
        with _LOCK, launches_skipped(self.name):
            return super().dry_run(call, dummies)

    def _dtypes(self, call: Call, sources: Sequence[Any]) -> list[Any]:
        """An annotation may fold axes into vectors or change the width, but not the kind."""
        if not self._declared:
            return [None] * len(sources)
        dtypes = [self._declared.get(path) for path in tensor_paths(call.arguments)]
        for dtype, x in zip(dtypes, sources, strict=True):
            if dtype and find_dtype(dtype).scalar.family != find_dtype(x.dtype).scalar.family:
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

    def _backward(self, call: Call, step: Derivative, sources: Sequence[Any]) -> list[Any]:
        check_patch()
        primals, seeds, first = step.split(sources)
        # Copies, so that two arguments over the same memory have gradients of their own.
        inputs = [
            wp.clone(convert(x, "warp", dtype=dtype, writable=False), requires_grad=i in step.wrt)
            for i, (x, dtype) in enumerate(zip(primals, self._dtypes(call, primals), strict=True))
        ]
        for x in inputs:
            clones.record(clones.INPUT, x.size * wp.types.type_size_in_bytes(x.dtype))
        with _on_device_of(inputs), Adjoints(inputs) as adjoints:
            with self._unwritten(inputs), Tape() as tape:
                results = call.invoke(inputs)
            results = [results[index] for index in step.of]
            for new, old in zip(results, first, strict=False):
                self._check_repeated(new, old)
            tape.warn_of_overwrites(self.name)
            for result, seed in zip(results, seeds, strict=True):
                if _repeats_elements(result):
                    message = f"{self.name} returned an array that is broadcast by its strides"
                    raise unsupported(message, "fill a new array from it, by a kernel")
                add(result.grad or result, seed)  # results may share memory
            tape.backward()
            reached = tape.reached(inputs, adjoints.memory_of) - {None}
            if any(adjoints.memory_of(x) not in reached and on_host(x).any() for x in results):
                raise unsupported(
                    f"a result of {self.name} was made by nothing on Warp's tape, so it has no "
                    "gradient: the tape sees kernels and wp.copy, but not NumPy or wp.utils",
                    "compute it in a kernel, or detach it after the call if it is a constant",
                )
        return [inputs[i].grad if inputs[i].size else inputs[i] for i in step.wrt]

    @contextmanager
    def _unwritten(self, arrays: list[Any]) -> Iterator[None]:
        before = [_checksum(x) for x in arrays]
        yield
        if before != [_checksum(x) for x in arrays]:
            raise WroteToInput(
                f"{self.name} wrote to an input in place, which makes gradients wrong."
                "\n  fix: write to a new array, such as wp.zeros_like(x), and return that"
            )

    def _check_repeated(self, result: Any, first: Any) -> None:
        old = on_host(first)
        new = on_host(result)
        if new.size != old.size:
            raise not_repeatable(self.name)
        wide = old.dtype if old.itemsize > 2 else "float32"
        pair = new.reshape(old.shape).astype(wide, copy=False), old.astype(wide, copy=False)
        with np.errstate(invalid="ignore", over="ignore"):
            if old.size and differs(np, *pair, view(old).dtype, same_kernels=result.device.is_cpu):
                raise not_repeatable(self.name)


def _repeats_elements(array: Any) -> bool:
    return any(n > 1 and not step for n, step in zip(array.shape, array.strides, strict=True))


def _on_device_of(arrays: list[Any]) -> Any:
    """Launches and allocations that name no device go where the inputs are."""
    return wp.ScopedDevice(arrays[0].device if arrays else "cpu")


def _owns_memory(array: Any) -> bool:
    return array.deleter is not None and getattr(array, "_ref", array) is None


INNER = Warp
