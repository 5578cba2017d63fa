"""Computes an op's results as PyTorch tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ..._core import convert
from .. import clones
from ..calls import Op
from ..errors import WroteToInput
from ..torch_tensors import clone


def run(op: Op, tensors: Sequence[Any]) -> tuple[Any, ...]:
    """The op's results, outside autograd, each in memory of its own."""
    inner = op.call.inner
    try:
        answers = inner.run(op, [x.detach() if x.requires_grad else x for x in tensors])
    except WroteToInput:
        for tensor in tensors:  # whatever has saved one for its own gradient must raise too
            if not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)
        raise
    results, taken = [], {x.data_ptr() for x in tensors}
    for answer in answers:
        result = convert(answer, "torch")
        if (address := result.data_ptr()) in taken:  # JAX may give one buffer to equal arrays
            result = clone(result, clones.RESULT)
        results.append(result)
        taken.add(address)
    if inner.lacks_scalars and (op.steps or op.call.expected):
        pairs = zip(results, op.specs(tensors), strict=True)
        return tuple([x.reshape(spec.shape).detach() for x, spec in pairs])
    return tuple(results)
