"""Forward mode, derived from the graph of reverse mode so that the two cannot disagree.

PyTorch's own forward mode passes through `no_grad`, skips hooks, and would run the function again.
The backward pass is linear in its cotangents, so differentiating it by them gives the
Jacobian-vector product that reverse mode implies.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._process.signals import tolerating
from ..errors import unsupported
from ..tolerance import probe_factor
from ..torch_tensors import tensors_differ
from .torch_backward import probes, refuse_once_differentiable, vjp

# A Jacobian is built with one backward pass for each element of the results, up to so many.
MOST_BACKWARD_PASSES = 4096

LinearMap = Callable[[Sequence[Any]], list[Any]]


def pushforward(name: str, results: Any, varied: Any, rows: int) -> LinearMap:
    """From the tangents of `varied` to those of `results`, which all have `rows` rows."""
    with tolerating(RuntimeError):  # an operation has no double backward
        cotangents = [x.requires_grad_() for x in probes(results)]
        gradients = vjp(results, varied, [x.clone() for x in cotangents], True)
        if _can_be_transposed(results, varied, gradients, cotangents):
            return lambda tangents: vjp(gradients, cotangents, tangents, False)
    if sum(x.numel() for x in results) > MOST_BACKWARD_PASSES * rows:
        message = f"{name} has no forward mode: its backward pass cannot be transposed"
        raise unsupported(message, "use reverse mode, such as grad, vjp or jacrev")
    return lambda tangents: [_by_elements(x, varied, tangents, rows) for x in results]


def differentiable(name: str, push: LinearMap, results: Any, varied: Any, inputs: Any) -> LinearMap:
    """`push`, as a function of its tangents and of all the graph's `inputs`.

    Its own graph would not do. That has one backward pass more than the order asks for, and
    PyTorch's third order of a normalisation layer is wrong.
    """
    graph = name, push, results, varied
    return lambda tangents: list(_Pushforward.apply(graph, *tangents, *inputs))


class _Pushforward(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, graph: Any, *tensors: Any) -> tuple[Any, ...]:
        ctx.graph, ctx.tensors = graph, tensors
        ctx.set_materialize_grads(False)
        _, push, _, varied = graph
        return tuple([x.detach() for x in push(tensors[: len(varied)])])

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        name, _, results, varied = ctx.graph
        tangents, inputs = ctx.tensors[: len(varied)], ctx.tensors[len(varied) :]
        results = [x for x, seed in zip(results, cotangents, strict=True) if seed is not None]
        nested = torch.is_grad_enabled()
        with torch.enable_grad():
            # A function marked once_differentiable leaves its mark only on seeds with a graph.
            seeds = [
                x if x.requires_grad else x.detach().requires_grad_()
                for x in cotangents
                if x is not None
            ]
            gradients = vjp(results, varied, [x.clone() for x in seeds], True)
        refuse_once_differentiable(name, gradients)
        return None, *gradients, *vjp(gradients, inputs, tangents, nested)


def _can_be_transposed(results: Any, varied: Any, gradients: Any, cotangents: Any) -> bool:
    """Not if a hook or a custom backward is not linear, or hides its work from autograd."""
    tangents = [torch.zeros_like(x, requires_grad=True) for x in varied]
    found = vjp(gradients, cotangents, tangents, True)

    def agrees(seeds: list[Any], part: slice) -> bool:
        actual = vjp(results[part], varied, [x.clone() for x in seeds[part]], False)
        if len(results[part]) > 1 and not all(x.isfinite().all() for x in actual):
            # One result's infinite slope would hide every other's error.
            return all(agrees(seeds, slice(index, index + 1)) for index in range(len(results)))
        pairs = zip(vjp(found[part], tangents, seeds[part], False), actual, strict=True)
        return not any(tensors_differ(new, old, same_kernels=False) for new, old in pairs)

    # Large seeds show a limit that is far off. But beside a linear term they hide one that is near.
    factors = probe_factor([*results, *varied]), 1
    return all(agrees([x.square() * n for x in probes(results)], slice(None)) for n in factors)


def _by_elements(result: Any, varied: Any, tangents: Any, rows: int) -> Any:
    """Multiplies the tangents by the gradient of each element, for all rows at once."""
    count = result.numel() // rows

    def element(index: int, unit: complex) -> Any:
        seed = result.new_zeros(rows, count)
        seed[:, index] = unit
        pairs = zip(vjp([result], varied, [seed.view(result.shape)], False), tangents, strict=True)
        terms = [(x.conj() * t).real.reshape(rows, x.numel() // rows) for x, t in pairs]
        return unit * torch.cat(terms, 1).sum(1)

    units = (1, 1j) if result.is_complex() else (1,)
    elements = [sum(element(index, unit) for unit in units) for index in range(count)]
    return torch.stack(elements, 1).to(result.dtype).view(result.shape) if elements else result
