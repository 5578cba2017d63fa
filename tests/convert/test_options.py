"""`to`, `copy`, `dtype`, `device`, `writable` and `stream`."""

import pickle
import sys

import ml_dtypes
import numpy as np
import pytest

import strideway as sw

from support import (
    FRAMEWORKS,
    address,
    assert_refused,
    assert_same,
    codes,
    each,
    framework_of,
    frozen,
    in_child,
    jnp,
    module,
    needs,
    own,
    ramp,
    torch,
    values,
    wp,
)
from support.dlpack import Producer


@pytest.mark.parametrize(
    ("spelled", "name"),
    [
        ("np", "numpy"),
        ("NumPy", "numpy"),
        ("PyTorch", "torch"),
        ("JAX", "jax"),
        ("jax.numpy", "jax"),
        ("wp", "warp"),
    ],
)
def test_target_names(spelled, name):
    module(name)
    assert framework_of(sw.convert(ramp(4), spelled)) == name


@each("name")
def test_a_module_or_an_example_is_a_target(name):
    for to in (module("jax.numpy" if name == "jax" else name), own(name, ramp(2))):
        assert framework_of(sw.convert(memoryview(ramp(4)), to)) == name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "pytroch"}, 'did you mean "pytorch"'),
        ({"to": sys}, "not a known framework"),
        ({"to": 3}, "must be a framework's name"),
        ({"to": None}, "must be a framework's name"),
        ({"copy": "false"}, "copy must be True, False or None"),
        ({"writable": np.ones(2)}, "writable must be"),
        ({"dtype": "flaot32"}, 'did you mean "float32"'),
        ({"dtype": ">f4"}, "byte order"),
        ({"dtype": [1]}, "not a dtype"),
        ({"dtype": object}, "not a dtype"),
        ({"device": 1.5}, "not a device"),
        ({"device": "cpu:x"}, "not a device"),
        ({"device": "cpuu"}, "not a device"),
        ({"stream": -1}, "not a CUDA stream"),
        ({"stream": "default"}, "not a CUDA stream"),
    ],
)
def test_bad_options(options, message):
    for function in (sw.convert, sw.explain):
        with pytest.raises(sw.ConversionError, match=message):
            function(ramp(4), **{"to": "numpy", **options})


def test_how_arguments_are_bound():
    assert sw.convert(to="numpy", x=b"a", copy=np.True_).tolist() == [97]
    for arguments, keywords in [
        ((1,), {}),
        ((1, "np", True), {}),
        ((1, "np"), {"cpy": 1}),
        ((1, "np"), {"x": 1}),
    ]:
        with pytest.raises(TypeError):
            sw.convert(*arguments, **keywords)


def test_the_errors():
    assert issubclass(sw.ConversionError, BufferError) and issubclass(
        sw.ConversionError, ValueError
    )
    with pytest.raises(sw.CopyRequiredError) as caught:
        sw.convert(ramp(4).__dlpack__(), "numpy", dtype="float16", copy=False)
    restored = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(restored, sw.ConversionError) and str(restored) == str(caught.value)


def test_a_missing_framework_names_what_to_install():
    done = in_child("sys.modules['warp'] = None; sw.convert(np.ones(2), 'warp')", check=False)
    assert "ConversionError" in done.stderr and "pip install warp-lang" in done.stderr


def test_importing_strideway_imports_no_framework():
    code = (
        "import strideway; print({'numpy', 'torch', 'jax', 'warp', 'ml_dtypes'} & set(sys.modules))"
    )
    assert in_child(code, prelude="").stdout.strip() == "set()"


@each("target")
def test_copy_true_is_a_finished_snapshot(target):
    for offset in (0, 4):
        x = ramp(1 << 20, offset=offset)
        result = sw.convert(x, target, copy=True)
        x[::-1] = 0
        assert values(result).min() == 1


@each("name")
def test_a_tensor_that_is_already_there(name):
    x = own(name, ramp(2, 3))
    for options in ({}, {"copy": False}, {"dtype": "float32"}, {"device": "cpu"}):
        assert sw.convert(x, name, **options) is x
        assert sw.explain(x, name, **options).action == "same"
    assert address(sw.convert(x, name, copy=True)) != address(x)
    assert_same(sw.convert(x, name, dtype="int16"), ramp(2, 3, dtype="int16"))


@each("target")
@pytest.mark.parametrize("writable", [None, True, False])
@pytest.mark.parametrize("source", ["writable", "read-only", "immutable"])
def test_the_writable_table(source, writable, target):
    array = ramp(16)
    x = own("jax", array) if source == "immutable" else Producer(array, flags=source == "read-only")
    start = address(x if source == "immutable" else array)
    unsafe = source != "writable" and writable is None and target in ("torch", "warp")
    copies = unsafe or (source != "writable" and writable is True)

    result = sw.convert(x, target, writable=writable)
    assert (address(result) != start) == copies
    assert (sw.explain(x, target, writable=writable).action == "copy") == copies
    if target == "numpy":
        assert result.flags.writeable == (source == "writable" if writable is None else writable)


