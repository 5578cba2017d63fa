"""Stands for an op in a graph that PyTorch traces, where tensors have no values."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from typing import Any

import torch

from .. import clones
from ..arguments import refresh_model
from ..calls import Op
from ..errors import NeedsLoop, not_repeatable
from ..specs import Spec, spec_of
from ..steps import Batch, Derivative, Record, derivatives
from ..torch_tensors import record, tensors_differ
from .torch_values import run

# A graph can name an op only by a plain value, and never says when it has done with it.
_OPS: dict[str, tuple[Op, list[Spec]]] = {}


def _run(name: str, tensors: list[Any]) -> list[Any]:
    op, specs = _OPS[name]
    results = _run_as_it_is_now(op, tensors) if op.call.inner.traces else run(op, tensors)
    return [_as_promised(x, spec) for x, spec in zip(results, specs, strict=True)]


def _run_as_it_is_now(op: Op, tensors: list[Any]) -> Any:
    """A forward pass takes the model's present weights, and a backward pass must have the same."""
    call = op.call
    if not derivatives(op.steps):
        before = call.traced, *call.native, *call.captured
        if call.inner.model is not None:
            refresh_model(call)
        call.traced = None
        results = run(op, tensors)
        after = call.traced, *call.native, *call.captured
        call.has_changed |= [*map(id, before)] != [*map(id, after)]
        return results
    if call.has_changed and isinstance(step := op.steps[-1], Derivative):
        primals, _, first = step.split(tensors)
        again = run(Op(call, op.steps[:-1]), primals) if first else ()
        for index, old in zip(step.of, first, strict=False):
            if tensors_differ(again[index], old, same_kernels=True):
                raise not_repeatable(call.inner.name)
    return run(op, tensors)


def _as_promised(x: Any, spec: Spec) -> Any:
    """The compiler relies on the dtypes and strides that it was told."""
    fitted = x.to(getattr(torch, spec.dtype)).contiguous()
    if fitted is not x:
        record(clones.RESULT, fitted)
    return fitted


def _without_values(name: str, tensors: list[Any]) -> list[Any]:
    op, specs = _OPS[name]
    results = [tensors[0].new_empty(shape, dtype=getattr(torch, dtype)) for shape, dtype in specs]
    if op.steps and isinstance(op.steps[-1], Record):
        results[-1] = results[-1].cpu()
    return results


_operator = torch.library.custom_op(
    "strideway::run", _run, mutates_args=(), schema="(str name, Tensor[] tensors) -> Tensor[]"
)
_operator.register_fake(_without_values)


def stage(op: Op, tensors: Sequence[Any]) -> tuple[Any, ...]:
    # Asking for each size as a number makes the compiler specialise on it, as JAX will.
    inputs = [Spec(tuple([int(n) for n in x.shape]), spec_of(x).dtype) for x in tensors]
    specs = op.specs(inputs)
    if not op.call.traced and any(isinstance(step, Batch) for step in op.steps):
        raise NeedsLoop
    name = f"{op!r}:{uuid.uuid4().hex}"
    _OPS[name] = op, specs
    return tuple(_operator(name, list(tensors)))
