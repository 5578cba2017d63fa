"""The copies that are timed, at any size, and each peer's way of making them."""

from collections.abc import Callable
from math import isqrt
from typing import NamedTuple

import cv2
import jax
import ml_dtypes
import numpy as np
import torch


class Case(NamedTuple):
    source: np.ndarray
    dtype: str | None = None
    reorders: bool = False
    opencv: Callable | None = None


def filled(shape, dtype):
    pattern = np.arange(251).astype(dtype)
    count = int(np.prod(shape))
    return np.tile(pattern, count // 251 + 1)[:count].reshape(shape)


def side(count, odd):
    """Of a square that has at least `count` elements."""
    return (isqrt(count) + 2) | 1 if odd else isqrt(count - 1) + 1


def matrix(nbytes, dtype, odd, channels=()):
    count = max(nbytes // np.dtype(dtype).itemsize // int(np.prod(channels)), 4)
    rows = side(count, True) if odd else 1 << (count.bit_length() - 1) // 2
    return filled((rows, -(-count // rows) | odd, *channels), dtype)


def misaligned(nbytes, odd):
    return Case(filled(nbytes // 4 + 1 + odd, "float32")[1:])


def transposed(dtype, cast=None):
    def make(nbytes, odd):
        x = matrix(nbytes, dtype, odd)
        same = x.view("float64").reshape(*x.shape, -1) if x.itemsize >= 8 else x
        return Case(x.T, cast, True, None if cast else lambda: cv2.transpose(same))

    return make


def channels(dtype, count, first):
    def make(nbytes, odd):
        pixels = max(nbytes // np.dtype(dtype).itemsize // count, 4)
        edge = min(side(pixels, odd), 223 if odd else 224)
        batch = -(-pixels // edge**2)
        if first:
            x = filled((batch, edge, edge, count), dtype).transpose(0, 3, 1, 2)
        else:
            x = filled((batch, count, edge, edge), dtype).transpose(0, 2, 3, 1)
        return Case(x, reorders=True)

    return make


def heads(order):
    def make(nbytes, odd):
        count = 12 if nbytes > 1 << 16 else 2
        tokens = nbytes // (4 * count * 64)
        length = min(tokens | odd, 197 if odd else 512)
        x = filled((-(-tokens // length), length, count, 64), "float32")
        return Case(x.transpose(order), reorders=True)

    return make


def flipped(dtype, axis, depth=()):
    def make(nbytes, odd):
        x = matrix(nbytes, dtype, odd, depth)
        opencv = (
            (lambda: cv2.cvtColor(x, cv2.COLOR_BGR2RGB)) if axis == 2 else lambda: cv2.flip(x, axis)
        )
        return Case(np.flip(x, axis), None, True, opencv)

    return make


def stepped(nbytes, odd):
    return Case(matrix(nbytes, "float32", odd)[:, ::2])


def broadcast(axis):
    def make(nbytes, odd):
        x = matrix(nbytes, "float32", odd)
        return Case(np.broadcast_to(x.take([0], axis), x.shape))

    return make


def cast(source, result):
    def make(nbytes, odd):
        widest = max(np.dtype(source).itemsize, np.dtype(result).itemsize)
        return Case(filled(nbytes // widest + odd, source), np.dtype(result).name)

    return make


CASES = {
    "contiguous, misaligned": misaligned,
    "transpose, 1 byte": transposed("uint8"),
    "transpose, 2 bytes": transposed("int16"),
    "transpose, 4 bytes": transposed("float32"),
    "transpose, 8 bytes": transposed("float64"),
    "transpose, 16 bytes": transposed("complex128"),
    **{
        f"{'NHWC to NCHW' if first else 'NCHW to NHWC'}, {count} x {dtype}": channels(
            dtype, count, first
        )
        for first in (True, False)
        for dtype, count in (("uint8", 3), ("uint8", 4), ("float32", 3), ("float32", 64))
    },
    "heads, BSHD to BHSD": heads((0, 2, 1, 3)),
    "heads, BSHD to BHDS": heads((0, 2, 3, 1)),
    "reversed rows": flipped("float32", 0),
    "reversed columns": flipped("float32", 1),
    "mirrored RGB image": flipped("uint8", 1, (3,)),
    "BGR to RGB": flipped("uint8", 2, (3,)),
    "every second column": stepped,
    "broadcast row": broadcast(0),
    "broadcast column": broadcast(1),
    "int64 to int32, checked": cast("int64", "int32"),
    "float64 to float32, checked": cast("float64", "float32"),
    "float32 to bfloat16": cast("float32", ml_dtypes.bfloat16),
    "bfloat16 to float32": cast(ml_dtypes.bfloat16, "float32"),
    "float32 to float16": cast("float32", "float16"),
    "float16 to float32": cast("float16", "float32"),
    "byte swap": cast(">f4", "float32"),
    "transpose and float64 to float32": transposed("float64", "float32"),
}


def torch_peer(x, dtype):
    if not x.dtype.isnative:
        return None
    flips = [axis for axis, stride in enumerate(x.strides) if stride < 0]
    forward = np.flip(x, flips)
    if x.dtype == ml_dtypes.bfloat16:
        tensor = torch.from_numpy(forward.view("int16")).view(torch.bfloat16)
    else:
        tensor = torch.from_numpy(forward)
    if flips:
        return lambda: tensor.flip(flips)
    wanted = getattr(torch, dtype.name)
    return lambda: tensor.to(wanted, copy=True, memory_format=torch.contiguous_format)


def peers(case):
    """Each gives a new row-major array. None checks that the values fit."""
    x = case.source
    dtype = np.dtype(case.dtype or x.dtype)
    found = {"numpy": lambda: x.astype(dtype, order="C"), "torch": torch_peer(x, dtype)}
    if case.dtype is None and (not x.flags.c_contiguous or x.ctypes.data % 16):
        found["jax"] = lambda: jax.device_put(x).block_until_ready()
    found["opencv"] = case.opencv
    return {name: call for name, call in found.items() if call}
