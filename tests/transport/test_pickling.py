import copy
import ctypes
import io
import pickle
import pickletools
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import strideway as sw
from strideway import _core
from strideway._model import dtypes
from strideway._tensor import pickling

from support import address, assert_same, each, frozen, in_child, needs, own, placed, ramp

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)
# Written by the first release. Never write it again: add a file for each new version.
SAMPLE = Path(__file__).with_name("stored_version_1.pickle")


def pattern(name, count):
    """The bytes of `count` elements, valid in every dtype."""
    limit = {"bool": 2, "int4": 16, "uint4": 16, "float4_e2m1fn": 16}.get(name, 251)
    return bytes(7 * index % limit for index in range(count * dtypes.BY_NAME[name].size))


def raw(tensor):
    return ctypes.string_at(tensor.ptr, tensor.nbytes)


def out_of_band(x):
    buffers = []
    return pickle.dumps(sw.view(x), 5, buffer_callback=buffers.append), buffers


class Stored:
    """Pickles as a tensor would that had these fields."""

    def __init__(self, **changes):
        fields = {"version": 1, "dtype": "int16", "shape": (2, 3), "order": "little"}
        self.fields = {**fields, "data": bytes(12), **changes}

    def __reduce__(self):
        return sw.Tensor, tuple(self.fields.values())

    def load(self):
        return pickle.loads(pickle.dumps(self))


@pytest.mark.parametrize("name", dtypes.BY_NAME)
def test_every_dtype_under_every_protocol(name):
    tensor = sw.empty((2, 3), name, to="strideway")
    pickling.bytes_of(tensor)[:] = pattern(name, 6)
    for protocol in PROTOCOLS:
        loaded = pickle.loads(pickle.dumps(tensor, protocol))
        assert (type(loaded), loaded.dtype, loaded.shape) == (sw.Tensor, name, (2, 3))
        assert raw(loaded) == pattern(name, 6)
        assert loaded.ptr % 64 == 0 and loaded.ptr != tensor.ptr and not loaded.readonly


@given(st.data(), st.sampled_from(["uint8", "bfloat16", "float32", "complex128"]))
def test_any_layout_keeps_its_values(data, dtype):
    shape = data.draw(st.lists(st.integers(0, 5), max_size=4))
    x = ramp(*shape, dtype=dtype, offset=data.draw(st.integers(0, 17)))
    x = x[(*(data.draw(st.slices(extent)) for extent in shape), ...)]
    x = x.transpose(data.draw(st.permutations(range(x.ndim))))
    if data.draw(st.booleans()):
        x = np.broadcast_to(x, (2, *x.shape))
    loaded = pickle.loads(pickle.dumps(sw.view(x), data.draw(st.sampled_from(PROTOCOLS))))
    assert_same(sw.convert(loaded, "numpy"), x)
    assert loaded.ptr % 64 == 0 and not loaded.readonly


@each("framework")
def test_only_the_viewed_elements_are_stored(framework):
    whole = own(framework, ramp(1 << 16))
    for part, expected in (whole[16:32], ramp(32)[16:]), (whole[::4096], ramp(1 << 16)[::4096]):
        stored = pickle.dumps(sw.view(part))
        assert len(stored) < 200
        assert_same(np.asarray(pickle.loads(stored)), expected)


@needs("jax")
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_jax_shares_what_was_loaded(protocol):
    loaded = pickle.loads(pickle.dumps(sw.view(ramp(100, offset=4)), protocol))
    array = sw.convert(loaded, "jax", copy=False)
    assert address(array) == loaded.ptr and array.sum() == 5050


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_aligned_buffer_is_copied_neither_out_nor_in(dtype):
    x = ramp(8, 16, dtype=dtype)
    stored, buffers = out_of_band(x)
    assert len(stored) < 100 and [each.raw().nbytes for each in buffers] == [x.nbytes]
    loaded = pickle.loads(stored, buffers=buffers)
    assert loaded.ptr == address(x) and not loaded.readonly
    del x, buffers
    assert_same(np.asarray(loaded), ramp(8, 16, dtype=dtype))


@pytest.mark.parametrize("offset", [1, 4, 16, 32])
def test_a_misaligned_buffer_is_copied(offset):
    stored, (buffer,) = out_of_band(ramp(50))
    loaded = pickle.loads(stored, buffers=[placed(np.asarray(buffer), offset)])
    assert loaded.ptr % 64 == 0
    assert_same(np.asarray(loaded), ramp(50))


def test_read_only_memory_stays_so_while_it_is_shared():
    x = frozen(ramp(50))
    stored, buffers = out_of_band(x)
    loaded = pickle.loads(stored, buffers=buffers)
    assert loaded.ptr == address(x) and loaded.readonly


def test_the_address_of_in_band_bytes_decides_nothing():
    held = [pickle.dumps(sw.view(frozen(ramp(size))), 5) for size in range(1, 200)]
    assert not any(tensor.readonly for tensor in [*map(pickle.loads, held)])


@pytest.mark.parametrize(("setting", "expected"), [(8, 64), (4096, 4096)])
def test_alignment_follows_the_setting_upwards(setting, expected, monkeypatch):
    monkeypatch.setattr(sw.config, "cpu_align", setting)
    loaded = [pickle.loads(pickle.dumps(sw.view(ramp(size)), 5)) for size in range(1, 30)]
    assert {tensor.ptr % expected for tensor in loaded} == {0}


