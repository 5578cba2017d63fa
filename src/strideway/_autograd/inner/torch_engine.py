"""Runs PyTorch's backward pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import torch

from ..._process.signals import reraise_interrupt
from ..errors import unsupported
from ..torch_tensors import clone

# From results, their cotangents, the tensors to differentiate by, and whether to build a graph.
Engine = Callable[[tuple[Any, ...], tuple[Any, ...], tuple[Any, ...], bool], tuple[Any, ...]]


def _publicly(results: Any, seeds: Any, varied: Any, nested: bool) -> Any:
    # What a closure holds may be part of a graph that is not ours to free.
    return torch.autograd.grad(
        results, varied, seeds, retain_graph=True, create_graph=nested, allow_unused=True
    )


def _directly(results: Any, seeds: Any, varied: Any, nested: bool) -> Any:
    """The call that `torch.autograd.grad` ends in. It checks shapes and dtypes itself."""
    if torch.overrides.has_torch_function(results):
        return _publicly(results, seeds, varied, nested)
    run = torch.autograd.Variable._execution_engine.run_backward
    return run(results, seeds, True, nested, varied, True, accumulate_grad=False)


def _behaviour(engine: Engine) -> Any:
    x, unused = (torch.tensor([1.0, 2.0], device="cpu", requires_grad=True) for _ in range(2))
    y = x * x
    answers = [engine((y,), (x.detach(),), (x, unused), nested) for nested in (False, True)]
    return x.grad, [(used.tolist(), used.requires_grad, rest) for used, rest in answers]


@cache
def engine() -> Engine:
    try:
        if _behaviour(_directly) == _behaviour(_publicly):
            return _directly
    except Exception as error:  # a private entry point can change in any way
        reraise_interrupt(error)
    return _publicly


def vjp(results: Sequence[Any], varied: Sequence[Any], seeds: Sequence[Any], nested: bool) -> Any:
    """The gradients by `varied`, themselves differentiable if `nested`."""
    live = [index for index, result in enumerate(results) if result.requires_grad]
    if not live:
        return [torch.zeros_like(x) for x in varied]
    outputs, cotangents = tuple([results[i] for i in live]), tuple([seeds[i] for i in live])
    return [
        torch.zeros_like(varied[index]) if gradient is None else gradient
        for index, gradient in enumerate(engine()(outputs, cotangents, tuple(varied), nested))
    ]


def differentiable(x: Any) -> Any:
    """A tensor to differentiate by.

    A view tells this derivative's path from those of the derivatives around it. A new leaf has
    memory of its own, since the graph may outlive a callback.
    """
    return x.view_as(x) if x.requires_grad else clone(x.detach()).requires_grad_()


def _nodes(tensors: Sequence[Any]) -> Iterator[Any]:
    """Those of the graph that made the tensors."""
    seen = {x.grad_fn for x in tensors if x.grad_fn}
    pending = list(seen)
    while pending:
        yield (node := pending.pop())
        parents = {parent for parent, _ in node.next_functions if parent} - seen
        seen |= parents
        pending.extend(parents)


def refuse_once_differentiable(name: str, gradients: Sequence[Any]) -> None:
    """`torch.autograd.grad` passes by the node that would raise, and leaves its term out."""
    if any(node.name() == "torch::autograd::Error" for node in _nodes(gradients)):
        message = f"{name} uses a function marked once_differentiable: it has no second order"
        raise unsupported(message, "give that function a differentiable backward")
