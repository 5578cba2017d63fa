"""Warp's tape, with guards against the ways in which it goes wrong without a word."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import warp as wp

from ..._core import convert
from ..host import on_host
from .warp_accesses import accesses, arrays_named

# Whether the adjoint of wp.copy may replace the source's gradient, and not add to it.
_COPY_OVERWRITES = tuple(map(int, wp.__version__.split(".")[:2])) < (1, 20)


def add(total: Any, addend: Any) -> None:
    """By way of the host, since a kernel would have to be compiled for each dtype and rank."""
    if total.size:
        values = on_host(total)
        values = values + on_host(addend).reshape(values.shape)
        wp.copy(total, convert(values, total, dtype=total.dtype, copy=True).reshape(total.shape))


def _accumulating(backward: Callable[[], None], gradient: Any) -> None:
    so_far = wp.clone(gradient)
    gradient.zero_()
    backward()
    add(gradient, so_far)


class Tape(wp.Tape):  # type: ignore[misc]
    """It keeps no values, so the backward pass reads whatever was written last."""

    def __init__(self) -> None:
        super().__init__()
        self._read: set[tuple[int, int]] = set()
        self._overwrite: str | None = None
        self._copies: list[tuple[Any, Any]] = []

    def record_launch(
        self, kernel: Any, dim: Any, blocks: Any, inputs: Any, outputs: Any, *rest: Any, **more: Any
    ) -> None:
        super().record_launch(kernel, dim, blocks, inputs, outputs, *rest, **more)
        parameters, reads, writes, _ = accesses(kernel.func)
        arguments = dict(zip(parameters, [*inputs, *outputs], strict=False))
        self._read.update((array.ptr, array.size) for _, array in arrays_named(reads, arguments))
        threads = math.prod(dim) if isinstance(dim, tuple | list) else dim
        for name, array in arrays_named(writes, arguments):
            self._note_write(array, threads, f"the kernel {kernel.key} writes to '{name}'")

    def record_func(self, backward: Callable[[], None], arrays: list[Any]) -> None:
        if getattr(backward, "__qualname__", "").startswith("copy."):
            destination, source = arrays
            self._note_write(destination, source.size, "wp.copy writes to an array")
            if _COPY_OVERWRITES:
                backward = partial(_accumulating, backward, source.grad)
            self._copies.append((destination, source))
            arrays = []  # so that `gradients` lists only what kernels used
        super().record_func(backward, arrays)

    def reached(self, inputs: list[Any], memory_of: Callable[[Any], Any]) -> set[Any]:
        """After the backward pass: the memory of the inputs, of kernels' arrays, and of copies."""
        reached = {memory_of(array) for array in (*inputs, *self.gradients)}
        for destination, source in self._copies:
            if memory_of(source) in reached:
                reached.add(memory_of(destination))
        return reached

    def _note_write(self, array: Any, count: int, how: str) -> None:
        # Fewer writes than elements may be filling the next row of a trajectory.
        if count >= array.size and (array.ptr, array.size) in self._read:
            self._overwrite = self._overwrite or how

    def warn_of_overwrites(self, name: str) -> None:
        """Not an error, since the gradient is still right if the values were used linearly."""
        if self._overwrite:
            message = (
                f"the gradient of {name} may be wrong: {self._overwrite} after it was read, and "
                "Warp's tape needs the old values.\n  fix: write each step to a new array"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
