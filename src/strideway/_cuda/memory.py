"""New GPU memory, which always comes from a framework's allocator."""

from __future__ import annotations

from .. import _core, _frameworks
from .._adapter.adapter import Adapter
from .._adapter.gpu import CudaBackend
from .._core import StreamState
from .._errors import refusal
from .._model.devices import CUDA, LEGACY_STREAM, AnyStream, Device
from .._model.dtypes import DType
from .._model.views import Shape, StridedView
from .._plan.planner import Decision
from .streams import blocks_in_capture, find_current_stream

_ALLOCATORS_ALIGNMENT = 256


def allocators(*frameworks: object) -> list[CudaBackend]:
    """Those of the call itself, then any other that costs nothing to start."""
    involved = [each for each in frameworks if isinstance(each, Adapter)]
    backends = (each.backend(CUDA) for each in (*involved, *_frameworks.loaded_allocators()))
    found = [each for each in dict.fromkeys(backends) if isinstance(each, CudaBackend)]
    if not found:
        message = "the result needs memory on the GPU, and no framework that is loaded has any"
        raise refusal("no-allocator", message, "import torch  # or cupy, with its CUDA build")
    return found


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
    like = StridedView(0, shape, (), dtype)
    if not like.nbytes:
        return _core.describe(
            0, shape, None, dtype.number, device=(CUDA, number), stream=LEGACY_STREAM
        )
    backend = next((each for each in backends if each.has_device(number)), backends[0])
    memory = backend.allocate(like.nbytes + max(alignment - _ALLOCATORS_ALIGNMENT, 0), number)
    out = like.packed(_core.read_raw(memory, backend.current_stream(number)))
    return out._replace(address=out.address + -out.address % alignment).tensor()


def find_allocators(
    decision: Decision, source: _core.Tensor, device: Device | None
) -> tuple[list[CudaBackend], int]:
    """For a result on a GPU: the frameworks that could give its memory, and which GPU that is."""
    backends = allocators(decision.facts.target, decision.facts.source) if source.nbytes else []
    if device and device.number is not None:
        return backends, check_device(device.number)
    device_type, number = source.__dlpack_device__()
    if device_type == CUDA:
        return backends, number
    target = decision.facts.target
    own = target.backend(CUDA) if isinstance(target, Adapter) else None
    first = own if isinstance(own, CudaBackend) else next(iter(backends), None)
    return backends, first.current_device() if first else 0


def allocate_result(
    decision: Decision, source: _core.Tensor, device: Device | None, stream: AnyStream | None
) -> tuple[_core.Tensor, None]:
    backends, number = find_allocators(decision, source, device)
    if backends:
        wanted = _state_of_call(decision, source, number, stream)
        backends = [
            each
            for each in backends
            if each.has_device(number)
            and _core.cuda_stream_state(number, each.current_stream(number)) == wanted
        ] or _none_can(backends, wanted)
    return allocate(backends, source.shape, decision.dtype, number), None


def _state_of_call(
    decision: Decision, source: _core.Tensor, number: int, stream: AnyStream | None
) -> StreamState:
    """The copy is made on the allocator's stream, so in a capture that must be capturing too."""
    assert isinstance(decision.facts.target, Adapter)
    if stream is None and (current_stream := find_current_stream(decision.facts.target)):
        stream = current_stream(number)
    involved = [] if stream is None else [(number, stream)]
    device_type, own_number = source.__dlpack_device__()
    if device_type == CUDA and (ready_on := _core.stream_of(source)) is not None:
        involved.append((own_number, ready_on))
    is_captured = any(_core.cuda_stream_state(*each) == StreamState.CAPTURING for each in involved)
    return StreamState.CAPTURING if is_captured else StreamState.LIVE


def _none_can(backends: list[CudaBackend], wanted: StreamState) -> list[CudaBackend]:
    if wanted is StreamState.CAPTURING:
        what = "the result would be allocated by a framework that is on another stream"
        raise blocks_in_capture(what, "make the capturing stream its current one")
    return backends  # the job says what is wrong with their streams
