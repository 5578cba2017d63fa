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
from .._adapter.backend import NOWHERE, Backend, Exporter
from .._adapter.gpu import CudaBackend, PassThrough, stream_finder
from .._adapter.guards import Item, OnGpu
from .._adapter.memo import Getter, memoise
from .._errors import unexchangeable
from .._model import dtypes
from .._model.devices import CUDA, ROCM, Device
from .._model.dtypes import DType
from .._model.facts import Capabilities, Element, Trait, WantedDType
from . import numpy as numpy_adapter

require_version("CuPy", cp.__version__, "13")

_DEVICE_TYPE = ROCM if cp.cuda.runtime.is_hip else CUDA
_DEVICE = ("data", "device_id")
_current_stream = stream_finder(cp.cuda.get_current_stream, handle="ptr")


def _spec(x: Any) -> _core.ReadSpec | None:
    dtype = dtypes.BY_NAME.get(x.dtype.name)
    if dtype is None or numpy_adapter.DESCRIPTORS.get(dtype.name) != x.dtype:
        return None
    # Memory that Strideway lent goes back to its owner, so that round trips build no chain.
    lender = ("data", "mem", "_owner") if hasattr(x.data.mem, "_owner") else None
    return _core.ReadSpec(
        _core.Protocol.ATTRIBUTES,
        attributes=(("data", "ptr"), "shape", "strides"),
        item=Item(dtype.number),
        gpu=OnGpu(x.data.device_id, _current_stream, lender),
    )


def _read(x: Any) -> _core.Tensor:
    """Only for the errors, which the spec does not word."""
    if _spec(x) is None:
        fix = "cast it to a plain numeric type in this machine's byte order"
        raise unexchangeable(x.dtype, fix)
    number, layout = x.data.device_id, (x.shape, x.strides, dtypes.BY_NAME[x.dtype.name].number)
    stream = _current_stream(number)
    return _core.describe(x.data.ptr, *layout, base=x, device=(CUDA, number), stream=stream)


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
    def __init__(self) -> None:
        self.current_stream = _current_stream

    def capabilities(self, setting: int) -> Capabilities:
        return _capabilities()

    def exporter(self, dtype: DType, element: Element | None) -> Exporter:
        finish = partial(_wrap, numpy_adapter.DESCRIPTORS[dtype.name])
        return Exporter(_core.Protocol.TENSOR, finish, current_stream=_current_stream)

    def current_device(self) -> int:
        return int(cp.cuda.runtime.getDevice())

    def allocate(self, nbytes: int, number: int) -> Any:
        with cp.cuda.Device(number):
            return cp.empty(nbytes, "uint8")


class CuPy(Adapter):
    name = "cupy"
    title = "CuPy"
    is_array_library = True

    def reader(self, cls: type) -> _core.Reader | None:
        if not issubclass(cls, cp.ndarray):
            return None
        if _DEVICE_TYPE != CUDA:
            return _core.Reader(self, fallback=dlpack.read_dlpack)
        specs = memoise(_spec, _DEVICE, "dtype", ("data", "mem", "__class__"))
        return _core.Reader(self, specs, fallback=_read)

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

    def placement(self, x: Any) -> tuple[Getter]:
        return (_DEVICE,)


ADAPTER = CuPy()
