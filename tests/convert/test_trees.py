import collections
import dataclasses
import enum
import functools
import types
import weakref
from collections.abc import Mapping, MutableMapping

import numpy as np
import pytest

import strideway as sw

from support import address, assert_same, each, frozen, in_child, needs, own, ramp, torch
from support.dlpack import Producer

Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    a: object
    b: object = dataclasses.field(init=False, default=None)

    def __post_init__(self):
        assert not isinstance(self.a, sw.Tensor), "__post_init__ ran again"


class Attributes(dict):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.__dict__ = self


class Wrapping(MutableMapping):
    def __init__(self, inner):
        self.inner = inner

    def __getitem__(self, key):
        return self.inner[key]

    def __setitem__(self, key, value):
        self.inner[key] = value

    def __delitem__(self, key):
        del self.inner[key]

    def __iter__(self):
        return iter(self.inner)

    def __len__(self):
        return len(self.inner)


CONTAINERS = {
    "list": (lambda x: [x], lambda tree: tree[0]),
    "tuple": (lambda x: (x,), lambda tree: tree[0]),
    "list subclass": (lambda x: type("Row", (list,), {})([x]), lambda tree: tree[0]),
    "tuple subclass": (lambda x: type("Row", (tuple,), {})([x]), lambda tree: tree[0]),
    "named tuple": (lambda x: Pair(x, 1), lambda tree: tree.a),
    "dataclass": (Frozen, lambda tree: tree.a),
    "attribute dict": (lambda x: Attributes({"a": x}), lambda tree: tree.a),
    **{
        kind.__name__: (lambda x, kind=kind: kind({(1, 2): x}), lambda tree: tree[1, 2])
        for kind in (
            dict,
            collections.OrderedDict,
            collections.UserDict,
            collections.ChainMap,
            types.MappingProxyType,
            Wrapping,
        )
    },
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_containers_keep_their_type_and_the_source_is_untouched(name):
    make, leaf = CONTAINERS[name]
    tree = make(x := ramp(2))
    result = sw.convert(tree, "strideway")
    assert type(result) is type(tree) and leaf(result).ptr == address(x) and leaf(tree) is x


def test_a_default_factory_is_kept():
    assert sw.convert(collections.defaultdict(list, a=ramp(1)), "strideway")["missing"] == []


def test_other_leaves_pass_through():
    leaves = [
        1,
        2.5,
        1j,
        True,
        None,
        "text",
        b"bytes",
        np.str_("a"),
        object(),
        {1},
        np.ndarray,
        Frozen,
        len,
    ]
    assert all(a is b for a, b in zip(sw.convert(leaves, "strideway"), leaves, strict=True))


def test_a_member_of_an_enum_of_dataclasses_is_a_leaf():
    @dataclasses.dataclass
    class Size:
        width: int

    class Preset(Size, enum.Enum):
        SMALL = 1

    assert sw.convert([Preset.SMALL], "strideway")[0] is Preset.SMALL


def test_an_npz_file_becomes_a_dict(tmp_path):
    np.savez(tmp_path / "file.npz", **{f"a{i}": np.full(4, i, "float32") for i in range(20)})
    with np.load(tmp_path / "file.npz") as file:
        result = sw.convert(file, "numpy", dtype="float16")
    assert type(result) is dict and [result[f"a{i}"][0] for i in range(20)] == list(range(20))


def test_a_lazy_mapping_that_reuses_addresses_does_not_tie():
    class Lazy(Mapping):
        def __getitem__(self, key):
            return np.full(4, key, "int32")

        def __iter__(self):
            return iter(range(50))

        def __len__(self):
            return 50

    assert [x[0] for x in sw.convert(Lazy(), "numpy", dtype="int8").values()] == list(range(50))
    assert sw.explain(Lazy(), "numpy", dtype="int8").copied_bytes == 200


def test_dtype_casts_only_its_own_kind():
    tree = {
        name: ramp(2, dtype=name) for name in ("float32", "int64", "uint8", "bool", "complex64")
    }
    for dtype, changed in [("bfloat16", {"float32"}), ("int16", {"int64", "uint8"})]:
        result = sw.convert(tree, "numpy", dtype=dtype)
        assert all(result[name].dtype.name == (dtype if name in changed else name) for name in tree)


@each("target")
def test_tied_leaves_give_one_result(target):
    x = ramp(4, 4, offset=1)
    tree = {
        "a": memoryview(x),
        "b": [memoryview(x)],
        "turned": memoryview(x.T),
        "frozen": memoryview(frozen(x[:])),
    }
    result = sw.convert(tree, target)
    assert (
        result["a"] is result["b"][0]
        and len({id(result[key]) for key in ("a", "turned", "frozen")}) == 3
    )
    report = sw.explain(tree, target)
    assert report.shared_bytes + report.copied_bytes == 3 * x.nbytes
    assert ("tied" in report["b[0]"].hazards) == (target == "jax")


def test_what_never_ties():
    x, empty = Producer(ramp(4)), Producer(ramp(0))
    first, second = sw.convert([x, x], "numpy", copy=True)
    assert address(first) != address(second)
    first, second = sw.convert([empty, empty], "numpy")
    assert first is not second


@needs("jax")
def test_writable_leaves_of_an_immutable_source_are_separate():
    x = own("jax", ramp(4))
    first, second = sw.convert([x, x], "numpy", writable=True)
    assert address(first) != address(second)


@needs("torch")
def test_lazy_flags_tell_leaves_apart():
    z = torch.tensor([1 + 2j])
    assert [x.item() for x in sw.convert([z, z.conj()], "numpy")] == [1 + 2j, 1 - 2j]


@needs("torch")
def test_torch_containers():
    state = torch.nn.BatchNorm1d(2).state_dict()
    assert sw.convert(state, "numpy")._metadata == state._metadata
    result = sw.convert([torch.ones(2, 2).max(0), torch.Size([2])], "numpy")
    assert isinstance(result[0].values, np.ndarray) and result[1] == torch.Size([2])


@needs("torch")
@pytest.mark.slow
def test_hugging_face_containers():
    transformers = pytest.importorskip("transformers")
    from transformers.modeling_outputs import BaseModelOutput

    batch = sw.convert(
        transformers.BatchEncoding({"input_ids": torch.ones(2)}, n_sequences=1), "numpy"
    )
    assert isinstance(batch, transformers.BatchEncoding) and batch.n_sequences == 1
    assert isinstance(batch.input_ids, np.ndarray)
    source = BaseModelOutput(last_hidden_state=torch.ones(2), hidden_states=(torch.zeros(2),))
    output = sw.convert(source, "numpy")
    assert (
        type(output) is BaseModelOutput and output.last_hidden_state is output["last_hidden_state"]
    )
    assert_same(output.hidden_states[0], np.zeros(2, "float32"))
    assert isinstance(output[0], np.ndarray) and torch.is_tensor(source.last_hidden_state)


def test_an_error_names_the_path():
    tree = {"encoder": {"layers": [None, Pair(1, np.array([300]))]}}
    with pytest.raises(sw.ConversionError, match=r"encoder\.layers\[1\]\.b.*300"):
        sw.convert(tree, "numpy", dtype="int8")
    with pytest.raises(sw.CopyRequiredError, match="encoder"):
        sw.convert(tree, "numpy", dtype="int8", copy=False)


@pytest.mark.parametrize("function", [sw.convert, sw.explain])
def test_depth_and_cycles(function):
    tree = ramp(1)
    for _ in range(200):
        tree = [tree]
    assert len(function(tree, "numpy")) == 1
    with pytest.raises(sw.ConversionError, match="limit of 200"):
        function([tree], "numpy")
    cycle = {"x": ramp(1)}
    cycle["self"] = [cycle]
    with pytest.raises(sw.ConversionError, match="cycle"):
        function(cycle, "numpy")
    assert len(function([twice := [ramp(1)], twice], "numpy")) == 2


def test_ctrl_c_interrupts_a_large_tree():
    in_child(
        """
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        tree = [np.ones(1, "int64")] * 10_000_000
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            sw.convert(tree, "strideway")
        except KeyboardInterrupt:
            sys.exit(0)
        sys.exit(1)
        """,
        timeout=30,
    )


def test_unusual_containers():
    class Mirrored(dict):
        def __init__(self):
            self.mirror = {}

        def __setitem__(self, key, value):
            super().__setitem__(key, value)
            self.mirror[key] = value

    @dataclasses.dataclass
    class Caching:
        a: object
        again = functools.cached_property(lambda self: self.a)

    @dataclasses.dataclass
    class Failure(Exception):
        a: object

    mirrored, caching = Mirrored(), Caching(x := ramp(2))
    mirrored["a"] = caching.again
    results = sw.convert(
        [mirrored, caching, Failure(x), weakref.WeakValueDictionary(a=x)], "strideway"
    )
    assert mirrored.mirror["a"] is x
    assert results[0].mirror["a"] is results[1].again is results[2].a is results[3]["a"] is not x
