"""Copies that start or end on a GPU, and the plans for them."""

import contextlib
import ctypes as c
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulated import mirrored

import strideway as sw
from strideway import _core, _frameworks
from strideway._adapter.adapter import Adapter
from strideway._adapter.gpu import PassThrough
from strideway._convert import registry
from strideway._model.dtypes import STANDARD
from strideway._model.facts import Capabilities, Trait
from strideway._model.pieces import Piece, end_to_end
from strideway._model.views import StridedView

from support import assert_refused, assert_same, codes, needs, ramp
from support.dlpack import Producer
from support.layouts import arrays

CASTS = [None, None, "float32", "float64", "float16", "int8", "int64", "bool", "complex64"]


def outcome(convert):
    try:
        return convert()
    except sw.ConversionError as error:
        return error._reasons[0].code


@pytest.mark.parametrize(
    ("start", "end"),
    [("cuda:0", "cuda:0"), ("cuda:0", "cuda:1"), ("cuda:0", "cpu"), ("cpu", "cuda:1")],
)
def test_any_layout_and_cast_gives_what_the_host_gives(alpha, beta, start, end):
    @given(
        reference=arrays("numpy", standard=True),
        dtype=st.sampled_from(CASTS),
        copy=st.sampled_from([None, True]),
    )
    def check(reference, dtype, copy):
        expected = outcome(lambda: sw.convert(reference, "numpy", dtype=dtype))
        with alpha.cuda.Stream(), beta.cuda.Stream():
            x = reference if start == "cpu" else mirrored(alpha, reference)
            options = {
                "to": "numpy" if end == "cpu" else "beta",
                "dtype": dtype,
                "copy": copy,
                "device": end,
            }
            plan, result = sw.explain(x, **options), outcome(lambda: sw.convert(x, **options))
            if isinstance(expected, str):
                assert result == expected
                return
            assert_same(result if end == "cpu" else result.get(), expected)
            assert sw.view(result).device == end and plan.nbytes == expected.nbytes
            assert sw.may_share_memory(x, result) == (plan.action == "share" and expected.size > 0)

    check()


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1, np.nan, -np.inf, 7e4, 2], "float16"),
        ([1, np.nan, np.inf, 6e4, 2], "float16"),
        ([1, np.nan, 2], "int32"),
        ([1, np.inf, 2], "int32"),
        ([-0.9, 255.9], "uint8"),
        (np.float64([65519.99999]), "float16"),  # fits, unless it is rounded twice
        (np.complex128([1 + 1e300j, 2]), "complex64"),
        (np.uint64([3, 2**63]), "int64"),
    ],
)
def test_the_check_of_a_cast_agrees_with_the_hosts(alpha, beta, values, dtype):
    values = values if isinstance(values, np.ndarray) else np.float32(values)
    expected = outcome(lambda: sw.convert(values, "numpy", dtype=dtype))
    result = outcome(lambda: sw.convert(alpha.asarray(values), "beta", dtype=dtype).get())
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("dtype", [">f4", ">c8", ">i2"])
def test_foreign_byte_order(alpha, beta, dtype):
    x = alpha.asarray(np.frombuffer(ramp(3, dtype=dtype).tobytes(), "u1"))
    interface = {"shape": (3,), "typestr": dtype, "data": (x.data.ptr, False), "version": 3}
    source = types.SimpleNamespace(x=x, __cuda_array_interface__=interface)
    assert sw.convert(source, "beta").get().tolist() == [1, 2, 3]
    assert sw.convert(source, "numpy", device="cpu").tolist() == [1, 2, 3]


def test_the_targets_allocator_owns_a_copy(driver, alpha, beta):
    x, before = alpha.asarray(ramp(8)), beta.live
    with sw.watch() as watched:
        copy = sw.convert(x[::2], "beta", copy=True)
    driver.settle()
    assert beta.live == before + 1 and watched.copied_bytes == 16
    del copy
    driver.settle()
    assert beta.live == before


def test_without_an_allocator_the_copy_is_refused_by_name(driver, alpha):
    tensor = sw.view(alpha.asarray(ramp(8))[::4])
    assert_refused(tensor, "strideway", "no-allocator", "import torch", copy=True)
    with pytest.raises(sw.ConversionError, match="import torch"):
        sw.zeros(2, to="strideway", device="cuda")
    assert sw.convert(tensor, "numpy", device="cpu").tolist() == [1, 5]  # the host needs no help


@pytest.mark.parametrize("options", [{}, {"copy": True}, {"writable": False}], ids=str)
@pytest.mark.parametrize("size", [4, 1 << 18])
def test_pinned_memory_may_be_refilled_and_goes_directly_if_it_is_large(
    driver, beta, options, size
):
    with driver.pinning(np.ones(size, "float32")) as pinned:
        result = sw.convert(pinned, "beta", device="cuda", **options)
    was_direct = driver.variable("last_copied_from", c.c_size_t).value == pinned.ctypes.data
    pinned[:] = 0
    assert result.get().all() and was_direct == (size > 4)


