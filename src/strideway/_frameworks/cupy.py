"""CuPy, by address and not by DLPack.

Its export rounds strides, asks the driver about every pointer, and orders streams in a way that
breaks a graph capture. It has no arrays in host memory.
"""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import cupy as cp
import numpy as np

from .. import _core
from .._adapter import dlpack
from .._adapter.adapter import Adapter, require_version
from .._adapter.backend import NOWHERE, Backend, Handover
from .._adapter.gpu import CudaBackend, PassThrough, casts_faithfully
from .._errors import unexchangeable
from .._model import dtypes
from .._model.devices import CUDA, ROCM, AnyStream, Device, Stream
from .._model.dtypes import DType
from .._model.facts import Capabilities, Element, Trait, WantedDType
from .._model.views import StridedView
from . import numpy as numpy_adapter

require_version("CuPy", cp.__version__, "13")

_DEVICE_TYPE = ROCM if cp.cuda.runtime.is_hip else CUDA
_NUMBERS = {
    descriptor: dtypes.BY_NAME[name].number
    for name, descriptor in numpy_adapter.DESCRIPTORS.items()
}


def _current_stream(number: int) -> AnyStream:
    stream = cp.cuda.get_current_stream(number)
    return Stream(stream.ptr, stream) if stream.ptr else 0


def _read(x: Any) -> _core.Tensor:
    dtype, pointer = _NUMBERS.get(x.dtype), x.data
    if dtype is None:
        raise unexchangeable(
            x.dtype, "cast it to a plain numeric type in this machine's byte order"
        )
    # Memory that Strideway lent goes back to its owner, so that round trips build no chain.
    owner = getattr(pointer.mem, "_owner", None)
    base = owner if isinstance(owner, _core.Tensor) else pointer
    number = pointer.device_id
    layout = pointer.ptr, x.shape, x.strides, dtype
    return _core.describe(*layout, base=base, device=(CUDA, number), stream=_current_stream(number))


def _wrap(descriptor: Any, tensor: _core.Tensor, device: Device | None) -> Any:
    (_, number), low, high, _ = _core.span(tensor)
    memory = cp.cuda.UnownedMemory(low, high - low, tensor, number)
    pointer = cp.cuda.MemoryPointer(memory, tensor.ptr - low)
    return cp.ndarray(tensor.shape, descriptor, pointer, tensor.strides)


@cache
def _capabilities() -> Capabilities:
    names = set(dtypes.STANDARD)
    # It compiles kernels for bfloat16 from 14 on, and then only with a recent NumPy.
    numpy_version = np.lib.NumpyVersion(np.__version__)
    if int(cp.__version__.partition(".")[0]) >= 14 and numpy_version >= "2.1.2":
        names.add("bfloat16")
    return Capabilities(frozenset(names), max_rank=32, copied_layouts=Trait.OVERLAPPING)


class CuPyCuda(CudaBackend):
    name = "cupy"
    namespace = cp

    def capabilities(self, setting: int) -> Capabilities:
        return _capabilities()

    def handover(self, dtype: DType, element: Element | None) -> Handover:
        finish = partial(_wrap, numpy_adapter.DESCRIPTORS[dtype.name])
        return Handover(_core.Protocol.TENSOR, finish, current_stream=_current_stream)

    def current_device(self) -> int:
        return int(cp.cuda.runtime.getDevice())

    def current_stream(self, number: int) -> AnyStream:
        return _current_stream(number)

    def allocate(self, nbytes: int, number: int) -> Any:
        with cp.cuda.Device(number):
            return cp.empty(nbytes, "uint8")

    def can_copy(self, view: StridedView, dtype: DType) -> bool:
        return (
            {view.dtype.name, dtype.name} <= _capabilities().dtypes
            and casts_faithfully(view.dtype, dtype)
            and view.is_item_aligned
            and not view.marks
            and len(view.shape) <= _capabilities().max_rank
        )

    def can_check(self, dtype: DType) -> bool:
        return dtype.is_standard

    def copy(self, view: StridedView, dtype: DType) -> Any:
        x = self.array_over(view)
        with x.device:
            return x.astype(numpy_adapter.DESCRIPTORS[dtype.name], order="C", copy=True)

    def can_assign(self, destination: StridedView, source: StridedView) -> bool:
        return self.can_copy(source, source.dtype)

    def assign(self, destination: StridedView, source: StridedView) -> None:
        into = self.array_over(destination)
        with into.device:
            cp.copyto(into, self.array_over(source))

    def extremes(self, view: StridedView) -> Any:
        assert view.base is not None
        with cp.cuda.Device(view.base.__dlpack_device__()[1]):
            return super().extremes(view)


class CuPy(Adapter):
    name = "cupy"
    title = "CuPy"
    is_array_library = True

    def reader(self, cls: type) -> _core.Reader | None:
        if not issubclass(cls, cp.ndarray):
            return None
        return _core.Reader(self, fallback=_read if _DEVICE_TYPE == CUDA else dlpack.read_dlpack)

    def new_backend(self, device_type: int) -> Backend:
        if device_type != _DEVICE_TYPE:
            return NOWHERE
        cuda = CuPyCuda()
        return cuda if device_type == CUDA else PassThrough(cp.from_dlpack, cuda.capabilities)

    def dtype_from(self, spelled: Any) -> WantedDType | None:
        return numpy_adapter.ADAPTER.dtype_from(spelled)

    def device_from(self, device: Any) -> Device | None:
        if not isinstance(device, cp.cuda.Device):
            return None
        return Device("cuda" if _DEVICE_TYPE == CUDA else "rocm", device.id)

    def device_of(self, x: Any) -> Device | None:
        return self.device_from(x.device)


ADAPTER = CuPy()
