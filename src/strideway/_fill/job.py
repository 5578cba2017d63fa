"""Carries out the writes of one call: all of them, or none."""

from __future__ import annotations

from collections.abc import Iterator

from .. import _core
from .._copy import pieces
from .._inspect import copies
from .._model.devices import AnyStream
from .._model.facts import Mark
from .._model.pieces import pieces_of
from . import gpu, overlaps
from .write import Write, run, staged, view_of


def carry_out(writes: list[Write], stream: AnyStream | None, *, is_new: bool = False) -> None:
    """`is_new` says that nobody has seen the destinations, so that a failure can spoil nothing."""
    ready, on_gpu = writes, []
    if not _core.are_direct(writes):
        ready = [part for write in writes for part in _direct_parts(write)]
    if not is_new:
        ready = overlaps.resolve(ready)
    if not _core.are_direct(ready):
        on_gpu = [write for write in ready if gpu.is_involved(write)]
        ready = [write for write in ready if not gpu.is_involved(write)]

    finish_on_gpu = gpu.prepare(on_gpu, stream) if on_gpu else None
    if not is_new:
        run(ready, only_checks=True)
    _report(writes)  # which raises under a strict watch
    if finish_on_gpu:
        finish_on_gpu()
    run(ready)


def _report(writes: list[Write]) -> None:
    for write in writes:
        if copies.observers or "precision-loss" in write.decision.hazards:
            copies.copied(_core.planned_as(write.destination, write.decision), has_stages=False)


def _direct_parts(write: Write) -> Iterator[Write]:
    """Writes that the host's engine can make, with the same effect. One for a GPU is kept."""
    if gpu.is_download(write):
        for part in gpu.downloaded(write):
            yield from [part] if gpu.is_involved(part) else _direct_parts(part)
    elif gpu.is_involved(write) or _core.are_direct([write]):
        yield write
    elif write.decision.facts.marks & Mark.IN_PIECES:
        for part in (part for each in write.by_item() for part in _by_piece(each)):
            yield _unswapped(part)
    else:
        yield _unswapped(write)


def _by_piece(write: Write) -> Iterator[Write]:
    source = write.only_source
    if Mark.BIT_PACKED in write.decision.facts.marks:
        yield write._replace(source=pieces.copy(write.decision, source, None, None))
        return
    found, whole = pieces_of(source), view_of(write.destination)
    assert found is not None
    for piece in found.pieces:
        part = whole.part(piece.start, piece.view.shape).tensor(marked=True)
        yield write._replace(destination=part, source=piece.view.tensor(marked=True))


def _unswapped(write: Write) -> Write:
    """The engine swaps bytes only as it reads, so a byte-swapped destination takes two steps."""
    destination = view_of(write.destination)
    if Mark.BYTE_SWAPPED not in destination.marks:
        return write._replace(destination=destination.tensor())
    write = staged(write)
    swapped = view_of(write.only_source)._replace(marks=Mark.BYTE_SWAPPED)
    return write._replace(destination=destination.tensor(), source=swapped.tensor(marked=True))
