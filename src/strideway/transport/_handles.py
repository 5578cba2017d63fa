"""What `multiprocessing` sends for a shared tensor. Its pickler alone learns this."""

from __future__ import annotations

from multiprocessing.reduction import ForkingPickler
from typing import Any

from .. import _core
from .._errors import refusal, summary_of
from .._model import dtypes
from .._tensor.pickling import relabelled
from . import _loans, _segments
from ._segments import Segment


def _reduce_tensor(tensor: _core.Tensor) -> tuple[Any, ...]:
    segment = _segments.holding(tensor)
    if segment is None:
        return tensor.__reduce_ex__(4)  # a reducer is not told the protocol, and this suits all
    layout = tensor.dtype, tensor.shape, tensor.strides, tensor.ptr - segment.address
    return _open_tensor, (segment, *layout, tensor.readonly)


def _open_tensor(
    segment: Segment,
    dtype: str,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    offset: int,
    readonly: bool,
) -> _core.Tensor:
    memory = _core.convert(segment.memory(), "strideway", writable=not readonly)
    return relabelled(memory, dtypes.BY_NAME[dtype], shape, strides, offset)


def _reduce_segment(segment: Segment) -> tuple[Any, ...]:
    """Pickle comes here once a message, however many of its tensors lie in the segment."""
    return _open_segment, (_loans.lend(segment), segment.size, segment.alignment, segment.name)


def _open_segment(ticket: _loans.Ticket, size: int, alignment: int, name: bytes) -> Segment:
    if segment := _segments.named(name):
        _loans.decline(ticket)
        return segment
    try:
        return Segment(_loans.claim(ticket), size, alignment, name)
    except OSError as error:
        if isinstance(error, ConnectionError | FileNotFoundError):
            detail = "has ended, or is on another machine, or the handle has been opened before"
            message = (
                f"a shared tensor cannot be opened: process {ticket.sender}, its sender, {detail}"
            )
            fix = "receive it once, before the sender ends; or send the values, as pickle.dumps(x)"
        else:
            message = (
                f"a shared tensor of process {ticket.sender} cannot be opened ({summary_of(error)})"
            )
            fix = "run as the sender's user, with room under `ulimit -n` and `ulimit -v`"
        raise refusal("shared-memory", message, fix, error) from error


ForkingPickler.register(_core.Tensor, _reduce_tensor)
ForkingPickler.register(Segment, _reduce_segment)
