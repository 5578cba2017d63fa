"""Warp on CUDA."""

from __future__ import annotations

from typing import Any

import warp as wp

from ..._adapter.backend import Backend, Exporter
from ..._adapter.gpu import CudaBackend
from ..._model.dtypes import DType
from ..._model.facts import Capabilities, Element
from ..._model.views import StridedView
from .host import current_stream


class WarpCuda(CudaBackend):
    name = "warp"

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

    def can_copy(self, view: StridedView, dtype: DType) -> bool:
        """Layouts only: a cast would be a kernel to compile."""
        return (
            dtype == view.dtype
            and dtype.kind == "i"
            and not view.marks
            and not view.reversed_axes
            and 1 <= len(view.shape) <= 4
            and max(view.nbytes, view.span().nbytes) < 2**31
        )

    def copy(self, view: StridedView, dtype: DType) -> Any:
        x = self.array_over(view)
        result = wp.empty(x.shape, dtype=x.dtype, device=x.device)
        wp.copy(result, x)
        return result

    def can_assign(self, destination: StridedView, source: StridedView) -> bool:
        return all(self.can_copy(view, view.dtype) for view in (destination, source))

    def assign(self, destination: StridedView, source: StridedView) -> None:
        wp.copy(self.array_over(destination), self.array_over(source))
