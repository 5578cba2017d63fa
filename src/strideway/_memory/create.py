"""New tensors, aligned for every framework."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

from .. import _core
from .._config import checked_alignment, config
from .._convert import options
from .._errors import refusal
from .._model.devices import CUDA, HOST

Shape = SupportsIndex | Iterable[SupportsIndex]


def empty(
    shape: Shape,
    dtype: Any = "float32",
    *,
    to: Any = "numpy",
    align: int | None = None,
    device: Any = None,
) -> Any:
    """An uninitialised row-major tensor of the framework `to`, which the others can share.

    Its address is a multiple of `align`, of `config.cpu_align`, and of what `to` needs. On a GPU
    the memory comes from a loaded framework, and `config.cpu_align` does not apply.

    >>> frame = sw.empty((480, 640, 3), "uint8")
    >>> frame.shape, sw.explain(frame, "jax").action
    ((480, 640, 3), 'share')
    """
    return _create(shape, dtype, to, align, device, zeroed=False)


def zeros(
    shape: Shape,
    dtype: Any = "float32",
    *,
    to: Any = "numpy",
    align: int | None = None,
    device: Any = None,
) -> Any:
    """Like `empty`, and filled with zeros. Large ones take no memory until they are written.

    >>> sw.zeros((2, 3), "int32", to="torch")
    tensor([[0, 0, 0],
            [0, 0, 0]], dtype=torch.int32)
    >>> sw.zeros(1000, wp.vec3, to="warp").shape
    (1000,)
    """
    return _create(shape, dtype, to, align, device, zeroed=True)


def _extents(shape: Any) -> tuple[int, ...]:
    try:
        is_one = not hasattr(shape, "__iter__") or getattr(shape, "ndim", 1) == 0
        extents = tuple(map(operator.index, [shape] if is_one else shape))
        if len(extents) <= 64 and all(0 <= extent < 2**63 for extent in extents):
            return extents
    except TypeError:
        pass
    raise refusal(
        "option", f"{shape!r} is not a shape", "pass up to 64 integers, from 0 to 2**63 - 1"
    )


def _create(
    shape: Shape, dtype: Any, to: Any, align: int | None, device: Any, *, zeroed: bool
) -> Any:
    scalar, element = options.find_dtype(dtype)
    if zeroed and scalar.name == "float8_e8m0fnu":
        raise refusal("dtype", f"{scalar.name} has no zero", "use sw.empty")
    found = options.find_target(to, device)
    target, place = found.adapter, found.device
    on_host = target.capabilities()
    asked = 1 if align is None else checked_alignment(align, "align")
    extents = _extents(shape) + (element.shape if element else ())
    device_type = place.type if place else HOST if on_host.exists else CUDA
    if device_type == CUDA and target.capabilities(CUDA).exists:
        from .._cuda import memory

        backends = memory.allocators(target)
        number = backends[0].current_device() if not place or place.number is None else place.number
        tensor = memory.allocate(backends, extents, scalar, memory.check_device(number), asked)
        if zeroed and tensor.nbytes:
            _core.cuda_zero(tensor)
    else:  # where the device cannot be had, convert says why
        alignment = max(asked, config.cpu_align, scalar.size, on_host.alignment)
        tensor = _core.allocate(extents, scalar.number, alignment, zeroed=zeroed)
    return _core.convert(tensor, to, dtype=dtype, device=device)
