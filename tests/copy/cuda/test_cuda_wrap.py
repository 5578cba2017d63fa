"""A wrapped call inside `jax.jit`, on buffers that XLA lends on the simulated GPU.

Neither PyTorch nor Warp runs on that driver, so a simulated library is the inner framework.
"""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
import simulated
from simulated import BLOCKING

import strideway as sw
from strideway import _core
from strideway._autograd.calls import Op
from strideway._autograd.inner.looping import Looping
from strideway._autograd.outer import xla_buffers
from strideway._autograd.specs import Spec
from strideway._autograd.steps import Batch
from strideway._cli.gpu import frameworks, wrap
from strideway._cli.gpu.checks import CHECKS
from strideway._model import dtypes
from strideway._model.devices import CUDA

from support import FRAMEWORKS, jax, jnp, needs


class Buffer:
    """As XLA's, it exports its memory with no regard for streams."""

    def __init__(self, x):
        layout = x.data.ptr, x.shape, None, dtypes.BY_NAME[x.dtype.name].number
        self._tensor = _core.describe(*layout, device=(CUDA, 0))
        self.__dlpack_device__ = self._tensor.__dlpack_device__

    def __dlpack__(self):
        return self._tensor.__dlpack__(stream=-1)


class Inner(Looping):
    framework = "alpha"

    def __init__(self, fn):
        self.fn, self.name = fn, "fn"

    def run_row(self, op, sources, kept, *, in_callback):
        return self.fn(*[sw.convert(x, "alpha", copy=True) for x in sources])


@pytest.fixture
def program(driver):
    """Queues work around a call, as XLA would: it writes the inputs just before, and reuses their
    memory and reads the outputs just after."""
    xla = simulated.new_library("xla")
    stream = xla.cuda.Stream()

    def run(fn, inputs, like, steps=(), expecting=None):
        op = Op(SimpleNamespace(inner=Inner(fn)), steps)
        with stream:
            arrays = [xla.asarray(x) for x in inputs]
            outputs = [xla.asarray(np.zeros_like(x)) for x in like]
        buffers = [[Buffer(x) for x in part] for part in (arrays, outputs)]
        with expecting or contextlib.nullcontext():
            xla_buffers.run(op, SimpleNamespace(stream=stream.ptr), *buffers, [])
        with stream:
            for x in arrays:
                x.fill(-1)
            return [x.get().tolist() for x in outputs]

    return run


def values(*shape, start=1):
    return np.arange(start, start + np.prod(shape), dtype="float32").reshape(shape)


@pytest.mark.parametrize("on_a_side_stream", [False, True])
def test_both_streams_wait_and_the_host_does_not(driver, alpha, program, on_a_side_stream):
    with alpha.cuda.Stream() if on_a_side_stream else contextlib.nullcontext():
        weight = alpha.empty(4, "float32")

        def fn(x, empty):
            return [x.astype("float32"), weight, empty]

        for turn in range(1, 20):
            weight.fill(turn)  # an optimiser's step, which is only queued
            x, empty = values(4, start=turn), values(0)
            found = program(fn, [x, empty], [x, x, empty], expecting=driver.never_calls(*BLOCKING))
            assert found == [x.tolist(), [turn] * 4, []]


def test_the_function_may_read_its_inputs_at_once(program):
    seen = []
    program(lambda x: seen.append(x.get().tolist()) or [x], [values(4, start=7)], [values(4)])
    assert seen == [[7, 8, 9, 10]]


def test_without_those_waits_the_values_are_wrong(driver, program):
    driver.variable("ignores_waits").value = 1
    try:
        found = [program(lambda x: [x], [values(4)], [values(4)]) for _ in range(20)]
    finally:
        driver.variable("ignores_waits").value = 0
    assert found != [[[1, 2, 3, 4]]] * 20


def test_xla_does_not_reuse_an_input_that_a_failed_call_has_yet_to_read(alpha, program):
    kept = []

    def fn(x):
        kept.append(x)
        raise KeyError

    for turn in range(20):
        program(fn, [values(4, start=turn)], [values(4)], expecting=pytest.raises(KeyError))
        assert kept.pop().get().tolist() == values(4, start=turn).tolist()


def test_a_result_is_fitted_to_its_buffer_and_a_token_comes_from_the_host(program):
    token = np.arange(8, dtype="uint16")
    found = program(lambda x: [x.astype("float64"), token], [values(1)], [np.float32(0), token])
    assert found == [1, token.tolist()]


def test_the_rows_of_a_vmap_stay_on_the_gpu(driver, program):
    rows, steps = values(3, 2), (Batch((True,), 3),)
    found = program(lambda x: [x], [rows], [rows], steps, driver.never_calls(*BLOCKING))
    assert found == [rows.tolist()]


def test_the_run_for_shapes_is_on_the_gpu_too(driver):
    devices = []
    inner = Inner(lambda x: devices.append(x.device.id) or [x])
    inner.outer, call = "jax", SimpleNamespace(may_be_on_gpu=True)
    assert inner.infer(call, specs := [Spec((2, 3), "float32")]) == specs and devices == [0]


@needs("jax")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool", "complex64", "uint16"])
def test_a_real_buffer_is_read_as_these_are(dtype):
    buffer_callback = pytest.importorskip("jax.experimental.buffer_callback").buffer_callback

    def copy(_, *buffers):
        sw.copy_into(*[xla_buffers.borrowed(x, 0) for x in buffers])

    x = jnp.asarray(values(2, 3), dtype)
    assert (jax.jit(buffer_callback(copy, x))(x) == x).all()


class OnHost(frameworks.GpuFramework):
    def __init__(self, name):
        self.name, self.is_mutable = name, name != "jax"
        super().__init__()

    def array(self, values):
        return sw.convert(values, self.name, copy=True)

    def full(self, size, value):
        return self.array(np.full(size, value, "float32"))

    def get(self, x):
        return sw.convert(x, "numpy")

    def clone(self, x):
        return x

    address = side_stream = finish = delay = lambda *_: None


@pytest.mark.skipif(len(FRAMEWORKS) < 3, reason="it needs a pair of frameworks")
@pytest.mark.parametrize(
    "check", [x for x in CHECKS if x.function.__module__ == wrap.__name__], ids=lambda x: x.name
)
def test_the_checks_for_a_real_gpu_pass_on_the_host(check, monkeypatch):
    monkeypatch.setattr(wrap, "ROWS", 8)
    monkeypatch.setattr(wrap, "WIDTH", 4)
    for group in check.groups([OnHost(name) for name in FRAMEWORKS]):
        assert check.run(*group)[0] in ("pass", "timed")
