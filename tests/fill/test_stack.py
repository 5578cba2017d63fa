"""stack on NumPy's arrays and Python's values: structure, numbers, options and errors."""

import enum
import pickle
import sys
from collections import OrderedDict, namedtuple
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pytest

import strideway as sw

from support import assert_same, frozen, ramp

Pair = namedtuple("Pair", "x y")


@dataclass
class Sample:
    pair: Pair
    name: str


def records(count=3):
    return [
        {"image": ramp(2, 2, dtype="uint8") + i, "label": i, "weight": i / 2, "name": f"n{i}"}
        for i in range(count)
    ]


def test_records_become_a_record_of_batches():
    batch = sw.stack(records())
    assert list(batch) == ["image", "label", "weight", "name"]
    assert_same(batch["image"], np.stack([each["image"] for each in records()]))
    assert_same(batch["label"], np.array([0, 1, 2], "int64"))
    assert_same(batch["weight"], np.array([0, 0.5, 1]))
    assert batch["name"] == ["n0", "n1", "n2"]


def test_the_containers_are_those_of_the_items():
    batch = sw.stack(Sample(Pair([i, None], (ramp(2),)), "a") for i in range(2))
    assert (type(batch), type(batch.pair), batch.name) == (Sample, Pair, ["a", "a"])
    assert_same(batch.pair.x[0], np.array([0, 1], "int64"))
    assert batch.pair.x[1] == [None, None] and type(batch.pair.y) is tuple


def test_keys_may_come_in_any_order():
    for second in ({"b": 4, "a": 3}, OrderedDict(b=4, a=3)):
        batch = sw.stack([{"a": 1, "b": 2}, second])
        assert (batch["a"].tolist(), batch["b"].tolist()) == ([1, 3], [2, 4])


@pytest.mark.parametrize(
    ("numbers", "dtype"),
    [
        ([True, False], "bool"),
        ([True, -(2**63)], "int64"),
        ([1, 0.5, True], "float64"),
        ([1, 2j], "complex128"),
        ([enum.IntEnum("Label", "cat").cat, 2], "int64"),
        ([np.float32(1), np.array(2, "float32")], "float32"),
        ([np.float64(1), 2.5], "float64"),
        ([3, np.int64(1)], "int64"),
    ],
)
def test_numbers_take_the_widest_kind_among_them(numbers, dtype):
    assert_same(sw.stack(numbers), np.array(numbers, dtype))


def test_a_number_that_does_not_fit_names_its_item(refused):
    with refused("overflow", "in item 1, at 'id': the uint64 value 9223372036854775808"):
        sw.stack([{"id": 1}, {"id": 2**63}])
    with refused("overflow", "in item 2: the int64 value 256 overflows uint8"):
        sw.stack([1, 2, 256], dtype="uint8")


def test_one_dtype_casts_a_trees_leaves_of_its_kind():
    batch = sw.stack(records(), dtype="float32")
    assert [batch[key].dtype for key in ("image", "label", "weight")] == ["u1", "i8", "f4"]


def test_a_dict_of_dtypes_casts_across_kinds():
    batch = sw.stack(records(), dtype={"image": "float32"})
    assert [batch[key].dtype for key in ("image", "label", "weight")] == ["f4", "i8", "f8"]
    with pytest.raises(sw.ConversionError, match="imgae"):
        sw.stack(records(), dtype={"imgae": "float32"})


def test_dtypes_must_agree_unless_one_is_given(refused):
    items = [{"x": ramp(2, dtype="int32")}, {"x": ramp(2) / 2}]
    with refused("dtype", "in item 1, at 'x': the dtype is float32, and that of item 0 is int32"):
        sw.stack(items)
    with refused("dtype", 'dtype={"x": "float32"}'):
        sw.stack(items, dtype="int64")  # which is no leave to drop the fractions
    assert sw.stack(items, dtype="float64")["x"].tolist() == [[1, 2], [0.5, 1]]


@pytest.mark.parametrize(
    ("second", "code", "text"),
    [
        ({"a": [ramp(3)]}, "shape", "in item 1, at 'a[0]': the shape is (3,), and that of item 0"),
        ({"a": [1.0]}, "shape", "in item 1, at 'a[0]': the shape is ()"),
        ({"a": [None]}, "structure", "in item 1, at 'a[0]': the NoneType is neither"),
        ({"a": ramp(2)}, "structure", "in item 1, at 'a': the numpy.ndarray is a tensor"),
        ({"a": [ramp(2), 1]}, "structure", "in item 1, at 'a': the list has 2 entries"),
        (
            {"b": [ramp(2)]},
            "structure",
            "in item 1: it lacks 'a', which item 0 has, and it has 'b'",
        ),
        ({"a": [np.ma.masked_equal(ramp(2), 1)]}, "masked", "in item 1, at 'a[0]'"),
    ],
)
def test_an_error_names_the_item_and_the_path(refused, second, code, text):
    with refused(code, text):
        sw.stack([{"a": [ramp(2)]}, second])


