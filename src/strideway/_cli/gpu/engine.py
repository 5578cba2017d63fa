"""The kernels and transfers against the host's engine, byte for byte, on seeded random trees."""

from __future__ import annotations

import math
import random
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import strideway as sw

from ... import _core
from ..._core import Access
from ..._model import dtypes
from ..._model.devices import CUDA, LEGACY_STREAM
from ..._model.dtypes import DType
from ..._model.facts import Mark
from .frameworks import GpuFramework
from .values import Wrong

SECONDS = 3.0  # of trees, for each route
LARGE = 6000  # rows and columns of a float32 matrix that goes round the ring twice
_LEAST_TREES = 8
_EXTENTS = (1, 2, 3, 3, 4, 5, 16, 17, 48, 64, 129, 256, 1029, 4096)
_DTYPES = [
    each for each in dtypes.ALL if each.is_standard or each.name.startswith(("bfloat", "float8"))
]
_USUAL = [dtypes.BY_NAME[name] for name in ("uint8", "float16", "bfloat16", "float32", "int64")]


class _Layout(NamedTuple):
    """A tensor within a buffer of bytes."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    first: int  # the offset of element zero
    marks: int = 0


class _Buffer:
    """The framework moves these bytes, so the check does not rest on what it checks."""

    def __init__(self, content: NDArray[Any], framework: GpuFramework | None) -> None:
        self._framework = framework
        self._array = framework.array(content) if framework else content.copy()
        if framework:
            framework.get(framework.clone(self._array))

    def view(self, layout: _Layout) -> _core.Tensor:
        options: dict[str, Any] = {"base": self._array, "access": Access.WRITABLE}
        if self._framework:
            options |= {"device": (CUDA, 0), "stream": LEGACY_STREAM}
        start = self._framework.address(self._array) if self._framework else self._array.ctypes.data
        described = start + layout.first, layout.shape, layout.strides, layout.dtype.number
        return _core.describe(*described, marks=layout.marks, **options)

    def content(self) -> NDArray[Any]:
        if not self._framework:
            return np.asarray(self._array)
        _core.cuda_finish(0, None)
        return self._framework.get(self._framework.clone(self._array))


def _place(
    chance: random.Random, dtype: DType, shape: tuple[int, ...], start: int, *, may_repeat: bool
) -> tuple[_Layout, int]:
    """A layout and its end. Now and then it has gaps, reversals or an odd address."""
    is_odd = chance.random() < 0.3
    first = start = start + -start % 256 + (chance.choice((0, 1, dtype.size)) if is_odd else 0)
    strides, span = [0] * len(shape), dtype.size
    order = range(len(shape))[::-1]
    for axis in chance.sample(order, len(order)) if chance.random() < 0.5 else order:
        step = chance.choice((1, 1, -1, 2, int(not may_repeat))) if is_odd else 1
        strides[axis] = step * span
        first += (shape[axis] - 1) * span * (step < 0)
        span *= abs(step) * shape[axis] or 1
    return _Layout(dtype, shape, tuple(strides), first), start + span


def _leaf(chance: random.Random, most: int) -> tuple[tuple[int, ...], DType, DType, int]:
    shape: tuple[int, ...] = (most + 1,)
    while math.prod(shape) > most:
        shape = tuple(chance.choices(_EXTENTS, k=chance.choice((0, 1, 2, 2, 2, 3, 3, 5))))
    choices = chance.choice((_USUAL, _DTYPES))
    source = chance.choice(choices)
    marks = [Mark.NONE] * 4 + [Mark.NEGATED, Mark.BYTE_SWAPPED] * (source.size > 1)
    marks += [Mark.CONJUGATED] * 2 * (source.kind == "c")
    return shape, source, chance.choice((source, chance.choice(choices))), chance.choice(marks)


def _noise(seed: int, size: int) -> NDArray[Any]:
    """As floats, these bytes are finite, so no NaN's payload is compared."""
    noise = np.random.default_rng(seed).integers(0, 256, size, "uint8")
    noise &= 0xBF
    return noise


def _write(sources: list[Any], destinations: list[Any]) -> str:
    """The leaf that is refused, if one is."""
    try:
        sw.copy_into(destinations, sources)
    except sw.ConversionError as error:
        if error._reasons[0].code == "cuda-driver":
            raise
        return str(error).partition(":")[0]
    return ""


def _compare(seed: int, start: GpuFramework | None, end: GpuFramework | None) -> None:
    chance = random.Random(seed)
    count, layouts, sizes = chance.choice((1, 1, 2, 6, 200)), [], [0, 0]
    for _ in range(count):
        shape, source, result, marks = _leaf(chance, 100_000 // count)
        read, sizes[0] = _place(chance, source, shape, sizes[0], may_repeat=True)
        written, sizes[1] = _place(chance, result, shape, sizes[1], may_repeat=False)
        layouts.append((read._replace(marks=marks), written))
    values, before = _noise(seed, sizes[0]), np.full(sizes[1], 0xA5, "uint8")
    on_host, scratch = _Buffer(values, None), _Buffer(before, None)
    if chance.random() < 0.8:  # or else most large trees would be refused
        layouts = [
            each for each in layouts if not _write([on_host.view(each[0])], [scratch.view(each[1])])
        ]

    outcomes = []
    for sides in (on_host, _Buffer(before, None)), (_Buffer(values, start), _Buffer(before, end)):
        views = ([side.view(each[i]) for each in layouts] for i, side in enumerate(sides))
        outcomes.append((_write(*views), sides[1].content().tobytes()))
    if outcomes[0] != outcomes[1]:
        raise Wrong(f"tree {seed} differs from the host's, and starts with {layouts[:1]}")


def _compare_many(start: GpuFramework | None, end: GpuFramework | None) -> str:
    count, deadline = 0, time.monotonic() + SECONDS
    while count < _LEAST_TREES or time.monotonic() < deadline:
        _compare(count, start, end)
        count += 1
    return f"{count} trees"


def kernels_agree_with_the_host(framework: GpuFramework) -> str:
    return _compare_many(framework, framework)


def uploads_agree_with_the_host(framework: GpuFramework) -> str:
    return _compare_many(None, framework)


def downloads_agree_with_the_host(framework: GpuFramework) -> str:
    return _compare_many(framework, None)


def large_transfers_keep_their_values(framework: GpuFramework) -> None:
    values = np.random.default_rng(0).random((LARGE, LARGE), "float32")
    with tempfile.TemporaryDirectory() as folder, framework.side_stream():
        sw.save({"x": values}, path := Path(folder, "x.safetensors"))
        framework.delay()  # so that the host runs out of slots
        loaded = sw.load(path, framework.name, device="cuda")["x"]
        turned = sw.convert(values.T, framework.name, device="cuda", dtype="float16")
        sw.save({"x": loaded}, path)
        for what, found, expected in (
            ("a load", framework.get(loaded), values),
            ("an upload", framework.get(turned), values.T.astype("float16")),
            ("a download", sw.convert(loaded, "numpy", device="cpu"), values),
            ("a save", sw.load(path)["x"], values),
        ):
            if not np.array_equal(found, expected):
                raise Wrong(f"{what} gave other values")
