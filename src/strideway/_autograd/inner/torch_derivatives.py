"""Takes derivatives, of any order and for any batch, from the graph of a PyTorch function's run."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from ..._process.signals import tolerating
from .. import graphs
from ..steps import Derivative
from ..torch_tensors import clone, stack
from .torch_backward import refuse_once_differentiable, require_linear, vjp
from .torch_forward import LinearMap, differentiable, pushforward


class TorchGraph(graphs.Graph):
    """Its tensors begin with the axes `shape`. An input that the rows share has size 1 there."""

    def __init__(self, shape: tuple[int, ...], inputs: list[Any], results: list[Any]) -> None:
        self.shape, self.results = shape, results
        self.inputs = {i: x for i, x in enumerate(inputs) if getattr(x, "requires_grad", False)}

    def linear_map(self, name: str, step: Derivative, nested: bool) -> LinearMap:
        results, varied = [self.results[i] for i in step.of], [self.inputs[i] for i in step.wrt]
        if nested:  # the next order may be by any input
            require_linear(name, results, [*self.inputs.values()])
        if step.is_forward:
            function = pushforward(name, results, varied, prod(self.shape))
            if nested:
                function = differentiable(name, function, results, varied, self.inputs.values())
        else:

            def function(seeds: Sequence[Any]) -> list[Any]:
                return _conjugated(vjp(results, varied, _conjugated(seeds), nested))

        def on_copies(seeds: Sequence[Any]) -> list[Any]:
            """A hook may change or keep them."""
            pairs = zip(seeds, varied if step.is_forward else results, strict=True)
            return function(
                [clone(x if x.shape == y.shape else x.reshape(y.shape)) for x, y in pairs]
            )

        return on_copies


def _conjugated(tensors: Sequence[Any]) -> list[Any]:
    """JAX's cotangents are the conjugates of PyTorch's."""
    return [x.conj() if x.is_complex() else x for x in tensors]


def derivative(
    name: str, step: Derivative, sizes: tuple[int, ...], inputs: list[Any], *, is_nested: bool
) -> list[Any]:
    """Each input has an axis for each of `sizes`, of size 1 where the rows share it.

    Along some of those axes the tokens vary, as for `vmap` of `grad`. They are usually the graph's
    own. Along the *free* axes only the seeds do, as for a Jacobian.
    """
    primals, seeds, (tokens,) = step.split(inputs)
    places = graphs.read(tokens)
    serial, row = places[0]
    graph: TorchGraph = graphs.find(name, serial)
    rank = len(sizes)
    if not (sizes or graph.shape or is_nested):
        return graph.linear_map(name, step, False)(seeds)

    own = [axis for axis in range(rank) if tokens.shape[axis] > 1]
    free = [axis for axis in range(rank) if sizes[axis] > 1 and axis not in own]
    rows, count = prod(graph.shape), prod([sizes[axis] for axis in free])
    is_whole = places == [(serial, each) for each in range(rows)]
    is_whole &= [sizes[axis] for axis in own] == [size for size in graph.shape if size > 1]
    given = _as_inputs_of(graph, primals, own) if is_nested and not free and is_whole else {}
    if (own and (not is_whole or given is None)) or (free and is_nested):
        axis = free[0] if free and is_nested else own[0]
        one = (*sizes[:axis], 1, *sizes[axis + 1 :])
        parts = [
            derivative(name, step, one, [_part(x, axis, i) for x in inputs], is_nested=is_nested)
            for i in range(sizes[axis])
        ]
        return [torch.cat(column, axis) for column in zip(*parts, strict=True)]

    # The seeds become (count, rows, ...). For one row of many, every row gets its seed.
    front = tuple(range(len(free)))
    seeds = [x.expand((*sizes, *x.shape[rank:])).movedim(tuple(free), front) for x in seeds]
    seeds = [x.reshape(count, len(places), *x.shape[rank:]) for x in seeds]
    seeds = [x.expand(count, rows, *x.shape[2:]) for x in seeds]
    apply = graph.linear_map(name, step, is_nested)
    if is_nested:
        given = given or _as_inputs_of(graph, primals, own)
        assert given is not None
        anchors = [graph.inputs[index] for index in given]
        results = _attached(name, apply, [x[0] for x in seeds], anchors, [*given.values()])
    else:
        results = _for_each(apply, seeds, count)

    if step.is_forward:
        assert step.record
        shapes = [step.record.specs[index].shape for index in step.of]
    else:
        shapes = [primals[index].shape[rank:] for index in step.wrt]
    leading = [sizes[axis] for axis in (*free, *[i for i in range(rank) if i not in free])]
    return [
        x.reshape(count, rows, *shape)[:, row : row + len(places)]
        .reshape((*leading, *shape))
        .movedim(front, tuple(free))
        for x, shape in zip(results, shapes, strict=True)
    ]


def _part(x: Any, axis: int, index: int) -> Any:
    return x if x.shape[axis] == 1 else x[(*[slice(None)] * axis, slice(index, index + 1))]


def _for_each(apply: LinearMap, seeds: list[Any], count: int) -> list[Any]:
    if count == 1:
        return apply([x[0] for x in seeds])
    with tolerating(RuntimeError):  # a hook or a custom backward that cannot be batched
        return list(torch.vmap(apply)(seeds))
    return stack([apply([x[index] for x in seeds]) for index in range(count)])


def _as_inputs_of(graph: TorchGraph, primals: list[Any], own: list[int]) -> dict[int, Any] | None:
    """The primals that are being differentiated, in the shapes of the graph's inputs.

    None if one has a value for each row, where the graph has one for all.
    """
    given = {}
    for index, anchor in graph.inputs.items():
        if (x := primals[index]).requires_grad:
            extents = iter([x.shape[axis] for axis in own])
            leading = [next(extents, 1) if size > 1 else 1 for size in graph.shape]
            if any(ours > theirs for ours, theirs in zip(leading, anchor.shape, strict=False)):
                return None
            given[index] = x.reshape((*leading, *anchor.shape[len(leading) :])).expand(anchor.shape)
    return given


def _attached(name: str, apply: LinearMap, seeds: Any, anchors: Any, given: Any) -> list[Any]:
    """`apply(seeds)`, which depends on an earlier graph's `anchors`, as a function of `given`."""
    with torch.enable_grad():
        own = [x.detach().clone().requires_grad_() for x in seeds]
        results = apply(own)
    refuse_once_differentiable(name, results)
    return list(_Attachment.apply((name, results, [*anchors, *own]), *given, *seeds))


class _Attachment(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, graph: Any, *given: Any) -> tuple[Any, ...]:
        ctx.graph, ctx.given = graph, given
        ctx.set_materialize_grads(False)
        return tuple([x.detach() for x in graph[1]])

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        name, results, anchors = ctx.graph
        results = [x for x, seed in zip(results, cotangents, strict=True) if seed is not None]
        seeds, nested = [seed for seed in cotangents if seed is not None], torch.is_grad_enabled()

        def apply(seeds: Sequence[Any]) -> Any:
            return vjp(results, anchors, seeds, nested)

        return None, *(
            _attached(name, apply, seeds, anchors, ctx.given) if nested else apply(seeds)
        )
