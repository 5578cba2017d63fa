"""Runs an op on the memory that XLA lends to a callback, on the host or on a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import _core
from ..._convert.options import find_target
from ..._cuda.streams import find_current_stream
from ..._model.devices import CUDA, AnyStream
from ..._model.views import StridedView
from .. import clones
from ..calls import Op
from ..graphs import Graph
from ..views import reshaped


def run(op: Op, xla: Any, inputs: Sequence[Any], outputs: Sequence[Any], kept: list[Graph]) -> None:
    buffers = inputs or outputs
    kind, number = buffers[0].__dlpack_device__() if buffers else (None, 0)
    if kind == CUDA:
        _run_on_gpu(op, number, xla.stream, inputs, outputs, kept)
        return
    results = op.run_in_callback([np.asarray(x) for x in inputs], kept)
    _write([_core.read_raw(np.asarray(x)) for x in outputs], results, None)


def _write(destinations: list[_core.Tensor], results: list[Any], stream: AnyStream | None) -> None:
    writes = []
    for destination, result in zip(destinations, results, strict=True):
        if (source := _core.read_raw(result)).shape != destination.shape:
            source = reshaped(result, destination.shape)
        writes.append((destination, source, 0))
        clones.record(clones.CALLBACK, destination.nbytes)
    fill = _core.Fill(writes, None, stream)
    fill.check()  # of a 64-bit result that is narrowed
    fill.run()


def borrowed(buffer: Any, stream: AnyStream) -> _core.Tensor:
    """Its capsule orders no streams, and like any of JAX's would be taken as immutable."""
    return StridedView.of(_core.read_capsule(buffer.__dlpack__(), buffer, stream)).tensor()


def _run_on_gpu(
    op: Op, number: int, xla: int, inputs: Sequence[Any], outputs: Sequence[Any], kept: list[Graph]
) -> None:
    """The function's kernels go to its framework's own stream, between two events with XLA's.

    So they follow that framework's earlier work, such as an optimiser's step, and its allocator
    never sees a stream that it does not own.
    """
    current_stream = find_current_stream(find_target(op.call.inner.framework).adapter)
    assert current_stream is not None
    stream = current_stream(number)
    sources, destinations = ([borrowed(x, stream) for x in part] for part in (inputs, outputs))

    _core.cuda_order(number, xla, stream)
    try:
        _write(destinations, op.run_in_callback(sources, kept), stream)
    finally:  # XLA reuses the inputs' memory even after a failure
        _core.cuda_order(number, stream, xla)
