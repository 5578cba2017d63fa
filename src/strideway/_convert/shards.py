"""Conversions whose result lies on several devices. Each shard is planned like any other tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _core
from .._adapter.adapter import Adapter
from .._adapter.composites import Sources
from .._adapter.sharding import Shard
from .._errors import refusal
from .._model.devices import CUDA, HOST, AnyStream, Device
from .._model.facts import Access, Mark, allows_writes
from .._model.pieces import pieces_of
from .._model.views import StridedView
from .._plan.planner import Decision, wanted_dtype
from .options import Conversion, for_one_leaf


def split(
    decision: Decision, source: _core.Tensor, device: Device | None, stream: AnyStream | None
) -> tuple[list[Conversion], Callable[[list[Any]], Any]]:
    """A conversion for each shard of this process, and what joins their results."""
    facts, pieces = decision.facts, pieces_of(source)
    assert isinstance(facts.target, Adapter)
    layout = facts.target.sharding().layout(source.shape, device, pieces and pieces.mesh_layout)
    if stream is not None and sum(each.device.type == CUDA for each in layout.shards) > 1:
        raise refusal("stream", "a stream is on one GPU, and the result on several", "stream=None")

    wanted, parts = wanted_dtype(facts), Sources(source)
    conversions: list[Conversion] = []
    first_on_host: dict[object, int] = {}
    for number, shard in enumerate(layout.shards):
        is_on_host = shard.device.type == HOST
        first = (
            first_on_host.setdefault((shard.start, shard.shape), number) if is_on_host else number
        )
        conversions.append(
            Conversion(
                _part_of(decision, source, parts, shard),
                _core.target_for(facts.target.name, shard.device),
                wanted and for_one_leaf(wanted.scalar, None, wanted.is_exact),
                facts.copy,
                facts.writable,
                None if facts.in_tree and is_on_host else stream,
                facts.contiguous,
                None if first == number else first,
            )
        )
    return conversions, layout.assemble


def _part_of(decision: Decision, source: _core.Tensor, parts: Sources, shard: Shard) -> Any:
    facts, pieces = decision.facts, pieces_of(source)
    region = shard.start, shard.shape
    if (
        same := [each for each in pieces.replicas if (each.start, each.view.shape) == region]
        if pieces
        else []
    ):
        # The framework's own tensor keeps all that its reader knows.
        place = shard.device.type, shard.device.number
        return min(same, key=lambda each: _core.span(each.own)[0] != place).own

    marks = Mark.IS_SHARD | facts.marks & Mark.IN_FILE
    if Mark.BIT_PACKED in facts.marks:
        marks |= Mark.COPIED  # by unpacking
    if not facts.marks & (Mark.IN_PIECES | Mark.ON_SEVERAL):
        part = StridedView.of(source, facts.marks).part(*region).tensor(marked=True)
        return _core.marked(part, marks, facts.access)
    part = parts.crop(*region)
    if not _core.marks_of(part) & Mark.IN_PIECES:
        return _core.marked(
            part, marks, facts.access if allows_writes(facts.access) else Access.READ_ONLY
        )
    return _core.marked(part, facts.marks & Mark.IN_PIECES, facts.access)
