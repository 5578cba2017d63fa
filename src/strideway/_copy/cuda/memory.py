"""New GPU memory, which always comes from a framework's allocator."""

from __future__ import annotations

from typing import Any

from ... import _core
from ..._adapter.gpu import CudaBackend
from ..._errors import ConversionError, refusal
from ..._model.devices import CUDA, LEGACY_STREAM
from ..._model.views import StridedView

_ALLOCATORS_ALIGNMENT = 256


def no_backend(work: str) -> ConversionError:
    message = f"{work}, and no framework that is loaded can do that"
    return refusal("no-device-copy", message, "import torch  # or cupy, with its CUDA build")


def tensor_of(backend: CudaBackend, array: Any, number: int) -> _core.Tensor:
    tensor: _core.Tensor = _core.convert(array, "strideway", stream=backend.current_stream(number))
    return tensor


def allocate(
    backend: CudaBackend, like: StridedView, number: int, alignment: int = 1
) -> StridedView:
    """Row-major memory for `like`, ready on the backend's current stream."""
    slack = max(alignment - _ALLOCATORS_ALIGNMENT, 0)
    out = like.packed(tensor_of(backend, backend.allocate(like.nbytes + slack, number), number))
    return out._replace(address=out.address + -out.address % alignment)


def nothing(like: StridedView, number: int) -> _core.Tensor:
    """A tensor without elements, which needs no allocator."""
    return _core.describe(
        0, like.shape, None, like.dtype.number, device=(CUDA, number), stream=LEGACY_STREAM
    )


def check_device(number: int) -> int:
    count = _core.cuda_driver()[1]
    if number >= count:
        message = f"there is no cuda:{number} among the {count} CUDA devices"
        raise refusal("target-device", message, 'device="cuda"')
    return number


def create(
    like: StridedView,
    backends: list[CudaBackend],
    number: int | None,
    alignment: int,
    *,
    zeroed: bool,
) -> _core.Tensor:
    if not backends:
        raise no_backend("memory must be allocated on the GPU")
    number = check_device(backends[0].current_device() if number is None else number)
    if not like.nbytes:
        return nothing(like, number)
    tensor = allocate(backends[0], like, number, alignment).tensor()
    if zeroed:
        _core.cuda_zero(tensor)
    return tensor
