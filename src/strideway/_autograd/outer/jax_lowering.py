"""Turns an op into a callback of a compiled JAX program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax._src import core, effects
from jax.experimental import io_callback
from jax.interpreters import mlir

from .. import clones
from ..calls import Op
from ..graphs import Graph
from ..jax_thread_pool import occupying
from ..specs import spec_of
from ..steps import Derivative, Record, last_derivative
from ..views import on_host
from . import xla_buffers
from .jax_programs import Program, WrappedCall

try:
    from jax.experimental.buffer_callback import buffer_callback
except ImportError:  # as in 0.5
    buffer_callback = None


class OrderedWrappedCall(effects.Effect):  # type: ignore[misc]
    """For a call that may have state, since XLA runs independent calls in any order."""


for _kind in (WrappedCall, OrderedWrappedCall):
    for _place in (
        "lowerable",
        "control_flow_allowed",
        "custom_derivatives_allowed",
        "remat_allowed",
    ):
        getattr(effects, f"{_place}_effects").add_type(_kind)
effects.ordered_effects.add_type(OrderedWrappedCall)
effects.shardable_ordered_effects.add_type(OrderedWrappedCall)
_UNORDERED, _ORDERED = WrappedCall(), OrderedWrappedCall()


def effects_of(op: Op) -> set[Any]:
    step, around = last_derivative(op.steps)
    if step is None:
        return {_ORDERED if op.call.may_have_state else _UNORDERED}
    return {_UNORDERED} if any(isinstance(each, Record) for each in around) else set()


def is_default_gpu() -> bool:
    return buffer_callback is not None and jax.default_backend() == "gpu"


def lends_buffers(op: Op, module: Any) -> bool:
    """`buffer_callback` lends XLA's own memory. `io_callback` copies it to the host and back,
    which is right on any device, and runs once for an array that is spread over several."""
    platforms = [("cpu",), ("cuda",)] if op.call.inner.runs_on_gpu else [("cpu",)]
    is_on_one = getattr(module.axis_context, "num_devices", None) == 1
    return buffer_callback is not None and is_on_one and tuple(module.platforms) in platforms


def lower(context: Any, *operands: Any, op: Op) -> Any:
    op.call.inner.check(op.steps)
    place = mlir.ir.InsertionPoint.current.block.owner  # a loop's body, a branch, or a function
    is_in_main = "sym_name" in place.attributes and place.attributes["sym_name"].value == "main"
    program = Program.holding(op, context.module_context, is_made_once=is_in_main)
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in context.avals_out]
    token = context.tokens_in.get(_ORDERED) if _ORDERED in effects_of(op) else None
    if len(op.steps) == 1 and isinstance(step := op.steps[0], Derivative) and step.record:
        # The graph has the function's inputs, which may be all of a model's weights.
        op = Op(op.call, op.steps, [spec_of(x) for x in context.avals_in[: step.arity]])
        context = context.replace(avals_in=context.avals_in[step.arity :])
        operands = operands[step.arity :]
    route = _with_buffers if lends_buffers(op, context.module_context) else _through_host
    results, token = route(context, operands, token, program, op, shapes)
    if token is not None:
        context.set_tokens_out(mlir.TokenSet({_ORDERED: token}))
    return results


def _lowered(function: Callable[..., Any], context: Any, *operands: Any) -> Any:
    return mlir.lower_fun(function, multiple_results=True)(context, *operands)


def _with_buffers(
    context: Any, operands: Any, token: Any, program: Program, op: Op, shapes: list[Any]
) -> Any:
    first = 0 if token is None else 1  # XLA's token is one more input and output

    def callback(xla: Any, outputs: Sequence[Any], *inputs: Any) -> None:
        program.call_back(op, partial(xla_buffers.run, op, xla, inputs[first:], outputs[first:]))

    if token is None:
        function = buffer_callback(callback, shapes, has_side_effect=True)
        return _lowered(function, context.replace(), *operands), None

    def with_token(*inputs: Any) -> Any:
        function = buffer_callback(callback, [np.bool_(), *shapes], has_side_effect=True)
        (call,) = jax.make_jaxpr(function)(*inputs).eqns
        outputs = (core.abstract_token, *call.params["result_avals"][1:])
        return call.primitive.bind(*inputs, **call.params | {"result_avals": outputs})

    avals_in, avals_out = ([core.abstract_token, *x] for x in (context.avals_in, context.avals_out))
    inside = context.replace(avals_in=avals_in, avals_out=avals_out)
    token, *results = _lowered(with_token, inside, token, *operands)
    return results, token


@cache
def _ordered_io() -> Any:
    (effect,) = jax.make_jaxpr(lambda: io_callback(lambda: None, None, ordered=True))().effects
    return effect


def _through_host(
    context: Any, operands: Any, token: Any, program: Program, op: Op, shapes: list[Any]
) -> Any:
    def run(inputs: Sequence[Any], kept: list[Graph]) -> list[Any]:
        results = op.run_in_callback([np.asarray(x) for x in inputs], kept)
        pairs = zip(results, shapes, strict=True)
        arrays = [on_host(x, like.dtype, copy=True).reshape(like.shape) for x, like in pairs]
        clones.record(clones.CALLBACK, sum(x.nbytes for x in arrays))
        return arrays

    def callback(*inputs: Any) -> list[Any]:
        call = partial(program.call_back, op, partial(run, inputs))
        return call() if buffer_callback else occupying(call)

    function = partial(io_callback, callback, shapes, ordered=token is not None)
    inside = context.replace(
        tokens_in=mlir.TokenSet({} if token is None else {_ordered_io(): token})
    )
    results = _lowered(function, inside, *operands)
    return results, None if token is None else inside.tokens_out.get(_ordered_io())
