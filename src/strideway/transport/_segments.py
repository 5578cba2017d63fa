"""Blocks of shared memory, and the record of those that this process has mapped."""

from __future__ import annotations

import os
import weakref
from bisect import bisect_left, bisect_right
from operator import itemgetter
from typing import NamedTuple

from .. import _core
from .._model import dtypes
from .._process.forks import fork_safe_lock
from ._files import Allocator, File, FileName, is_among_the_last

_BYTE = dtypes.BY_NAME["uint8"].number
_ADDRESS = itemgetter(0)
_SMALLEST_PRUNED = 64


class Place(NamedTuple):
    """Where a segment lies. It is the same in every process."""

    file: FileName
    offset: int
    size: int
    alignment: int


class Segment:
    """A mapped part of a file. Its tensors hold it, and nothing can close it under them."""

    __slots__ = ("__weakref__", "_mapping", "address", "file", "place")

    def __init__(self, file: File, place: Place, *, keeps_file: bool = True) -> None:
        """It can be sent to another process only if it keeps its file."""
        self._mapping = _core.SharedMapping(
            file.descriptor,
            place.offset,
            place.size,
            place.alignment,
            counted=file.name.is_counted,
            frees=keeps_file,
        )
        self.address, self.place = self._mapping.address, place
        self.file = file if keeps_file else None

    def memory(self) -> _core.Tensor:
        return _core.describe(self.address, (self.place.size,), None, _BYTE, base=self)


class _Record:
    """Its weak references have no callbacks, in which Python would drop a signal's exception."""

    def __init__(self) -> None:
        self.by_address: list[tuple[int, weakref.ref[Segment]]] = []
        self.by_place: dict[Place, weakref.ref[Segment]] = {}
        self.files: dict[FileName, weakref.ref[File]] = {}
        self._prune_at = _SMALLEST_PRUNED

    def add(self, segment: Segment) -> None:
        start, reference = segment.address, weakref.ref(segment)
        with _lock:
            if len(self.by_place) >= self._prune_at:
                self._prune()
            # Whatever had these addresses is dead.
            first = bisect_left(self.by_address, start, key=_ADDRESS)
            last = bisect_left(self.by_address, start + segment.place.size, key=_ADDRESS)
            self.by_address[first:last] = [(start, reference)]
            self.by_place[segment.place] = reference
            if segment.file:
                self.files[segment.file.name] = weakref.ref(segment.file)

    def _prune(self) -> None:
        self.by_address = [entry for entry in self.by_address if entry[1]()]
        self.by_place = {place: each for place, each in self.by_place.items() if each()}
        self.files = {name: each for name, each in self.files.items() if each()}
        self._prune_at = max(2 * len(self.by_place), _SMALLEST_PRUNED)


_lock = fork_safe_lock()
_mapped = _Record()
_allocator = Allocator()
# Parent and child would otherwise hand out the same pages.
os.register_at_fork(after_in_child=lambda: _allocator.forget())


def create(size: int, alignment: int) -> Segment:
    with _lock:
        file, offset = _allocator.take(size)
    return record(Segment(file, Place(file.name, offset, size, alignment)))


def record(segment: Segment) -> Segment:
    _mapped.add(segment)
    return segment


def attach(descriptor: _core.Descriptor, place: Place) -> Segment:
    """Maps another process's segment. A mapping needs no descriptor, so the last are spared."""
    reference = _mapped.files.get(place.file)
    if file := reference() if reference else None:
        return Segment(file, place)
    return Segment(
        File(descriptor, place.file), place, keeps_file=not is_among_the_last(descriptor)
    )


def at(place: Place) -> Segment | None:
    reference = _mapped.by_place.get(place)
    return reference() if reference else None


def holding(tensor: _core.Tensor) -> Segment | None:
    """By address, so that a slice made by any framework is found too."""
    if tensor.device != "cpu" or not tensor.nbytes:
        return None
    _, low, high, _ = _core.span(tensor)
    with _lock:
        index = bisect_right(_mapped.by_address, low, key=_ADDRESS)
        segment = _mapped.by_address[index - 1][1]() if index else None
    return segment if segment and high <= segment.address + segment.place.size else None
