"""JAX's devices, and their names in Strideway."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

import jax

from ..._errors import refusal
from ..._model.devices import SEVERAL, Device


@lru_cache(maxsize=256)
def device_set_by(setting: Any) -> Any:
    return setting if isinstance(setting, jax.Device) else jax.local_devices(backend=setting)[0]


def default_device() -> Any:
    return device_set_by(jax.config.jax_default_device)


@cache
def gpus() -> dict[int, Any]:
    try:
        return {device.local_hardware_id: device for device in jax.local_devices(backend="gpu")}
    except RuntimeError:
        return {}


def gpu_numbered(number: int) -> Any:
    if number not in gpus():
        message = f"there is no GPU {number} among JAX's {len(gpus())}"
        raise refusal("target-device", message, 'device="cpu"')
    return gpus()[number]


def kind_of(device: Any) -> str:
    if device.platform != "gpu":
        return str(device.platform)
    return "rocm" if "rocm" in device.client.platform_version else "cuda"


def device_from(device: Any) -> Device | None:
    if isinstance(device, jax.sharding.Sharding):
        if not isinstance(device, jax.sharding.SingleDeviceSharding):
            return Device(SEVERAL, native=device)
        (device,) = device.device_set
    if not isinstance(device, jax.Device):
        return None
    number = device.local_hardware_id if device.platform == "gpu" else device.id
    return Device(kind_of(device), number, device)
