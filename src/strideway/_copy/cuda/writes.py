"""Writes into GPU memory that exists, in two steps: all that can be refused, and then the write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ... import _core
from ..._adapter.gpu import CudaBackend
from ..._core import StreamState
from ..._model.devices import AnyStream
from ..._model.facts import Mark
from ..._model.views import StridedView
from . import memory, streams
from .streams import DeviceStream, is_on_gpu, is_proxy, stream_of


class Assignment(NamedTuple):
    """The two views have one dtype and no marks."""

    destination: StridedView
    source: StridedView
    stream: DeviceStream  # on which it is written
    backend: CudaBackend | None  # None for the driver's copy between row-major views
    source_may_change: bool

    def queue(self) -> list[DeviceStream]:
        """Returns the streams that the host must wait for before the caller goes on."""
        destination, own, writing = (
            self.destination.tensor(),
            stream_of(self.destination),
            self.stream,
        )
        if self.stream.handle != own.handle:
            destination = _core.cuda_share(destination, self.stream.stream)
        if self.backend is None:
            _core.cuda_copy(destination, self.source.tensor())
        else:
            self.backend.assign(self.destination._replace(base=destination), self.source)
            writing = DeviceStream(own.number, self.backend.current_stream(own.number))
        # Whatever either framework does next must come after the write.
        followers = [self.stream, own]
        if self.source_may_change and is_on_gpu(self.source):
            followers.append(stream_of(self.source))
        for follower in followers:
            _core.cuda_order(writing, follower)
        return [writing] if self.blocks else []

    @property
    def blocks(self) -> bool:
        """The host must wait for a side whose next step no stream can hold back."""
        is_unordered = not is_on_gpu(self.source) or is_proxy(stream_of(self.source).stream)
        return (is_unordered and self.source_may_change) or is_proxy(
            stream_of(self.destination).stream
        )


def in_memory_order(
    destination: StridedView, source: StridedView
) -> tuple[StridedView, StridedView]:
    """Turns both alike, so that a destination without gaps becomes row-major."""
    reversed_axes = destination.reversed_axes
    axes = sorted(range(len(destination.shape)), key=lambda axis: -abs(destination.strides[axis]))

    def turned(view: StridedView) -> StridedView:
        address = view.address + sum(view.strides[a] * (view.shape[a] - 1) for a in reversed_axes)
        kept = [axis for axis in axes if view.shape[axis] != 1]
        shape = tuple(view.shape[axis] for axis in kept)
        strides = tuple(view.strides[a] * (-1 if a in reversed_axes else 1) for a in kept)
        return view._replace(address=address, shape=shape, strides=strides)

    return turned(destination), turned(source)


def writing_stream(destination: StridedView, stream: AnyStream | None) -> DeviceStream:
    own = stream_of(destination)
    return own if stream is None else DeviceStream(own.number, stream)


def find_assignment(
    destination: StridedView,
    source: StridedView,
    stream: DeviceStream,
    backends: Sequence[CudaBackend],
    *,
    source_may_change: bool,
) -> Assignment | None:
    """None if the source must first be copied: to the destination's dtype, layout or GPU."""
    if Mark.BYTE_SWAPPED in destination.marks:
        raise memory.no_backend("the destination's bytes must be swapped on the GPU")
    if source.marks or source.dtype != destination.dtype:
        return None
    if destination.is_row_major and source.is_row_major:
        return _checked(Assignment(destination, source, stream, None, source_may_change))
    if not is_on_gpu(source) or stream_of(source).number != stream.number:
        return None
    state = _core.cuda_stream_state(*stream)
    for backend in backends:
        number = stream.number
        if not backend.has_device(number):
            continue
        if _core.cuda_stream_state(number, backend.current_stream(number)) != state:
            continue
        for size in (8, 4, 2, 1):
            into, words = destination.as_words(size), source.as_words(size)
            if into and words and backend.can_assign(into, words):
                return _checked(Assignment(into, words, stream, backend, source_may_change))
    return None


def _checked(assignment: Assignment) -> Assignment:
    """Refuses now what a graph capture would make fail later, or silently miss."""
    source, stream = assignment.source, assignment.stream
    if not is_on_gpu(source) or assignment.blocks:
        what = "the write reads host memory, or must be waited for"
        streams.require_live(*stream, what, "write before the capture")
    others = [stream_of(each) for each in (assignment.destination, source) if is_on_gpu(each)]
    if _core.cuda_stream_state(*stream) != StreamState.CAPTURING and any(
        _core.cuda_stream_state(*each) != StreamState.LIVE for each in (stream, *others)
    ):
        what = "the write would be made on a stream outside the graph"
        raise streams.blocks_in_capture(what, "pass the capturing stream as stream=")
    return assignment
