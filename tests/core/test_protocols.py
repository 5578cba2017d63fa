"""Sources of no known framework: valid, odd and malformed."""

import array
import ctypes
import datetime
import gc
import types

import numpy as np
import pytest

import strideway as sw

from support import address, assert_refused, assert_same, codes, each, frozen, needs, ramp, torch
from support.dlpack import Export, Producer, exchanger

FORMS = {
    "legacy producer": lambda x: Producer(x, versioned=False),
    "versioned producer": Producer,
    "legacy capsule": lambda x: Export(x, versioned=False).capsule(),
    "versioned capsule": lambda x: Export(x).capsule(),
    "exchange API": exchanger,
    "exchange API behind a newer one": lambda x: exchanger(x, newer=True),
    "buffer": memoryview,
    "array interface": lambda x: types.SimpleNamespace(__array_interface__=x.__array_interface__),
    "no keywords": lambda x: type("Old", (), {"__dlpack__": lambda _: x.__dlpack__()})(),
    "null strides": lambda x: Producer(x, strides=None),
    "null deleter": lambda x: Producer(x, deleter=False),
    "newer minor version": lambda x: Producer(x, version=(1, 99)),
    "unknown flags": lambda x: Producer(x, flags=1 << 40),
    "pinned": lambda x: Producer(x, device_type=3),
    "byte offset": lambda x: Producer(x, offset=20),
    "odd stride on a unit axis": lambda x: Producer(x, strides=(4, -(2**62), 1)),
    "lanes": lambda x: Producer(x, lanes=4, ndim=2, strides=(1, 1)),
}


@each("target")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_shares(form, target):
    x = ramp(2, 1, 4)
    result = sw.convert(FORMS[form](x), target, copy=False)
    assert_same(result, x)
    assert address(result) == address(x)
    assert_same(sw.convert([FORMS[form](x)], target)[0], x)


def test_lanes_scale_the_strides():
    x = ramp(6, 4)
    assert_same(sw.convert(Producer(x, lanes=4, ndim=1, shape=(3,), strides=(2,)), "numpy"), x[::2])


MALFORMED = [
    ({"ndim": -1}, "ndim is negative"),
    ({"ndim": 65}, "rank limit of 64"),
    ({"shape": (2, -3)}, r"shape\[1\] is negative"),
    ({"shape": None}, "shape is NULL"),
    ({"data": None}, "data is NULL"),
    ({"data": None, "byte_offset": 64}, "data is NULL"),
    ({"shape": (2**40, 2**40)}, "shape .* overflows"),
    ({"strides": (2**62, 1)}, r"strides\[0\] overflows"),
    ({"shape": (2**20, 3), "strides": (2**50, 1)}, r"strides\[0\] overflows"),
    ({"data": 2**64 - 8}, "wraps"),
    ({"data": 64, "strides": (-100, 1)}, "wraps"),
    ({"byte_offset": 2**64 - 8}, "byte_offset"),
    ({"code": 99}, "dtype code 99"),
    ({"bits": 24}, "24 bits"),
    ({"lanes": 0}, "lanes"),
    ({"device_type": 99}, "device"),
    ({"version": (2, 0)}, "major version 2"),
    ({"code": 0, "bits": 4}, "int4 is packed"),
    ({"code": 17, "bits": 4}, "float4_e2m1fn is packed"),
]


@pytest.mark.parametrize(("changes", "message"), MALFORMED)
@pytest.mark.parametrize("form", [Producer, exchanger, Export])
def test_a_malformed_tensor_names_the_field(form, changes, message):
    export = form(ramp(2, 3), **changes)
    with pytest.raises(sw.ConversionError, match=message):
        sw.convert(export.capsule() if form is Export else export, "numpy")
    gc.collect(1)
    assert export.deleted == export.exported


def test_used_and_foreign_capsules():
    capsule = ramp(2).__dlpack__()
    sw.convert(capsule, "numpy")
    assert_refused(capsule, "numpy", "capsule", "used")
    assert_refused(datetime.datetime_CAPI, "numpy", "capsule", "datetime.*not a DLPack tensor")


def test_producers_that_misbehave():
    def producer(export, device=(1, 0)):
        return type(
            "Odd",
            (),
            {"__dlpack__": lambda _, **k: export(), "__dlpack_device__": lambda _: device},
        )()

    with pytest.raises(sw.ConversionError, match="__dlpack__ failed") as caught:
        sw.convert(producer(lambda: 1 / 0), "numpy")
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert_refused(producer(lambda: "buffer"), "numpy", "unreadable", "__dlpack__ returned str")
    assert_refused(producer(ramp(2).__dlpack__, "cpu"), "numpy", "unreadable", "__dlpack_device__")
    on_gpu = Export(ramp(2), device_type=2)
    assert_refused(
        producer(on_gpu.capsule), "numpy", "unreadable", "__dlpack_device__ says the CPU"
    )
    assert on_gpu.deleted == on_gpu.exported == 2


