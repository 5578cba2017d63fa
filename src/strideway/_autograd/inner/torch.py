"""PyTorch, inside JAX.

The function runs once for each call, under plain autograd, and every derivative is taken from the
graph of that run. So its random numbers and its changes to modules are those of PyTorch alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch

from ..._core import convert
from ..calls import Call, Inner, Op
from ..graphs import Graph
from ..steps import Batch, last_derivative
from ..views import on_host
from .torch_batches import run_batch
from .torch_derivatives import TorchGraph, derivative
from .torch_state import Usage
from .torch_trial import Trial, watching


@lru_cache(maxsize=1024)
def _zeros_without_memory(shape: tuple[int, ...], dtype: Any, device: Any) -> Any:
    return torch.zeros((), dtype=dtype, device=device).expand(shape)


class Torch(Inner):
    framework, title = "torch", "PyTorch"
    tensor_types = (torch.Tensor,)
    keeps_graphs = True
    vectorises = True

    def __init__(self, fn: Callable[..., Any], outer: str, out_like: Any) -> None:
        super().__init__(fn, outer, out_like)
        self._usages: dict[int, Usage] = {}  # by the number of inputs

    def run(
        self, op: Op, sources: Sequence[Any], kept: list[Graph], *, in_callback: bool = False
    ) -> list[Any]:
        if self.outer != "jax":  # no gradient can be asked for, and no memory is XLA's
            return [x.detach() for x in op.call.invoke([convert(x, "torch") for x in sources])]
        # A callback may run on any thread, so the caller's modes count for nothing.
        if torch.is_grad_enabled() and not torch.is_inference_mode_enabled():
            try:
                results = self._evaluate(op, sources, kept)
            except BaseException:  # Ctrl-C can keep any `with` from turning it on again
                torch.set_grad_enabled(True)
                raise
        else:
            with torch.inference_mode(False), torch.enable_grad():
                results = self._evaluate(op, sources, kept)
        return results if in_callback else [convert(x, "strideway", copy=True) for x in results]

    def dry_run(self, call: Call, dummies: list[Any]) -> list[Any]:
        with torch.inference_mode(False):
            inputs = [convert(x, "torch") for x in dummies]
            trial = Trial(self.fn, inputs, is_dry=True)
            results = watching(trial, partial(Op(call).run_in_callback, inputs, []))
        call.may_have_state |= trial.has_met_state
        return results

    def _evaluate(self, op: Op, sources: Sequence[Any], kept: list[Graph]) -> list[Any]:
        step, around = last_derivative(op.steps)
        # For reading only, and only during this run.
        inputs = list(sources)
        first = step.arity if step and not around else 0  # the graph has the function's inputs
        for index in range(first, len(inputs) - bool(step)):
            if type(inputs[index]) is not torch.Tensor:
                inputs[index] = convert(inputs[index], "torch", writable=False)
        if step:
            inputs[-1] = on_host(inputs[-1])

        # Every input gets an axis for each batch, of size 1 where the rows share it.
        sizes: tuple[int, ...] = ()
        records, leaves = [], []
        for each in reversed(around):
            if isinstance(each, Batch):
                new_axis = (*[slice(None)] * len(sizes), None)
                pairs = zip(inputs, each.mapped, strict=True)
                inputs = [x if mapped else x[new_axis] for x, mapped in pairs]
                sizes += (each.size,)
                continue
            for index in each.wrt:  # each row has a gradient of its own
                x = inputs[index]
                x = x.expand(*sizes, *x.shape[len(sizes) :]) if sizes else x
                if x.requires_grad:  # a view tells this derivative from those around it
                    inputs[index] = x.view_as(x)
                else:
                    leaves.append(leaf := x.requires_grad_())
                    inputs[index] = leaf
            records.append((each, sizes, list(inputs)))

        try:
            if step:
                results = derivative(self.name, step, sizes, inputs, is_nested=bool(records))
            else:
                usage = self._usages.get(len(inputs)) or self._usages.setdefault(
                    len(inputs), Usage()
                )
                invoke = partial(usage.invoke, op.call, is_recorded=bool(records))
                results = run_batch(op.call, invoke, sizes, inputs) if sizes else invoke(inputs)
        finally:
            # The function had copies. The graph needs its leaves, but not their borrowed memory.
            for leaf in leaves:
                leaf.data = _zeros_without_memory(leaf.shape, leaf.dtype, leaf.device)
        outputs = [x.detach() if x.requires_grad else x for x in results]
        for record, shape, varied in reversed(records):
            outputs.append(TorchGraph(shape, varied, results).tokens(record, kept))
        return outputs


INNER = Torch
