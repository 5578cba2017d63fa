"""An autograd function whose derivatives are that function again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import ref

import torch

from ..._errors import refusal
from .. import clones
from ..arguments import begin
from ..calls import Inner, Op
from ..errors import NeedsLoop
from ..steps import Batch, Derivative, Record, derivatives, replaced
from ..torch_tensors import clone, dense, stack
from .torch_modes import is_being_traced, is_in_torch_func, is_ordinary, untraced
from .torch_values import run


def apply(op: Op, tensors: Sequence[Any]) -> Any:
    """The op's results, with their place in whatever graphs are being built."""
    is_plain = is_ordinary(tensors)
    if is_plain and not torch.is_grad_enabled():
        return run(op, tensors)
    function = _Plain if is_plain else _Transformable
    if op.call.inner.keeps_graphs and not op.steps and torch.is_grad_enabled():
        # Inside torch.func a tensor does not say whether a level further out wants its gradient.
        wrt = tuple([i for i, x in enumerate(tensors) if x.requires_grad or is_in_torch_func()])
        if wrt:
            return function.apply(op.then(Record(wrt)), *tensors)[:-1]
    return function.apply(op, *tensors)


def _save(ctx: Any, op: Op, inputs: Sequence[Any], results: Sequence[Any]) -> Sequence[Any]:
    ctx.op, ctx.arity, ctx.record = op, len(inputs), None
    ctx.set_materialize_grads(False)
    call = op.call
    if any(ctx.needs_input_grad) and not derivatives(op.steps):
        if not call.traced:
            call.warn_of_floats()
        if op.steps and isinstance(op.steps[-1], Record):
            ctx.op, ctx.record, inputs = Op(call), op.steps[-1], [*inputs, results[-1]]
        elif call.inner.traces and (not call.traced or is_being_traced(inputs)):
            # It will run again, and a compiled graph has only the latest weights. These are
            # copies, since the caller may write to its own.
            inputs = [*inputs, *[clone(x.detach(), clones.SAVED) for x in results]]
    ctx.save_for_backward(*inputs)
    return inputs


def _differentiate(ctx: Any, is_forward: bool, wrt: Any, of: Any, seeds: Sequence[Any]) -> Any:
    saved, arity = ctx.saved_tensors, ctx.arity  # raises if one has changed
    rest = saved[arity:]
    if rest and not ctx.record:
        rest = [rest[index] for index in of]
    op = ctx.op.then(Derivative(is_forward, arity, wrt, of, ctx.record))
    inputs = (*saved[:arity], *seeds, *rest)
    # What torch.func saved stays wrapped after its transform has ended.
    return _Transformable.apply(op, *inputs) if ctx.may_be_wrapped else apply(op, inputs)


def _backward(ctx: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
    wrt = tuple([index for index, needed in enumerate(ctx.needs_input_grad[1:]) if needed])
    of = tuple([index for index, x in enumerate(cotangents) if x is not None])
    gradients = [None] * ctx.arity
    if of:
        seeds = [dense(cotangents[index]) for index in of]
        gradients = replaced(gradients, wrt, _differentiate(ctx, False, wrt, of, seeds))
    return None, *gradients


def _watch_versions(op: Op, tensors: Sequence[Any]) -> None:
    """`torch.func.vjp` saves wrappers, which miss a write to the tensors inside them."""
    if not derivatives(op.steps):
        bases = [x if x._base is None else x._base for x in tensors if not x.is_inference()]
        op.call.versions += [(ref(x), x._version) for x in bases]
        return
    for tensor, version in op.call.versions:
        if (x := tensor()) is not None and x._version != version:
            message = f"an input of {op.call.inner.name} was modified by an inplace operation"
            raise refusal("not-repeatable", f"{message} since the call", "pass it a clone")


class _Plain(torch.autograd.Function):  # type: ignore[misc]
    """For reverse mode alone. A function with `setup_context` takes much longer to call."""

    @staticmethod
    def forward(ctx: Any, op: Op, *tensors: Any) -> tuple[Any, ...]:
        results = run(op, tensors)
        _save(ctx, op, tensors, results)
        ctx.may_be_wrapped = False
        return results

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        return untraced(_backward)(ctx, cotangents)


class _Transformable(_Plain):
    """For forward mode, `torch.func` and the compiler too."""

    @staticmethod
    def forward(op: Op, *tensors: Any) -> tuple[Any, ...]:  # type: ignore[override]
        if is_being_traced(tensors):
            from .torch_operator import stage

            return stage(op, tensors)
        _watch_versions(op, tensors)
        return run(op, tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        ctx.save_for_forward(*_save(ctx, inputs[0], inputs[1:], output))
        ctx.may_be_wrapped = True
        ctx.inexact = [x.is_floating_point() or x.is_complex() for x in output]

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        wrt = tuple([index for index, x in enumerate(tangents) if x is not None])
        of = tuple([index for index, inexact in enumerate(ctx.inexact) if inexact])
        results = [None] * len(ctx.inexact)
        if wrt and of:
            seeds = [tangents[index] for index in wrt]
            results = replaced(results, of, _differentiate(ctx, True, wrt, of, seeds))
        return tuple(results)

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], op: Op, *tensors: Any) -> tuple[Any, int]:
        step = Batch(tuple([axis is not None for axis in axes[1:]]), info.batch_size)
        pairs = zip(tensors, axes[1:], strict=True)
        moved = [x if axis is None else x.movedim(axis, 0) for x, axis in pairs]
        if op.call.inner.vectorises:
            try:
                return apply(op.then(step), moved), 0
            except NeedsLoop:
                if any(isinstance(each, Batch) for each in op.steps):
                    raise  # the innermost map loops
        if not step.size:  # only a run can tell the results' shapes
            pairs = zip(moved, step.mapped, strict=True)
            row = [x.sum(0, dtype=x.dtype) if mapped else x for x, mapped in pairs]
            return tuple([x[None][:0] for x in apply(op, row)]), 0
        rows = [apply(op, step.row(moved, index)) for index in range(step.size)]
        if op.steps and isinstance(op.steps[-1], Record):
            op.call.tokens += [row[-1] for row in rows]  # PyTorch saves only a stack of them
        return tuple(stack(rows)), 0


def call_eagerly(inner: Inner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    call, tensors = begin(inner, torch.Tensor, args, kwargs)
    return call.rebuild(apply(Op(call), tensors))
