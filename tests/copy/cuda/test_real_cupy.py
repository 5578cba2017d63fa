"""CuPy's real arrays over the simulated driver.

Its streams and memory pool need NVIDIA's runtime, so those are the simulated library's.
"""

import weakref
from pathlib import Path

import numpy as np
import pytest
import simulated
from hypothesis import given

import strideway as sw
from strideway._model.dtypes import STANDARD

from support import assert_refused, assert_same, codes, ramp
from support.layouts import arrays

if Path("/proc/driver/nvidia").exists():
    pytest.skip("the real driver must not meet the simulated one", allow_module_level=True)
cp = pytest.importorskip("cupy")


@pytest.fixture(autouse=True)
def _runtime_is_simulated(beta, monkeypatch):
    monkeypatch.setattr(cp.cuda, "get_current_stream", beta.cuda.get_current_stream)
    backend = beta.adapter.CuPyCuda()
    allocate = lambda _, nbytes, number: real(backend.allocate(nbytes, number))  # noqa: E731
    monkeypatch.setattr("strideway._frameworks.cupy.CuPyCuda.allocate", allocate)


def real(x):
    """A CuPy array of a simulated one's memory."""
    memory = x.data.mem
    borrowed = cp.cuda.UnownedMemory(memory.ptr, 1 << 20, memory, memory.device_id)
    pointer = cp.cuda.MemoryPointer(borrowed, x.data.ptr - memory.ptr)
    return cp.ndarray(x.shape, x.dtype, pointer, x.strides)


def seen(x):
    """By CuPy's own account of the array."""
    assert type(x) is cp.ndarray
    simulated.driver().finish_device(x.data.device_id)
    return simulated.contents(x.data.ptr, x.shape, x.dtype, x.strides)


def test_any_layout_goes_in_and_comes_out(alpha):
    @given(reference=arrays("numpy", standard=True))
    def check(reference):
        x = simulated.mirrored(alpha, reference)
        result = sw.convert(x, "cupy", writable=False)
        assert_same(seen(result), reference)
        if reference.size and sw.explain(x, "cupy", writable=False).action == "share":
            assert result.data.ptr == x.data.ptr
            assert result.flags.c_contiguous == reference.flags.c_contiguous
        assert_same(sw.convert(real(x), "alpha").get(), reference)

    check()


@pytest.mark.parametrize("dtype", sorted(STANDARD))
@pytest.mark.parametrize(
    "change",
    [
        lambda xp, x: x[::-1, 1::2],
        lambda xp, x: x.T[1:],
        lambda xp, x: x[1, 2, ...],
        lambda xp, x: x[:, None],
        lambda xp, x: x[:0],
        lambda xp, x: xp.broadcast_to(x[0], (2, 4)),
    ],
)
def test_views_that_cupy_makes_are_read_as_numpys(alpha, dtype, change):
    values = ramp(3, 4, dtype=dtype)
    view = change(cp, real(alpha.asarray(values)))
    assert_same(sw.convert(view, "alpha", writable=False).get(), change(np, values))


def test_a_result_holds_its_source_through_its_views_and_its_queued_work(driver, alpha, beta):
    x = alpha.asarray(ramp(4))
    alive = weakref.ref(x.data.mem)
    with beta.cuda.Stream() as stream:
        view = sw.convert(x, "cupy")[1:]
        driver.finish(0, stream.ptr)  # which has waited for the producer's
        assert x.seen_by_a_kernel().tolist() == [1, 2, 3, 4]
        del x
        sw.synchronize()
        assert alive()
        driver.queue(0, stream.ptr, lambda: None)
        del view
        assert alive()
        sw.synchronize()
        assert not alive()


def test_round_trips_build_no_chain(driver, alpha):
    x = alpha.asarray(ramp(4))
    for _ in range(300):
        x = sw.convert(sw.convert(x, "cupy")[:], "alpha")
    sw.synchronize()
    before = driver.calls("cuEventRecord")
    del x
    sw.synchronize()
    assert driver.calls("cuEventRecord") - before <= 2


def test_devices_dtypes_and_examples(alpha):
    with alpha.cuda.Device(1):
        x = real(alpha.asarray(ramp(4)))
    assert sw.view(x).device == "cuda:1" and sw.convert(x, "cupy") is x
    moved = sw.convert(alpha.asarray(ramp(2)), x)
    assert moved.device.id == 1 and seen(moved).tolist() == [1, 2]
    assert codes(sw.explain(x, "alpha", device=cp.cuda.Device(0))) == ["transfer"]
    assert sw.convert(x, "numpy", device="cpu", dtype=cp.int8).tolist() == [1, 2, 3, 4]
    assert_refused(x.view(">f4"), "alpha", "dtype")
