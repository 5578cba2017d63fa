import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import strideway as sw

from support import assert_same, needs, ramp, torch

FORMS = {
    "array": np.asarray,
    "reversed": lambda x: x[::-1].copy()[::-1],
    "column-major": np.asfortranarray,
    "lists": lambda x: x.tolist() if x.size else x,
}


@st.composite
def batches(draw):
    extents = st.tuples(*[st.sampled_from([0, 1, 2, 3, 17])] * draw(st.integers(1, 3)))
    return [
        ramp(*shape, dtype="int64") for shape in draw(st.lists(extents, min_size=1, max_size=5))
    ]


@given(
    batches(),
    st.sampled_from([*FORMS]),
    st.sampled_from([1, 4]),
    st.sampled_from(["left", "right"]),
    st.sampled_from(["int64", "int16", "float32"]),
    st.sampled_from([list, iter]),
    st.booleans(),
)
def test_it_agrees_with_np_pad(items, form, multiple, side, dtype, container, has_out):
    shape = np.max([x.shape for x in items], 0)
    shape[0] += -shape[0] % multiple
    shape += has_out
    widths = [[(0, n)[:: 1 if side == "right" else -1] for n in shape - x.shape] for x in items]
    padded = [np.pad(*each, constant_values=-7) for each in zip(items, widths, strict=True)]
    expected = np.stack(padded).astype(dtype)
    options = {"out": np.zeros_like(expected, order="F")} if has_out else {"dtype": dtype}
    given_items = container([FORMS[form](x) for x in items])
    batch = sw.stack(given_items, pad=-7, pad_multiple=multiple, pad_side=side, **options)
    assert_same(batch, expected)


def test_a_dict_pads_only_the_paths_that_it_names():
    items = [{"ids": [5, 6], "box": [1, 2], "n": 2}, {"ids": [], "box": [3, 4], "n": 0}]
    batch = sw.stack(items, pad={"ids": -100})
    assert batch["ids"].tolist() == [[5, 6], [-100, -100]] and batch["n"].tolist() == [2, 0]
    assert [each.tolist() for each in batch["box"]] == [[1, 3], [2, 4]]  # as default_collate does


def test_only_some_paths_may_be_rounded_up():
    batch = sw.stack([{"ids": [1], "image": ramp(3, 2)}], pad=0, pad_multiple={"ids": 8})
    assert (batch["ids"].shape, batch["image"].shape) == ((1, 8), (1, 3, 2))


def test_a_tokenizers_output_goes_in_as_it_is():
    encoding = collections.UserDict(ids=[[5, 6, 7], [8]], mask=[[1, 1, 1], [1]])
    batch = sw.stack(encoding, pad={"ids": 9, "mask": 0})
    assert batch["ids"].tolist() == [[5, 6, 7], [8, 9, 9]] and batch["mask"].sum() == 4


def test_lists_of_strings_are_gathered_beside_padded_ones():
    batch = sw.stack([{"ids": [1, 2], "words": ["a", "b"]}, {"ids": [3], "words": ["c"]}], pad=0)
    assert batch["words"] == [["a", "b"], ["c"]] and batch["ids"].shape == (2, 2)
    assert sw.stack([{"tags": []}, {"tags": ["a"]}], pad=0) == {"tags": [[], ["a"]]}


@pytest.mark.parametrize("first", ["cat", 3])
def test_a_list_that_holds_a_tensor_is_a_container(first):
    labels, clips = sw.stack([[first, ramp(1)], [first, ramp(2)]], pad=0)
    assert list(labels) == [first] * 2 and clips.tolist() == [[1, 0], [1, 2]]


def test_the_items_dtype_holds_the_padding():
    assert_same(sw.stack([[True], []], pad=False), [[True], [False]])
    assert_same(sw.stack([ramp(1), np.array([])], pad=np.nan), np.float32([[1], [np.nan]]))


@pytest.mark.parametrize(
    ("items", "options", "code", "text"),
    [
        ([np.uint8([1]), np.uint8([])], {"pad": -1}, "overflow", "does not fit uint8"),
        ([[1], [2]], {"pad": 0.5}, "overflow", "does not fit int64"),
        ([{"ids": [1]}], {"pad": {"idz": 0}}, "pad-path", "did you mean 'ids'"),
        ([ramp(2), ramp(2, 1)], {"pad": 0}, "shape", "in item 1: the shape is (2, 1), of rank 2"),
        ([[[1], [2, 3]]], {"pad": 0}, "shape", "differ in length"),
        ([[1], [2, "a"]], {"pad": 0}, "structure", "in item 1: the list holds a str"),
        ([np.full(100, 2**53 + 1), [0.5]], {"pad": 0}, "dtype", "in item 0: the integer would"),
        ({"ids": [[1], [2]], "name": "ab"}, {"pad": 0}, "option", "a sequence of items"),
        ([ramp(2), ramp(3)], {}, "shape", "pad=0"),
        ([ramp(2)], {"pad_multiple": 8}, "option", "pad=0"),
        ([ramp(2)], {"pad": 0, "pad_multiple": 0}, "option", "positive"),
        ([ramp(2)], {"pad": 0, "pad_side": "both"}, "option", "left"),
        ([ramp(2)], {"pad": "0"}, "option", "number"),
    ],
)
def test_errors(refused, items, options, code, text):
    with refused(code, text):
        sw.stack(items, **options)


def test_nothing_is_written_into_out_unless_all_fits(refused):
    out = {"a": np.zeros((2, 2)), "b": np.zeros((2, 2), "uint8")}
    with refused("shape", "at 'b': the items need rows of shape (3,)"):
        sw.stack([{"a": [1], "b": [1, 2, 3]}] * 2, out=out, pad=0)
    with refused("overflow", "at 'b'"):
        sw.stack([{"a": [1], "b": [1]}] * 2, out=out, pad=-1)
    assert not out["a"].any()


def pad_in_a_worker(items):
    batch = sw.stack(items, "torch", pad=0)
    return batch, batch.is_shared()


@needs("torch")
def test_a_worker_pads_into_shared_memory():
    loader = torch.utils.data.DataLoader(
        [[1, 2], [3]], 2, num_workers=1, collate_fn=pad_in_a_worker
    )
    ((batch, was_shared),) = loader
    assert batch.tolist() == [[1, 2], [3, 0]] and was_shared


Point = collections.namedtuple("Point", "x y")


@needs("torch")
@pytest.mark.parametrize(
    "items",
    [
        [1, 2, -1],
        [1.5, 2.0],
        [True, False],
        ["a", "b"],
        [b"a", b"b"],
        [range(2), range(2, 4)],
        [collections.UserList([1, 2]), collections.UserList([3, 4])],
        [2.1, np.float32(1)],
        [np.int8(1), 300],
        [np.int64(1), 2],
        [np.array(1), np.array(2)],
        [Point(1, "a"), Point(2, "b")],
        [collections.OrderedDict(a=1, b=[2, 3]), collections.OrderedDict(b=[4, 5], a=6)],
    ],
    ids=repr,
)
def test_it_agrees_with_default_collate(items):
    ours, theirs = sw.stack(items, "torch"), torch.utils.data.default_collate(items)

    def plain(x):
        if isinstance(x, torch.Tensor):
            return x.dtype, x.tolist()
        if isinstance(x, dict):
            return {key: plain(each) for key, each in x.items()}
        return x if isinstance(x, str | bytes) else [plain(each) for each in x]

    assert plain(ours) == plain(theirs) and type(ours) is type(theirs)
