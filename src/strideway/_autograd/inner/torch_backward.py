"""Runs PyTorch's backward pass, and tells whether that can itself be differentiated."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import repeat
from typing import Any

import torch

from ..errors import no_second_order
from ..tolerance import probe_factor
from ..torch_tensors import dense, tensors_differ


def _publicly(results: Any, seeds: Any, varied: Any, nested: bool) -> Any:
    return torch.autograd.grad(
        results, varied, seeds, retain_graph=True, create_graph=nested, allow_unused=True
    )


def _directly(results: Any, seeds: Any, varied: Any, nested: bool) -> Any:
    """The call that `torch.autograd.grad` ends in. It checks shapes and dtypes itself."""
    if torch.overrides.has_torch_function(results):
        return _publicly(results, seeds, varied, nested)
    run = torch.autograd.Variable._execution_engine.run_backward
    return run(results, seeds, True, nested, varied, True, accumulate_grad=False)


@cache
def _engine() -> Any:
    def behaviour(engine: Any) -> Any:
        x = torch.tensor(3.0, device="cpu", requires_grad=True)
        with torch.enable_grad():
            (gradient,) = engine((x * x,), (x.detach(),), (x,), True)
        return x.grad, gradient.item(), gradient.requires_grad

    with suppress(AttributeError, TypeError):
        if behaviour(_directly) == behaviour(_publicly):
            return _directly
    return _publicly


def vjp(results: Sequence[Any], varied: Sequence[Any], seeds: Sequence[Any], nested: bool) -> Any:
    """The gradients by `varied`, themselves differentiable if `nested`. The graph stays."""
    live = [(x, seed) for x, seed in zip(results, seeds, strict=True) if x.requires_grad]
    gradients = _engine()(*zip(*live, strict=True), tuple(varied), nested) if live else repeat(None)
    pairs = zip(varied, gradients, strict=False)
    return [torch.zeros_like(x) if gradient is None else dense(gradient) for x, gradient in pairs]


def probes(tensors: Sequence[Any]) -> list[Any]:
    """Cotangents between 1 and 2, from a generator of our own."""
    generator = torch.Generator().manual_seed(0)
    options = {"generator": generator, "device": "cpu", "dtype": torch.float32}
    return [(torch.rand(x.shape, **options) + 1).to(x.device, x.dtype) for x in tensors]


def _node_names(tensors: Sequence[Any]) -> Iterator[str]:
    """Of the graph that made the tensors."""
    seen = {x.grad_fn for x in tensors if x.grad_fn}
    pending = list(seen)
    while pending:
        yield (node := pending.pop()).name()
        parents = {parent for parent, _ in node.next_functions if parent} - seen
        seen |= parents
        pending.extend(parents)


def require_linear(name: str, results: Sequence[Any], varied: Sequence[Any]) -> None:
    if "BackwardHookFunctionBackward" in _node_names(results):
        raise no_second_order(name, "a module has a backward hook")
    seeds, factor = probes(results), probe_factor([*results, *varied])
    scaled = vjp(results, varied, [x * factor for x in seeds], False)
    for new, old in zip(scaled, vjp(results, varied, seeds, False), strict=True):
        if tensors_differ(new / factor, old, same_kernels=False):
            raise no_second_order(name, "its backward pass is not linear, as when a hook clips")


def refuse_once_differentiable(name: str, gradients: Sequence[Any]) -> None:
    """`torch.autograd.grad` passes by the node that would raise, and leaves its term out."""
    if "torch::autograd::Error" in _node_names(gradients):
        raise no_second_order(name, "it uses a function marked once_differentiable")
