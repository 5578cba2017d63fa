"""JAX. Its arrays are read by the buffer protocol where that can name them, and else by DLPack."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ... import _core
from ..._adapter import dlpack
from ..._adapter.adapter import Adapter, require_version
from ..._adapter.backend import NOWHERE, Backend
from ..._adapter.guards import Guard
from ..._errors import refusal, unexchangeable
from ..._model import dtypes
from ..._model.devices import CUDA, HOST, ROCM, Device
from ..._model.dtypes import DType
from ..._model.facts import Access, Mark, WantedDType
from ..._model.views import StridedView
from .. import numpy as numpy_adapter
from . import attributes, devices, host

if TYPE_CHECKING:
    from ..._adapter.sharding import Sharding

require_version("JAX", jax.__version__, "0.4.23")


def _guards_for(cls: type) -> tuple[Any, ...]:
    """The buffer protocol also serves a replicated array, and hides that it is one."""
    name = "_sharding" if hasattr(cls, "_sharding") else "sharding"  # the property is Python code
    return (Guard(attrgetter(f"{name}.__class__"), jax.sharding.SingleDeviceSharding),)


def _refuse_tracer(x: Any) -> _core.Tensor:
    raise refusal(
        "tracer",
        "it is a JAX tracer: inside jit, grad or vmap there are no values to convert",
        "convert outside the transformed function, or call the other framework through sw.wrap",
    )


def _read_through_numpy(x: Any) -> _core.Tensor:
    """Before 0.10 nothing else gives float8. It shares too, unless the layout is permuted."""
    view = StridedView.of(numpy_adapter.read_array(np.asarray(x)))
    is_copy = view.nbytes and view.address != x.unsafe_buffer_pointer()
    return view._replace(marks=Mark.COPIED if is_copy else Mark.NONE).tensor(marked=True)


def _read(x: Any) -> object:
    """For whatever the buffer protocol does not give: bfloat16, float8, GPUs and the refusals."""
    if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        raise unexchangeable(x.dtype, "x = jax.random.key_data(x)")
    if x.is_deleted():
        raise refusal("deleted", "the array has been deleted or donated", "convert it before that")
    device, *others = x.sharding.device_set
    if device.platform not in ("cpu", "gpu"):
        message = f"the array is on the device '{device}', which DLPack cannot name"
        raise refusal("device", message, "x = jax.device_get(x)")
    dtype = dtypes.foreign(x.dtype.name)
    if not dtype.casts:
        raise unexchangeable(f"{dtype.name}, which JAX may pack,", 'x = x.astype("float32")')
    if others or not x.is_fully_addressable:
        from . import sharding

        return sharding.read(x)
    if device.platform == "gpu":
        read = dlpack.read_dlpack(x)
        # 0.4.23 exports booleans as uint8.
        return read._replace(dtype=dtype) if isinstance(read, dlpack.PendingExport) else read
    if dtype.is_standard:
        with suppress(BufferError):  # which a permuted layout gives
            return _core.read_buffer(x)
    if dtype.name.startswith("float8"):
        try:
            return dlpack.read_dlpack(x)
        except BufferError:
            return _read_through_numpy(x)
    return dlpack.read_dlpack(x)


class Jax(Adapter):
    name = "jax"
    title = "JAX"
    is_array_library = True
    immutable = True
    shards = True
    has_host_devices = True

    def __init__(self) -> None:
        self.setting = partial(getattr, jax.config, "jax_enable_x64")
        self.restore = attributes.restore

    def reader(self, cls: type) -> _core.Reader | None:
        if issubclass(cls, jax.core.Tracer):
            return _core.Reader(self, fallback=_refuse_tracer)
        # In old versions the array class is only a virtual subclass of jax.Array.
        if not issubclass(cls, jax.Array):
            return None
        return _core.Reader(
            self,
            protocol=_core.Protocol.BUFFER,
            guards=_guards_for(cls),
            fallback=_read,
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
