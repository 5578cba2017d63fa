"""copy_into on NumPy's arrays: paths, refusals, ties and reports."""

import sys
import threading
import types
import weakref
from collections import OrderedDict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import strideway as sw
from strideway import _core

from support import assert_same, dtype_of, frozen, ramp


def zeros(*shape):
    return np.zeros(shape, "float32")


def test_leaves_are_matched_by_path_whatever_holds_them():
    @dataclass
    class Layer:
        kernel: np.ndarray
        name: str

    tree = {"layers": [Layer(zeros(2), "first")], "head": namedtuple("Head", "bias")(zeros(3))}
    assert sw.copy_into(tree, {"head.bias": ramp(3), "layers[0].kernel": ramp(2)}) is tree
    assert_same(tree["layers"][0].kernel, ramp(2))
    assert_same(tree["head"].bias, ramp(3))


def test_a_state_dicts_numbers_match_a_lists_indices():
    flat = OrderedDict({"layers.0.w": zeros(1), "layers.1.w": zeros(2)})
    sw.copy_into(flat, {"layers": [{"w": ramp(1)}, {"w": ramp(2)}]})
    assert_same(flat["layers.1.w"], ramp(2))


def test_dicts_are_matched_by_key_and_not_by_order():
    tree = sw.copy_into({"a": zeros(2), "b": zeros(2)}, {"b": ramp(2), "a": -ramp(2)})
    assert_same(tree["b"], ramp(2))


def test_every_missing_and_extra_path_is_listed(refused):
    tree = {"a": zeros(2), "b": {"c": zeros(2)}, "d": zeros(2)}
    text = "the source has no tensor at 'b.c', 'd'; the destination has no tensor at 'e', 'f[0]'"
    with refused("paths", text):
        sw.copy_into(tree, {"a": ramp(2), "e": ramp(2), "f": [ramp(2)]})
    assert not tree["a"].any()


def test_a_tensor_and_a_tree_do_not_match(refused):
    with refused("paths", "the source has no tensor at its root"):
        sw.copy_into(zeros(2), [ramp(2)])
    with refused("paths", "the destination has no tensor at its root"):
        sw.copy_into({"a": zeros(2)}, ramp(2))


def test_a_path_that_names_two_tensors_is_refused(refused):
    twice = {"a.b": zeros(2), "a": {"b": zeros(2)}}
    with refused("paths", "2 tensors of one tree have the path 'a.b'"):
        sw.copy_into({"a.b": zeros(2)}, twice)


def test_trees_without_tensors_are_no_error():
    assert sw.copy_into({"step": 1}, {}) == {"step": 1}


def test_nothing_is_broadcast(refused):
    with refused("shape", "the destination has shape (2, 3), and the source (3,)"):
        sw.copy_into(zeros(2, 3), ramp(3))
    with refused("shape", ".T"):
        sw.copy_into(zeros(2, 3), ramp(3, 2))


@pytest.mark.parametrize(
    ("code", "destination"),
    [
        ("destination-read-only", frozen(zeros(2))),
        ("destination-read-only", memoryview(bytes(8)).cast("f")),
        ("destination-overlap", np.lib.stride_tricks.as_strided(zeros(2), (2,), (0,))),
        ("destination-overlap", np.lib.stride_tricks.as_strided(zeros(2), (2,), (2,))),
        ("destination-copy", np.float32(0)),
    ],
)
def test_a_destination_that_cannot_be_written(refused, code, destination):
    first = zeros(2)
    with refused(code, "at '[1]'"):
        sw.copy_into([first, destination], [ramp(2), np.ones(np.shape(destination))])
    assert not first.any()


def test_casts_are_checked_as_in_convert(refused):
    with refused("overflow", "the int64 value 300 overflows uint8"):
        sw.copy_into(np.zeros(2, "uint8"), np.array([1, 300]))
    with refused("overflow", "NaN"):
        sw.copy_into(np.zeros(1, "int32"), np.array([np.nan]))
    with refused("complex-to-real"):
        sw.copy_into(zeros(1), np.array([1j]))
    with refused("sub-byte"):
        sw.copy_into(zeros(1), np.zeros(1, dtype_of("int4")))
    with refused("masked"):
        sw.copy_into(zeros(2), np.ma.masked_equal([1, 2], 2))


def test_a_buffer_and_a_view_can_be_destinations():
    memory = bytearray(3)
    sw.copy_into(memoryview(memory), ramp(3))
    assert memory == b"\1\2\3"
    sw.copy_into(sw.view(memoryview(memory)[::-1]), ramp(3))
    assert memory == b"\3\2\1"


def test_a_stream_needs_a_gpu_unless_it_is_for_a_tree(refused):
    with refused("stream"):
        sw.copy_into(zeros(2), ramp(2), stream=0)
    assert_same(sw.copy_into([zeros(2)], [ramp(2)], stream=0)[0], ramp(2))


