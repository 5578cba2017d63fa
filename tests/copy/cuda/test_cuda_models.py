"""Whole models and their files: few launches, bounded memory, and interruptions."""

import ctypes as c
import os
import signal
import sys

import numpy as np
import pytest
from simulated import BLOCKING

import strideway as sw
from strideway._checkpoints import leaves

from support import assert_same, dtype_of, ramp

LAUNCH = "cuLaunchKernel"


def transformer(layers, width=32):
    shapes = [(width, width)] * 4 + [(4 * width, width), (width, 4 * width)] + [(width,)] * 10
    random = np.random.default_rng(0).standard_normal
    return [random(shape, "float32") for shape in shapes * layers]


def transposed(x):
    return x.T if isinstance(x, np.ndarray) else x.viewed(np.transpose)


@pytest.mark.parametrize("layers", [2, 60])
@pytest.mark.parametrize("start", ["cpu", "cuda"])
def test_a_model_takes_a_few_launches_each_way(driver, alpha, beta, start, layers):
    weights = transformer(layers)
    first = sw.convert(weights, "alpha", device="cuda") if start == "cuda" else weights
    there = [beta.empty(x.T.shape, dtype_of("bfloat16")) for x in weights]
    back = [(alpha if start == "cuda" else np).empty(x.shape, "float32") for x in weights]
    driver.settle()
    with driver.counting(LAUNCH, *BLOCKING) as counts:
        sw.copy_into(there, [transposed(x) for x in first])
    assert counts[0] <= 3 and sum(counts[1:]) <= 1
    with driver.counting(LAUNCH) as counts:
        sw.copy_into([transposed(x) for x in back], there)
    assert counts[0] <= 3
    for x, narrow, wide in zip(
        weights, there, sw.convert(back, "numpy", device="cpu"), strict=True
    ):
        expected = x.astype(dtype_of("bfloat16"))
        assert_same(narrow.get(), expected.T)
        assert_same(wide, expected.astype("float32"))


def test_from_one_frameworks_gpu_memory_to_anothers(alpha, beta, tmp_path, monkeypatch):
    monkeypatch.setattr(leaves, "BLOCK_BYTES", 100)
    path, values = tmp_path / "model.safetensors", ramp(9, 8)
    x = alpha.asarray(values)
    sw.save({"plain": x, "transposed": transposed(x), "host": values}, path)
    loaded = sw.load(path, "beta", device="cuda")
    for name, expected in ("plain", values), ("transposed", values.T), ("host", values):
        assert sw.view(loaded[name]).device == "cuda:0"
        assert_same(loaded[name].get(), expected)


def resident_bytes(address):
    """Of the mapping that holds an address."""
    with open("/proc/self/smaps") as file:
        lines = iter(file)
        for line in lines:
            low, dash, high = line.split()[0].partition("-")
            if dash and int(low, 16) <= address < int(high, 16):
                return 1024 * next(int(each.split()[1]) for each in lines if each[:4] == "Rss:")
    raise LookupError(address)


@pytest.mark.skipif(not os.path.exists("/proc/self/pagemap"), reason="needs Linux")
def test_a_mapped_file_is_read_and_keeps_what_was_written_to_it(beta, tmp_path):
    values = np.arange(1 << 21, dtype="float32")
    sw.save({"x": values}, path := tmp_path / "model.safetensors")
    mapped = sw.load(path, "strideway")
    np.asarray(mapped["x"])[1_000_000] = values[1_000_000] = -1
    assert_same(sw.convert(mapped, "beta", device="cuda")["x"].get(), values)
    assert resident_bytes(mapped["x"].ptr) <= values.nbytes // 3


def test_a_file_that_is_cut_short_raises_and_the_next_call_works(beta, tmp_path):
    sw.save({"x": np.ones(1 << 16, "float32")}, path := tmp_path / "model.safetensors")
    mapped, destination = sw.load(path, "strideway"), beta.empty(1 << 16, "float32")
    os.truncate(path, 1 << 16)
    with pytest.raises(sw.ConversionError, match="cut short"):
        sw.copy_into({"x": destination}, mapped)
    assert sw.copy_into(destination, np.ones(1 << 16)).get().all()


@pytest.mark.skipif(sys.platform != "linux", reason="needs much address space")
def test_a_long_transfer_can_be_interrupted_and_takes_only_the_ring(driver, beta):
    def interrupt(*_):
        raise KeyboardInterrupt

    size, crossed = 1 << 30, driver.variable("crossed_bytes", c.c_size_t)
    source, destination, before = np.zeros(size, "uint8"), beta.empty(size, "uint8"), crossed.value
    handler = signal.signal(signal.SIGALRM, interrupt)
    driver.run_by_itself(5e8)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            sw.copy_into(destination, source)
    finally:
        driver.run_by_itself(0)
        signal.signal(signal.SIGALRM, handler)
    assert crossed.value - before < size // 2
    assert driver.variable("pinned_bytes", c.c_size_t).value < size // 3
    assert sw.convert(ramp(4), "beta", device="cuda").get().tolist() == [1, 2, 3, 4]
