"""NVIDIA Warp, by address and not by DLPack.

Its DLPack import ignores byte_offset, and in 1.6 refuses booleans. Its export rounds strides, and
has a deleter that replaces a pending exception. Its kernels index in 32 bits, and four axes.
"""

from __future__ import annotations

from typing import Any

import warp as wp

from ... import _core
from ..._adapter.adapter import Adapter, require_version
from ..._adapter.backend import NOWHERE, Backend
from ..._adapter.memo import Getter, memoise
from ..._model import dtypes
from ..._model.devices import CUDA, HOST, Device
from ..._model.dtypes import DType
from ..._model.facts import Access, WantedDType
from . import allocator, host

require_version("Warp", wp.__version__, "1.6")

_OTHER_ARRAYS = ("indexedarray", "fabricarray", "indexedfabricarray")
_DEVICE = ("device", "alias")  # a device itself cannot be hashed


class Warp(Adapter):
    name = "warp"
    title = "Warp"
    is_array_library = True
    follows_aligned = True

    def reader(self, cls: type) -> _core.Reader | None:
        if issubclass(cls, wp.array):
            return _core.Reader(
                self, memoise(host.spec, _DEVICE, "dtype"), fallback=host.read, tagged=True
            )
        if any(base.__name__ in _OTHER_ARRAYS for base in cls.__mro__):
            return _core.Reader(self, fallback=host.refuse_indirect)
        return None

    def new_backend(self, device_type: int) -> Backend:
        if device_type == HOST:
            return host.WarpHost(self.reader(wp.array))
        if device_type != CUDA or not wp.is_cuda_available():
            return NOWHERE
        from .cuda import WarpCuda

        return WarpCuda(self.backend(HOST))

    def hook_allocator(self) -> None:
        allocator.hook()

    def dtype_and_access(self, x: Any) -> tuple[DType, Access]:
        return dtypes.foreign(getattr(x.dtype, "__name__", "struct")), Access.WRITABLE

    def dtype_from(self, spelled: Any) -> WantedDType | None:
        native = getattr(wp, spelled, None) if isinstance(spelled, str) else spelled
        translated = host.translate(native) if isinstance(native, type) else None
        return translated and WantedDType(translated[0], translated[1])

    def device_from(self, device: Any) -> Device | None:
        if not (hasattr(device, "is_cuda") and hasattr(device, "ordinal")):
            return None
        return Device("cuda", device.ordinal) if device.is_cuda else Device("cpu")

    def device_of(self, x: Any) -> Device | None:
        return self.device_from(x.device)

    def placement(self, x: Any) -> tuple[Getter]:
        return (_DEVICE,)


ADAPTER = Warp()
