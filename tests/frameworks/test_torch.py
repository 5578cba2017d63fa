import gc
import warnings

import numpy as np
import pytest

import strideway as sw
from strideway import _core

from support import (
    address,
    assert_refused,
    assert_same,
    codes,
    dtype_of,
    each,
    in_child,
    needs,
    ramp,
    torch,
    values,
)

pytestmark = needs("torch")


@each("target", "numpy", "jax", "warp")
def test_lazy_negation_is_resolved(target):
    x = torch.tensor([1 + 2j, 3 - 4j]).conj().imag
    assert "lazy-negation" in codes(sw.explain(x, target))
    assert values(sw.convert(x, target)).tolist() == [-2, 4]
    assert values(sw.convert(x, target, dtype="int8")).tolist() == [-2, 4]


@pytest.mark.parametrize(
    "dtype", ["int8", "int64", "bfloat16", "float64", "complex64", "complex128"]
)
def test_lazy_flags_in_every_width(dtype):
    x = (torch.arange(-300, 300).reshape(20, 30) * (1 + 2j if "complex" in dtype else 1) + 1).to(
        getattr(torch, dtype)
    )
    for lazy in (x._neg_view().T, x.conj(), x.conj()._neg_view()):
        assert np.array_equal(sw.convert(lazy, "numpy"), values(lazy.resolve_conj().resolve_neg()))


def test_view_never_resolves():
    with pytest.raises(sw.CopyRequiredError, match="never copies"):
        sw.view(torch.tensor([1j]).conj())


def test_gradients():
    leaf = torch.ones(3, requires_grad=True)
    inner = leaf * 2
    assert address(sw.convert(leaf, "numpy")) == address(leaf)
    assert_refused(inner, "numpy", "autograd", r"detach\(\)")
    assert sw.convert(inner, "torch") is inner and sw.may_share_memory(inner, inner.detach())
    with torch.no_grad():
        assert sw.convert(inner, "numpy").tolist() == [2, 2, 2]


def shrunk(nbytes):
    x = torch.ones(8)[2:]
    x.untyped_storage().resize_(nbytes)
    return x


def wrapper():
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *_, **__):
            raise NotImplementedError

    return torch.Tensor._make_wrapper_subclass(Wrapper, (4,))


def fake():
    from torch._subclasses import FakeTensorMode

    return FakeTensorMode().from_tensor(torch.ones(2))


WITHOUT_VALUES = {
    "meta": (lambda: torch.ones(2, device="meta"), "no-storage"),
    "zero tensor": (lambda: torch.ops.aten._efficientzerotensor([4]), "no-storage"),
    "freed storage": (lambda: shrunk(0), "no-storage"),
    "shrunk storage": (lambda: shrunk(16), "no-storage"),
    "wrapper": (wrapper, "no-storage"),
    "fake": (fake, "no-storage"),
    "sparse": (lambda: torch.eye(2).to_sparse(), "not-dense"),
    "mkldnn": (lambda: torch.eye(2).to_mkldnn(), "not-dense"),
    "nested": (lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), "not-dense"),
    "quantized": (
        lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
        "not-dense",
    ),
    "uint4": (lambda: torch.empty(2, dtype=torch.uint4), "dtype"),
    "int4": (lambda: torch.empty(2, dtype=getattr(torch, "int4", torch.uint4)), "dtype"),
}


@pytest.mark.parametrize("name", WITHOUT_VALUES)
def test_tensors_without_plain_values(name):
    make, code = WITHOUT_VALUES[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        x = make()
        assert_refused(x, "numpy", code)
        assert sw.convert(x, "torch") is x


def test_inside_vmap():
    with pytest.raises(sw.ConversionError, match="vmap"):
        torch.vmap(lambda row: sw.convert(row, "numpy"))(torch.ones(2, 3))


@pytest.mark.slow
def test_inside_compile_the_graph_breaks():
    in_child("""
        import torch

        @torch.compile(backend="eager")
        def f(x):
            return sw.convert(sw.convert({"x": x + 1}, "numpy")["x"] * 2, "torch") + 1

        assert f(torch.ones(2)).tolist() == [5, 5] and f(torch.zeros(2)).tolist() == [3, 3]
        assert torch._dynamo.utils.counters["frames"]["total"] < 6, "Strideway's code was traced"
    """)


def test_subclasses_and_inference_tensors_share():
    with torch.inference_mode():
        inferred = torch.ones(3)
    for x in (inferred, torch.ones(3).as_subclass(type("Image", (torch.Tensor,), {}))):
        assert address(sw.convert(x, "numpy", copy=False)) == address(x)


def test_a_subclass_with_its_own_dlpack():
    other = ramp(2)
    methods = {"__dlpack__": lambda _, **k: other.__dlpack__()}
    assert_same(
        sw.convert(torch.zeros(5).as_subclass(type("Own", (torch.Tensor,), methods)), "numpy"),
        other,
    )
    methods = {"__dlpack__": lambda self, **k: torch.Tensor.__dlpack__(self, **k)}
    negated = torch.ones(2)._neg_view().as_subclass(type("Delegating", (torch.Tensor,), methods))
    assert sw.convert(negated, "numpy").tolist() == [-1, -1]
    assert sw.convert(torch.tensor([1j]).conj().as_subclass(type(negated)), "numpy").item() == -1j


def test_a_write_does_not_reach_a_copy_on_write_twin():
    original = torch.ones(4)
    twin = original._lazy_clone()
    sw.convert(twin, "numpy")[:] = 5
    assert twin.tolist() == [5] * 4 and original.tolist() == [1] * 4


def test_the_result_holds_the_storage():
    model = torch.nn.Linear(64, 64)
    expected = values(model.weight)
    weight = sw.convert(model.weight, "numpy")
    model.half()
    gc.collect()
    _reuse = [torch.full((64, 64), 7.0) for _ in range(64)]
    assert_same(weight, expected)


def test_negative_strides_do_not_abort():
    in_child("assert sw.convert(np.arange(3.0)[::-1], 'torch').tolist() == [2, 1, 0]")


def test_complex128_at_8_bytes_is_copied():
    assert codes(sw.explain(ramp(4, dtype="complex128", offset=8), "torch")) == ["alignment"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2fnuz"])
def test_small_floats_share_both_ways(dtype):
    x = ramp(2, 3, dtype=dtype).T
    there = sw.convert(x, "torch")
    back = sw.convert(there, "numpy")
    assert there.dtype == getattr(torch, dtype) and back.dtype == dtype_of(dtype)
    assert there.float().tolist() == x.astype("float32").tolist() and address(back) == address(x)


def test_the_public_route_agrees(monkeypatch):
    from strideway._frameworks.torch import host as adapter

    monkeypatch.setattr(adapter, "EXCHANGE_API", None)
    _core.forget_routes()
    x = ramp(2, 3).T
    result = sw.convert(x, "torch")
    _core.forget_routes()
    assert address(result) == address(x) == adapter.read_plain(result).ptr
    assert_same(result, x)


@pytest.mark.filterwarnings("ignore")
def test_traces_and_tangents_are_not_cut_silently():
    with pytest.raises(sw.ConversionError, match=r"jit\.trace"):
        torch.jit.trace(lambda x: torch.from_numpy(sw.convert(x, "numpy")), torch.ones(2))
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level():
        assert_refused(forward_ad.make_dual(torch.ones(2), torch.ones(2)), "numpy", "autograd")
        assert sw.convert(torch.ones(2), "numpy").tolist() == [1, 1]
