"""Which stream a tensor is ready on, and which will use it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from .. import _core
from .._adapter import dlpack
from .._adapter.adapter import Adapter
from .._adapter.gpu import CudaBackend
from .._core import StreamState
from .._errors import ConversionError, refusal
from .._model.devices import CUDA, LEGACY_STREAM, AnyStream, Device, Stream

# By device. They are made only for exports during a capture, and are never destroyed.
_side_streams: dict[int, list[int]] = {}


def find_stream(stream: Any) -> AnyStream:
    """Accepts a handle, the CUDA stream protocol, and the frameworks' objects from before it."""
    if isinstance(stream, Stream):
        return stream
    try:
        if hasattr(stream, "__cuda_stream__"):
            described = stream.__cuda_stream__
            _, handle = described() if callable(described) else described
        elif hasattr(stream, "cuda_stream"):
            handle = stream.cuda_stream or 0
        else:
            # An array has a `ptr` too.
            handle = stream.ptr if hasattr(stream, "synchronize") else stream
        number = -1 if isinstance(handle, bool) else operator.index(handle)
    except (TypeError, ValueError, AttributeError):
        number = -1
    if not 0 <= number < 2**63:
        fix = "pass a framework's stream, or its handle; the order cannot be turned off"
        raise refusal("option", f"{stream!r} is not a CUDA stream", fix)
    return number if handle is stream else Stream(number, stream)


def _as_proxy(stream: AnyStream) -> Stream:
    return (stream if isinstance(stream, Stream) else Stream(stream))._replace(is_proxy=True)


def find_current_stream(target: Adapter) -> Callable[[int], AnyStream] | None:
    backend = target.backend(CUDA)
    return backend.current_stream if isinstance(backend, CudaBackend) else None


def export_for(
    waiting: dlpack.PendingExport,
    target: Adapter,
    device: Device | None,
    stream: AnyStream | None,
) -> _core.Tensor:
    """Has the producer make the consumer's stream wait, or the default one if the memory moves."""
    if device and (device.type != CUDA or device.number not in (None, waiting.number)):
        stream = LEGACY_STREAM
    elif stream is None:
        current_stream = find_current_stream(target)
        stream = current_stream(waiting.number) if current_stream else 0
    if _core.cuda_stream_state(waiting.number, stream) == StreamState.LIVE:
        return waiting.export(_as_proxy(stream))
    return _export_in_capture(waiting, _as_proxy(stream))


def _export_in_capture(waiting: dlpack.PendingExport, stream: Stream) -> _core.Tensor:
    """A producer outside the capture would break it by making the capturing stream wait.

    So a side stream waits instead, and its state then tells where the producer is.
    """
    number, side = waiting.number, _side_stream(waiting.number)
    tensor = _core.cuda_call_relaxed(partial(waiting.export, Stream(side)))
    if _core.cuda_stream_state(number, side) == StreamState.LIVE:
        _core.cuda_finish(number, side)  # the values must be there whenever the graph is launched
    return _core.cuda_share(tensor, stream)  # which joins the side stream, if it was drawn in


def _side_stream(number: int) -> int:
    """One that a capture has drawn in stays in it until it ends."""
    made = _side_streams.setdefault(number, [])
    for handle in made:
        if _core.cuda_stream_state(number, handle) == StreamState.LIVE:
            return handle
    made.append(handle := _core.cuda_new_stream(number))
    return handle


def blocks_in_capture(what: str, fix: str) -> ConversionError:
    return refusal("graph-capture", f"{what}, which cannot be done while a graph is captured", fix)


def require_live(number: int, stream: AnyStream, what: str, fix: str) -> None:
    """Only the streams in hand can be asked; a capture on any other goes unseen."""
    if any(
        _core.cuda_stream_state(number, each) != StreamState.LIVE
        for each in (stream, LEGACY_STREAM)
    ):
        raise blocks_in_capture(what, fix)


def wait_for_device(number: int, stream: AnyStream) -> Stream:
    what = "the source names no stream, so the host must wait for the whole device"
    require_live(number, stream, what, "pass the tensor itself, or convert before the capture")
    _core.cuda_finish(number, None)
    return _as_proxy(stream)
