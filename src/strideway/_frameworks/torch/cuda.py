"""PyTorch on CUDA."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from ... import _core
from ..._adapter import dlpack
from ..._adapter.backend import Backend, Exporter
from ..._adapter.gpu import CudaBackend, StreamRecorder
from ..._core import Protocol
from ..._model.devices import AnyStream
from ..._model.dtypes import DType
from ..._model.facts import Capabilities, Element


def _current_stream(number: int) -> AnyStream:
    return int(torch.cuda.current_stream(number).cuda_stream)  # it never destroys one


def _record_stream(streams: dict[tuple[int, int], Any], x: Any, number: int, handle: int) -> bool:
    """It costs nothing for a block of that stream, and PyTorch reclaims any other by itself."""
    stream = streams.get((number, handle))
    if stream is None:
        stream = torch.cuda.current_stream(number)
        # The id of a borrowed stream is its handle. Its owner may destroy it before `x` is freed.
        if stream.stream_id == handle and stream.cuda_stream:
            return False
        streams[number, handle] = stream
    if not torch.Tensor.untyped_storage(x).resizable():  # then the memory is borrowed
        return False
    torch.Tensor.record_stream(x, stream)
    return True


class TorchCuda(CudaBackend):
    def __init__(self, host: Backend) -> None:
        self._host = host
        api = dlpack.exchange_api(torch.Tensor)
        self.current_stream = partial(_core.exchange_stream, api) if api else _current_stream

    def capabilities(self, setting: int) -> Capabilities:
        return self._host.capabilities(setting)

    def exporter(self, dtype: DType, element: Element | None) -> Exporter:
        torch.cuda.init()  # an import by the exchange API would leave its allocator unprepared
        exporter = self._host.exporter(dtype, element)
        if exporter.protocol is Protocol.EXCHANGE_API:  # which names the stream too, and faster
            return exporter
        return exporter._replace(current_stream=self.current_stream)

    def current_device(self) -> int:
        return int(torch.cuda.current_device())

    def stream_recorder(self) -> StreamRecorder | None:
        # A pluggable allocator may ignore `record_stream`.
        is_own = torch.cuda.get_allocator_backend() in ("native", "cudaMallocAsync")
        return partial(_record_stream, {}) if is_own else None

    def allocate(self, nbytes: int, number: int) -> Any:
        return torch.empty(nbytes, dtype=torch.uint8, device=torch.device("cuda", number))
