"""copy_into and stack against NumPy, over layouts, dtypes and overlaps, byte for byte."""

from collections import namedtuple
from contextlib import nullcontext
from random import Random

import numpy as np
import pytest
from fill_layouts import cast, casts_to, dtypes, filled, layouts, noise, shapes
from hypothesis import assume, given
from hypothesis import strategies as st

import strideway as sw

from support import assert_same, dtype_of

# The core does the usual case by itself, and under a watch leaves all to the general code.
routes = st.sampled_from([nullcontext, sw.watch])


def a_source(data, shape, name, start=0):
    return filled(data.draw(layouts(shape, name, broadcasts=True))(noise()), start)


@given(st.data(), shapes, dtypes, routes)
def test_copy_into_writes_the_view_and_no_other_byte(data, shape, name, route):
    source = a_source(data, shape, data.draw(casts_to(name)))
    view, memory, expected = data.draw(layouts(shape, name)), noise(), noise()
    view(expected)[...] = cast(source, view(expected).dtype)
    destination = view(memory)
    with route():
        assert sw.copy_into(destination, source) is destination
    assert np.array_equal(memory, expected)


@given(st.data(), shapes, dtypes, routes)
def test_an_overlapping_source_is_read_first(data, shape, name, route):
    to = data.draw(layouts(shape, name))
    source = data.draw(layouts(shape, data.draw(casts_to(name)), broadcasts=True))
    memory = noise()
    filled(source(memory))
    expected = memory.copy()
    to(expected)[...] = cast(source(memory), to(memory).dtype)
    with route():
        sw.copy_into(to(memory), source(memory))
    assert np.array_equal(memory, expected)


@given(st.data(), shapes, dtypes, st.permutations(range(4)))
def test_the_leaves_of_a_tree_can_change_places(data, shape, name, order):
    leaves = [filled(data.draw(layouts(shape, name))(noise()), start) for start in range(4)]
    before = [leaf.copy() for leaf in leaves]
    sw.copy_into(leaves, [leaves[i] for i in order])
    assert all(np.array_equal(leaf, before[i]) for leaf, i in zip(leaves, order, strict=True))


@given(st.data(), st.tuples(shapes, shapes), st.booleans())
def test_destinations_that_share_bytes_are_written_only_if_they_agree(data, both, agree):
    names = st.sampled_from(["uint8", "int16", "int32"])
    views = [data.draw(layouts(shape, data.draw(names))) for shape in both]
    pattern = np.arange(noise().size).astype("uint8")
    sources = [views[0](pattern), views[1](pattern if agree else pattern + 1)]
    one_way, other_way, memory = noise(), noise(), noise()
    for buffer, order in ((one_way, (0, 1)), (other_way, (1, 0))):
        for i in order:
            views[i](buffer)[...] = sources[i]

    if np.array_equal(one_way, other_way):
        sw.copy_into([view(memory) for view in views], sources)
        assert np.array_equal(memory, one_way)
    else:
        with pytest.raises(sw.ConversionError, match="their sources differ"):
            sw.copy_into([view(memory) for view in views], sources)
        assert np.array_equal(memory, noise())


@given(st.data(), shapes, st.sampled_from(["value", "shape", "read-only", "path"]), routes)
def test_after_a_refusal_every_byte_is_as_it_was(data, shape, fault, route):
    assume(0 not in shape)
    buffers = {key: noise() for key in "abc"}
    tree = {key: data.draw(layouts(shape, "int16"))(buffer) for key, buffer in buffers.items()}
    sources = {key: a_source(data, shape, "float32") for key in tree}
    key = data.draw(st.sampled_from("abc"))
    if fault == "value":
        sources[key][tuple(data.draw(st.integers(0, n - 1)) for n in shape)] = 1e6
    elif fault == "shape":
        sources[key] = sources[key][None]
    elif fault == "read-only":
        tree[key].flags.writeable = False
    else:
        del sources[key]
    with route(), pytest.raises(sw.ConversionError, match=f"at '{key}'"):
        sw.copy_into(tree, sources)
    assert all(np.array_equal(buffer, noise()) for buffer in buffers.values())


@given(st.data(), shapes, dtypes, st.integers(1, 4), st.booleans(), routes)
def test_stack_gives_what_numpy_gives(data, shape, name, count, casts, route):
    names = casts_to(name) if casts else st.just(name)
    items = [a_source(data, shape, data.draw(names), start) for start in range(count)]
    with route():
        batch = sw.stack(items, "numpy", dtype=name if casts else None)
    assert_same(batch, np.stack([cast(item, dtype_of(name)) for item in items]))
    assert batch.flags.c_contiguous and batch.flags.writeable


