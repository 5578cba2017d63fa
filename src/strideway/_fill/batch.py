"""The memory of a new batch, and how it becomes the target's tensor once it is filled."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

from .. import _core
from .._adapter.adapter import Adapter
from .._config import config
from .._core import Target, Tensor
from .._model.devices import HOST
from .._model.views import Shape
from .._plan.planner import Decision
from . import gpu


class Batch(NamedTuple):
    memory: Tensor
    own: Any = None  # the target's tensor over it, if the target allocated it


def gives_the_memory(target: Adapter) -> bool:
    """Whether the target would copy a batch that is in Strideway's own memory."""
    return _allocates(target) or target.backend(HOST).prefers_own_memory()


@cache
def _allocates(target: Adapter) -> bool:
    return target.capabilities().allocates


def allocate(
    shape: Shape, first: Tensor, decision: Decision, target: Target, classes: set[type]
) -> Batch:
    if decision.facts.device_type != HOST:
        return Batch(gpu.new_batch(shape, first, decision, target, classes))
    dtype = decision.dtype
    if gives_the_memory(target.adapter):
        own = target.adapter.backend(HOST).empty(shape, dtype)
        return Batch(_core.read_raw(own), own)
    alignment = max(config.cpu_align, decision.capabilities.alignment, dtype.size)
    return Batch(_core.allocate(shape, dtype.number, alignment))


def hand_over(batch: Batch, to: Any, device: Any, element: Any) -> Any:
    """`element` is the framework's vector or matrix dtype, if the batch is to have one."""
    filled = batch.memory if batch.own is None else batch.own
    return _core.convert(filled, to, dtype=element, device=device)
