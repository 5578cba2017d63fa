"""Warp on CUDA."""

from __future__ import annotations

from typing import Any

import warp as wp

from ..._adapter.backend import Backend, Exporter
from ..._adapter.gpu import CudaBackend
from ..._model.dtypes import DType
from ..._model.facts import Capabilities, Element
from .host import current_stream


class WarpCuda(CudaBackend):
    def __init__(self, host: Backend) -> None:
        self._host = host
        self.current_stream = current_stream

    def capabilities(self, setting: int) -> Capabilities:
        return self._host.capabilities(setting)

    def exporter(self, dtype: DType, element: Element | None) -> Exporter:
        return self._host.exporter(dtype, element)._replace(current_stream=self.current_stream)

    def current_device(self) -> int:
        device = wp.get_device()
        return int(device.ordinal) if device.is_cuda else 0

    def allocate(self, nbytes: int, number: int) -> Any:
        # In rows, since an extent has 32 bits.
        shape = (-(-nbytes // 256), 256)
        return wp.empty(shape, dtype=wp.uint8, device=wp.get_cuda_device(number))
