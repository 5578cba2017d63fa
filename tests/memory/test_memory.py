"""`empty`, `zeros` and `aligned`."""

import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import strideway as sw

from support import (
    address,
    assert_same,
    each,
    framework_of,
    in_child,
    measures_memory,
    needs,
    resident_mib,
    wp,
)

SIZES = [*range(1, 65), 1000, 70_000, 1 << 20, 20_000_000]  # of float32: 4 bytes to 80 MB


@each("target")
def test_zeros_and_empty(target):
    for shape in [3, (2, 0), [3, 5], (1 << 18,)]:
        sw.convert(sw.empty(shape), "numpy").fill(7)  # what the next one may be given
        x = sw.zeros(shape, to=target)
        assert framework_of(x) == target
        assert_same(x, np.zeros(shape, "float32"))
    for align in (None, 1, 4096, 1 << 22):
        x = sw.empty(5, "int16", to=target, align=align)
        assert address(x) % max(align or 0, 64) == 0 and sw.view(x).dtype == "int16"


@needs("warp")
def test_a_vector_dtype():
    x = sw.zeros(5, wp.vec3, to="warp")
    assert (x.shape, x.dtype, x.numpy().shape) == ((5,), wp.vec3, (5, 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": -1}, "not a shape"),
        ({"shape": (1.5,)}, "not a shape"),
        ({"shape": (1,) * 65}, "up to 64"),
        ({"shape": (2**40, 2**40)}, "not enough memory"),
        ({"shape": 2**55}, "not enough memory"),
        ({"align": 48}, "power of two"),
        ({"dtype": "text"}, "not a dtype"),
        ({"device": "cuda"}, "no tensors on"),
    ],
)
def test_bad_arguments(options, message):
    for create in (sw.empty, sw.zeros):
        with pytest.raises(ValueError, match=message):
            create(**{"shape": 4, **options})


@needs("jax")
def test_jax_is_not_given_a_dtype_that_it_would_narrow():
    with pytest.raises(sw.ConversionError, match="jax_enable_x64"):
        sw.zeros(2, "float64", to="jax")


@measures_memory
@each("target")
def test_large_zeros_stay_lazy(target):
    sw.zeros(1, to=target)
    before = resident_mib()
    with sw.aligned():
        kept = sw.zeros(1 << 28, to=target), np.zeros(1 << 28)
    assert resident_mib() - before < 32 and not kept[1][-1]


def numpy_allocations(size):
    x = np.ones(size, "float32")
    yield from (
        x,
        np.zeros(size, "int32"),
        np.empty(size, "uint8"),
        x * 2 + 1,
        x > 0,
        x.astype("float16"),
    )
    if size < 100_000:
        yield from (
            np.concatenate([x, x]),
            np.fromiter(iter(range(size)), "int32"),
            np.array(x.tolist(), "f"),
        )


def warp_allocations(size):
    x = wp.zeros(size, dtype=float, device="cpu")
    yield from (
        x,
        wp.clone(x),
        wp.empty(size, dtype=wp.uint8, device="cpu"),
        wp.array(np.ones(size, "f"), device="cpu"),
    )
    if size < 100_000:
        yield wp.zeros(size, dtype=wp.vec3, device="cpu", requires_grad=True).grad


@needs("jax")
@each("source", "numpy", "warp")
def test_everything_allocated_inside_shares_with_jax(source):
    with sw.aligned():
        for size in SIZES:
            for x in (numpy_allocations if source == "numpy" else warp_allocations)(size):
                assert address(sw.convert(x, "jax")) == address(x)


def is_aligned(alignment, make=lambda size: np.ones(size)):
    return all(address(x) % alignment == 0 for x in [make(size) for size in range(1, 20)])


@each("source", "numpy", "warp")
def test_blocks_nest_and_restore_after_an_exception(source):
    make = np.ones if source == "numpy" else lambda size: wp.ones(size, device="cpu")
    with sw.aligned(1024):
        with pytest.raises(KeyError), sw.aligned(1 << 16):
            assert is_aligned(1 << 16, make)
            raise KeyError
        assert is_aligned(1024, make) and not is_aligned(1 << 16, make)
    assert not is_aligned(1024, make)


def test_reused_small_blocks_are_zeroed():
    with sw.aligned():
        for size in range(0, 1100, 7):
            np.full(size, 9, "uint8").resize(size + 5, refcheck=False)
            assert not np.zeros(size, "uint8").any() and not np.zeros(size + 5, "uint8").any()


def test_the_default_is_the_setting(monkeypatch):
    monkeypatch.setattr(sw.config, "cpu_align", 2048)
    with sw.aligned():
        assert is_aligned(2048)
        with pytest.raises(RuntimeError, match="outside"):
            sw.aligned().enable()
    with pytest.raises(ValueError, match="power of two"):
        sw.aligned(100)


def test_arrays_outlive_the_block_and_resize_aligned():
    older = np.arange(10)
    with sw.aligned(4096):
        x = np.arange(10)
        older.resize(1000, refcheck=False)
    for size in (11, 5000, 3_000_000, 100, 10):
        x.resize(size, refcheck=False)
        assert (
            address(x) % 4096 == 0 and x[:10].tolist() == older[:10].tolist() and not x[10:].any()
        )


@needs("warp")
def test_a_warp_array_is_freed_by_the_allocator_that_made_it():
    older = wp.ones(4, device="cpu")
    with sw.aligned(8192):
        x = wp.ones(4, device="cpu")
        del older
    blocks = x.deleter.__self__._blocks
    assert list(blocks) == [x.ptr] and x.numpy().tolist() == [1] * 4
    del x
    gc.collect()
    assert not blocks


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs huge pages"
)
def test_huge_page_advice_is_kept():
    with sw.aligned():
        x = np.empty(64 << 20, "uint8")
    middle, inside, flags = address(x) + x.nbytes // 2, False, []
    for line in Path("/proc/self/smaps").read_text().splitlines():
        first, *rest = line.split()
        if not first.endswith(":"):
            low, high = (int(bound, 16) for bound in first.split("-"))
            inside = low <= middle < high
        elif inside and first == "VmFlags:":
            flags = rest
    assert "hg" in flags


def test_a_block_covers_its_own_thread_and_task():
    block = sw.aligned(4096)

    async def enter():
        with block:
            await asyncio.sleep(0)
            return is_aligned(4096)

    async def stay_out():
        return is_aligned(4096)

    async def together():
        return await asyncio.gather(enter(), stay_out(), enter())

    assert asyncio.run(together()) == [True, False, True]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with block:
            assert not pool.submit(is_aligned, 4096).result()


@each("source", "numpy", "warp")
def test_one_line_covers_later_imports_and_threads(source):
    in_child(
        f"""
        import strideway as sw
        sw.aligned(4096).enable()
        assert "warp" not in sys.modules
        import {source} as framework
        from concurrent.futures import ThreadPoolExecutor

        def check():
            assert sys.getprofile() is None
            arrays = [framework.zeros(n) for n in range(1, 9)]
            assert all(sw.view(x).ptr % 4096 == 0 for x in arrays)

        check()
        ThreadPoolExecutor(1).submit(check).result()
        """,
        prelude="",
    )
