"""New GPU memory, which always comes from a framework's allocator."""

from __future__ import annotations

from math import prod

from .. import _core, _frameworks
from .._adapter.adapter import Adapter
from .._adapter.gpu import CudaBackend
from .._core import Access, StreamState
from .._errors import refusal
from .._model.devices import CUDA, LEGACY_STREAM, AnyStream, Device
from .._model.dtypes import DType
from .._model.views import Shape
from .._plan.planner import Decision
from .streams import blocks_in_capture

_ALLOCATORS_ALIGNMENT = 256
_CAPTURING = StreamState.CAPTURING


def _backend_of(framework: object) -> CudaBackend | None:
    backend = framework.backend(CUDA) if isinstance(framework, Adapter) else None
    return backend if isinstance(backend, CudaBackend) else None


def allocators(*frameworks: object) -> list[CudaBackend]:
    """Those of the call itself, then any other that costs nothing to start."""
    backends = map(_backend_of, (*frameworks, *_frameworks.loaded_allocators()))
    if found := [each for each in dict.fromkeys(backends) if each]:
        return found
    message = "the result needs memory on the GPU, and no framework that is loaded has any"
    raise refusal("no-allocator", message, "import torch  # or cupy, with its CUDA build")


def check_device(number: int) -> int:
    count = _core.cuda_driver()[1]
    if number >= count:
        message = f"there is no cuda:{number} among the {count} CUDA devices"
        raise refusal("target-device", message, 'device="cuda"')
    return number


def allocate(
    backends: list[CudaBackend], shape: Shape, dtype: DType, number: int, alignment: int = 1
) -> _core.Tensor:
    """Row-major memory, ready on the current stream of the first backend that has the device."""
    place, nbytes = (CUDA, number), prod(shape) * dtype.size
    if not nbytes:
        return _core.describe(0, shape, None, dtype.number, device=place, stream=LEGACY_STREAM)
    backend = backends[0]
    if not backend.has_device(number):
        backend = next((each for each in backends if each.has_device(number)), backend)
    memory = backend.allocate(nbytes + max(alignment - _ALLOCATORS_ALIGNMENT, 0), number)
    base = _core.read_raw(memory, backend.current_stream(number))
    address, stream = base.ptr + -base.ptr % alignment, _core.stream_of(base)
    return _core.describe(
        address,
        shape,
        None,
        dtype.number,
        base=base,
        access=Access.WRITABLE,
        device=place,
        stream=stream,
    )


def _number_for(source: _core.Tensor, device: Device | None, first: CudaBackend | None) -> int:
    if device and device.number is not None:
        return check_device(device.number)
    device_type, number = source.__dlpack_device__()
    return number if device_type == CUDA else first.current_device() if first else 0


def find_allocators(
    decision: Decision, source: _core.Tensor, device: Device | None
) -> tuple[list[CudaBackend], int]:
    """For a result on a GPU: the frameworks that could give its memory, and which GPU that is."""
    backends = allocators(decision.facts.target, decision.facts.source) if source.nbytes else []
    first = backends[0] if backends else _backend_of(decision.facts.target)
    return backends, _number_for(source, device, first)


def allocate_result(
    decision: Decision, source: _core.Tensor, device: Device | None, stream: AnyStream | None
) -> tuple[_core.Tensor, None]:
    """It runs for each leaf of a tree, so the usual case comes first: the target allocates."""
    own, is_captured = _backend_of(decision.facts.target), _is_in_capture(source)
    if own and stream is None and not is_captured:
        number = _number_for(source, device, own)
        if own.has_device(number):
            return allocate([own], source.shape, decision.dtype, number), None

    # The copy is made on the allocator's stream, so in a capture that must be capturing too.
    backends, number = find_allocators(decision, source, device)
    is_captured |= stream is not None and _core.cuda_stream_state(number, stream) == _CAPTURING
    able = [
        each
        for each in backends
        if each.has_device(number)
        and _core.cuda_stream_state(number, each.current_stream(number))
        == (_CAPTURING if is_captured else StreamState.LIVE)
    ]
    if backends and is_captured and not able:
        what = "the result would be allocated by a framework that is on another stream"
        raise blocks_in_capture(what, "make the capturing stream its current one")
    # If none is able, the job says what is wrong with their streams.
    return allocate(able or backends, source.shape, decision.dtype, number), None


def _is_in_capture(source: _core.Tensor) -> bool:
    device_type, number = source.__dlpack_device__()
    stream = _core.stream_of(source) if device_type == CUDA else None
    return stream is not None and _core.cuda_stream_state(number, stream) == _CAPTURING
