"""The files that hold shared memory. Small segments share one, and so share its descriptor."""

from __future__ import annotations

import errno
import mmap
import os
import resource
from functools import cache
from typing import NamedTuple

from .. import _core
from .._process.signals import reraise_interrupt, tolerating
from . import _system

# A segment's pages are freed as its last user drops it, where the system can count those users.
# Elsewhere, and after a last user that was killed, they stay as long as the file. These bound that.
COUNTED_CAPACITY = 256 << 20
UNCOUNTED_CAPACITY = 4 << 20
_FEWEST_SEGMENTS = 8  # one that is too large for this many to fit gets a file of its own
_MOST_SEGMENTS = 512  # counting takes time in proportion
_SMALLEST_CHECKED = 1 << 20  # against the free memory, which takes microseconds to ask


class FileName(NamedTuple):
    """The same in every process."""

    token: bytes
    is_counted: bool


class File:
    """It has no path, so it goes with its last user, however that one ends."""

    __slots__ = ("__weakref__", "descriptor", "name")

    def __init__(self, descriptor: _core.Descriptor, name: FileName) -> None:
        self.descriptor, self.name = descriptor, name


def _new_file(is_counted: bool) -> File:
    return File(_system.create_file(), FileName(os.urandom(16), is_counted))


@cache
def can_count_users() -> bool:
    """Tried once, since a sandbox may lack /proc, or keep locks in another way than Linux does."""
    descriptor = _system.create_file()
    os.pwrite(descriptor.fileno(), b"\1", 0)
    try:
        users = [
            _core.SharedMapping(descriptor, 0, 1, 1, counted=True, frees=True) for _ in range(2)
        ]
    except OSError as error:
        reraise_interrupt(error)
        if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):  # which says nothing
            raise
        return False
    seen = b""
    while users:
        users.pop()
        seen += os.pread(descriptor.fileno(), 1, 0)
    return seen == b"\1\0"


def _is_open(file: File) -> bool:
    with tolerating(OSError):  # a daemon closes every descriptor
        return file.descriptor.fileno() >= 0
    return False


class Allocator:
    """Hands out the pages of a file in order, and never twice. The caller provides the lock."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._file: File | None = None
        self._used = self._segments = 0

    def take(self, size: int) -> tuple[File, int]:
        """A file, and the offset of `size` bytes in it."""
        # Past the free memory Linux would not refuse, but kill some process.
        if size >= _SMALLEST_CHECKED and size > (free := _system.free_memory()):
            raise OSError(errno.ENOMEM, f"{free} bytes of memory are free")
        is_counted = _system.LINUX and can_count_users()
        capacity = COUNTED_CAPACITY if is_counted else UNCOUNTED_CAPACITY
        if (limit := resource.getrlimit(resource.RLIMIT_FSIZE)[0]) != resource.RLIM_INFINITY:
            capacity = min(capacity, limit)

        whole_pages = size + -size % mmap.PAGESIZE
        if whole_pages * _FEWEST_SEGMENTS > capacity:
            file, offset = _new_file(is_counted=False), 0
        else:
            is_full = self._used + whole_pages > capacity or self._segments == _MOST_SEGMENTS
            if self._file is None or is_full or not _is_open(self._file):
                self.forget()
                self._file = _new_file(is_counted)
            file, offset = self._file, self._used
            self._used, self._segments = offset + whole_pages, self._segments + 1
        os.ftruncate(file.descriptor.fileno(), offset + size)
        return file, offset


def is_among_the_last(descriptor: _core.Descriptor) -> bool:
    """Whether the process is running short of them: the system gives out the lowest free number."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return limit != resource.RLIM_INFINITY and descriptor.fileno() >= limit - limit // 8
