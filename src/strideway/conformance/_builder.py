"""Builds any valid DLPack tensor."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._process.forks import fork_safe_lock
from . import _native
from ._capsules import TYPE_NAMES

# Fills the gaps and the margins, so that a misread gives a value that stands out, and no crash.
FILLER = 0x4B
_MARGIN = 1024

# The memory of each export whose deleter has yet to run.
_lent: dict[int, Any] = {}
_lock = fork_safe_lock()


def _dlpack_dtype(dtype: np.dtype[Any]) -> tuple[int, int, int]:
    name, match = dtype.name, re.fullmatch(r"([a-z]+)(\d+)(_\w+)?", dtype.name)
    if name == "bool":
        return TYPE_NAMES.index(name), 8, 1
    if match and dtype.type not in (np.longdouble, np.clongdouble):
        family = name if match[3] else match[1]
        if family in TYPE_NAMES:
            return TYPE_NAMES.index(family), int(match[2]), 1
    raise ValueError(f"DLPack has no code for {dtype}; cast it, or pass dtype=(code, bits, lanes)")


def _integers(name: str, numbers: Sequence[int], length: int) -> Any:
    try:
        if len(numbers) == length:
            return tuple(map(operator.index, numbers))
    except TypeError:
        pass
    raise ValueError(f"{name} must be a sequence of {length} integers, not {numbers!r}")


def _row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Producer:
    """A DLPack producer of `values`, laid out as asked in memory of its own.

    strides       in elements; row-major by default. They may be negative, zero or overlapping
    null_strides  exports NULL for row-major strides, which is valid before DLPack 1.2
    alignment     element zero's address is a multiple of this, and of no larger power of two
    byte_offset   how far before element zero the `data` pointer is
    dtype         (code, bits, lanes), if not that of `values`, whose last axis holds the lanes
    flags         any of READ_ONLY, IS_COPIED and PADDED, without which sub-byte types are packed
    version       of its versioned capsules; None for a producer of legacy capsules only
    device        (type, id), as a label: the memory is always the host's
    deleter       False for a NULL deleter

    `values` and `address` say what a consumer should see, and `memory` is every byte behind them.
    `exported` counts capsules, `deleted` counts calls of their deleters, which are safe on any
    thread, and `requests` lists the keywords of each call of `__dlpack__`.

    >>> source = Producer(np.ones((2, 3), "float32"), strides=(1, 2), byte_offset=8)
    >>> np.from_dlpack(source).ctypes.data == source.address
    True
    >>> source.exported, source.deleted
    (1, 1)
    """

    __module__ = "strideway.conformance"

    READ_ONLY = 1
    IS_COPIED = 2
    PADDED = 4

    def __init__(
        self,
        values: Any,
        *,
        strides: Sequence[int] | None = None,
        null_strides: bool = False,
        alignment: int = 256,
        byte_offset: int = 0,
        dtype: tuple[int, int, int] | None = None,
        flags: int = 0,
        version: tuple[int, int] | None = (1, 3),
        device: tuple[int, int] = (1, 0),
        deleter: bool = True,
    ) -> None:
        values = np.asarray(values)
        self.values = np.array(values, values.dtype.newbyteorder("="), order="C")
        self.dtype = _dlpack_dtype(values.dtype) if dtype is None else _integers("dtype", dtype, 3)
        self.shape: tuple[int, ...] = values.shape[:-1] if self.dtype[2] > 1 else values.shape
        self.strides = _row_major(self.shape)
        if strides is not None:
            self.strides = _integers("strides", strides, len(self.shape))
        self.version = None if version is None else _integers("version", version, 2)
        self.device = _integers("device", device, 2)
        self.alignment, self.byte_offset = operator.index(alignment), operator.index(byte_offset)
        self.flags, self.null_strides, self.has_deleter = flags, null_strides, deleter
        self.requests: list[dict[str, Any]] = []
        self._handles: list[int] = []
        self._validate()
        self.memory, self.address = self._lay_out()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The address and the exports belonged to the object that was pickled."""
        vars(self).update(state, _handles=[])
        self.memory, self.address = self._lay_out()

    @property
    def _is_packed(self) -> bool:
        return bool(self.dtype[1] < 8 and not self.flags & self.PADDED)

    def _validate(self) -> None:
        (_, bits, lanes), is_row_major = self.dtype, self.strides == _row_major(self.shape)
        if self.values.dtype.hasobject or lanes < 1 or -(-bits // 8) != self.values.itemsize:
            raise ValueError(f"values of {self.values.dtype} do not fit the dtype {self.dtype}")
        if lanes > 1 and self.values.shape[-1:] != (lanes,):
            raise ValueError(f"the last axis of values must hold the {lanes} lanes")
        if self.alignment < 1 or self.alignment & (self.alignment - 1):
            raise ValueError(f"alignment must be a power of two, not {self.alignment}")
        if self.byte_offset < 0:
            raise ValueError(f"byte_offset cannot be negative, and is {self.byte_offset}")
        if self.flags and self.version is None:
            raise ValueError("a legacy capsule has no flags; pass a version")
        if (self.null_strides or self._is_packed) and not is_row_major:
            raise ValueError("NULL strides and packed types are row-major; leave strides out")
        if self.null_strides and self.version and self.version >= (1, 2):
            raise ValueError("strides cannot be NULL from DLPack 1.2; pass version=(1, 1) or None")

    def _block(self, low: int, high: int) -> tuple[Any, int]:
        """Memory for the bytes from `low` to `high`, and where in it element zero goes."""
        margin = _MARGIN + self.values.nbytes
        before, period = margin + max(-low, self.byte_offset), 2 * self.alignment
        memory = np.full(before + period + high + margin, FILLER, np.uint8)
        return memory, before + (self.alignment - memory.ctypes.data - before) % period

    def _lay_out(self) -> tuple[Any, int]:
        values, (_, bits, lanes) = self.values, self.dtype
        strides = (*(step * lanes for step in self.strides), 1)[: values.ndim]
        if self._is_packed:
            each = np.unpackbits(values.reshape(-1, 1).view(np.uint8), axis=1, bitorder="little")
            values, strides = np.packbits(each[:, :bits], bitorder="little"), (1,)
        strides = tuple(step * values.itemsize for step in strides)
        reaches = [max(n - 1, 0) * step for n, step in zip(values.shape, strides, strict=True)]
        low, high = sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches)
        memory, start = self._block(low, high + values.itemsize)
        placed: Any = np.ndarray(values.shape, values.dtype, memory, start, strides)
        placed[...] = values
        if placed.tobytes() != values.tobytes():
            raise ValueError(f"the strides {self.strides} put different values in one place")
        return memory, memory.ctypes.data + start

    @property
    def exported(self) -> int:
        return len(self._handles)

    @property
    def deleted(self) -> int:
        return sum(map(_native.deletions, self._handles))

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device[0], self.device[1]

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        self.requests.append(
            {"stream": stream, "max_version": max_version, "dl_device": dl_device, "copy": copy}
        )
        if dl_device is not None and tuple(dl_device) != self.device:
            raise BufferError(f"the tensor is on the device {self.device}, not {dl_device}")
        versioned = self.version is not None and max_version is not None and max_version[0] >= 1
        memory, address, flags = self.memory, self.address, self.flags
        if copy:
            (memory, address), flags = self._lay_out(), flags & ~self.READ_ONLY | self.IS_COPIED
        if flags & (self.READ_ONLY | self.PADDED) and not versioned:
            raise BufferError("a legacy capsule cannot carry the flags; pass max_version=(1, 1)")

        is_empty = self.values.size == 0
        capsule, handle = _native.export(
            0 if is_empty else address - self.byte_offset,
            self.device,
            self.dtype,
            self.shape,
            None if self.null_strides else self.strides,
            0 if is_empty else self.byte_offset,
            versioned,
            self.version or (0, 0),
            flags,
            self.has_deleter,
        )
        with _lock:
            for returned in list(filter(_native.deletions, _lent)):
                del _lent[returned]
            _lent[handle] = memory
            self._handles.append(handle)
        return capsule
