"""Conversions whose result lies on several devices. Each shard is one ordinary conversion."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import Any

from .. import _core
from .._adapter.adapter import Adapter
from .._adapter.sharding import Layout, Shard
from .._errors import refusal
from .._model.devices import CUDA, HOST, AnyStream, Device
from .._model.facts import Access, Mark, allows_writes
from .._model.pieces import Piece, Pieces, pieces_of, placeholder
from .._model.views import StridedView
from .._plan.planner import Decision, wanted_dtype


def convert(
    decision: Decision, source: _core.Tensor, device: Device | None, stream: AnyStream | None
) -> Any:
    layout, name = _layout_of(decision, source, device, stream), decision.facts.target.name
    made: dict[object, Any] = {}
    results = []
    for shard in layout.shards:
        region = shard.start, shard.shape
        if region in made and shard.device.type == HOST:  # replicas need not copy again
            results.append(_core.convert(made[region], name, device=shard.device))
            continue
        part = _part_of(decision, source, shard)
        made[region] = _core.convert(part, name, **_options_for(decision, shard, stream))
        results.append(made[region])
    return layout.assemble(results)


def parts(
    decision: Decision, source: _core.Tensor, device: Device | None, stream: AnyStream | None
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The source and the options of each conversion that `convert` would plan afresh."""
    shards = _layout_of(decision, source, device, stream).shards
    for shard in {(each.start, each.shape): each for each in reversed(shards)}.values():
        yield _part_of(decision, source, shard), _options_for(decision, shard, stream)


def _layout_of(
    decision: Decision, source: _core.Tensor, device: Device | None, stream: AnyStream | None
) -> Layout:
    target, pieces = decision.facts.target, pieces_of(source)
    assert isinstance(target, Adapter)
    layout = target.sharding().layout(source.shape, device, pieces.mesh_layout if pieces else None)
    if stream is not None and sum(each.device.type == CUDA for each in layout.shards) > 1:
        raise refusal("stream", "a stream is on one GPU, and the result on several", "stream=None")
    return layout


def _options_for(decision: Decision, shard: Shard, stream: AnyStream | None) -> dict[str, Any]:
    facts, wanted = decision.facts, wanted_dtype(decision.facts)
    return {
        "copy": facts.copy,
        "dtype": wanted.scalar.name if wanted else None,
        "device": shard.device,
        "writable": facts.writable,
        "contiguous": facts.contiguous,
        "stream": None if facts.in_tree and shard.device.type != CUDA else stream,
    }


def _as_shard(view: StridedView, access: Access) -> _core.Tensor:
    return view._replace(marks=view.marks | Mark.IS_SHARD).tensor(marked=True, access=access)


def _part_of(decision: Decision, source: _core.Tensor, shard: Shard) -> Any:
    facts, pieces = decision.facts, pieces_of(source)
    if not facts.marks & Mark.IN_PIECES and not (pieces and facts.marks & Mark.ON_SEVERAL):
        view = StridedView.of(source, facts.marks).part(shard.start, shard.shape)
        return _as_shard(view, facts.access)
    assert pieces is not None
    region = shard.start, shard.shape
    same = [each for each in pieces.replicas if (each.start, each.view.shape) == region]
    if same:  # the framework's own tensor keeps all that its reader knows
        place = shard.device.type, shard.device.number
        return min(same, key=lambda each: _core.span(each.own)[0] != place).own

    found = list(filter(None, (_overlap(piece, shard) for piece in pieces.pieces)))
    if sum(prod(each.view.shape) for each in found) < prod(shard.shape):
        raise refusal(
            "not-addressable",
            f"the shard at {shard.start} needs values that only other processes can address",
            "reshard it with its own framework first",
        )
    if len(found) == 1 and not facts.marks & Mark.BIT_PACKED:
        access = Access.WRITABLE if allows_writes(facts.access) else Access.READ_ONLY
        return _as_shard(found[0].view, access)
    if facts.device_type != HOST:
        message = f"the shard at {shard.start} would be gathered from several GPUs"
        raise refusal("sharded", message, "reshard it with its own framework first")
    mark = facts.marks & Mark.IN_PIECES
    return placeholder(Pieces(found), shard.shape, facts.dtype, mark)


def _overlap(piece: Piece, shard: Shard) -> Piece | None:
    """The part of the piece that lies in the shard, placed within the shard."""
    origin = piece.start + (0,) * (len(shard.shape) - len(piece.start))
    starts = tuple(map(max, origin, shard.start))
    bounds = zip(starts, origin, piece.view.shape, shard.start, shard.shape, strict=True)
    shape = tuple(min(a + m, b + n) - start for start, a, m, b, n in bounds)
    if min(shape, default=1) <= 0:
        return None

    def within(corner: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(start - low for start, low in zip(starts, corner, strict=True))

    return piece.part(within(origin), shape)._replace(start=within(shard.start))
