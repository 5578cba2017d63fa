"""Blocks of shared memory, and the record of those that this process has mapped."""

from __future__ import annotations

import os
import threading
import weakref
from bisect import bisect_right, insort
from operator import itemgetter

from .. import _core
from .._model import dtypes
from . import _system

_BYTE = dtypes.BY_NAME["uint8"].number
_ADDRESS = itemgetter(0)


class Segment:
    """A mapped file that has no path. Its tensors hold it, and nothing can close it under them."""

    __slots__ = ("__weakref__", "address", "alignment", "descriptor", "name", "size")

    def __init__(self, descriptor: int, size: int, alignment: int, name: bytes = b"") -> None:
        """Takes over `descriptor`, even if it fails."""
        try:
            self.address = _system.map_file(descriptor, size, alignment)
        except BaseException:
            os.close(descriptor)
            raise
        self.descriptor, self.size, self.alignment = descriptor, size, alignment
        self.name = name or os.urandom(16)  # the same in every process
        # Not at exit, when a framework's threads may still be reading.
        weakref.finalize(self, _release, descriptor, self.address, size).atexit = False
        _mapped.add(self)

    def memory(self) -> _core.Tensor:
        return _core.describe(self.address, (self.size,), None, _BYTE, base=self)


def _release(descriptor: int, address: int, size: int) -> None:
    _system.unmap(address, size)
    os.close(descriptor)


class _Record:
    """Holds segments weakly. It is replaced whole, so that reading needs no lock."""

    def __init__(self) -> None:
        self.by_address: list[tuple[int, weakref.ref[Segment]]] = []
        self.by_name: weakref.WeakValueDictionary[bytes, Segment] = weakref.WeakValueDictionary()
        self.renew_lock()

    def renew_lock(self) -> None:
        self._lock = threading.Lock()

    def add(self, segment: Segment) -> None:
        with self._lock:
            # The dead go first, since the new segment may have their addresses.
            entries = [entry for entry in self.by_address if entry[1]() is not None]
            insort(entries, (segment.address, weakref.ref(segment)), key=_ADDRESS)
            self.by_address = entries
            self.by_name[segment.name] = segment


_mapped = _Record()
os.register_at_fork(after_in_child=_mapped.renew_lock)


def named(name: bytes) -> Segment | None:
    return _mapped.by_name.get(name)


def holding(tensor: _core.Tensor) -> Segment | None:
    """By address, so that a slice made by any framework is found too."""
    if tensor.device != "cpu" or not tensor.nbytes:
        return None
    _, low, high, _ = _core.span(tensor)
    entries = _mapped.by_address
    index = bisect_right(entries, low, key=_ADDRESS)
    segment = entries[index - 1][1]() if index else None
    return segment if segment and high <= segment.address + segment.size else None
