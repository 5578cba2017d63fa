"""Forward mode, derived from reverse mode so that the two cannot disagree.

PyTorch's own forward mode passes through `no_grad`, skips hooks, and has separate rules for custom
functions. The backward pass is linear in its cotangents, so differentiating it by them gives the
Jacobian-vector product that reverse mode implies.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._process.signals import reraise_interrupt
from ..torch_tensors import tensors_differ
from .torch_engine import differentiable, refuse_once_differentiable, vjp

# A Jacobian is built with one backward pass for each element of the results, up to so many.
MOST_BACKWARD_PASSES = 4096


def functional_jvp(function: Callable[..., Any], varied: Sequence[Any], tangents: Any) -> Any:
    """The results' tangents, inside `torch.func`, where every backward is built in."""
    results, pullback = torch.func.vjp(function, *varied)
    _, pushforward = torch.func.vjp(pullback, [torch.ones_like(x) for x in results])
    return pushforward(tuple(tangents))[0]


def jvp(name: str, results: Any, varied: Any, tangents: Any, nested: bool) -> list[Any] | None:
    """The tangents of results that have a graph, or None if that graph cannot give them."""
    try:
        if (found := _by_transposing(results, varied, tangents)) is not None:
            return found
    except RuntimeError as error:  # an operation has no double backward
        reraise_interrupt(error)
    if sum(x.numel() for x in results) > MOST_BACKWARD_PASSES:
        return None
    try:
        found = [_by_rows(result, varied, tangents, nested) for result in results]
    except RuntimeError as error:  # there is no backward pass at all, as after some in-place steps
        reraise_interrupt(error)
        return None
    refuse_once_differentiable(name, found)
    return found


def _by_transposing(results: Any, varied: Any, tangents: Any) -> list[Any] | None:
    """None if a hook or a custom backward is not linear, or hides its work from autograd."""
    generator = torch.Generator().manual_seed(0)

    def scaled(x: Any) -> Any:
        factors = torch.rand(x.shape, generator=generator, device="cpu", dtype=torch.float32) + 1
        return x.detach() * factors.to(x)

    cotangents = [scaled(torch.ones_like(x)).requires_grad_() for x in results]
    tangents = [differentiable(x) for x in tangents]
    gradients = vjp(results, varied, [x.clone() for x in cotangents], True)
    found: list[Any] = vjp(gradients, cotangents, tangents, True)

    # Another sign and size show up clipping and masking.
    probes = [scaled(x) * -(64 if x.element_size() > 2 else 4) for x in cotangents]

    def agrees(part: slice) -> bool:
        actual = vjp(results[part], varied, [x.clone() for x in probes[part]], False)
        if len(results[part]) > 1 and not all(x.isfinite().all() for x in actual):
            # One result's infinite slope would hide every other's error.
            return all(agrees(slice(index, index + 1)) for index in range(len(results)))
        pairs = zip(vjp(found[part], tangents, probes[part], False), actual, strict=True)
        return not any(tensors_differ(new, old, same_kernels=False) for new, old in pairs)

    return found if agrees(slice(None)) else None


def _by_rows(result: Any, varied: Any, tangents: Any, nested: bool) -> Any:
    """Multiplies the tangents by each row of the Jacobian, as reverse mode gives it."""

    def element(index: int, unit: complex) -> Any:
        cotangent = result.new_zeros(result.numel())
        cotangent[index] = unit
        # A function marked once_differentiable leaves its mark only if the cotangent has a graph.
        seed = cotangent.requires_grad_(nested).view(result.shape).clone()
        row = vjp([result], varied, [seed], nested)
        return unit * sum((x.conj() * t).real.sum() for x, t in zip(row, tangents, strict=True))

    units = (1, 1j) if result.is_complex() else (1,)
    elements = [sum(element(index, unit) for unit in units) for index in range(result.numel())]
    return torch.stack(elements).to(result.dtype).view(result.shape) if elements else result
