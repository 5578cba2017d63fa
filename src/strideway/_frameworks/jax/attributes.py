"""What a JAX array has beside its memory and its device: a weak type, and a sharding's details."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._adapter.sharding import unmatched
from ..._model.devices import Device
from ..._process.signals import tolerating


def annotate(result: Any, source: Any, device: Device | None) -> Any:
    """`source` is None unless it is JAX's own."""
    if device and device.sharding is not None:
        result = _with_sharding(result, device.sharding)
    if source is not None and source.weak_type and result.dtype == source.dtype:
        result = _weakener()(result)
    return result


def with_weak_type(is_weak: bool, array: Any) -> Any:
    if array.weak_type == is_weak:
        return array
    with jax.ensure_compile_time_eval():
        if is_weak:
            return _weakener()(array)
        return jax.lax.convert_element_type(array, array.dtype)


def _with_sharding(array: Any, sharding: Any) -> Any:
    (device,) = sharding.device_set
    if len(getattr(sharding, "spec", ())) > array.ndim:  # one device holds it all, by any spec
        whole = jax.sharding.PartitionSpec()
        sharding = jax.sharding.NamedSharding(
            sharding.mesh, whole, memory_kind=sharding.memory_kind
        )
    if sharding.memory_kind == array.sharding.memory_kind:
        return jax.make_array_from_single_device_arrays(array.shape, sharding, [array])
    if device.platform != "cpu":
        problem = f"the memory kind {sharding.memory_kind!r} is not the device's usual one"
        raise unmatched(problem, "convert to the usual kind, then call jax.device_put")
    with jax.ensure_compile_time_eval():
        return jax.device_put(np.asarray(array), sharding)  # from JAX's own array, it would copy


def _weaken_publicly(array: Any) -> Any:
    """A second copy, since no public call sets the weak type of an existing array."""
    with jax.ensure_compile_time_eval():
        weak = jnp.full(array.shape, np.zeros((), array.dtype).item())  # as Python's numbers are
        if weak.dtype != array.dtype:
            return array
        zeros = jax.device_put(weak, array.sharding if array._committed else None)
        return zeros.at[...].set(array).block_until_ready()


def _weaken_privately(array: Any) -> Any:
    aval = array.aval.update(weak_type=True)
    return type(array)(aval, array.sharding, array._arrays, committed=array._committed)


@cache
def _weakener() -> Callable[[Any], Any]:
    cpu = jax.local_devices(backend="cpu")[0]
    # A private entry point can change in any way.
    with tolerating(Exception), jax.ensure_compile_time_eval(), jax.default_device(cpu):
        weak = _weaken_privately(jnp.float32(2))
        if weak.weak_type and (weak * jnp.float16(3)).dtype == "float16" and weak == 2:
            return _weaken_privately
    return _weaken_publicly
