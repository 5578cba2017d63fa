"""The checks that no timing can affect. Each raises if what it sees is wrong."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

import strideway as sw

from .frameworks import GpuFramework
from .races import SIZE


class Wrong(Exception):
    pass


def _ramp(*shape: int, dtype: str = "float32") -> NDArray[Any]:
    return np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype)


def _expect(framework: GpuFramework, x: Any, expected: NDArray[Any], what: str) -> None:
    """It computes on the result first, since an import can succeed and its first use fail."""
    found = framework.get(framework.clone(x))
    if found.dtype != expected.dtype or not np.array_equal(found, expected):
        raise Wrong(f"{what}: {found.ravel()[:4]} in place of {expected.ravel()[:4]}")


def memory_is_shared(producer: GpuFramework, consumer: GpuFramework) -> None:
    for dtype in ("float32", "int32", "uint8", "float16", "bool"):
        source = producer.array(values := _ramp(3, 1, 8, dtype=dtype))
        plan: Any = sw.explain(source, consumer.name, writable=False)
        result = sw.convert(source, consumer.name, writable=False)
        is_repacked = [reason.code for reason in plan.reasons] == ["target-repacks"]
        if not is_repacked and consumer.address(result) != producer.address(source):
            raise Wrong(f"{dtype} was copied")
        _expect(consumer, result, values, dtype)


def loop_is_flat(producer: GpuFramework, consumer: GpuFramework) -> None:
    blocks = set()
    with consumer.side_stream():
        consumer.delay()
        for _ in range(200):
            blocks.add(producer.address(source := producer.full(SIZE, 1)))
            consumer.clone(sw.convert(source, consumer.name))
        consumer.finish()
    if len(blocks) > 100:
        raise Wrong(f"200 turns used {len(blocks)} blocks")


def views_keep_their_values(producer: GpuFramework, consumer: GpuFramework) -> None:
    values = _ramp(4, 5)
    whole = sw.view(producer.array(values))
    views: dict[str, Any] = {
        "an offset": np.s_[1:],
        "gaps": np.s_[:, 1::2],
        "a reversed axis": np.s_[::-1],
        "no elements": np.s_[:0],
    }
    for what, index in views.items():
        expected = values[index]
        interface = {
            **whole.__cuda_array_interface__,
            "data": (whole.ptr + expected.ctypes.data - values.ctypes.data, False),
            "shape": expected.shape,
            "strides": expected.strides,
        }
        view = type("View", (), {"__cuda_array_interface__": interface})()
        _expect(consumer, sw.convert(view, consumer.name), expected, what)


def cast_is_checked(producer: GpuFramework, consumer: GpuFramework) -> None:
    fits = np.array([-128, 127], "int32")
    result = sw.convert(producer.array(fits), consumer.name, dtype="int8")
    _expect(consumer, result, fits.astype("int8"), "a cast")
    try:
        sw.convert(producer.array(fits + 1), consumer.name, dtype="int8")
    except sw.ConversionError as error:
        if "128 overflows int8" in str(error):
            return
        raise
    raise Wrong("128 was cast to int8")


def copy_into_and_stack(producer: GpuFramework, consumer: GpuFramework) -> None:
    expected, items = _ramp(2, 4), [producer.array(_ramp(4) * each) for each in (1, 2)]
    _expect(consumer, sw.stack(items, consumer.name), np.stack([_ramp(4), _ramp(4) * 2]), "stack")
    if consumer.is_mutable:
        whole = consumer.array(expected)
        sw.copy_into(whole[:, ::2], producer.array(-_ramp(2, 2)))
        sw.copy_into(whole[0], _ramp(4) * 10)
        expected[:, ::2], expected[0] = -_ramp(2, 2), _ramp(4) * 10
        _expect(consumer, whole, expected, "copy_into")


def bare_capsule_is_waited_for(producer: GpuFramework, consumer: GpuFramework) -> None:
    with producer.side_stream():
        producer.delay()
        capsule = sw.view(producer.full(SIZE, 0.5)).__dlpack__(stream=-1)
        result = sw.convert(capsule, consumer.name)
        _expect(consumer, result, np.full(SIZE, 0.5, "float32"), "a capsule")


def any_thread_may_drop_a_result(producer: GpuFramework, consumer: GpuFramework) -> None:
    results = [sw.convert(producer.array(_ramp(8)), consumer.name)]
    copy = consumer.clone(results[0])
    (dropper := threading.Thread(target=results.clear)).start()
    dropper.join()
    _expect(consumer, copy, _ramp(8), "after the drop")


def to_the_gpu_and_back(framework: GpuFramework) -> None:
    values = _ramp(4, 6)[::-1, ::2]
    there = sw.convert(values, framework.name, device="cuda")
    _expect(framework, there, values, "an upload")
    if not np.array_equal(sw.convert(there, "numpy", device="cpu"), values):
        raise Wrong("a download gave other values")
    framework.full(SIZE, 1)  # leaves a dirty block
    zeros = sw.zeros(SIZE, to=framework.name, device="cuda")
    _expect(framework, zeros, np.zeros(SIZE, "float32"), "sw.zeros")


def pinned_source_may_be_refilled(producer: GpuFramework, consumer: GpuFramework) -> None:
    for size in SIZE, 256 * SIZE:  # through the ring, and directly
        pinned = sw.convert(producer.pinned(size), "numpy")
        pinned[:] = _ramp(size)
        with consumer.side_stream():
            consumer.delay()
            result = sw.convert(pinned, consumer.name, device="cuda")
            pinned[:] = 0
            _expect(consumer, result, _ramp(size), "an upload")


def lazy_negation_is_applied(torch: GpuFramework, consumer: GpuFramework) -> None:
    negated = torch.library.complex(*[torch.array(_ramp(4))] * 2).conj().imag
    _expect(consumer, sw.convert(negated, consumer.name), -_ramp(4), "a lazy negation")


def managed_memory_is_shared(cupy: GpuFramework, consumer: GpuFramework) -> None:
    managed = cupy.library.ndarray((64,), "float32", cupy.library.cuda.malloc_managed(256))
    cupy.fill(managed, 3)
    result = sw.convert(managed, consumer.name, copy=False)
    _expect(consumer, result, np.full(64, 3, "float32"), "managed memory")
