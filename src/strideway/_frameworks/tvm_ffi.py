"""tvm-ffi, which takes any layout as it is, and drops the read-only flag."""

from __future__ import annotations

from typing import Any

import tvm_ffi

from .. import _core
from .._adapter.adapter import Adapter
from .._adapter.backend import NOWHERE, Backend, backend_of
from .._adapter.protocols import read_any
from .._model import dtypes
from .._model.devices import HOST, Device, parse_device
from .._model.facts import Capabilities, Trait

_CAPABILITIES = Capabilities(
    frozenset(each.name for each in dtypes.ALL if each.casts and "complex32" not in each.name),
    copied_layouts=Trait.OVERLAPPING,
)


class TvmFfi(Adapter):
    name = "tvm_ffi"
    title = "tvm-ffi"

    def reader(self, cls: Any) -> _core.Reader | None:
        if not issubclass(cls, tvm_ffi.Tensor):
            return None
        # Its versioned export has no flags to add, and takes three times as long.
        spec = _core.ReadSpec(_core.Protocol.CAPSULE, via=cls.__dlpack__)
        return _core.Reader(self, spec, fallback=read_any)

    def new_backend(self, device_type: int) -> Backend:
        return backend_of(_CAPABILITIES, tvm_ffi.from_dlpack) if device_type == HOST else NOWHERE

    def device_from(self, device: Any) -> Device | None:
        return parse_device(str(device)) if isinstance(device, tvm_ffi.Device) else None


ADAPTER = TvmFfi()