def test_an_upload_lets_go_of_its_source_at_once(driver, beta):
    producer = Producer(ramp(4))
    result = sw.convert(producer, "beta", device="cuda")
    assert producer.deleted == 1 and result.get().tolist() == [1, 2, 3, 4]
    assert_refused(ramp(4), "beta", "device", 'device="cuda"')


@pytest.mark.parametrize("index", [np.s_[:], np.s_[::-2]], ids=str)
def test_booleans_on_a_gpu_are_shared_only_if_they_are_0_or_1(driver, alpha, beta, index):
    for stored, shares in ([1, 0, 1], True), ([2, 0, 255], False):
        x = alpha.asarray(np.uint8(stored).view("bool"))[index]
        result = sw.convert(x, "beta")
        assert result.get().view("uint8").tolist() == [1, 0, 1][index]
        assert sw.may_share_memory(x, result) == shares
    with alpha.cuda.Stream() as stream, beta.cuda.Stream(ptr=stream.ptr):
        with driver.capturing(stream):  # where no scan can be waited for
            result = sw.convert(x, "beta")
        assert result.get().view("uint8").tolist() == [1, 0, 1][index]
        del result
        driver.settle()


def test_pieces_reach_the_gpu_by_the_targets_allocator(driver, beta):
    chunks = [Piece((), StridedView.of(sw.view(ramp(n)))) for n in (2, 3)]
    column = end_to_end(chunks, (5,), chunks[0].view.dtype)
    assert codes(sw.explain(column, "beta", device="cuda")) == ["transfer", "chunks"]
    assert sw.convert(column, "beta", device="cuda:1", dtype="int8").get().tolist() == [
        1,
        2,
        1,
        2,
        3,
    ]


@contextlib.contextmanager
def with_limits(library, capabilities):
    """The library as a target that takes no more than a real framework does."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library.adapter.CuPyCuda, "capabilities", lambda _, setting: capabilities)
        _core.forget_lookups()
        yield


@needs("jax")
def test_jaxs_rules_on_a_gpu(alpha, beta):
    from strideway._frameworks.jax.cuda import JaxCuda

    x = alpha.asarray(ramp(64))
    with with_limits(beta, JaxCuda(None).capabilities(0)):
        assert [each.code for each in sw.explain(x[4:], "beta").hazards] == ["source-may-change"]
        for source, reason in [
            (x[1:], "alignment"),
            (x[::2], "layout"),
            (x[::-1][3:], "layout"),
            (alpha.asarray(np.int64([1, -2])), "narrowing"),
        ]:
            assert codes(sw.explain(source, "beta")) == [reason]
            result = sw.convert(source, "beta")
            assert result.data.ptr % 16 == 0 and not sw.may_share_memory(result, source)
            assert np.array_equal(result.get(), sw.convert(source, "numpy", device="cpu"))
        with pytest.raises(sw.ConversionError, match="jax_enable_x64"):
            sw.convert(alpha.asarray(np.int64([2**40])), "beta")
        with pytest.warns(sw.PrecisionWarning):
            assert sw.convert(alpha.asarray(np.float64([0.1])), "beta").get() == np.float32(0.1)


@needs("torch")
def test_torch_is_given_no_negative_stride_on_a_gpu(alpha, beta):
    from strideway._frameworks.torch.cuda import TorchCuda

    backend = TorchCuda(_frameworks.load("torch").backend(1))
    assert Trait.REVERSED in backend.capabilities(0).copied_layouts
    with with_limits(beta, backend.capabilities(0)):
        result = sw.convert(alpha.asarray(ramp(3))[::-1], "beta")
        assert result.strides == (4,) and result.get().tolist() == [3, 2, 1]


@pytest.mark.parametrize("device_type", [8, 10, 14])
def test_other_devices_pass_through_or_are_refused(device_type, monkeypatch):
    class Other(Adapter):
        name = title = "other"

        def new_backend(self, device_type):
            limits = Capabilities(STANDARD, copied_layouts=Trait.STRIDED)
            return PassThrough(lambda x: ("imported", x), lambda setting: limits)

    monkeypatch.setattr(registry, "added", {})
    sw.register(Other())
    on_device = lambda x, **more: Producer(x, device_type=device_type, data=4096, **more)  # noqa: E731
    plain = on_device(ramp(4))
    assert sw.explain(plain, "other").action == "share"
    assert sw.convert(plain, "other") == ("imported", plain) and plain.deleted == plain.exported
    assert_refused(on_device(ramp(4)[::2]), "other", "device-change", "gapped.*cannot copy on")
    assert_refused(on_device(ramp(4), byte_offset=4), "other", "device-change", "byte_offset")
    assert_refused(plain, "other", "device-change", dtype="int8")
    assert_refused(plain, "other", "stream", stream=1)
    assert_refused(plain.capsule(), "other", "device-capsule")
    assert_refused(plain, "numpy", "device-transfer", device="cpu")
    assert_refused(plain, "numpy", "device")
    assert_refused(plain, "strideway", "device")
