"""A short benchmark. Each function words Strideway's time beside the framework's own."""

from __future__ import annotations

import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import strideway as sw

from .frameworks import GpuFramework

SIDE = 8192  # of the large matrix, which has 256 MiB as float32

Work = Callable[[], Any]


def _raced(what: str, ours: Work, others: dict[str, Work], calls: int = 1) -> str:
    """The best of five turns each, taken alternately."""
    works = ours, *others.values()
    turns = [[timeit.timeit(each, number=calls) for each in works] for _ in range(5)]
    our_time, *times = np.min(turns, axis=0) / calls * 1e6
    ratios = (
        f"{time / our_time:.2f} times as fast as {name}"
        for name, time in zip(others, times, strict=True)
    )
    return f"{what}: {our_time:,.1f} us, {', '.join(ratios)}"


def _compared(what: str, ours: Work, theirs: Work, calls: int) -> str:
    return _raced(what, ours, {"the framework": theirs}, calls)


def _finished(
    what: str, framework: GpuFramework, ours: Work, others: dict[str, Work], repeats: int = 1
) -> str:
    """For work on the GPU. Several repeats share the one wait."""

    def finish(work: Work) -> None:
        for _ in range(repeats):
            work()
        framework.finish()

    what += f", {repeats} times" * (repeats > 1)
    return _raced(
        what, partial(finish, ours), {name: partial(finish, each) for name, each in others.items()}
    )


def one_call(producer: GpuFramework, consumer: GpuFramework) -> str:
    x = producer.full(32, 1)
    ours = partial(sw.convert, x, consumer.name, copy=False)
    return _compared("against from_dlpack", ours, partial(consumer.from_dlpack, x), 200)


# Kernels, beside PyTorch's. The plain copy moves as many bytes as the larger side has.


def _kernel(what: str, torch: GpuFramework, sources: list[Any], dtype: Any = None) -> str:
    new = partial(torch.library.empty, device=sources[0].device)
    results = [new(x.shape, dtype=dtype or x.dtype) for x in sources]
    size = max(sum(x.nbytes for x in side) for side in (sources, results))
    plain = [new(size, dtype=torch.library.uint8) for _ in range(2)]
    others: dict[str, Work] = {
        "PyTorch": partial(torch.library._foreach_copy_, results, sources),
        "a plain copy": partial(plain[0].copy_, plain[1]),
    }
    return _finished(what, torch, partial(sw.copy_into, results, sources), others, repeats=10)


def _ones(torch: GpuFramework, *shape: int) -> Any:
    return torch.full(int(np.prod(shape)), 1).reshape(shape)


def transpose(torch: GpuFramework) -> str:
    return _kernel("float32", torch, [_ones(torch, SIDE, SIDE).T])


def channels_first(torch: GpuFramework) -> str:
    images = _ones(torch, SIDE // 16, 224, 224, 3).byte()
    return _kernel("uint8 images", torch, [images.permute(0, 3, 1, 2)])


def checked_cast(torch: GpuFramework) -> str:
    return _kernel("float32 to bfloat16", torch, [_ones(torch, SIDE, SIDE)], torch.library.bfloat16)


def transposed_weights(torch: GpuFramework) -> str:
    width = SIDE * 3 // 32
    layer = [(width, width)] * 4 + [(4 * width, width), (width, 4 * width)] + [(width,)] * 10
    return _kernel("like ViT-B/16's", torch, [_ones(torch, *shape).t() for shape in layer * 12])


# Transfers


def _uploads(what: str, framework: GpuFramework, ours: Work, theirs: Work) -> str:
    def used(upload: Work) -> None:
        framework.clone(upload()[-1])  # `finish` waits only for the stream that computes

    others: dict[str, Work] = {framework.name: partial(used, theirs)}
    return _finished(what, framework, partial(used, ours), others)


def _leaves(what: str, framework: GpuFramework, leaves: list[Any]) -> str:
    ours = partial(sw.convert, leaves, framework.name, device="cuda")
    return _uploads(what, framework, ours, lambda: [framework.array(x) for x in leaves])


def pageable_upload(framework: GpuFramework) -> str:
    return _leaves("a large matrix", framework, [np.ones((SIDE, SIDE), "float32")])


def pinned_upload(framework: GpuFramework) -> str:
    return _leaves("a large matrix", framework, [sw.convert(framework.pinned(SIDE**2), "numpy")])


def small_uploads(framework: GpuFramework) -> str:
    return _leaves("200 leaves", framework, [np.ones(256, "float32") for _ in range(200)])


def stacked_upload(framework: GpuFramework) -> str:
    images = [np.ones((224, 224, 3), "uint8") for _ in range(SIDE // 32)]
    ours = partial(sw.stack, images, framework.name, device="cuda")
    return _uploads(
        "images", framework, lambda: [ours()], lambda: [framework.array(np.stack(images))]
    )


def load(framework: GpuFramework) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        sw.save([np.ones((SIDE // 32, SIDE), "float32") for _ in range(32)], path)
        return _uploads(
            "32 matrices, from the page cache",
            framework,
            lambda: [*sw.load(path, framework.name, device="cuda").values()],
            lambda: [framework.array(x) for x in sw.load(path, copy=False).values()],
        )


def download(framework: GpuFramework) -> str:
    """Of a new array each time, since JAX keeps what it has downloaded."""
    new = partial(framework.full, SIDE**2, 1)
    ours = partial(sw.convert, to="numpy", device="cpu")
    return _compared("a large matrix", lambda: ours(new()), lambda: framework.get(new()), 1)


def share_of_the_link(torch: GpuFramework) -> str:
    pageable, pinned, there = (
        np.ones(SIDE**2, "float32"),
        torch.pinned(SIDE**2),
        _ones(torch, SIDE**2),
    )
    return "; ".join(
        _finished(
            what, torch, partial(sw.copy_into, *ours), {"a plain copy of pinned memory": plain}
        )
        for what, ours, plain in (
            ("up", (there, pageable), partial(there.copy_, pinned)),
            ("down", (pageable, there), partial(pinned.copy_, there)),
        )
    )
