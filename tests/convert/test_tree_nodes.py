"""Registered nodes, arrays by `__array__`, and what a walk may cost."""

import dataclasses
import weakref
from collections.abc import Mapping

import numpy as np
import pytest

import strideway as sw

from support import address, codes, each, in_child, jax, module, needs, own, ramp, torch


def register(framework, cls, flatten, unflatten):
    """`flatten` gives the children and the static part; `unflatten` takes them in that order."""
    if framework == "jax":
        jax.tree_util.register_pytree_node(cls, flatten, lambda s, c: unflatten(c, s))
    else:
        module("torch.utils._pytree").register_pytree_node(cls, flatten, unflatten)
    return cls


def pair_class(framework, check=lambda x: x):
    class Pair:
        def __init__(self, a, b, static=None):
            self.a, self.b, self.static = check(a), b, static

    return register(framework, Pair, lambda p: ([p.a, p.b], p.static), lambda c, s: Pair(*c, s))


registries = each("framework", "jax", "torch")


@registries
def test_a_node_is_rebuilt_by_its_own_functions(framework):
    pair = pair_class(framework)(ramp(2), [ramp(3), "text"], "static")
    result = sw.convert(pair, "strideway")
    assert type(result) is type(pair) and (result.static, result.b[1]) == ("static", "text")
    assert (result.a.ptr, result.b[0].ptr) == (address(pair.a), address(pair.b[0]))
    assert list(sw.explain({"p": pair}, "strideway")) == ["p[0]", "p[1][0]"]
    assert sw.convert(pair, "numpy") is pair


@registries
def test_a_class_may_be_registered_after_it_was_met(framework):
    class Box:
        def __init__(self, x):
            self.x = x

    assert sw.explain({"box": Box(ramp(1))}, "strideway").skipped
    register(framework, Box, lambda box: ([box.x], None), lambda c, _: Box(*c))
    assert list(sw.explain({"box": Box(ramp(1))}, "strideway")) == ["box"]


@registries
def test_a_dataclass_keeps_the_names_of_its_fields(framework):
    @dataclasses.dataclass
    class Layer:
        weight: object
        bias: object
        table: object = None

        def __post_init__(self):
            assert isinstance(self.weight, np.ndarray)

    register(framework, Layer, lambda x: ([x.weight, x.bias], x.table), lambda c, s: Layer(*c, s))
    layer = Layer(x := ramp(1), x)
    assert list(sw.explain(layer, "strideway")) == ["weight", "bias"]
    assert isinstance(sw.convert(layer, "strideway").bias, sw.Tensor)
    with pytest.warns(sw.UnconvertedWarning, match="'table'"):
        sw.convert(Layer(x, x, ramp(1)), "strideway")


def only_arrays(x):
    if not isinstance(x, np.ndarray):
        raise TypeError("NumPy arrays only")
    return x


@registries
@pytest.mark.parametrize("check", [only_arrays, np.asarray])
def test_a_node_that_cannot_hold_the_results_is_left_behind(framework, check):
    tree = {"p": pair_class(framework, check)(ramp(2), np.array(["a"]))}
    with pytest.warns(sw.UnconvertedWarning, match="1 leaf.*\n.*'p': .*cannot be rebuilt"):
        assert sw.convert(tree, "strideway")["p"] is tree["p"]
    report = sw.explain(tree, "strideway")
    assert not report and list(report.skipped) == ["p"]
    with pytest.raises(sw.ConversionError, match="cannot be rebuilt"):
        sw.convert(tree["p"], "strideway")


@registries
def test_a_cycle_through_a_node(framework):
    pair = pair_class(framework)(ramp(1), [])
    pair.b.append(pair)
    with pytest.raises(sw.ConversionError, match="cycle"):
        sw.convert(pair, "numpy")


def test_a_record_with_a_sparse_matrixs_method_is_still_a_record():
    @dataclasses.dataclass
    class Rows:
        values: object
        todense = None

    assert isinstance(sw.convert(Rows(ramp(1)), "strideway").values, sw.Tensor)


@registries
def test_nodes_nest_as_deeply_as_lists(framework):
    tree, Pair = ramp(1), pair_class(framework)
    for _ in range(200):
        tree = Pair(tree, None)
    assert type(sw.convert(tree, "strideway")) is Pair and len(sw.explain(tree, "strideway")) == 1
    with pytest.raises(sw.ConversionError, match="limit of 200"):
        sw.convert([tree], "strideway")


