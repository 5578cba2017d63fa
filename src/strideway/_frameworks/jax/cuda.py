"""JAX on CUDA, where memory goes in by DLPack.

It imports an address that is no multiple of 16, and fails at the first operation. Donating an
import to a jitted function writes into the source. Most versions let go of an import as soon as the
work on it is queued, since their own memory is reused only in the order of their compute stream.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from operator import methodcaller
from typing import Any

import jax
import jax.dlpack
import jax.numpy as jnp
from packaging.version import Version

from ... import _core
from ..._adapter.backend import Constructor, Exporter
from ..._adapter.gpu import CudaBackend
from ..._model import dtypes
from ..._model.devices import Device, Stream
from ..._model.dtypes import NARROWED, DType
from ..._model.facts import Capabilities, Element, Trait
from ..._model.views import StridedView
from ..._process.signals import tolerating
from .. import numpy as numpy_adapter
from . import reading
from .devices import default_device, gpu_numbered, gpus, sharding_on
from .host import WIDEN

_RELEASE = Version(jax.__version__).release
_SMALL_FLOATS = {
    dtype.name
    for dtype in dtypes.ALL
    if dtype.name.startswith("float8") and hasattr(jnp, dtype.name)
} & set(numpy_adapter.DESCRIPTORS)
# What its DLPack refuses goes in as bytes. Each bound is the oldest version seen to take it.
BY_BYTES = frozenset(
    ({"bool"} if _RELEASE < (0, 4, 28) else set())
    | (_SMALL_FLOATS if _RELEASE < (0, 10) else set())
)
_CAPABILITIES = Capabilities(
    frozenset({d.name for d in dtypes.ALL if d.is_standard} | {"bfloat16"} | _SMALL_FLOATS),
    alignment=16,
    copied_layouts=Trait.STRIDED,
    copied_dtypes=BY_BYTES,
    is_immutable=True,
    is_asynchronous=True,
    donates=True,
    widen=WIDEN,
)

# For tensors like the one given, on a device, and committed to it or not.
Importer = Callable[[_core.Tensor, Any, bool], Constructor]


@cache
def import_stream(device: Any) -> int | None:
    """JAX computes on a stream that it does not name, after waiting for this one."""
    return None if device.platform == "cpu" else int(device.get_stream_for_external_ready_events())


@cache
def _marker_program(device: Any) -> Callable[[], Any]:
    """It has no input that could be deleted, and is compiled once, whatever changes later."""
    sharding = sharding_on(device)
    with jax.disable_jit(False):
        program = jax.jit(partial(jnp.zeros, (), "uint8"), out_shardings=sharding).lower().compile()

    def run() -> Any:
        with jax.disable_jit(False):
            return program()

    return run


def _join_compute_stream(device: Any) -> None:
    """Programs run in order, so a new one's result is ready only after all that were queued."""
    _marker_program(device)().__dlpack__(stream=import_stream(device))


@cache
def _stream_on(device: Any) -> Stream:
    return Stream(import_stream(device) or 0, join=partial(_join_compute_stream, device))


def _import_publicly(tensor: _core.Tensor) -> Any:
    with jax.ensure_compile_time_eval():
        return jax.dlpack.from_dlpack(tensor)


def _public_importer(like: _core.Tensor, device: Any, committed: bool) -> Constructor:
    """Its results are always committed: no public call undoes that."""
    return _import_publicly


def _private_importer(like: _core.Tensor, device: Any, committed: bool) -> Constructor:
    from jax._src.array import ArrayImpl
    from jax._src.lib import xla_client

    stream = import_stream(device)
    steps: list[Constructor] = [
        methodcaller("__dlpack__", stream=stream),
        _core.Call(xla_client._xla.dlpack_managed_tensor_to_buffer, ..., device, stream),
    ]
    if not committed:
        aval = jax.core.ShapedArray(like.shape, numpy_adapter.DESCRIPTORS[like.dtype])
        sharding, skips_checks = sharding_on(device), True
        steps.append(_core.Call(ArrayImpl, aval, sharding, [...], committed, skips_checks))
    return partial(_core.call_getter, tuple(steps))


