import gc
import weakref

import numpy as np
import pytest

import strideway as sw
from strideway import _core

from support import address, assert_refused, assert_same, codes, module, needs, ramp, wp
from support.dlpack import Producer

pytestmark = needs("warp")


def test_a_kernel_computes_on_a_strided_result():
    warp = module("warp")

    @warp.kernel
    def double(x: warp.array(dtype=float, ndim=2)):
        i, j = warp.tid()
        x[i, j] = 2.0 * x[i, j]

    base = ramp(4, 6)
    expected = base.copy()
    expected[:, ::2] *= 2
    result = sw.convert(base[::-1, ::2].T, "warp")
    warp.launch(double, dim=result.shape, inputs=[result], device="cpu")
    assert_same(base, expected)


def test_a_result_can_be_tracked_by_a_tape_and_its_views_hold_the_source():
    producer = Producer(ramp(4))
    view = sw.convert(producer, "warp")[1:]
    view.mark_read()  # as verify_autograd_array_access does
    gc.collect()
    assert producer.deleted == 0 and view.numpy().tolist() == [2, 3, 4]


def test_rank():
    assert sw.convert(ramp(), "warp").shape == (1,)
    assert_refused(ramp(2, 3, 1, 2, 2), "warp", "rank", r"reshape\(\(6, 1, 2, 2\)\)")
    assert sw.convert(ramp(2, 1, 3), "warp").reshape((6,)).shape == (6,)


def test_vector_dtypes_fold_the_last_axes():
    for shape, dtype, folded in [
        ((5, 3), wp.vec3, (5,)),
        ((3,), wp.vec3, (1,)),
        ((2, 1, 2, 2, 3, 3), wp.mat33, (2, 1, 2, 2)),
    ]:
        x = ramp(*shape)
        result = sw.convert(x, "warp", dtype=dtype)
        assert (result.dtype, result.shape, result.ptr) == (dtype, folded, address(x))
        assert result.numpy().tobytes() == sw.convert(result, "numpy").tobytes() == x.tobytes()
    assert sw.convert(ramp(0, 3), "warp", dtype=wp.vec3).shape == (0,)
    assert_same(sw.convert(ramp(5, 3, dtype="float64"), "warp", dtype=wp.vec3), ramp(5, 3))
    assert codes(sw.explain(ramp(3, 5).T, "warp", dtype=wp.vec3)) == ["vector-layout"]
    assert_same(sw.convert(ramp(3, 5).T, "warp", dtype=wp.vec3), ramp(3, 5).T)


def test_the_last_extents_are_checked_on_every_call():
    sw.convert(ramp(5, 3), "warp", dtype=wp.vec3)
    for x in (ramp(5, 4), ramp()):
        assert_refused(x, "warp", "vector-shape", r"ends in \(3,\)", dtype=wp.vec3)


def test_a_vector_array_keeps_its_dtype_within_warp():
    x = wp.array(ramp(5, 3), dtype=wp.vec3, device="cpu", requires_grad=True)
    assert sw.convert(x, "warp", dtype=wp.vec3) is x
    assert sw.convert([x], "warp", dtype="float32")[0] is x
    assert sw.convert(x, "warp", copy=True).dtype == wp.vec3
    assert sw.convert(x, "warp", dtype=wp.float32).shape == (5, 3)
    assert_same(sw.convert(x[::2], "numpy"), ramp(5, 3)[::2])


def test_a_missing_dtype_names_a_way_that_works():
    for dtype in ("complex64", "float8_e5m2"):
        x = ramp(2, 3, dtype=dtype).T
        assert_refused(x, "warp", "dtype", dtype)
        fix, names = sw.explain(x, "warp").reasons[0].fix, {"x": x, "sw": sw, "dtype": None}
        exec(fix, names)
        assert sw.convert(names["x"], "warp", dtype=names["dtype"]).dtype == wp.float32


def test_32_bit_limits():
    lazy = np.zeros(2**31 + 16, "uint8")
    lazy[2**31] = 7
    assert_refused(lazy, "warp", "index-width", "32 bits")
    assert codes(sw.explain(lazy[:: 2**31], "warp")) == ["wide-strides"]
    assert sw.convert(lazy[:: 2**31], "warp").numpy().tolist() == [0, 7]
    wide_rows = np.lib.stride_tricks.as_strided(lazy, (2, 2**30), (0, 0))
    assert sw.explain(wide_rows, "warp", copy=True).action == "copy"
    assert_refused(wide_rows, "warp", "index-width", dtype="int16")


def test_a_stride_that_is_no_multiple_of_the_item():
    field = np.zeros(4, "f4,u2")["f0"]
    field[:] = ramp(4)
    x = wp.array(ptr=address(field), dtype=float, shape=(4,), strides=(6,), device="cpu")
    assert_same(sw.convert(x, "numpy"), ramp(4))


def test_arrays_that_are_not_plain():
    @wp.struct
    class Particle:
        mass: float

    indices = wp.array([0], dtype=int, device="cpu")
    assert_refused(wp.zeros(2, dtype=Particle, device="cpu"), "numpy", "dtype", r"x.numpy\(\)")
    assert_refused(wp.indexedarray(wp.ones(2, device="cpu"), [indices]), "numpy", "not-dense")
    assert_refused(wp.array(dtype=float), "numpy", "no-storage")


def test_a_slice_of_the_result_keeps_the_source():
    x = np.arange(4.0)
    alive = weakref.ref(x)
    part = sw.convert(x, "warp")[1:]
    del x
    gc.collect()
    assert alive() is not None and part.numpy().tolist() == [1, 2, 3]


def test_a_refused_capsule_does_not_lose_the_error():
    with pytest.raises(sw.CopyRequiredError):
        sw.convert(wp.ones(2, device="cpu").__dlpack__(), "numpy", dtype="int8", copy=False)


def test_the_constructor_takes_over_from_a_template_that_differs(monkeypatch):
    from strideway._frameworks.warp import host as adapter

    assert adapter._prototypes_work()
    monkeypatch.setattr(adapter, "_prototype", lambda *_: lambda tensor: wp.zeros(1, device="cpu"))
    monkeypatch.setattr(adapter, "_prototypes_work", adapter._prototypes_work.__wrapped__)
    _core.forget_routes()
    result = sw.convert(x := ramp(2, 3).T, "warp")
    _core.forget_routes()
    assert result.ptr == address(x)
    assert_same(result, x)
