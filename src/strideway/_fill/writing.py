"""Carries out writes into memory that exists: all of them, or none."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from .. import _core, _frameworks
from .._adapter.composites import Sources, composite_of
from .._convert.registry import cached_adapter_of
from .._core import Structure, Tensor
from .._model.blocks import Axis, Block, BlockMap, Composite
from .._model.devices import AnyStream
from .._model.facts import Mark
from . import overlaps
from .overlaps import Write, identity_of

__all__ = ["Write", "carry_out", "identity_of", "wait_for_readers"]


def carry_out(
    writes: list[Write], written: list[Any], structure: Structure | None, stream: AnyStream | None
) -> None:
    """`written` has the caller's objects that the destinations were read from."""
    types = set(map(type, written))
    if any(issubclass(cls, Composite) for cls in types):
        writes = [each for write in writes for each in _by_part(write)]
        written = [
            each for x in written for each in (x.sources if isinstance(x, Composite) else [x])
        ]
        types = set(map(type, written))
    fill = planned = _core.Fill(writes, structure, stream)
    if found := fill.overlaps():
        fill = _core.Fill(overlaps.resolve(writes, *found, structure, written), structure, stream)
    fill.check()
    planned.report()  # which raises under a strict watch
    wait_for_readers([write[0] for write in writes])
    # Before the write, so that no interrupt can come between it and its notice.
    for cls in types:
        if owner := cached_adapter_of(cls):
            owner.note_writes(
                written if len(types) == 1 else [x for x in written if type(x) is cls]
            )
    fill.run()


def wait_for_readers(destinations: list[Tensor]) -> None:
    if _core.is_borrowed(destinations):
        for adapter in _frameworks.loaded_asynchronous():
            adapter.finish_reading(partial(_core.is_borrowed, destinations))


def _by_part(write: Write) -> Iterator[Write]:
    """A destination that a WeightMap made is written part by part."""
    whole, source, leaf = write
    if not _core.marks_of(whole) & Mark.MAPPED or whole.shape != source.shape:
        yield write
    elif not _core.marks_of(source) & Mark.IN_PIECES:
        yield from ((part, match, leaf) for part, match in _core.split_like(whole, source))
    else:
        parts, sources = composite_of(whole), Sources(source)
        for block in parts.block_map.blocks:
            part: Tensor = parts.sources[block.source]
            axes = tuple(Axis(each.extent, *each[3:], *each[1:3]) for each in block.axes)
            backwards = Block(0, block.start, block.source_start, axes)
            yield part, sources.read(BlockMap(part.shape, [whole.shape], [backwards])), leaf