@cache
def importer() -> Importer:
    """The entry point is the same for every device, and trying it on the CPU disturbs no stream."""
    with tolerating(Exception):  # a private entry point can change in any way
        cpu = jax.local_devices(backend="cpu")[0]
        sample = _core.allocate((2, 3), dtypes.BY_NAME["int32"].number, 256, zeroed=True)
        expected = _import_publicly(sample)
        for committed in (False, True):
            got = _private_importer(sample, cpu, committed)(sample)
            seen = type(got), got.aval, got.devices(), got.unsafe_buffer_pointer(), got._committed
            if seen != (type(expected), expected.aval, {cpu}, sample.ptr, committed):
                return _public_importer
        return _private_importer
    return _public_importer


def adopt(tensor: _core.Tensor, native: Any, committed: bool) -> Any:
    if not tensor.ptr:
        with jax.ensure_compile_time_eval(), jax.default_device(native):
            empty = jnp.zeros(tensor.shape, numpy_adapter.DESCRIPTORS[tensor.dtype])
            return jax.device_put(empty, native) if committed else empty
    if tensor.dtype not in BY_BYTES:
        return importer()(tensor, native, committed)(tensor)
    raw = StridedView.of(tensor).split(dtypes.BY_NAME["uint8"]).tensor()
    array = importer()(raw, native, committed)(raw)
    with jax.ensure_compile_time_eval():
        dtype = numpy_adapter.DESCRIPTORS[tensor.dtype]
        return array != 0 if tensor.dtype == "bool" else jax.lax.bitcast_convert_type(array, dtype)


def _constructor_for(tensor: _core.Tensor, device: Device | None) -> Constructor:
    native = gpu_numbered(tensor.__dlpack_device__()[1])
    committed = device.committed if device else native != default_device()
    if tensor.ptr and tensor.dtype not in BY_BYTES:
        import_ = importer()(tensor, native, committed)
    else:
        import_ = _core.Call(adopt, ..., native, committed)
    # The release must wait for JAX even if `stream=` has named another stream.
    return partial(
        _core.call_getter, (_core.Call(_core.cuda_share, ..., _stream_on(native)), import_)
    )


def _hold(stream: int | None, array: Any) -> Any:
    """JAX does not donate a buffer of which there is an export. Naming a stream spares a wait."""
    array._strideway_hold = reading.second_handle()(array).__dlpack__(stream=stream)
    return array


def _held_constructor_for(tensor: _core.Tensor, device: Device | None) -> Constructor:
    constructor = _constructor_for(tensor, device)
    hold = partial(_hold, import_stream(gpu_numbered(tensor.__dlpack_device__()[1])))
    return partial(_core.call_getter, (constructor, hold)) if tensor.ptr else constructor


class JaxCuda(CudaBackend):
    def __init__(self, result_reader: _core.Reader | None) -> None:
        self._result_reader = result_reader
        self.current_stream = cache(lambda number: _stream_on(gpu_numbered(number)))

    def capabilities(self, setting: int) -> Capabilities:
        return _CAPABILITIES._replace(narrowed={} if setting else NARROWED)

    def exporter(self, dtype: DType, element: Element | None) -> Exporter:
        return Exporter(
            _core.Protocol.TENSOR,
            result_reader=self._result_reader,
            current_stream=self.current_stream,
            wants_legacy=True,
            constructor_for=_constructor_for,
            # `clear_backends` renews the list of devices.
            context=(
                jax.local_devices,
                partial(getattr, jax.config, "jax_default_device"),
            ),
        )

    def undonatable(self, exporter: Exporter) -> Exporter:
        return exporter._replace(constructor_for=_held_constructor_for)

    def has_device(self, number: int) -> bool:
        return number in gpus()  # a process of a cluster may have only one

    def current_device(self) -> int:
        device = default_device()
        return int(device.local_hardware_id) if device.platform == "gpu" else 0

    def allocate(self, nbytes: int, number: int) -> Any:
        with jax.ensure_compile_time_eval(), jax.default_device(gpu_numbered(number)):
            return jnp.zeros((-(-nbytes // 256), 256), "uint8")
