"""Opening the driver, its failures, and our declarations of it."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from simulated import eventually

import strideway as sw
from strideway import _core, _cuda
from strideway._cuda import streams

from support import in_child, ramp
from support.dlpack import INCLUDE, Producer, compile_c

HERE = Path(__file__).parent
SYMBOLS = [
    "".join(found)
    for found in re.findall(r'X\((cu\w+), "(\w*)"', (INCLUDE / "core/cuda/api.h").read_text())
]


def header_folders():
    wheel = importlib.util.find_spec("nvidia")
    roots = (
        [Path(each) / "cuda_runtime" for each in wheel.submodule_search_locations] if wheel else []
    )
    roots.append(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")))
    return [root / "include" for root in roots if (root / "include/cuda.h").exists()]


@pytest.mark.skipif(not header_folders(), reason="needs cuda.h, from nvidia-cuda-runtime-cu12")
def test_every_declaration_agrees_with_nvidias_header(tmp_path):
    for folder in header_folders():
        compile_c("-isystem", folder, HERE / "header_check.c", "-o", tmp_path / "check")
        lines = subprocess.run([tmp_path / "check"], capture_output=True, text=True, check=True)
        assert [line.split() for line in lines.stdout.splitlines()] == [
            [each] * 2 for each in SYMBOLS
        ]


def test_a_missing_or_old_driver_is_a_clear_error(tmp_path):
    producer = Producer(ramp(4), device_type=2, data=256)
    (tmp_path / "old.c").write_text("int cuInit(void) { return 0; }")
    compile_c("-shared", "-fPIC", tmp_path / "old.c", "-o", tmp_path / "old.so")
    try:
        for name, says in [("absent.so", "absent.so"), ("old.so", "too old to have cuDriverGet")]:
            _core.use_cuda_driver(str(tmp_path / name))
            with pytest.raises(sw.ConversionError, match=f"CUDA driver failed.*{says}"):
                sw.view(producer)
            assert says in _cuda.driver_summary() and producer.deleted == producer.exported
    finally:
        _core.use_cuda_driver(None)


def everything(driver, alpha, beta):
    """Between them these make the calls of the driver. Returns what each should have held."""

    def during_a_capture(x):
        streams._side_streams.clear()
        with driver.capturing(stream):
            result = sw.convert(Producer(ramp(4), device_type=2, data=x.data.ptr), "beta")
        return result.get()

    def in_another_context():
        with driver.in_another_context(), alpha.cuda.Stream(ptr=0):
            return sw.convert(alpha.asarray(ramp(4)), "beta", copy=True).get()

    with alpha.cuda.Stream(), beta.cuda.Stream() as stream:
        x = alpha.asarray(ramp(4))
        yield lambda: sw.convert(x, "beta").get()
        yield lambda: sw.convert(sw.view(x).__dlpack__(stream=-1), "beta").get()
        yield lambda: sw.convert(x, "beta", device="cuda:1").get()
        yield lambda: sw.convert(ramp(4), "beta", device="cuda").get()
        yield lambda: sw.convert(x, "numpy", device="cpu")
        yield lambda: sw.convert(x, "beta", dtype="int8").get()
        yield lambda: during_a_capture(x)
        yield in_another_context
        yield lambda: sw.convert(np.tile(ramp(4), 1 << 15), "beta", device="cuda").get()[-4:]
        yield lambda: sw.convert(alpha.empty(1, "f"), "beta").fill(1) or sw.synchronize() or ramp(4)
        yield lambda: sw.zeros(4, to="beta").get() + ramp(4)
        yield (
            lambda: (
                sw.convert([alpha.empty(1, "f") for _ in range(80)], "beta")[0].fill(1) or ramp(4)
            )
        )


# These are called only once in a process, so the tests in C make them fail.
ONCE = ("cuMemAlloc", "cuMemFree", "cuMemHostAlloc", "cuModule")


@pytest.mark.parametrize("symbol", [each for each in SYMBOLS if not each.startswith(ONCE)])
def test_any_call_may_fail(driver, alpha, beta, symbol):
    """The outcome is the right values or an error that names the call, and nothing is left."""
    before, live = driver.calls(symbol), (alpha.live, beta.live)
    for after in (0, 1, 3):
        for scene in everything(driver, alpha, beta):
            _core.use_cuda_driver(driver.path)  # so that it is opened anew
            driver.fail(symbol, after)
            try:
                assert scene().tolist() == [1, 2, 3, 4]
            except sw.ConversionError as error:
                assert f"{symbol.removesuffix('_v2')} returned CUDA_ERROR_UNKNOWN" in str(error)
            driver.settle()
        del scene
    driver.settle()
    assert (alpha.live, beta.live) == live
    assert driver.calls(symbol) > before or symbol == "cuGetErrorName"


def test_a_driver_that_keeps_failing_leaks_and_never_frees_early(driver, alpha, beta):
    producer = Producer(ramp(4), device_type=2, data=driver.arena(0))
    result = sw.convert(producer, "beta")
    driver.fail("cuEventRecord", times=10**6)
    del result
    eventually(lambda: not _core.releases_pending())
    assert producer.deleted == 0


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_the_driver_is_found_by_name_at_first_need_and_exit_is_clean(driver):
    done = in_child(
        """
        from support.dlpack import Producer
        is_open = lambda: "libcuda" in open("/proc/self/maps").read()
        sw.convert(np.ones(3), "strideway", copy=True)
        assert not is_open()
        kept = sw.view(Producer(np.ones(3), device_type=2, data=256))
        assert is_open()
        from strideway._cuda import driver_summary
        print(driver_summary())
        if os.fork() == 0:
            try:
                sw.convert(kept, "numpy", device="cpu")
            except sw.ConversionError as error:
                del kept
                os._exit("forked" not in str(error))
            os._exit(2)
        assert os.wait()[1] == 0
        for _ in range(100):  # releases that are still waiting at exit
            sw.view(Producer(np.ones(3), device_type=2, data=256))
        """,
        LD_LIBRARY_PATH=str(Path(driver.path).parent),
    )
    assert done.stdout == "12.8, 2 devices\n"
