import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import strideway as sw

from support import assert_refused, assert_same, codes, jax, needs, ramp
from support.adapters import address

pa = pytest.importorskip("pyarrow")


def nested(items, *sizes):
    for size in reversed(sizes):
        items = pa.FixedSizeListArray.from_arrays(items, size)
    return items


def tensors(items, shape, permutation=None):
    own = pa.fixed_shape_tensor(items.type, shape, permutation=permutation)
    return pa.ExtensionArray.from_storage(own, nested(items, int(np.prod(shape))))


@given(
    dtype=st.sampled_from(["bool", "int8", "float16", "int64", "float32"]),
    row=st.lists(st.integers(1, 3), max_size=3),
    as_tensors=st.booleans(),
    cuts=st.lists(st.tuples(st.integers(0, 11), st.integers(0, 3), st.integers(0, 20)), max_size=3),
    cast=st.sampled_from([None, "float64"]),
    data=st.data(),
)
def test_any_nesting_offset_and_chunking(dtype, row, as_tensors, cuts, cast, data):
    order = data.draw(st.permutations(range(len(row)))) if as_tensors else range(len(row))
    size = int(np.prod(row))

    def build(items):
        return tensors(items, row, list(order)) if as_tensors and row else nested(items, *row)

    chunks, expected = [], [np.empty((0, *row), dtype)]
    for child_offset, skipped, rows in cuts:
        items = (np.arange(child_offset + (skipped + rows) * size) ** 2 % 7).astype(dtype)
        chunks.append(build(pa.array(items)[child_offset:])[skipped:])
        expected.append(items[child_offset:].reshape(-1, *row)[skipped:])
    expected = np.concatenate(expected).transpose(0, *(axis + 1 for axis in order))
    column = pa.chunked_array(chunks, build(pa.array(np.empty(0, dtype))).type)
    result = sw.convert(column, "numpy", dtype=cast)
    assert_same(result, expected.astype(cast or dtype))

    is_one = sum(len(chunk) > 0 for chunk in chunks) == 1
    shares = is_one and dtype != "bool" and not cast
    assert sw.may_share_memory(result, column) == shares
    assert sw.explain(column, "numpy", dtype=cast).action == (
        "share" if shares or not (expected.size or cast) else "copy"
    )


def test_a_permuted_tensor_array_agrees_with_arrows_own_reading():
    x = tensors(pa.array(ramp(48)), [2, 3, 4], [1, 0, 2])  # it misreads a cycle of three axes
    assert_same(sw.convert(x, "numpy"), x.to_numpy_ndarray())


def test_pieces_are_named_and_never_tied():
    chunked, bits = pa.chunked_array([ramp(2), ramp(3)]), pa.array([True, False])
    assert_refused(chunked, "numpy", "chunks", "joined", copy=False)
    assert_refused(bits, "numpy", "bit-packed", copy=False)
    with pytest.raises(sw.CopyRequiredError):
        sw.view(chunked)
    other = pa.chunked_array([ramp(2) * 2, ramp(3)])
    first, second = sw.convert([chunked, other], "numpy")
    assert (first[0], second[0]) == (1, 2) and address(first) % 64 == 0
    assert sw.may_share_memory(chunked, chunked.chunk(1)) and not sw.may_share_memory(
        chunked, other
    )
    with pytest.raises(sw.ConversionError, match="300 overflows int8"):
        sw.convert(pa.chunked_array([[1], [300]]), "numpy", dtype="int8")


def test_nulls_at_any_depth_name_the_column():
    holed = pa.array([1.0, None, 3, 4])
    for column in (
        holed,
        nested(holed, 2),
        tensors(holed, [1, 2]),
        pa.array([[1], None], pa.list_(pa.int8(), 1)),
    ):
        for table in (pa.table({"score": column}), pa.record_batch({"score": column})):
            with pytest.raises(sw.ConversionError, match=r"at 'score'.*1 null.*\n.*fill_null"):
                sw.convert(table, "numpy")
    assert sw.convert(nested(holed, 2)[1:], "numpy").tolist() == [[3, 4]]  # the null is sliced away


def test_tables_become_dicts_of_columns():
    table = pa.table({"id": [1, 2], "x": nested(pa.array(ramp(4)), 2)})
    result = sw.convert({"batch": table}, "numpy", dtype="float16")["batch"]
    assert type(result) is dict and [each.dtype.name for each in result.values()] == [
        "int64",
        "float16",
    ]
    assert list(sw.explain(table, "numpy")) == ["id", "x"]
    with pytest.raises(sw.ConversionError, match="two columns called 'a'"):
        sw.convert(pa.table([[1], [2]], names=["a", "a"]), "numpy")


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: pa.array(["a"]), "leave the column out"),
        (lambda: pa.array([[1], [2]]), r"pa.list_\("),
        (lambda: pa.array([1], pa.timestamp("s")), 'cast\\("int64"\\)'),
        (lambda: pa.array([1]).dictionary_encode(), "value_type"),
        (lambda: pa.array([{"a": 1}]), "struct"),
    ],
)
def test_other_types_are_refused(make, says):
    assert_refused(x := make(), "numpy", "dtype", says)
    assert sw.convert(x, "arrow") is x


