"""Copies that start or end on a GPU, and the plans for them."""

import contextlib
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
from strideway._copy.cuda import copies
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


def test_without_an_able_framework_the_copy_is_refused_by_name(driver, alpha):
    tensor = sw.view(alpha.asarray(ramp(8))[::4])
    assert_refused(tensor, "strideway", "no-device-copy", "import torch", copy=True)
    with pytest.raises(sw.ConversionError, match="import torch"):
        sw.zeros(2, to="strideway", device="cuda")
    assert sw.convert(tensor, "numpy", device="cpu").tolist() == [1, 5]  # the host needs no help


def test_an_upload_is_a_snapshot_of_pinned_memory(driver, beta):
    pinned = ramp(4)
    driver.pin(0, pinned.ctypes.data, pinned.ctypes.data + pinned.nbytes)
    snapshot = sw.convert(pinned, "beta", device="cuda")
    direct = sw.convert(pinned, "beta", device="cuda", writable=False)
    pinned[:] = 0
    driver.pin(0, 0, 0)
    assert (snapshot.get().tolist(), direct.get().tolist()) == ([1, 2, 3, 4], [0] * 4)


def test_an_upload_holds_its_source_until_it_is_read(driver, beta):
    producer = Producer(ramp(4))
    result = sw.convert(producer, "beta", device="cuda")
    assert producer.deleted == 0 and result.get().tolist() == [1, 2, 3, 4]
    driver.settle()
    assert producer.deleted == 1
    assert_refused(ramp(4), "beta", "device", 'device="cuda"')


def test_pieces_reach_the_gpu_by_the_targets_allocator(driver, beta):
    chunks = [Piece((), StridedView.of(sw.view(ramp(n)))) for n in (2, 3)]
    column = end_to_end(chunks, (5,), chunks[0].view.dtype)
    assert codes(sw.explain(column, "beta", device="cuda")) == ["transfer", "chunks", "staging"]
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
    # It helps with no copy, as it must not be given an unaligned or strided source.
    with with_limits(beta, JaxCuda(None).capabilities(0)), pytest.MonkeyPatch.context() as patch:
        patch.setattr(beta.adapter.CuPyCuda, "can_copy", lambda *_: False)
        shared = sw.explain(x[4:], "beta")
        assert [each.code for each in shared.hazards] == [
            "source-may-change",
            "donation-writes-source",
        ]
        for source, reason in [
            (x[1:], "alignment"),
            (x[::2], "layout"),
            (x[::-1][3:], "layout"),
            (sw.convert(x, "strideway", writable=False), "read-only"),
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
    with with_limits(beta, backend.capabilities(0)), pytest.MonkeyPatch.context() as patch:
        patch.setattr(beta.adapter.CuPyCuda, "can_copy", lambda *_: False)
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


@pytest.mark.parametrize(
    ("start", "end", "index", "dtype", "staged"),
    [
        ("cpu", "cuda:0", np.s_[:], None, 0),
        ("cpu", "cuda:0", np.s_[::2], None, 256),
        ("cpu", "cuda:0", np.s_[:], "float32", 256),
        ("cuda:0", "cpu", np.s_[:], None, 0),
        ("cuda:0", "cpu", np.s_[::-1], None, 512),
        ("cuda:0", "cpu", np.s_[::8], None, 64),
        ("cuda:0", "cpu", np.s_[::8], "float32", 128),
        ("cuda:0", "cuda:0", np.s_[::2], None, 0),
        ("cuda:0", "cuda:0", np.s_[:], "float16", 512 + 128),  # by way of the host
        ("cuda:0", "cuda:1", np.s_[:], None, 0),
        ("cuda:0", "cuda:1", np.s_[::2], None, 256),
    ],
)
def test_explain_and_watch_see_every_staging_buffer(
    alpha, beta, monkeypatch, start, end, index, dtype, staged
):
    x = ramp(64, dtype="float64")
    x = (x if start == "cpu" else alpha.asarray(x))[index]
    options = {"to": "numpy" if end == "cpu" else "beta", "device": end, "dtype": dtype}
    written, run_stage = [], copies._Copy._run_stage
    monkeypatch.setattr(
        copies._Copy, "_run_stage", lambda *given: written.append(run_stage(*given)) or written[-1]
    )
    plan = sw.explain(x, copy=True, **options)
    with sw.watch() as watched:
        sw.convert(x, copy=True, **options)
    assert watched.copied_bytes == sum(each.span().nbytes for each in written)
    assert watched.copied_bytes == plan.nbytes + staged
    assert ("staging" in codes(plan)) == ("staging" in str(watched)) == bool(staged)
    assert not staged or f" {staged} more bytes" in plan.reasons[-1].message
    if start != end:
        written.clear()
        with pytest.raises(sw.CopyRequiredError):
            sw.convert(x, copy=False, **options)
        assert not written
