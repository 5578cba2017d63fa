"""pandas and Polars."""

from importlib.util import find_spec

import numpy as np
import pytest

import strideway as sw

from support import assert_refused, assert_same, codes, ramp
from support.adapters import address

BIG = 2**53 + 1  # no float64 holds it


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


@pytest.fixture
def pl():
    return pytest.importorskip("polars")


@pytest.mark.parametrize("dtype", ["int64", "Int64", "int64[pyarrow]"])
def test_a_pandas_integer_column_is_shared_exactly_and_read_only(pd, dtype):
    if "pyarrow" in dtype:
        pytest.importorskip("pyarrow")
    series = pd.Series([BIG, 2], dtype=dtype)
    result = sw.convert(series, "numpy", copy=False)
    assert result.tolist() == [BIG, 2] and not result.flags.writeable
    assert address(result) == address(sw.convert(series, "numpy"))
    assert codes(sw.explain(series, "torch")) == ["read-only"]
    if int(pd.__version__.split(".")[0]) >= 3:
        series.iloc[0] = 0
        assert result[0] == BIG


def test_pandas_frames_and_indexes(pd):
    block = ramp(3, 2)
    frame = pd.DataFrame(block, columns=["a", 7], copy=False)
    result = sw.convert(frame, "numpy")
    assert list(result) == ["a", 7] and address(result[7]) == address(block) + 4
    assert sw.convert(frame.index, "numpy").tolist() == [0, 1, 2]
    assert sw.convert([frame["a"].array], "numpy")[0].tolist() == [1, 3, 5]
    assert np.isnan(sw.convert(pd.Series([np.nan]), "numpy"))  # a value, not a null
    assert sw.convert(pd.array([True, False]), "numpy").dtype == bool
    assert sw.convert(pd.Series(np.array([1, 2], ">i4")), "strideway").dtype == "int32"
    with pytest.raises(sw.ConversionError, match="pandas is a source only"):
        sw.convert(block, pd)


def test_what_pandas_cannot_give(pd):
    in_arrow = ["int64[pyarrow]"] if find_spec("pyarrow") else []
    for dtype in ("Int64", "Float32", "boolean", *in_arrow):
        with pytest.raises(sw.ConversionError, match=r"at 'n'.*1 null.*\n.*fillna"):
            sw.convert(pd.DataFrame({"n": pd.Series([1, None], dtype=dtype)}), "numpy")
    for x in (
        pd.Series(["a"]),
        pd.Series([1], dtype=object),
        pd.Series(pd.to_datetime([0])),
        pd.MultiIndex.from_tuples([(1, 2)]),
    ):
        assert_refused(x, "numpy", "dtype")
    assert_refused(pd.Series([1], dtype="category"), "numpy", "dtype", "categories.dtype")
    assert_refused(pd.Series([1], dtype="Sparse[int]"), "numpy", "not-dense")


def test_a_polars_column_is_shared_exactly_and_read_only(pl):
    series = pl.Series([None, BIG, 2])[1:]
    result = sw.convert(series, "numpy", copy=False)
    assert result.tolist() == [BIG, 2] and not result.flags.writeable
    series[0] = 0
    assert result[0] == BIG


@pytest.mark.parametrize("has_arrow", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "bool"])
def test_polars_chunks_and_arrays(pl, dtype, has_arrow, monkeypatch):
    if not has_arrow:
        monkeypatch.setattr("strideway._frameworks.polars.find_spec", lambda _: None)
    x = (ramp(6, 2, 3) % 4).astype(dtype)
    joined = pl.concat([pl.Series(x[:2]), pl.Series(x)[2:]], rechunk=False)
    assert joined.n_chunks() == 2 and sw.explain(joined, "numpy").action == "copy"
    assert_same(sw.convert(pl.DataFrame({"x": joined}), "numpy")["x"], x)
    assert sw.convert(joined[:0], "numpy").shape == (0, 2, 3) and joined.n_chunks() == 2


def test_what_polars_cannot_give(pl):
    for column in (
        pl.Series([BIG, None]),
        pl.Series([[1, None]], dtype=pl.Array(pl.Int64, 2)),
        pl.Series([[[1.0], [None]]], dtype=pl.Array(pl.Float32, (2, 1))),
    ):
        with pytest.raises(sw.ConversionError, match=r"at 'n'.*1 null.*\n.*fill_null"):
            sw.convert(pl.DataFrame({"n": column}), "numpy")
    assert_refused(pl.Series([[1], [2]]), "numpy", "dtype", "list.to_array")
    for x in (
        pl.Series(["a"]),
        pl.Series([1], dtype=pl.Date),
        pl.Series([1], dtype=pl.Decimal(5, 0)),
    ):
        assert_refused(x, "numpy", "dtype")
