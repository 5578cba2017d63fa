"""JAX on the CPU.

Memory goes in as a row-major NumPy array, the way of `device_put`, and not by DLPack. That one
route shares in every supported version, carries booleans and float8 where DLPack does not, and
gives uncommitted arrays. JAX also lets go of such an array safely, from any thread and at exit.

What it would silently copy, narrow or misread, the capabilities keep from it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from ... import _core
from ..._adapter.backend import Backend, Constructor, Exporter
from ..._model import dtypes
from ..._model.devices import Device
from ..._model.dtypes import NARROWED, DType
from ..._model.facts import Capabilities, Element, Trait
from ..._process.shutdown import at_exit
from ..._process.signals import reraise_interrupt, tolerating
from .. import numpy as numpy_adapter
from .devices import cpu_numbered, default_device, sharding_on

WIDEN = 'jax.config.update("jax_enable_x64", True)'
_LARGEST_ALIGNMENT = 256  # that the plan cache tells apart


class _Placement(NamedTuple):
    sharding: Any
    devices: list[Any]
    committed: bool


@lru_cache(maxsize=256)
def _placement_on(device: Any, committed: bool) -> _Placement:
    return _Placement(sharding_on(device), [device], committed)


at_exit(_placement_on.cache_clear)


def _placement(device: Device | None) -> _Placement:
    """Host memory stays on a CPU, and is uncommitted if that is the default device."""
    if device and device.native:
        return _placement_on(device.native, device.committed)
    if device and device.number is not None:
        return _placement_on(cpu_numbered(device.number), device.committed)
    default = default_device()
    is_default = default.platform == "cpu"
    native = default if is_default else jax.local_devices(backend="cpu")[0]
    return _placement_on(native, device.committed if device else not is_default)


def _put_publicly(array: Any, device: Device | None) -> Any:
    _, (native,), committed = _placement(device)
    with jax.ensure_compile_time_eval(), jax.default_device(native):  # inside jit, too
        return jax.device_put(array, native if committed else None)


def _private_constructor(tensor: _core.Tensor, device: Device | None) -> Constructor:
    """The call that `device_put` ends in, less the 50 microseconds that lead up to it.

    It fails under a transfer guard, which lets only `device_put` through.
    """
    from jax._src.lib import xla_client

    sharding, devices, committed = _placement(device)
    aval = jax.core.ShapedArray(tensor.shape, numpy_adapter.DESCRIPTORS[tensor.dtype])
    return _core.Call(xla_client.batched_device_put, aval, sharding, [...], devices, committed)


def _put_privately(array: Any, device: Device | None) -> Any:
    try:
        return _private_constructor(_core.view(array), device)(array)
    except RuntimeError as error:
        reraise_interrupt(error)
        return _put_publicly(array, device)


def _sample(offset: int, name: str = "uint8") -> Any:
    """A small array whose address is `offset` bytes past a multiple of every alignment."""
    store = np.ones(4 * _LARGEST_ALIGNMENT, np.uint8)
    start = -store.ctypes.data % (2 * _LARGEST_ALIGNMENT) + offset
    return store[start : start + 64].view(numpy_adapter.DESCRIPTORS[name]).reshape(2, 1, -1)


def _behaviour(put: Callable[[Any, Device | None], Any]) -> tuple[Any, ...]:
    sample = _sample(0, "int32")
    result = put(sample, None)
    shares = result.unsafe_buffer_pointer() == sample.ctypes.data
    read = jax.device_get(result).tolist()
    return type(result), shares, result.aval, result.devices(), result._committed, read


@cache
def _put() -> Callable[[Any, Device | None], Any]:
    with tolerating(Exception):  # a private entry point can change in any way
        if _behaviour(_put_privately) == _behaviour(_put_publicly):
            return _put_privately
    return _put_publicly


def _shares_at(offset: int) -> bool:
    sample = _sample(offset)
    return bool(_put()(sample, None).unsafe_buffer_pointer() == sample.ctypes.data)


def _takes(dtype: DType) -> bool:
    if dtype.is_standard:
        return True
    if not dtype.casts or dtype.name not in numpy_adapter.DESCRIPTORS:
        return False
    try:
        return bool(_put()(_sample(0, dtype.name), None).dtype.name == dtype.name)
    except (RuntimeError, TypeError, ValueError) as error:
        reraise_interrupt(error)
        return False


@cache
def _measured_capabilities() -> Capabilities:
    # The alignment depends on how XLA was built. Below it JAX copies, so trying is harmless.
    powers = [1 << power for power in range(_LARGEST_ALIGNMENT.bit_length())]
    alignment = next(filter(_shares_at, powers), None)
    return Capabilities(
        frozenset(dtype.name for dtype in dtypes.ALL if _takes(dtype)),
        max_rank=numpy_adapter.MAX_RANK,
        alignment=alignment or 1,
        shares=alignment is not None,
        # DLPack would take a permuted layout, which many operations then misread or reject.
        copied_layouts=Trait.STRIDED,
        is_immutable=True,
        is_asynchronous=True,
        widen=WIDEN,
    )


class JaxHost(Backend):
    def __init__(self, result_reader: _core.Reader | None) -> None:
        self._result_reader = result_reader

    def capabilities(self, setting: int) -> Capabilities:
        return _measured_capabilities()._replace(narrowed={} if setting else NARROWED)

    def exporter(self, dtype: DType, element: Element | None) -> Exporter:
        return Exporter(
            _core.Protocol.NDARRAY,
            _put_publicly,
            self._result_reader,
            descriptor=numpy_adapter.DESCRIPTORS[dtype.name],
            constructor_for=_private_constructor if _put() is _put_privately else None,
            # `clear_backends` renews the list of devices.
            context=(jax.local_devices, partial(getattr, jax.config, "jax_default_device")),
        )
