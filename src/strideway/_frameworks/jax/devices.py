"""JAX's devices, and their names in Strideway."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import jax

from ..._errors import refusal
from ..._model.devices import SEVERAL, Device
from ..._process.shutdown import at_exit
from ..._process.signals import reraise_interrupt


# JAX caches its lists of devices, and makes new ones in `clear_backends`. So no device is kept here
# except under a key that changes with them.
def default_device() -> Any:
    setting = jax.config.jax_default_device
    return setting if isinstance(setting, jax.Device) else jax.local_devices(backend=setting)[0]


def gpus() -> dict[int, Any]:
    return _gpus_beside(jax.local_devices()[0])


@lru_cache(maxsize=1)
def _gpus_beside(first_device: Any) -> dict[int, Any]:
    try:
        return {device.local_hardware_id: device for device in jax.local_devices(backend="gpu")}
    except RuntimeError as error:
        reraise_interrupt(error)
        return {}


at_exit(_gpus_beside.cache_clear)


def cpu_numbered(number: int) -> Any:
    return next(each for each in jax.local_devices(backend="cpu") if each.id == number)


def gpu_numbered(number: int) -> Any:
    if number not in gpus():
        message = f"there is no GPU {number} among JAX's {len(gpus())}"
        raise refusal("target-device", message, 'device="cpu"')
    return gpus()[number]


def kind_of(device: Any) -> str:
    if device.platform != "gpu":
        return str(device.platform)
    return "rocm" if "rocm" in device.client.platform_version else "cuda"


def sharding_on(device: Any) -> Any:
    """JAX 0.12 deprecates the class's name."""
    make = getattr(jax.sharding, "make_single_device_sharding", None)
    return make(device) if make else jax.sharding.SingleDeviceSharding(device)


def _is_single_device_sharding(x: Any) -> bool:
    check = getattr(jax.sharding, "is_single_device_sharding", None)
    if not isinstance(x, jax.sharding.Sharding):
        return False
    return bool(check(x)) if check else isinstance(x, jax.sharding.SingleDeviceSharding)


def is_plain(sharding: Any) -> bool:
    """Whether a sharding over one device says no more than that device does."""
    if isinstance(sharding, jax.sharding.NamedSharding):
        return False
    (device,) = sharding.device_set
    return sharding.memory_kind in (None, sharding_on(device).memory_kind)


def device_from(device: Any) -> Device | None:
    if _is_single_device_sharding(device):
        return single_device_of(device)
    if isinstance(device, jax.sharding.Sharding):
        return Device(SEVERAL, native=device)
    if not isinstance(device, jax.Device):
        return None
    number = device.local_hardware_id if device.platform == "gpu" else device.id
    return Device(kind_of(device), number, device)


def single_device_of(sharding: Any) -> Device | None:
    (only,) = sharding.device_set
    device = device_from(only)
    return device if not device or is_plain(sharding) else device._replace(sharding=sharding)


def device_of_abstract(sharding: Any) -> Device | None:
    """Where an array with this sharding goes. An abstract mesh stands for the one that is set."""
    mesh: Any = getattr(sharding, "mesh", None)
    if type(mesh).__name__ == "AbstractMesh":
        concrete = getattr(jax.sharding, "get_mesh", lambda: None)()
        if mesh.empty:
            sharding = None
        elif concrete is not None and concrete.axis_names == mesh.axis_names:
            sharding = jax.sharding.NamedSharding(concrete, sharding.spec)
    if sharding is not None:
        return device_from(sharding)
    default = device_from(default_device())
    return default and default._replace(committed=False)
