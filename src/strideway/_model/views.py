"""Strided views of memory, and the arithmetic that derives one from another."""

from __future__ import annotations

import operator
from math import prod
from typing import NamedTuple

from .. import _core
from . import dtypes
from .dtypes import DType
from .facts import Access, Mark

Shape = tuple[int, ...]


def row_major_strides(shape: Shape, size: int) -> Shape:
    return tuple(size * prod(filter(None, shape[axis + 1 :])) for axis in range(len(shape)))


class StridedView(NamedTuple):
    address: int
    shape: Shape
    strides: Shape  # in bytes
    dtype: DType
    marks: Mark = Mark.NONE
    base: _core.Tensor | None = None  # None while the memory is only planned

    @staticmethod
    def of(tensor: _core.Tensor, marks: Mark = Mark.NONE) -> StridedView:
        dtype = dtypes.BY_NAME[tensor.dtype]
        return StridedView(
            tensor.ptr, tensor.shape, tensor.strides, dtype, marks & Mark.UNAPPLIED, tensor
        )

    def tensor(self, *, marked: bool = False, access: Access = Access.WRITABLE) -> _core.Tensor:
        """It has the access given, whatever the base has."""
        assert self.base is not None
        return _core.describe(
            self.address,
            self.shape,
            self.strides,
            self.dtype.number,
            base=self.base,
            access=access,
            marks=self.marks if marked else Mark.NONE,
            device=self.base.__dlpack_device__(),
            stream=_core.stream_of(self.base),
        )

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.size

    @property
    def is_row_major(self) -> bool:
        return self.strides == row_major_strides(self.shape, self.dtype.size)

    def packed(self) -> StridedView:
        """The same shape, row-major from the same address."""
        return self._replace(strides=row_major_strides(self.shape, self.dtype.size))

    def part(self, start: Shape, shape: Shape) -> StridedView:
        """The block of that shape whose first element has that index."""
        address = self.address + sum(map(operator.mul, start, self.strides))
        dense = row_major_strides(shape, self.dtype.size)
        # The core gives an axis of size 1 its row-major stride, and comparisons rely on that.
        steps = zip(shape, self.strides, dense, strict=True)
        strides = tuple(packed if extent == 1 else own for extent, own, packed in steps)
        return self._replace(address=address, shape=shape, strides=strides)

    def span(self) -> StridedView:
        """All the bytes from the lowest element to the highest."""
        steps = [
            stride * (extent - 1) for extent, stride in zip(self.shape, self.strides, strict=True)
        ]
        low, size = (
            self.address + sum(min(step, 0) for step in steps),
            sum(map(abs, steps)) + self.dtype.size,
        )
        return StridedView(low, (size,), (1,), dtypes.BY_NAME["uint8"], Mark.NONE, self.base)

    def split(self, unit: DType) -> StridedView:
        """With each element as a last axis of smaller ones."""
        if unit.size == self.dtype.size:
            return self._replace(dtype=unit)
        shape, strides = (*self.shape, self.dtype.size // unit.size), (*self.strides, unit.size)
        return self._replace(shape=shape, strides=strides, dtype=unit)
