"""A short benchmark. Each function words Strideway's time beside the framework's own."""

from __future__ import annotations

import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import strideway as sw

from .frameworks import GpuFramework

_LARGE = 16 << 20  # elements, so 64 MiB


def _compared(what: str, ours: Callable[[], Any], theirs: Callable[[], Any], calls: int) -> str:
    """The best of five turns each, taken alternately."""
    turns = [[timeit.timeit(each, number=calls) for each in (ours, theirs)] for _ in range(5)]
    our_time, their_time = np.min(turns, axis=0) / calls * 1e6
    ratio = their_time / our_time
    return f"{what}: {our_time:,.1f} us against {their_time:,.1f} us, {ratio:.2f} times as fast"


def one_call(producer: GpuFramework, consumer: GpuFramework) -> str:
    x = producer.full(32, 1)
    ours, theirs = partial(sw.convert, x, consumer.name), partial(consumer.from_dlpack, x)
    return _compared("sharing, against from_dlpack", ours, theirs, 200)


def _uploads(what: str, values: Any, framework: GpuFramework) -> str:
    def finished(upload: Callable[[], Any]) -> None:
        framework.clone(upload())  # `finish` waits only for the stream that computes
        framework.finish()

    ours = partial(finished, partial(sw.convert, values, framework.name, device="cuda"))
    return _compared(what, ours, partial(finished, partial(framework.array, values)), 1)


def pageable_upload(framework: GpuFramework) -> str:
    return _uploads("64 MiB", np.ones(_LARGE, "float32"), framework)


def pinned_upload(framework: GpuFramework) -> str:
    return _uploads("64 MiB", sw.convert(framework.pinned(_LARGE), "numpy"), framework)


def download(framework: GpuFramework) -> str:
    """Of a new array each time, since JAX keeps what it has downloaded."""
    new = partial(framework.full, _LARGE, 1)
    ours = partial(sw.convert, to="numpy", device="cpu")
    return _compared("64 MiB", lambda: ours(new()), lambda: framework.get(new()), 1)