def test_tensors_scalars_and_byte_booleans():
    field = np.zeros(3, "f4,u1")["f0"]
    for x in (ramp(4, 6)[:, ::2], ramp(2, 3).T, field):
        result = sw.convert(pa.Tensor.from_numpy(x), "numpy")
        assert (
            result.strides == x.strides
            and address(result) == address(x)
            and not result.flags.writeable
        )
    assert_same(sw.convert(pa.scalar(7, pa.int8()), "numpy"), np.int8(7))
    assert sw.convert(nested(pa.array(ramp(4)), 2)[1], "numpy").tolist() == [3, 4]
    assert_refused(pa.scalar(None, pa.int8()), "numpy", "nulls")
    loose = pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, 2, -1], pa.int8()))
    assert codes(sw.explain(loose, "numpy")) == ["loose-booleans"]
    assert sw.convert(loose, "numpy").tobytes() == b"\0\1\1"
    assert sw.convert(loose, "numpy", dtype="int32").tolist() == [0, 1, 1]


@needs("jax")
@pytest.mark.parametrize("spec", [("x",), (None, "x"), ()])
@pytest.mark.parametrize("dtype", ["bool", "int32"])
def test_chunks_and_bits_into_a_sharding(spec, dtype):
    x = (ramp(6, 4) ** 2 % 3).astype(dtype)
    column = pa.chunked_array(
        [nested(pa.array(x.ravel()), 4)[rows] for rows in (slice(1), slice(1, 6))]
    )
    named = jax.sharding.NamedSharding(
        jax.sharding.Mesh(np.array(jax.devices()), ("x",)), jax.sharding.PartitionSpec(*spec)
    )
    assert sw.explain(column, "jax", device=named).action == "copy"
    assert_same(sw.convert(column, "jax", device=named), x)


def test_as_a_target():
    assert sw.convert(ramp(3), pa).equals(pa.array(ramp(3)))
    assert sw.convert(np.array([True, False] * 5), pa).equals(pa.array([True, False] * 5))
    assert codes(sw.explain(np.ones(2, bool), pa)) == ["target-repacks"]
    for x in (ramp(2, 3, 4), ramp(4, 6)[:, ::2], ramp(2, 3, 4, 5).transpose(0, 2, 3, 1)):
        result = sw.convert(x, pa)
        result.validate(full=True)
        assert_same(result.to_numpy_ndarray(), np.ascontiguousarray(x))
    for shape in [(0,), (0, 3), (3, 0)]:
        assert sw.convert(sw.convert(ramp(*shape), pa), "numpy").shape == shape
    assert_refused(np.array(1.0), pa, "scalar", r"reshape\(1\)")


@pytest.mark.slow
@needs("torch", "jax")
def test_the_parquet_example():
    example = Path(__file__).parents[2] / "examples/parquet_embeddings.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True)
    assert done.returncode == 0 and "agree" in done.stdout, done.stderr


@pytest.mark.parametrize("values", [ramp(2, 2, 3), ramp(2, 2, 3) > 8, ramp(2), ramp(2) > 1])
def test_a_scalar_is_copied_once_and_only_by_convert(values):
    scalar = sw.convert(values, "pyarrow")[1]
    with sw.watch() as copies:
        assert codes(sw.explain(scalar, "numpy"))[0] == "source-copies"
        with pytest.raises(sw.CopyRequiredError):
            sw.convert(scalar, "numpy", copy=False)
        assert copies.copied_bytes == 0
        result = sw.convert(scalar, "numpy")
    assert np.array_equal(result, values[1]) and result.flags.writeable
    assert copies.copied_bytes == result.nbytes and not np.shares_memory(result, values)


@pytest.mark.parametrize("count", [1, 7, 8, 9, 63, 64, 65, 1000])
def test_booleans_are_packed_from_any_bytes(count):
    stored = np.random.default_rng(count).choice(np.array([0, 0, 1, 2, 128, 255], "uint8"), count)
    result = sw.convert(stored.view(bool), "pyarrow")
    result.validate(full=True)
    assert result.to_pylist() == (stored != 0).tolist()


def test_the_c_data_interface_heeds_every_offset_and_null():
    numbers = pa.array([None, *range(24)], pa.int16())
    lists = pa.FixedSizeListArray.from_arrays(numbers[1:], 4)
    expected = np.arange(24, dtype="int16").reshape(6, 4)
    for _ in range(2):
        assert np.array_equal(sw.convert(lists[2:5], "numpy", copy=False), expected[2:5])
        assert np.array_equal(sw.convert(pa.chunked_array([lists[1:]]), "numpy"), expected[1:])
        assert sw.convert(numbers[3:5], "numpy", copy=False).tolist() == [2, 3]
        for x in (numbers[:2], pa.FixedSizeListArray.from_arrays(numbers[:4], 2)):
            with pytest.raises(sw.ConversionError, match="null"):
                sw.convert(x, "numpy")


def test_buffers_take_over_from_a_missing_c_data_interface(monkeypatch):
    from strideway._frameworks import pyarrow as adapter

    assert adapter._has_c_interface()
    monkeypatch.setattr(adapter, "_has_c_interface", lambda: False)
    sw._core.forget_lookups()
    x = np.arange(6).reshape(2, 3)
    back = sw.convert(sw.convert(x, "pyarrow"), "numpy")
    sw._core.forget_lookups()
    assert np.array_equal(back, x) and np.shares_memory(back, x)
