"""What `multiprocessing` sends for a shared tensor. Its pickler alone learns this."""

from __future__ import annotations

from multiprocessing.reduction import ForkingPickler
from typing import Any

from .. import _core
from .._errors import ConversionError, refusal, summary_of
from .._model import dtypes
from .._process.signals import reraise_interrupt
from .._tensor.pickling import relabelled
from . import _loans, _segments
from ._segments import Place, Segment
from ._undelivered import UnopenedTensor, fail_to_receive, fail_to_send


def _reduce_tensor(tensor: _core.Tensor) -> tuple[Any, ...]:
    segment = _segments.holding(tensor)
    if segment is None:
        return tensor.__reduce_ex__(4)  # a reducer is not told the protocol, and this suits all
    layout = tensor.dtype, tensor.shape, tensor.strides, tensor.ptr - segment.address
    return _open_tensor, (segment, *layout, tensor.readonly)


def _open_tensor(
    segment: Segment | UnopenedTensor,
    dtype: str,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    offset: int,
    readonly: bool,
) -> _core.Tensor | UnopenedTensor:
    if isinstance(segment, UnopenedTensor):
        return segment
    memory = _core.convert(segment.memory(), "strideway", writable=not readonly)
    return relabelled(memory, dtypes.BY_NAME[dtype], shape, strides, offset)


def _reduce_segment(segment: Segment) -> tuple[Any, ...]:
    """Pickle comes here once a message, however many of its tensors lie in the segment."""
    if segment.file is None:
        message = "this shared tensor cannot be sent on: it came when descriptors were running out"
        fix = "raise `ulimit -n`, or send a copy: sw.to_shared_memory(x)"
        return fail_to_send(refusal("shared-memory", message, fix))
    try:
        return _open_segment, (_loans.lend(segment), segment.place)
    except (OSError, RuntimeError) as error:  # there is no socket, or no thread
        reraise_interrupt(error)
        message = f"a shared tensor cannot be sent ({summary_of(error)})"
        fix = "leave room under `ulimit -n` and `ulimit -u`; or send the values, as pickle.dumps(x)"
        return fail_to_send(refusal("shared-memory", message, fix, error))


def _open_segment(ticket: _loans.Ticket, place: Place) -> Segment | UnopenedTensor:
    if segment := _segments.at(place):
        _loans.decline(ticket)
        return segment
    try:
        return _loans.claim(ticket, place)
    except OSError as error:
        reraise_interrupt(error)
        # The traceback would keep a descriptor, just when the caller needs it back.
        return fail_to_receive(_cannot_open(ticket.sender, error.with_traceback(None)))


def _cannot_open(sender: int, error: OSError) -> ConversionError:
    if isinstance(error, ConnectionError | FileNotFoundError):
        message = (
            f"a shared tensor cannot be opened: process {sender}, its sender, has ended or has no "
            "descriptor left, or is on another machine, or the handle has been opened before"
        )
        fix = "receive it once, before the sender ends; or send the values, as pickle.dumps(x)"
    else:
        message = f"a shared tensor of process {sender} cannot be opened ({summary_of(error)})"
        fix = "run as the sender's user, and within `ulimit -n`, `ulimit -v` and vm.max_map_count"
    return refusal("shared-memory", message, fix, error)


ForkingPickler.register(_core.Tensor, _reduce_tensor)
ForkingPickler.register(Segment, _reduce_segment)
