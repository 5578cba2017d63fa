"""Computes an op's results as PyTorch tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ..._core import convert
from .. import clones
from ..calls import Op
from ..errors import WroteToInput
from ..graphs import Graph, tie
from ..steps import derivatives
from ..torch_tensors import clone


def run(op: Op, tensors: Sequence[Any]) -> tuple[Any, ...]:
    """The op's results, outside autograd, each in memory of its own."""
    inner = op.call.inner
    kept: list[Graph] = []
    try:
        answers = inner.run(op, [x.detach() if x.requires_grad else x for x in tensors], kept)
    except WroteToInput:
        for tensor in tensors:  # whatever has saved one for its own gradient must raise too
            if not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)
        raise
    token = []
    if kept:  # until PyTorch frees what it saved for the backward pass
        tie(kept, answers[-1])
        token = [torch.from_numpy(answers.pop())]
    results, taken = [], {x.data_ptr() for x in tensors}
    for answer in answers:
        # Nothing in JAX refers to its results any more, so PyTorch may have their memory.
        result = convert(answer, "torch", writable=False if inner.traces else None)
        if tensors and not inner.runs_on_gpu:
            result = result.to(tensors[0].device)
        if (address := result.data_ptr()) in taken:  # JAX may give one buffer to equal arrays
            result = clone(result, clones.RESULT)
        results.append(result)
        taken.add(address)
    may_be_scalars = inner.lacks_scalars and any(x.shape[0] == 1 for x in results)
    if may_be_scalars and (op.call.expected or derivatives(op.steps)):
        pairs = zip(results, op.specs(tensors), strict=False)
        results = [x if x.shape == shape else x.reshape(shape).detach() for x, (shape, _) in pairs]
    return (*results, *token)