def test_tied_destinations_need_equal_sources(refused):
    weight, values = zeros(2, 3), ramp(2, 3)
    values[0, 0] = np.nan
    for second in (values, values.copy(), np.asfortranarray(values, "float64")):
        weight[...] = 0
        sw.copy_into({"in": weight, "out": weight[:]}, {"in": values, "out": second})
        assert_same(weight, values)
    with refused(
        "destination-tied", "at 'out': the destination is the same memory as that at 'in'"
    ):
        sw.copy_into({"in": weight, "out": weight[:]}, {"in": -values, "out": values + 1})
    assert_same(weight, values)


def test_a_destination_tied_to_its_transpose(refused):
    weight = zeros(2, 2)
    with refused("destination-tied", "shares memory with"):
        sw.copy_into([weight, weight.T], [ramp(2, 2), ramp(2, 2)])
    sw.copy_into([weight, weight.T], [ramp(2, 2), ramp(2, 2).T])
    assert_same(weight, ramp(2, 2))


def test_columns_and_fields_interleave_without_overlapping():
    matrix, records = zeros(4, 6), np.zeros(4, "u1,f8")
    with sw.watch() as copies:
        sw.copy_into(np.split(matrix, 3, axis=1), np.split(ramp(4, 6), 3, axis=1))
        sw.copy_into([records["f0"], records["f1"]], [ramp(4), ramp(4)])
        sw.copy_into(matrix[:, ::2], matrix[:, 1::2])
    assert records.tolist() == [(1, 1), (2, 2), (3, 3), (4, 4)]
    assert_same(matrix, ramp(4, 6)[:, 1::2].repeat(2, axis=1))
    assert "source-overlaps" not in str(copies)


def test_a_watch_sees_the_copy_and_the_reason():
    x = ramp(8)
    with sw.watch() as copies:
        sw.copy_into({"a": zeros(8), "b": np.zeros(8)}, {"a": x, "b": x})
    assert copies.copied_bytes == 32 + 64
    assert "copy-into, cast" in str(copies) and "test_copy_into.py" in str(copies)
    with sw.watch() as copies:
        sw.copy_into(x, x[::-1])
    assert copies.copied_bytes == 2 * 32 and "source-overlaps" in str(copies)


def test_a_strict_watch_raises_before_the_write():
    destination = zeros(2)
    with sw.watch(strict=True), pytest.raises(sw.CopyRequiredError, match="copy_into was called"):
        sw.copy_into(destination, ramp(2))
    assert not destination.any()


@pytest.mark.parametrize("last", [ramp(2), ramp(3), np.array([1e300, 0]), np.array([1j, 0]), None])
def test_nothing_is_kept(last):
    """Without help from the cycle collector, after a write and after each kind of refusal."""
    destination, source = zeros(2), ramp(2)
    before = sys.getrefcount(destination), sys.getrefcount(source)
    try:
        sw.copy_into([destination, zeros(2)], [source, last])
    except sw.ConversionError:
        assert not destination.any()
    assert (sys.getrefcount(destination), sys.getrefcount(source)) == before
    alive = weakref.ref(destination)
    del destination
    assert alive() is None


def test_a_lack_of_memory_leaves_the_destination_as_it_was():
    for successes in range(99):
        first, second = zeros(400, 400), ramp(400, 400)
        _core.fail_allocation_after(successes)
        try:
            sw.copy_into([first, second], [second, second.T])
            break
        except MemoryError:
            assert not first.any() and np.array_equal(second, ramp(400, 400))
        finally:
            _core.fail_allocation_after(-1)
    assert successes > 0 and np.array_equal(first, second.T)


def test_several_threads_at_once():
    source = ramp(600, 500)
    results = [zeros(500, 600) for _ in range(4)]
    threads = [threading.Thread(target=sw.copy_into, args=(each, source.T)) for each in results]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all(np.array_equal(each, source.T) for each in results)


def test_a_destination_that_no_write_would_reach_is_refused(refused, tmp_path):
    np.savez(tmp_path / "file.npz", a=np.zeros(2))
    with np.load(tmp_path / "file.npz") as file, refused("destination-copy", "'a'"):
        sw.copy_into(file, {"a": np.ones(2)})
    tree = {"a": np.zeros(2), "layer": types.SimpleNamespace(weight=np.zeros(2))}
    with refused("not-a-tensor", "'layer'"):
        sw.copy_into(tree, {**tree, "a": np.ones(2)})
    assert not tree["a"].any()
    sw.copy_into(types.MappingProxyType({"a": tree["a"]}), {"a": np.ones(2)})
    assert tree["a"].all()


def test_text_on_both_sides_gives_one_warning():
    batch = {"x": np.zeros(2), "names": np.array(["a", "b"])}
    with pytest.warns(sw.UnconvertedWarning, match="'names'") as caught:
        sw.copy_into(batch, {**batch, "x": np.ones(2)})
    assert len(caught) == 1 and batch["x"].all()


def test_a_prefix_on_one_side_is_pointed_out(refused):
    layer = {"bias": zeros(1), "kernel": zeros(1)}
    with refused("paths", "start with 'params.'"):
        sw.copy_into(layer, {"params": layer})