def test_what_is_no_sequence_of_items(refused):
    with refused("no-items"):
        sw.stack([])
    for items in ({"a": ramp(2)}, "ab", 3):
        with refused("option", "a sequence of items"):
            sw.stack(items)
    cycle = []
    cycle.append(cycle)
    with refused("tree", "contains itself"):
        sw.stack([cycle, cycle])


def test_an_earlier_batch_serves_as_out():
    out, expected = sw.stack(records()), sw.stack(records()[::-1])
    image = out["image"]
    assert sw.stack(records()[::-1], out=out) is out and out["image"] is image
    assert_same(image, expected["image"])
    assert_same(out["label"], expected["label"])
    assert out["name"] == ["n2", "n1", "n0"]


def test_gathered_leaves_are_not_lost_if_out_has_no_lists():
    out = {"weight": np.zeros(3), "label": np.zeros(3, "int8"), "image": np.zeros((3, 2, 2))}
    batch = sw.stack(records(), out=out)
    assert all(batch[key] is out[key] for key in out) and batch["name"] == ["n0", "n1", "n2"]
    assert out["label"].tolist() == [0, 1, 2]


def test_out_must_fit(refused):
    items = [ramp(2), ramp(2)]
    with refused("shape", "`out` has shape (3, 2), and the items make (2, 2)"):
        sw.stack(items, out=ramp(3, 2))
    with refused("destination-read-only"):
        sw.stack(items, out=frozen(ramp(2, 2)))
    with refused("paths", "each item has no tensor at 'y'; the destination has no tensor at 'x'"):
        sw.stack([{"x": 1}], out={"y": ramp(1)})


def test_an_option_may_repeat_what_out_says_but_not_contradict_it(refused):
    items, out = [ramp(2), ramp(2)], ramp(2, 2)
    assert sw.stack(items, "numpy", dtype="float32", device="cpu", out=out) is out
    for option in ({"to": "strideway"}, {"dtype": "float64"}, {"device": "cuda"}):
        with refused("option", "`out`"):
            sw.stack(items, out=out, **option)


def test_the_batch_is_aligned_for_every_framework():
    assert sw.stack([ramp(3, offset=4)] * 5, "strideway").ptr % 64 == 0


def test_a_watch_sees_one_copy_for_each_field():
    with sw.watch() as copies:
        sw.stack(records(), dtype={"image": "float32"})
    assert copies.copied_bytes == 3 * (16 + 8 + 8)
    assert "3 copies" in str(copies) and "stack, cast" in str(copies)
    with sw.watch(strict=True), pytest.raises(sw.CopyRequiredError, match="stack was called"):
        sw.stack(records())


def test_it_can_be_sent_to_a_spawned_worker():
    assert pickle.loads(pickle.dumps(sw.stack)) is sw.stack


@pytest.mark.parametrize("name", ["bool", "int8", "uint64", "float16", "complex128", "bfloat16"])
def test_numpys_scalars_keep_their_dtype(name):
    values = ramp(5, dtype=name)
    assert_same(sw.stack(list(values)), values)


@pytest.mark.parametrize("size", [3, 2000, 100_000])
def test_small_and_large_leaves_side_by_side(size):
    """The core copies the one kind as it reads, and leaves the other to the engine."""
    items = [Pair(ramp(size, 2).T[::-1] + i, {"n": i, "flag": ramp(2) > i}) for i in range(3)]
    for options in ({}, {"dtype": "float32"}, {"out": sw.stack(items[::-1])}):
        batch = sw.stack(items, **options)
        assert_same(batch.x, np.stack([item.x for item in items]))
        assert batch.y["flag"].tolist() == [[True, True], [False, True], [False, False]]


def test_booleans_are_stored_as_0_or_1():
    loose = np.array([0, 2, 255], "uint8").view("bool")
    assert sw.stack([loose]).tobytes() == sw.copy_into(loose.copy(), loose).tobytes() == b"\0\1\1"


def test_an_array_that_cannot_be_stacked_is_gathered_with_a_warning(refused):
    text = np.array(["a", "b"])
    with pytest.warns(sw.UnconvertedWarning, match="'words'"):
        assert sw.stack([{"words": text}])["words"][0] is text
    with refused("dtype", "x.tolist()"):
        sw.stack([text, text])


class Stored:
    """Loads its values when it is asked, as a dataset in a file does."""

    shape, dtype = (2,), np.dtype("float32")

    def __array__(self, dtype=None, copy=None):
        if copy is False:
            raise ValueError("it has to be read")
        return ramp(2)


def test_an_array_that_must_be_loaded_is_a_source_and_no_destination(refused):
    assert_same(sw.stack([Stored(), ramp(2)]), np.stack([ramp(2)] * 2))
    assert sw.copy_into(np.zeros(2), Stored()).tolist() == [1, 2]
    with refused("destination-copy"):
        sw.copy_into(Stored(), ramp(2))


@pytest.mark.parametrize("last", [ramp(2000), ramp(3), np.ones(2000), None])
def test_no_item_is_kept(last):
    first = ramp(2000)
    before = sys.getrefcount(first)
    for count in (1, 100):
        with suppress(sw.ConversionError):
            sw.stack([{"x": first}] * count + [{"x": last}])
    assert sys.getrefcount(first) == before
