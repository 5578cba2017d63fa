"""The real frameworks' GPU code, as far as it runs on their CPU devices."""

import inspect
import types

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import strideway as sw
from strideway import _frameworks
from strideway._copy.cuda.passes import find_passes
from strideway._model import dtypes
from strideway._model.facts import Mark
from strideway._model.views import StridedView

from support import address, assert_same, each, jax, module, needs, ramp, values
from support.layouts import arrays


def backend_of(name):
    if name == "jax":
        from strideway._frameworks.jax.cuda import JaxCuda

        class OnTheCpu(JaxCuda):
            def capabilities(self, setting):
                return super().capabilities(setting)._replace(alignment=64)

        return OnTheCpu(None)
    adapter = module(name) and __import__(f"strideway._frameworks.{name}.cuda", fromlist=["_"])
    return getattr(adapter, f"{name.title()}Cuda")(_frameworks.load(name).backend(1))


def carried_out(view, passes):
    for step in passes:
        if step.backend is None:
            made = sw.convert(view.tensor(), "strideway", copy=True)
        else:
            given = view.as_words(step.word_size) if step.word_size else view
            made = sw.view(step.backend.copy(given, given.dtype if step.word_size else step.dtype))
            assert StridedView.of(made).is_row_major and not sw.may_share_memory(
                made, view.tensor()
            )
        marks = view.marks & ~Mark.BYTE_SWAPPED if step.word_size else Mark.NONE
        view = view.packed(made, step.dtype)._replace(marks=marks)
    return sw.convert(view.tensor(), "numpy")


@each("name", "torch", "jax", "warp")
@given(
    reference=arrays("numpy"),
    dtype=st.sampled_from([None, None, "float32", "bfloat16", "int16", "complex64"]),
    marks=st.sampled_from([Mark.NONE, Mark.NONE, Mark.NEGATED, Mark.CONJUGATED, Mark.BYTE_SWAPPED]),
)
def test_a_frameworks_copies_are_the_host_engines(name, reference, dtype, marks):
    assume(reference.size and (dtype in (None, "complex64") or reference.dtype.kind != "c"))
    is_signed = reference.dtype.name in ("int32", "float32", "bfloat16", "complex64")
    fits = {Mark.NEGATED: is_signed and name == "torch", Mark.BYTE_SWAPPED: is_signed and not dtype}
    fits[Mark.CONJUGATED] = reference.dtype.kind == "c" and name == "torch"
    view = StridedView.of(sw.view(reference), marks if fits.get(marks) else Mark.NONE)
    passes = find_passes(view, dtypes.BY_NAME[dtype or reference.dtype.name], [backend_of(name)])
    if passes is None:
        assert name == "warp" or dtype  # torch and JAX can move any layout
        return
    expected = sw.convert(view.tensor(marked=True), "numpy", dtype=dtype, copy=True)
    assert_same(carried_out(view, passes), expected)


@each("name", "torch", "warp")
@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "complex128"])
def test_a_framework_writes_a_destination_with_gaps(name, dtype):
    backend, whole, source = backend_of(name), ramp(4, 6, dtype=dtype), ramp(3, 4, dtype=dtype).T
    expected = whole.copy()
    expected[:, ::2] = source
    views = [StridedView.of(sw.view(x)) for x in (whole[:, ::2], source)]
    words = [view.as_words(min(view.dtype.size, 8)) for view in views]
    assert backend.can_assign(*words)
    backend.assign(*words)
    assert_same(whole, expected)


@each("name", "torch", "jax")
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_the_extremes_are_not_hidden_by_nan_or_infinity(name, dtype):
    x = ramp(6, dtype=dtype)
    x[:] = [2, np.nan, -np.inf, -8, 16, 4]
    found = values(backend_of(name).extremes(StridedView.of(sw.view(x)))).astype("float32")
    assert np.isnan(found).any() and {-np.inf, -8, 16} <= set(found.tolist())


@needs("jax")
@pytest.mark.parametrize("privately", [True, False])
def test_jaxs_import_by_dlpack(privately, monkeypatch):
    from strideway._frameworks.jax import cuda

    assert cuda.importer() is cuda._private_importer
    if not privately:
        monkeypatch.setattr(cuda, "importer", lambda: cuda._public_importer)
    limits, cpu = cuda.JaxCuda(None).capabilities(0), jax.devices("cpu")[0]
    for name in sorted(limits.dtypes - set(limits.narrowed)):
        x = ramp(2, 1, 8, dtype=name)
        result = cuda.adopt(sw.view(x), cpu, committed=False)
        assert_same(result, x)
        assert (address(result) == address(x)) == (name not in limits.copied_dtypes), name
        assert result._committed != privately
    assert cuda.adopt(sw.view(ramp(0, 2)), cpu, committed=True).shape == (0, 2)


@needs("jax")
def test_a_changed_private_import_gives_way_to_the_public_one(monkeypatch):
    from strideway._frameworks.jax import cuda

    monkeypatch.setattr(
        cuda, "_private_importer", lambda *_: lambda _: jax.numpy.zeros((2, 3), "int32")
    )
    assert cuda.importer.__wrapped__() is cuda._public_importer


@needs("warp")
def test_warp_has_the_gpu_interface_that_the_adapter_uses():
    warp = module("warp")
    device = type(warp.get_device("cpu"))
    assert (
        isinstance(device.stream, property)
        and "ordinal" in inspect.signature(warp.get_cuda_device).parameters
    )
    assert {"ordinal", "is_primary"} <= set(vars(warp.get_device("cpu")))
    assert "self.cuda_stream = " in inspect.getsource(warp.Stream)


@needs("jax")
def test_jax_has_the_export_that_reads_its_gpu_arrays():
    from strideway._frameworks.jax import reading

    x = jax.numpy.ones(3)
    assert sw.view(reading._private_export("float32")(x, stream=None)).ptr == address(x)
    client = types.SimpleNamespace(platform_version="PJRT C API\ncuda 13000")
    gpu = types.SimpleNamespace(platform="gpu", client=client, local_hardware_id=0)
    assert reading._gpu_spec(gpu, "device", "float32")
    assert reading._gpu_spec(gpu, "pinned_host", "float32") is None