def test_copies_are_independent_and_ties_last():
    tensor = sw.view(ramp(4))
    first, second = copy.deepcopy([tensor, tensor])
    assert first is second and not sw.may_share_memory(first, tensor)
    assert_same(np.asarray(copy.copy(tensor)), ramp(4))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64", "complex64"])
def test_the_other_byte_order_is_swapped(dtype):
    x = ramp(2, 3, dtype=dtype)
    order = "big" if sys.byteorder == "little" else "little"
    assert_same(np.asarray(Stored(dtype=dtype, order=order, data=x.byteswap()).load()), x)


def test_the_stored_form_names_the_class_alone():
    names = []

    class Unpickler(pickle.Unpickler):
        def find_class(self, *name):
            names.append(name)
            return super().find_class(*name)

    stored = pickle.dumps(sw.view(ramp(1, 2, dtype="uint8")), 3)
    Unpickler(io.BytesIO(stored)).load()
    assert names == [("strideway", "Tensor")]
    operations = pickletools.genops(pickletools.optimize(stored))
    fields = [value for _, value, _ in operations if value is not None][2:]
    assert fields == [1, "uint8", 1, 2, sys.byteorder, b"\1\2"]


def test_the_committed_sample_opens():
    sample = pickle.loads(SAMPLE.read_bytes())
    assert len(sample["dtypes"]) == 28
    for name, tensor in sample["dtypes"].items():
        assert (tensor.dtype, tensor.shape, raw(tensor)) == (name, (2, 3), pattern(name, 6))
    assert_same(np.asarray(sample["scalar"]), np.float64(-2.5))
    assert_same(np.asarray(sample["empty"]), np.empty((0, 3), "int32"))
    assert_same(np.asarray(sample["big-endian"]), np.array([1 + 2j, 3 - 4j], "complex64"))
    for stored in sample["protocols"]:
        assert_same(np.asarray(pickle.loads(stored)), ramp(2, 3).T)


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"version": 2}, "version 2, newer than.*\n.*install a newer"),
        ({"version": 2, "extra": None}, "version 2, newer than"),
        ({"version": 0}, "damaged: it has version 0"),
        ({"extra": None}, "5 fields"),
        ({"dtype": "float128"}, "'float128', which this release does not know"),
        ({"dtype": 3}, "its dtype has the type int"),
        ({"dtype": "int32"}, "needs 24 bytes, and it has 12"),
        ({"data": bytes(11)}, "needs 12 bytes, and it has 11"),
        ({"data": bytes(13)}, "needs 12 bytes, and it has 13"),
        ({"data": b""}, "needs 12 bytes, and it has 0"),
        ({"data": "twelve bytes"}, "type str, is not a contiguous buffer"),
        ({"shape": (-2, -3)}, "its shape"),
        ({"shape": (2.0, 3)}, "its shape"),
        ({"shape": [2, 3]}, "its shape"),
        ({"shape": (6, *[1] * 64)}, "its shape"),
        ({"shape": (0, 2**63), "data": b""}, "its shape"),
        ({"shape": (2**62, 2**62)}, "and it has 12"),
        ({"shape": (2**62 + 3, 2)}, "and it has 12"),  # 12 bytes, modulo 2**64
        ({"order": "middle"}, "byte order"),
    ],
)
def test_a_damaged_or_newer_one_is_refused(changes, says):
    with pytest.raises(sw.ConversionError, match=says):
        Stored(**changes).load()


def test_wrong_out_of_band_buffers_are_refused():
    stored, (buffer,) = out_of_band(ramp(50))
    with pytest.raises(sw.ConversionError, match="needs 200 bytes, and it has 199"):
        pickle.loads(stored, buffers=[buffer.raw()[:-1]])
    with pytest.raises(sw.ConversionError, match="not a contiguous buffer"):
        pickle.loads(stored, buffers=[ramp(100)[::2]])


def test_a_file_cut_anywhere_raises():
    stored = pickle.dumps(sw.view(ramp(5)), 5)
    for length in range(len(stored)):
        with pytest.raises((pickle.UnpicklingError, EOFError)):
            pickle.loads(stored[:length])


def test_a_tensor_off_the_host_names_the_way_out():
    labelled = _core.describe(256, (2,), None, 0, device=(2, 0))  # never read
    with pytest.raises(sw.ConversionError, match=r'(?s)cuda:0.*convert\(x, "strideway", device='):
        pickle.dumps(labelled)


@pytest.mark.parametrize("arguments", [(), (3,), (2, 3), ([1, 2],), (ramp(2), "float32")])
def test_the_class_is_no_constructor(arguments):
    with pytest.raises(TypeError, match=r"sw\.view"):
        sw.Tensor(*arguments)


@pytest.mark.slow
def test_loading_imports_no_framework():
    code = f"""
        import pickle, sys
        assert pickle.load(open({str(SAMPLE)!r}, "rb"))["scalar"].dtype == "float64"
        assert not {{"numpy", "multiprocessing"}} & set(sys.modules)
    """
    in_child(code, prelude="")