def test_writable_false_never_freezes_the_source():
    x = ramp(4)
    result = sw.convert(x, "numpy", writable=False)
    assert x.flags.writeable and not result.flags.writeable and address(result) == address(x)


def test_only_writable_memory_can_be_unfrozen():
    frozen(sw.convert(bytearray(4), "numpy")).flags.writeable = True
    with pytest.raises(ValueError, match="WRITEABLE"):
        sw.convert(b"abcd", "numpy").flags.writeable = True


@each("target", "torch", "warp")
def test_elements_that_share_addresses(target):
    windows = np.lib.stride_tricks.as_strided(ramp(5), (3, 3), (4, 4))
    broadcast = np.lib.stride_tricks.as_strided(ramp(3), (2, 3), (0, 4))
    assert codes(sw.explain(windows, target)) == ["overlap"]
    assert sw.explain(windows, target, writable=False).action == "share"
    assert sw.explain(broadcast, target).hazards == ("elements-overlap",)
    assert codes(sw.explain(broadcast, target, writable=True)) == ["overlap"]


def test_dtype_spellings():
    spellings = {
        "float16": ["float16", "half", "FP16", "f2", "np.float16", np.float16, np.dtype("f2")],
        "bfloat16": ["bfloat16", "bf16", ml_dtypes.bfloat16],
        "float64": [float, "float", "double"],
        "int64": [int, "long", np.longlong],
        "bool": [bool, np.bool_, "?"],
    }
    if "torch" in FRAMEWORKS:
        spellings |= {"float32": [torch.float32, "torch.float", "torch.float32"]}
    if "jax" in FRAMEWORKS:
        spellings["bfloat16"].append(jnp.bfloat16)
    if "warp" in FRAMEWORKS:
        spellings["float16"].append(wp.float16)
    for name, ways in spellings.items():
        for way in ways:
            assert sw.convert(ramp(2, dtype="int8"), "numpy", dtype=way).dtype.name == name, way


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.nan, "int32"),
        (-1.0, "uint8"),
        (256, "uint8"),
        (1e5, "float16"),
        (1e300j, "complex64"),
        (np.inf, "float8_e4m3fn"),
    ],
)
def test_a_value_that_does_not_fit(value, dtype):
    x = np.array([1, value])
    assert "may-overflow" in sw.explain(x, "numpy", dtype=dtype).hazards
    with pytest.raises(sw.ConversionError, match=f"overflows {dtype}|{dtype} has no NaN"):
        sw.convert(x, "numpy", dtype=dtype)


def test_complex_to_real():
    assert_refused(
        ramp(2, dtype="complex64"), "numpy", "complex-to-real", "imaginary", dtype="float32"
    )


@each("target")
def test_a_device_that_the_target_lacks_is_refused_clearly(target):
    assert_refused(ramp(4), target, "target-device", "no tensors on 'rocm'", device="rocm:0")
    assert_refused(ramp(4), target, "stream", "no CUDA streams", stream=1)
    producer = Producer(ramp(4), device_type=7, data=8)
    assert_refused(producer, target, "device", "vulkan")
    assert_refused(producer.capsule(), target, "device", "vulkan")


@needs("torch")
def test_device_objects():
    assert address(sw.convert(x := ramp(4), "torch", device=torch.device("cpu"))) == address(x)
    assert_refused(x, torch.empty(1, device="meta"), "target-device")


@pytest.mark.parametrize("name", ["cpu_align", "threads"])
@pytest.mark.parametrize("value", [0, -64, 1.5, "64", True])
def test_bad_settings(name, value):
    with pytest.raises(ValueError, match=f"config.{name} must be"):
        setattr(sw.config, name, value)


def test_settings_from_the_environment():
    code = "print(sw.config, sw.convert(b'a', 'sw', copy=True).ptr % 8192)"
    done = in_child(code, STRIDEWAY_CPU_ALIGN="8192", STRIDEWAY_THREADS="3")
    assert done.stdout.strip() == "strideway.config(cpu_align=8192, threads=3) 0"
    assert (
        "STRIDEWAY_CPU_ALIGN must be a power of two"
        in in_child("", check=False, STRIDEWAY_CPU_ALIGN="48").stderr
    )


@needs("jax")
def test_a_copy_gets_the_larger_of_the_setting_and_the_need(monkeypatch):
    monkeypatch.setattr(sw.config, "cpu_align", 1)
    assert all(address(sw.convert(ramp(n), "jax", copy=True)) % 16 == 0 for n in range(1, 20))
    monkeypatch.setattr(sw.config, "cpu_align", 1 << 16)
    assert all(
        address(sw.convert(ramp(n), "jax", copy=True)) % (1 << 16) == 0 for n in (1, 1 << 18)
    )