@given(st.data(), shapes, dtypes, st.integers(1, 4), st.booleans(), routes)
def test_stack_fills_out_and_no_other_byte(data, shape, name, count, alike, route):
    shape = shape[:2]
    names = st.just(data.draw(casts_to(name))) if alike else casts_to(name)
    items = [a_source(data, shape, data.draw(names), start) for start in range(count)]
    view, memory, expected = data.draw(layouts((count, *shape), name)), noise(), noise()
    view(expected)[...] = np.stack([cast(item, dtype_of(name)) for item in items])
    out = view(memory)
    with route():
        assert sw.stack(items, out=out) is out
    assert np.array_equal(memory, expected)


@given(st.data(), shapes, dtypes, st.lists(st.integers(0, 2), min_size=3, max_size=3), routes)
def test_the_items_may_be_rows_of_out(data, shape, name, rows, route):
    out = filled(data.draw(layouts((3, *shape[:2]), name))(noise()))
    expected = out[rows]
    with route():
        sw.stack([out[row, ...] for row in rows], out=out)
    assert np.array_equal(out, expected)


@given(st.data(), shapes, st.integers(0, 3))
def test_a_refused_stack_leaves_out_as_it_was(data, shape, bad):
    assume(0 not in shape)
    shape = shape[:2]
    items = [{"n": i, "x": a_source(data, shape, "int32", i)} for i in range(4)]
    items[bad]["x"][(-1,) * len(shape)] = 300
    memory, numbers = noise(), np.full(4, -1)
    out = {"n": numbers, "x": data.draw(layouts((4, *shape), "uint8"))(memory)}
    with pytest.raises(sw.ConversionError, match=f"in item {bad}, at 'x': the int32 value 300"):
        sw.stack(items, out=out)
    assert np.array_equal(memory, noise()) and (numbers == -1).all()


_Pair = namedtuple("_Pair", "x y")
_LEAVES = [
    lambda n: n % 2 == 0,
    lambda n: (n - 5) << 60,
    lambda n: n / 3 if n else float("nan"),
    lambda n: str(n) if n else None,
    np.uint16,
    lambda n: np.arange(n, n + 6, dtype=">f4").reshape(2, 3).T,
]


def an_item(structure, values, depth=0):
    """Items have one structure if their first generators have one seed."""
    kind = structure.choice([dict, list, tuple, _Pair, None] if depth < 3 else [None])
    if kind is None:
        return structure.choice(_LEAVES)(values.randrange(10))
    count = 2 if kind is _Pair else structure.randrange(4)
    children = [an_item(structure, values, depth + 1) for _ in range(count)]
    if kind is dict:
        return dict(values.sample(list(zip("abc", children, strict=False)), count))
    return _Pair(*children) if kind is _Pair else kind(children)


def assert_stacked(batch, items):
    first = items[0]
    if isinstance(first, dict | list | tuple):
        assert (type(batch), len(batch)) == (type(first), len(first))
        for key in first if isinstance(first, dict) else range(len(first)):
            assert_stacked(batch[key], [item[key] for item in items])
    elif isinstance(first, str | None):
        assert batch == items
    else:
        expected = np.array(items)
        assert_same(batch, expected.astype(expected.dtype.newbyteorder("=")))


@given(st.integers(), st.integers(1, 3), routes)
def test_trees_of_any_structure_stack_leaf_by_leaf(seed, count, route):
    items = [an_item(Random(seed), Random(seed + i)) for i in range(count)]
    with route():
        batch = sw.stack(items)
        assert_stacked(batch, items)
        assert sw.stack(items[::-1], out=batch) is batch
        assert_stacked(batch, items[::-1])


def test_jobs_that_are_large_enough_for_threads():
    rng = np.random.default_rng(0)
    sources = [rng.random((301, 517), "float32") for _ in range(8)]
    memory = np.zeros((8, 520, 303), "float16")
    expected = memory.copy()
    expected[:, 2:-1, 1:-1] = np.stack(sources).transpose(0, 2, 1)
    sw.copy_into(list(memory[:, 2:-1, 1:-1]), [source.T for source in sources])
    assert np.array_equal(memory, expected)
    assert_same(sw.stack([each.T for each in sources], dtype="float16"), expected[:, 2:-1, 1:-1])

    sources[-1][-1, -1] = 1e9
    with pytest.raises(sw.ConversionError, match="in item 7"):
        sw.stack([each.T for each in sources], out=memory[::-1, 2:-1, 1:-1])
    assert np.array_equal(memory, expected)