def test_no_registry_is_imported():
    in_child("""
        import dataclasses
        sw.convert([dataclasses.make_dataclass("A", ["a"])(np.ones(1)), object()], "strideway")
        assert not {"jax", "torch"} & set(sys.modules)
    """)


class Stored:
    shape, dtype = (4,), np.dtype("float32")

    def __init__(self):
        self.loads = []

    def __array__(self, dtype=None, copy=None):
        if copy is False:
            raise ValueError("it must be read")
        array = np.arange(4, dtype="float32")
        self.loads.append(address(array))
        return array


@each("target")
@pytest.mark.parametrize("copy", [None, True])
def test_loading_is_the_one_copy(target, copy):
    plan = sw.explain(x := Stored(), target)
    assert (plan.action, codes(plan), plan.nbytes) == ("copy", ["source-copies"], 16)
    with pytest.raises(sw.CopyRequiredError):
        sw.convert(x, target, copy=False)
    with pytest.raises(sw.CopyRequiredError):
        sw.view(x)
    assert not x.loads
    with sw.watch() as copies:
        result = sw.convert(x, target, copy=copy)
    assert [address(result)] == x.loads and copies.copied_bytes == 16


def test_an_array_that_its_producer_keeps_is_no_copy():
    class Cached:
        def __array__(self, dtype=None):
            return kept[:]

    kept = ramp(4)
    assert sw.explain(Cached(), "numpy").action == "copy"
    result = sw.convert(Cached(), "numpy", copy=True)
    assert result.tolist() == [1, 2, 3, 4] and not np.shares_memory(result, kept)


def test_an_array_that_fails_to_load_is_left_behind():
    class Closed:
        def __array__(self, dtype=None, copy=None):
            raise OSError("the file is closed")

    with pytest.warns(sw.UnconvertedWarning, match="the file is closed"):
        sw.convert([Closed()], "numpy")
    assert list(sw.explain([Closed()], "numpy").skipped) == ["[0]"]
    with pytest.raises(sw.ConversionError, match="the file is closed"):
        sw.convert(Closed(), "numpy")


@pytest.mark.parametrize("function", [sw.convert, sw.explain])
@pytest.mark.parametrize(
    "double",
    [lambda t: [t, t], lambda t: (t, t), lambda t: {0: t, 1: t}],
    ids=["list", "tuple", "dict"],
)
def test_a_tree_that_repeats_itself_without_end_is_refused(function, double):
    tree = [ramp(1)]
    for _ in range(40):
        tree = double(tree)
    with pytest.raises(sw.ConversionError, match="limit of 16,777,216"):
        function(tree, "strideway")


def test_a_tree_that_repeats_itself_within_the_limit_gets_separate_containers():
    result = sw.convert([[ramp(1)] * 10] * 10_000, "strideway")
    assert len(set(map(id, result))) == 10_000 and result[0][0] is result[-1][-1]


class OnDemand(Mapping):
    def __init__(self, make, count):
        self.make, self.count = make, count

    def __getitem__(self, key):
        return self.make(key)

    def __iter__(self):
        return iter(range(self.count))

    def __len__(self):
        return self.count


@each("source", "numpy", "torch", "jax")
@pytest.mark.parametrize("function", [sw.convert, sw.explain])
def test_a_mapping_that_makes_its_values_lets_go_of_them(source, function):
    made = []

    def make(key):
        assert not any(each() is not None for each in made)
        made.append(weakref.ref(x := own(source, np.full(4, key, "float32"))))
        return {"x": x}

    result = function(OnDemand(make, 8), "numpy", dtype="float16")
    if function is sw.convert:
        assert [each["x"][0] for each in result.values()] == list(range(8))
    else:
        assert result.copied_bytes == 64


@needs("torch")
def test_views_that_are_made_on_demand_still_tie():
    array, tensor = ramp(4), torch.ones(4)
    for make in (lambda _: array[:]), (lambda _: tensor.detach()):
        result = sw.convert(OnDemand(make, 3), "numpy", dtype="float16")
        assert result[0] is result[2]


def test_a_mapping_may_reuse_its_buffer():
    buffer = np.zeros(4)
    result = sw.convert(OnDemand(lambda key: buffer.fill(key) or buffer, 3), "numpy", copy=True)
    assert [each[0] for each in result.values()] == [0, 1, 2]
