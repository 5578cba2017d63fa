"""Makes Warp's host allocations follow `sw.aligned()`."""

from __future__ import annotations

from functools import cache
from typing import Any

import warp as wp

from ... import _core
from ..._config import block_alignment
from ..._model import dtypes

_BYTE = dtypes.BY_NAME["uint8"].number
_OWN_ALIGNMENT = 64  # what recent versions give, and may rely on


class _AlignedAllocator:
    """Each array keeps the `deallocate` of the allocator that made it."""

    def __init__(self, standard: Any, alignment: int) -> None:
        self._standard, self._alignment = standard, alignment
        self._blocks: dict[int, _core.Tensor] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._standard, name)

    def allocate(self, size: int) -> int:
        block = _core.allocate((max(size, 1),), _BYTE, self._alignment)
        self._blocks[block.ptr] = block
        return block.ptr

    def deallocate(self, address: int, size: int) -> None:
        self._blocks.pop(address, None)

    alloc, free, deleter = allocate, deallocate, deallocate  # as 1.6 calls them


_aligned_allocator = cache(_AlignedAllocator)


@cache
def hook() -> None:
    # On the class: reaching the CPU's own object would start Warp before it has been configured.
    device_class = (wp if hasattr(wp, "Device") else vars(wp)["context"]).Device
    get_standard = device_class.get_allocator

    def get_allocator(device: Any, *arguments: Any, **keywords: Any) -> Any:
        allocator, alignment = get_standard(device, *arguments, **keywords), block_alignment.get()
        if alignment and device.is_cpu and allocator is device.default_allocator:
            return _aligned_allocator(allocator, max(alignment, _OWN_ALIGNMENT))
        return allocator

    device_class.get_allocator = get_allocator
