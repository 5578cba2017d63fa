import numpy as np
import pytest

import strideway as sw

from support import (
    address,
    assert_refused,
    assert_same,
    codes,
    each,
    frozen,
    in_child,
    needs,
    ramp,
    values,
)

OTHERS = ("torch", "jax", "warp")


@each("target", *OTHERS)
def test_subclasses(target, tmp_path):
    x = ramp(2, 3)
    x.tofile(tmp_path / "file")
    mapped = np.memmap(tmp_path / "file", "float32", "r", shape=(2, 3))
    for source in (x.view(np.matrix), mapped, np.ma.array(x, mask=False)):
        assert_same(sw.convert(source, target), x)
        assert sw.convert(source, "numpy") is source


@each("target", *OTHERS)
def test_a_masked_element(target):
    x = np.ma.array([1.0, -999], mask=[0, 1], dtype="float32")
    assert_refused(x, target, "masked", "1 of its 2")
    assert sw.convert(x, "numpy", dtype="float32") is x


@each("target")
def test_scalars(target):
    assert values(sw.convert(np.float32(2.5), target)).item() == 2.5
    assert codes(sw.explain(np.int8(1), target))[0] == "source-copies"
    assert sw.view(np.float32(1)).shape == ()


EXTENDED = ["clongdouble"] if np.dtype("clongdouble").itemsize > 16 else []


@pytest.mark.parametrize("dtype", ["U1", "O", "M8[s]", "i4,f4", *EXTENDED])
def test_dtypes_that_cannot_be_exchanged(dtype):
    x = np.zeros(2, dtype)
    assert_refused(x, "strideway", "dtype", "not a numeric type")
    assert sw.convert(x, "numpy") is x


@each("target", *OTHERS)
def test_what_dlpack_cannot_say_is_copied(target):
    records = np.zeros(4, "u1,f4")
    records["f1"] = ramp(4)
    for x, code in [
        (records["f1"], "split-stride"),
        (ramp(4, offset=1), "alignment"),
        (ramp(4, dtype=">f4"), "byte-order"),
    ]:
        assert code in codes(sw.explain(x, target))
        assert_same(sw.convert(x, target), ramp(4))


def test_numpy_shares_any_address():
    x = ramp(4, offset=1)
    assert address(sw.convert(sw.view(x), "numpy")) == address(x)


@needs("torch")
def test_read_only_views_are_not_handed_to_a_writer():
    for x in (
        frozen(ramp(3)),
        np.broadcast_to(ramp(3), (2, 3)),
        np.broadcast_arrays(ramp(3), ramp(2, 3))[0],
    ):
        assert "read-only" in codes(sw.explain(x, "torch"))


def test_long_long_is_int64():
    assert sw.view(np.zeros(1, np.longlong)).dtype == "int64"


def test_ml_dtypes_is_imported_only_for_a_dtype_that_needs_it():
    in_child("""
        sw.convert(sw.view(np.ones(2)), "numpy", dtype="int8")
        assert "ml_dtypes" not in sys.modules
        import ml_dtypes
        assert sw.view(np.ones(2, ml_dtypes.bfloat16)).dtype == "bfloat16"
    """)
