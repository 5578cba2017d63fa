"""Runs an op from inside a compiled JAX program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import jax
import numpy as np

from .. import clones, jax_thread_pool
from ..calls import Op
from ..host import on_host

try:
    from jax.experimental.buffer_callback import buffer_callback
except ImportError:  # as in 0.5
    buffer_callback = None


def _results(op: Op, inputs: Sequence[Any]) -> list[Any]:
    return op.call.inner.run(op, [np.asarray(x) for x in inputs], in_callback=True)


def _fill_buffers(op: Op, _: Any, outputs: Sequence[Any], *inputs: Any) -> None:
    for buffer, result in zip(outputs, _results(op, inputs), strict=True):
        output = np.asarray(buffer)
        values = on_host(result, output.dtype)
        output[...] = values.reshape(output.shape)
        clones.record(clones.CALLBACK, output.nbytes)


def _return_arrays(op: Op, shapes: Sequence[Any], *inputs: Any) -> list[Any]:
    with jax_thread_pool.occupied() if buffer_callback is None else nullcontext():
        results = _results(op, inputs)
    return [
        on_host(result, like.dtype, copy=True).reshape(like.shape)
        for like, result in zip(shapes, results, strict=True)
    ]


def _is_on_one_cpu(module: Any) -> bool:
    devices = getattr(getattr(module, "axis_context", None), "num_devices", None)
    return devices == 1 and tuple(getattr(module, "platforms", ())) == ("cpu",)


def callback_for(op: Op, avals: Sequence[Any], module: Any) -> Callable[..., Any]:
    """`buffer_callback` lends XLA's own memory. `pure_callback` copies it to the host and back,
    which is right on any device, and runs once for an array that is spread over several."""
    shapes = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
    if buffer_callback is not None and _is_on_one_cpu(module):
        # Were it pure, XLA would lift a random function out of a loop.
        fill = partial(_fill_buffers, op)
        callback: Callable[..., Any] = buffer_callback(fill, shapes, has_side_effect=True)
        return callback
    return partial(jax.pure_callback, partial(_return_arrays, op, shapes), shapes)


def kept_alive(op: Op, callback: Callable[..., Any], avals: Sequence[Any]) -> Callable[..., Any]:
    """XLA drops a callback whose results nothing reads, and never a debugging one."""

    def run(*inputs: Any) -> Any:
        if not any(aval.size for aval in avals):
            jax.debug.callback(partial(_return_arrays, op, avals), *inputs)
            return [jax.numpy.zeros(aval.shape, aval.dtype) for aval in avals]
        results = callback(*inputs)
        jax.debug.callback(lambda *_: None, *[x.ravel()[:1] for x in results])
        return results

    return run