def test_an_interrupt_is_not_a_refusal():
    class Interrupted:
        def __dlpack__(self, **_):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sw.convert(Interrupted(), "numpy")


def test_a_producer_that_copies_is_not_copied_again():
    x = ramp(4)
    producer = Producer(x, flags=2)
    assert codes(sw.explain(producer, "numpy")) == ["source-copies"]
    assert address(sw.convert(producer, "numpy", copy=True)) == address(x)
    with pytest.raises(sw.CopyRequiredError):
        sw.convert(producer, "numpy", copy=False)


def test_a_subclass_that_overrides_dlpack_is_asked():
    other = ramp(3)
    overriding = type(
        "Sub", (type(exchanger(other)),), {"__dlpack__": lambda _, **k: other.__dlpack__()}
    )
    assert_same(sw.convert(overriding(ramp(8)), "numpy"), other)


def test_buffers():
    assert sw.convert(array.array("h", [1, -2]), "numpy").tolist() == [1, -2]
    assert_same(sw.convert(((ctypes.c_double * 2) * 1)((1, 2)), "numpy"), [[1.0, 2.0]])
    assert_same(sw.convert(memoryview(ramp(6, dtype=">i4")[::-2]), "numpy"), np.int32([6, 4, 2]))
    assert_same(sw.convert(memoryview(ramp(2, dtype="complex64")), "numpy"), np.complex64([1, 2]))
    assert not sw.convert(b"ab", "numpy").flags.writeable
    assert_refused(memoryview(np.zeros(2, "i4,f4")), "numpy", "dtype", "buffer format")


def test_a_shared_buffer_cannot_be_resized():
    data = bytearray(4)
    result = sw.convert(data, "numpy")
    with pytest.raises(BufferError):
        data.extend(b"more")
    del result
    data.extend(b"more")


def test_array_interfaces():
    def having(**fields):
        interface = {"version": 3, "shape": (2,), "typestr": "|u1", "data": b"abc", **fields}
        return types.SimpleNamespace(__array_interface__=interface)

    assert sw.convert(having(offset=1), "numpy").tolist() == [98, 99]
    assert sw.convert(having(shape=(1,), typestr=">u2"), "numpy").tolist() == [97 * 256 + 98]
    assert not sw.convert(
        having(**(x := frozen(ramp(2))).__array_interface__), "numpy"
    ).flags.writeable
    assert_refused(having(offset=2), "numpy", "unreadable", "outside its data")
    assert_refused(having(mask=x), "numpy", "masked")
    assert_refused(having(typestr="|O8"), "numpy", "dtype")
    assert_refused(having(strides=(1, 1)), "numpy", "malformed", "strides has 2")
    assert_refused(having(shape=(2**70,)), "numpy", "malformed", "shape")
    assert_refused(having(shape=None), "numpy", "unreadable")


@pytest.mark.parametrize("x", [3, "text", None, object(), {1, 2}, np.ndarray])
def test_what_is_neither_tensor_nor_container(x):
    for call in (sw.convert, sw.explain):
        with pytest.raises(sw.ConversionError, match="is not a tensor"):
            call(x, "numpy")


def test_padded_4_bit_types_share_with_numpy():
    raw = ramp(4, dtype="uint8")
    result = sw.convert(Producer(raw, code=0, bits=4, flags=4), "numpy")
    assert result.dtype.name == "int4" and address(result) == address(raw)
    assert address(sw.convert(sw.view(result).__dlpack__(max_version=(1, 1)), "numpy")) == address(
        raw
    )
    assert_refused(result, "numpy", "sub-byte", "int4", dtype="float32")


@needs("torch")
def test_packed_4_bit_pairs_share_with_torch():
    producer = Producer(raw := ramp(4, dtype="uint8"), code=17, bits=4, lanes=2)
    assert_refused(producer, "numpy", "sub-byte", "float4_e2m1fn_x2")
    if hasattr(torch, "float4_e2m1fn_x2"):
        result = sw.convert(producer, "torch")
        assert result.dtype == torch.float4_e2m1fn_x2 and sw.view(result).ptr == address(raw)
