"""JAX."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import jax

from ... import _core
from ..._adapter.adapter import Adapter, Like, require_version
from ..._adapter.backend import NOWHERE, Backend
from ..._adapter.memo import Getter
from ..._errors import refusal, unexchangeable
from ..._model import dtypes
from ..._model.devices import CUDA, HOST, ROCM, Device
from ..._model.dtypes import DType
from ..._model.facts import Access, WantedDType
from .. import numpy as numpy_adapter
from . import attributes, devices, host, keys, queued, reading, shutdown

if TYPE_CHECKING:
    from ..._adapter.sharding import Sharding

require_version("JAX", jax.__version__, "0.4.23")
shutdown.install()


class Jax(Adapter):
    name = "jax"
    title = "JAX"
    is_array_library = True
    immutable = True
    shards = True
    has_host_devices = True

    def __init__(self) -> None:
        self.setting = partial(getattr, jax.config, "jax_enable_x64")
        self.annotate = attributes.annotate

    def reader(self, cls: type) -> _core.Reader | None:
        if issubclass(cls, jax.core.Tracer):
            return _core.Reader(self, fallback=reading.refuse_tracer)
        # In old versions the array class is only a virtual subclass of jax.Array.
        if not issubclass(cls, jax.Array):
            return None
        return _core.Reader(
            self,
            reading.specs(cls),
            fallback=reading.read,
            immutable=True,
            tagged=True,
        )

    def new_backend(self, device_type: int) -> Backend:
        if device_type == HOST:
            return host.JaxHost(self.reader(jax.Array))
        if device_type not in (CUDA, ROCM):
            return NOWHERE
        if device_type not in {
            Device(devices.kind_of(each)).type for each in devices.gpus().values()
        }:
            return NOWHERE
        from ..._adapter.gpu import PassThrough
        from .cuda import JaxCuda

        cuda = JaxCuda(self.reader(jax.Array))
        return (
            cuda if device_type == CUDA else PassThrough(jax.dlpack.from_dlpack, cuda.capabilities)
        )

    def finish_reading(self, is_borrowed: Callable[[], bool]) -> None:
        queued.finish_reading(is_borrowed)

    def describe(self, x: Any) -> Like | None:
        if isinstance(x, jax.core.Tracer):
            reading.refuse_tracer(x)
        if not isinstance(x, jax.Array | jax.ShapeDtypeStruct):
            return None
        is_key = keys.is_key(x)
        if isinstance(x, jax.ShapeDtypeStruct):
            device = devices.device_of_abstract(x.sharding)
        else:
            device = self.device_of(jax.random.key_data(x) if is_key else x)
        finish: Callable[[Any], Any]
        if is_key:
            x, finish = keys.describe(x)
        else:
            finish = partial(attributes.with_weak_type, getattr(x, "weak_type", False))
        if not (dtype := self.dtype_from(jax.dtypes.canonicalize_dtype(x.dtype))):
            raise unexchangeable(x.dtype, "restore it in a wider dtype, and cast it")
        return Like(tuple(x.shape), dtype, device, finish)

    def as_numbers(self, x: Any) -> Any:
        return jax.random.key_data(x) if keys.is_key(x) else x

    def dtype_and_access(self, x: Any) -> tuple[DType, Access]:
        return dtypes.foreign(str(x.dtype)), Access.IMMUTABLE

    def dtype_from(self, spelled: Any) -> WantedDType | None:
        return numpy_adapter.ADAPTER.dtype_from(spelled)

    def device_from(self, device: Any) -> Device | None:
        return devices.device_from(device)

    def device_of(self, x: Any) -> Device | None:
        if isinstance(x, jax.core.Tracer):
            return None
        is_single = len(x.sharding.device_set) == 1
        device = (devices.single_device_of if is_single else devices.device_from)(x.sharding)
        return device and device._replace(committed=getattr(x, "_committed", True))

    def is_weakly_typed(self, x: Any) -> bool:
        return not isinstance(x, jax.core.Tracer) and bool(getattr(x, "weak_type", False))

    def placement(self, x: Any) -> tuple[Getter, ...]:
        if isinstance(x, jax.core.Tracer):
            return ()
        return reading.sharding_attribute(type(x)), "_committed", ("aval", "weak_type")

    def sharding(self) -> Sharding:
        from .sharding import JaxSharding

        return JaxSharding()

    def own_device(self, device: Device) -> Device:
        if device.kind != "cpu" or isinstance(device.native, jax.Device):
            return device
        if device.number is None:  # the default one, which can change between calls
            return Device("cpu")
        cpus = jax.local_devices(backend="cpu")
        if device.number >= len(cpus):
            message = f"there is no cpu:{device.number} among JAX's {len(cpus)} CPU devices"
            raise refusal("target-device", message, 'device="cpu"')
        return Device("cpu", cpus[device.number].id)


ADAPTER = Jax()
