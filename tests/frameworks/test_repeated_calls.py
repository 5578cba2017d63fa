"""What C remembers must change nothing but the time. The rows are the benchmark's matrix."""

import contextlib
import runpy
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import strideway as sw
from strideway import _core

from support import adapters, assert_refused, assert_same, jax, needs, ramp, torch, wp, x64

matrix = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "benchmarks/frameworks.py"))
OPTIONS = ({"copy": False}, {"copy": True}, {"writable": True}, {"dtype": "int32"})
PACKAGE = str(Path(sw.__file__).parent)


@contextlib.contextmanager
def in_python():
    """Every source is read by its fallback, and every result made by its `finish`."""
    reader, route = _core.Reader, _core.Route

    def slow_route(*arguments, **keywords):
        if "exporter" in keywords:
            keywords["exporter"] = keywords["exporter"]._replace(constructor_for=None)
        return route(*arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_core, "Reader", lambda adapter, *_, **rest: reader(adapter, **rest))
        patch.setattr(_core, "Route", slow_route)
        _core.forget_lookups()
        yield
    _core.forget_lookups()


def outcome(x, to, **options):
    try:
        result = sw.convert(x, to, **options)
    except sw.ConversionError as error:
        return type(error), str(error)
    seen = sw.convert(result, "numpy")
    shares = sw.may_share_memory(result, x)
    return type(result), seen.dtype, seen.tolist(), seen.strides, seen.flags.writeable, shares


def our_python_in(call):
    entered = []

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(PACKAGE):
            entered.append(frame.f_code.co_name)

    call()
    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(None)
    return entered


@pytest.mark.parametrize(("source", "target"), matrix.PAIRS)
def test_the_first_call_and_the_cached_one_agree_with_python(source, target):
    with x64() if "jax" in (source, target) else contextlib.nullcontext():
        ways, rows = matrix.spellings(target).values(), []
        for values, x in matrix.sources(source):
            rows += [(values, partial(outcome, x, to)) for to in ways]
            rows += [(None, partial(outcome, x, target, **options)) for options in OPTIONS]
        with in_python():
            expected = [call() for _, call in rows]
        for (values, call), wanted in zip(rows, expected, strict=True):
            if values is not None:
                _core.forget_lookups()
                assert len(wanted) == 2 or wanted[1:3] == (values.dtype, values.tolist())
            assert call() == call() == wanted
        assert [call() for _, call in rows] == expected  # with every other row's answers cached


def reads_in_c(x):
    """A version that lacks the protocol is read in Python, and so are bits."""
    package, dtype = adapters.package_of(x), sw.explain(x, "strideway")
    if package == "torch":
        return hasattr(x, "__dlpack_c_exchange_api__")
    return "bit-packed" not in [reason.code for reason in dtype.reasons]


@pytest.mark.parametrize(("source", "target"), matrix.PAIRS)
def test_a_repeated_call_runs_none_of_our_python(source, target):
    with x64() if "jax" in (source, target) else contextlib.nullcontext():
        for _, x in matrix.sources(source):
            if reads_in_c(x) and sw.explain(x, target).action != "refuse":
                for to in matrix.spellings(target).values():
                    assert our_python_in(partial(sw.convert, x, to)) == []


@pytest.mark.parametrize("name", [name for name in matrix.INSTALLED if name != "mlx"])
def test_nor_does_one_within_a_framework(name):
    """MLX is left out: for a cast it allocates, and Python has that filled."""
    _, x = next(matrix.sources(name))
    for options in ({}, {"device": "cpu"}, *(OPTIONS if reads_in_c(x) else ())):
        assert our_python_in(partial(sw.convert, x, name, **options)) == []


class Legacy:
    def __init__(self, array):
        self.array, self.exports = array, 0

    def __dlpack__(self, stream=None):
        self.exports += 1
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return 1, 0


class Forwarding(Legacy):
    def __dlpack__(self, **options):
        self.exports += 1
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize(
    "x",
    [
        np.float32(2),
        np.True_,
        ramp(4).view(np.recarray),
        bytearray(4),
        Legacy(ramp(4)),
        Forwarding(ramp(4)),
    ],
    ids=lambda x: type(x).__name__,
)
@pytest.mark.parametrize("options", [{}, {"copy": True}, {"dtype": "int32"}, {"device": "cpu"}])
def test_nor_does_one_on_other_sources_or_with_options(x, options):
    assert our_python_in(partial(sw.convert, x, "numpy", **options)) == []


@pytest.mark.skipif(np.__version__ < "2.1", reason="needs versioned capsules")
def test_one_legacy_instance_does_not_cost_the_others_their_flags():
    read_only = ramp(4)
    read_only.flags.writeable = False
    for _ in range(2):
        assert sw.convert(Forwarding(Legacy(ramp(4))), "numpy").flags.writeable
        assert not sw.convert(Forwarding(read_only), "numpy").flags.writeable


def test_a_producer_that_fails_is_asked_once():
    x = Legacy(np.array(["text"]))
    with pytest.raises(sw.ConversionError, match="__dlpack__ failed"):
        sw.convert(x, "numpy")
    assert x.exports == 1


@needs("torch")
def test_each_example_gives_its_own_device():
    x, meta = ramp(4), torch.empty(1, device="meta")
    for _ in range(2):
        assert sw.convert(x, torch.empty(1)).is_cpu
        assert_refused(x, meta, "target-device")
        assert sw.convert(meta, meta) is meta and sw.convert(x, meta, device="cpu").is_cpu
        with pytest.raises(sw.ConversionError, match="meta"):
            sw.convert(meta, torch.empty(1))


@needs("jax")
def test_each_jax_example_and_default_gives_its_own_placement():
    x, (first, second) = ramp(16), jax.devices()[:2]
    examples = [jax.device_put(x), jax.device_put(x, first), jax.device_put(x, second)]
    for example in examples * 2:
        for source in (x, *examples):
            result = sw.convert(source, example)
            assert result.devices() == example.devices()
            assert result is source or result._committed == example._committed
    for device in (first, second) * 2:
        assert sw.convert(x, "jax", device=device).devices() == {device}
        with jax.default_device(device):
            assert sw.convert(x, "jax").devices() == {device}


@needs("warp")
def test_each_layout_and_dtype_gives_its_own_warp_array():
    block = ramp(6, 3, 3)
    for x in (block, block[::2], block.T, block[0], block[0].T, block[:0]) * 2:
        assert_same(sw.convert(x, "warp"), x)
    for dtype in (wp.float32, wp.vec3, wp.mat33) * 2:
        array = sw.convert(block, "warp", dtype=dtype)
        assert_same(sw.convert(array[1:3], "numpy"), block[1:3])
        assert sw.convert(array, "warp", copy=True).dtype is dtype
    one, other = sw.convert(block, "warp"), sw.convert(block, "warp")
    one.requires_grad = True
    assert other.grad is None and sw.convert(block, "warp").grad is None


@pytest.mark.parametrize("target", matrix.INSTALLED)
def test_more_layouts_than_are_remembered(target):
    block = ramp(1100)
    with x64() if target == "jax" else contextlib.nullcontext():
        for count in (*range(1, 1100), 1):
            assert sw.view(sw.convert(block[:count], target)).shape == (count,)
