"""Lays the tensors of a tree side by side in one segment, and copies them there."""

from __future__ import annotations

import errno
from collections import defaultdict
from typing import Any

from .. import _core
from .._core import Tensor
from .._errors import ConversionError, Reason, TooLargeError, error_from
from .._model import dtypes
from .._model.views import StridedView
from .._process.signals import reraise_interrupt
from .._tensor.pickling import alignment, bytes_of, relabelled
from . import _handles, _segments, _system  # noqa: F401 (importing _handles teaches multiprocessing)
from ._segments import Segment


def pack(x: Any) -> Any:
    everything, structure = _core.flatten(_core.convert(x, "strideway", device="cpu"))
    # Any other leaf is in a node that was left behind, of which the conversion has warned.
    leaves = [leaf for leaf in everything if type(leaf) is Tensor]

    # Tied leaves are one object by now. Read-only ones part, as they do under writable=True: an
    # immutable framework may keep equal values in one buffer, and each result can be refilled.
    sources = [*{id(leaf): leaf for leaf in leaves if not leaf.readonly}.values()]
    sources += [leaf for leaf in leaves if leaf.readonly]
    copies = defaultdict(list)
    for source, copy in zip(sources, _copies_of(sources), strict=True):
        copies[id(source)].append(copy)

    def copy_of(leaf: Any) -> Any:
        if type(leaf) is not Tensor:
            return leaf
        return copies[id(leaf)].pop() if leaf.readonly else copies[id(leaf)][0]

    return structure.unflatten(list(map(copy_of, everything)))


def _copies_of(sources: list[Tensor]) -> list[Tensor]:
    step, size, offsets = alignment(), 0, []
    for source in sources:
        offsets.append(size + -size % step if source.nbytes else 0)
        size = max(size, offsets[-1] + source.nbytes)
    if not size:
        return [_core.convert(source, "strideway", copy=True) for source in sources]
    try:
        segment = _segments.create(size, step)
        return [_copy(*each, segment) for each in zip(sources, offsets, strict=True)]
    except OSError as error:
        reraise_interrupt(error)
        # The traceback would keep the memory, just when the caller needs it back.
        segment = None
        raise _no_room(size, error) from error.with_traceback(None)


def _copy(source: Tensor, offset: int, segment: Segment) -> Tensor:
    """A store into a page that the system cannot supply is a SIGBUS, where a write is an error."""
    copy = relabelled(segment.memory(), dtypes.BY_NAME[source.dtype], source.shape, offset=offset)
    assert segment.file
    descriptor, start = segment.file.descriptor.fileno(), segment.place.offset + offset
    if StridedView.of(source).is_row_major:
        _system.write(descriptor, bytes_of(source), start)
    else:
        _system.reserve(descriptor, start, source.nbytes)
        _core.Fill([(copy, source, 0)]).run()
    return copy


def _no_room(size: int, error: OSError) -> ConversionError:
    message = f"{size} bytes of shared memory could not be had ({error.strerror})"
    if error.errno in (errno.EMFILE, errno.ENFILE):
        fix = "close files that are no longer needed, or raise `ulimit -n`"
        return error_from(ConversionError, [Reason("shared-memory", message, fix)])
    fix = "share less at a time or many small tensors as one tree, or drop those no longer needed"
    return error_from(TooLargeError, [Reason("shared-memory", message, fix)])
