"""Reads JAX's arrays: by the buffer protocol where that can name them, and else by DLPack."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import jax
import numpy as np

from ... import _core
from ..._adapter import dlpack
from ..._adapter.guards import OnGpu
from ..._adapter.memo import memoise
from ..._errors import refusal, unexchangeable
from ..._model import dtypes
from ..._model.facts import Mark
from ..._model.views import StridedView
from ..._process.signals import tolerating
from .. import numpy as numpy_adapter
from .devices import kind_of


def sharding_attribute(cls: type) -> str:
    return "_sharding" if hasattr(cls, "_sharding") else "sharding"  # the property is Python code


def specs(cls: type) -> _core.Memo[_core.ReadSpec | None]:
    return memoise(_spec, sharding_attribute(cls), ("aval", "dtype"))


def _spec(x: Any) -> _core.ReadSpec | None:
    device, *others = x.sharding.device_set
    dtype = dtypes.foreign(x.dtype.name)
    # Either protocol would also serve a replicated array, and hide that it is one.
    if others or not x.sharding.is_fully_addressable or not dtype.casts:
        return None
    if not x.sharding.is_fully_replicated:  # as from pmap, whose one shard lacks an axis
        return None
    if device.platform != "cpu":
        return _gpu_spec(device, x.sharding.memory_kind, dtype.name)
    if dtype.is_standard:
        return _core.ReadSpec(_core.Protocol.BUFFER)
    export = _private_export(dtype.name)
    return _core.ReadSpec(_core.Protocol.CAPSULE, via=(second_handle(), export)) if export else None


def _gpu_spec(device: Any, memory_kind: str | None, name: str) -> _core.ReadSpec | None:
    is_cuda = kind_of(device) == "cuda" and memory_kind in (None, "device")
    if not is_cuda or not (export := _private_export(name)):
        return None
    gpu = OnGpu(device.local_hardware_id, export=export)
    return _core.ReadSpec(_core.Protocol.CAPSULE, via=second_handle(), gpu=gpu)


def second_handle() -> Any:
    """`__dlpack__` exports this. From 0.12, deleting an array that was itself exported aborts."""
    return import_module("jax._src.array").ArrayImpl._fully_replicated_shard


@cache
def _private_export(name: str) -> Callable[[Any], object] | None:
    """The call that `__dlpack__` ends in, if it gives this dtype's values where they are."""
    with tolerating(Exception):  # a private entry point can change in any way
        from jax._src.lib import xla_client

        export: Callable[[Any], object] = xla_client._xla.buffer_to_dlpack_managed_tensor
        with jax.ensure_compile_time_eval():
            values = np.ones((2, 3), numpy_adapter.DESCRIPTORS[name])
            sample = jax.device_put(values, jax.local_devices(backend="cpu")[0])
        tensor = _core.read_capsule(export(second_handle()(sample)), sample)
        seen = tensor.ptr, tensor.shape, tensor.strides, tensor.dtype
        expected = sample.unsafe_buffer_pointer(), values.shape, values.strides, name
        if seen == expected and not sample.is_deleted():
            return export
    return None


def refuse_tracer(x: Any) -> _core.Tensor:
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


def read(x: Any) -> object:
    """For whatever has no spec: shards, captures, permuted layouts and the refusals."""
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
        export = dlpack.read_dlpack(x)
        # 0.4.23 exports booleans as uint8.
        return export._replace(dtype=dtype) if isinstance(export, dlpack.PendingExport) else export
    if dtype.is_standard:
        with suppress(BufferError):  # which a permuted layout gives
            return _core.read_buffer(x)
    if dtype.name.startswith("float8"):
        try:
            return dlpack.read_dlpack(x)
        except BufferError:
            return _read_through_numpy(x)
    return dlpack.read_dlpack(x)
