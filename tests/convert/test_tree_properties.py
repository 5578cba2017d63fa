"""Over random trees of every kind, each tensor is converted or named, and `explain` agrees."""

import collections
import contextlib
import dataclasses
import functools
import io
import itertools
import types
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import strideway as sw
from strideway import _core

from support import framework_of, jax, jnp, needs, torch

Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class Record:
    a: object
    b: object


class Node(types.SimpleNamespace):
    pass


@functools.cache
def makers():
    """For each kind: how to build one, and how to get its parts back with their paths."""
    names = "flax.nnx", "flax.core", "equinox", "tensordict", "h5py", "zarr", "xarray"
    nnx, core, eqx, tensordict, h5py, zarr, xarray = map(pytest.importorskip, names)
    outputs = pytest.importorskip("transformers.modeling_outputs")
    sparse = pytest.importorskip("scipy.sparse")
    file, serial = h5py.File(io.BytesIO(), "w"), itertools.count()
    jax.tree_util.register_pytree_node(
        Node, lambda x: ([x.a, x.b], None), lambda _, both: Node(a=both[0], b=both[1])
    )

    class Module(eqx.Module):
        a: object
        b: object

    def itself(x):
        return [("", x)]

    def keys(x):
        return [(".a", x["a"]), (".b", x["b"])]

    def fields(x):
        return [(".a", x.a), (".b", x.b)]

    def array(value):
        return np.full(3, value, "float32")

    def tensor(value):
        return torch.full((3,), float(value))

    tensors = {
        "numpy": (array, itself),
        "reversed": (lambda v: array(v)[::-1], itself),
        "torch": (tensor, itself),
        "jax": (lambda v: jnp.asarray(array(v)), itself),
        "h5py": (lambda v: file.create_dataset(str(next(serial)), data=array(v)), itself),
        "zarr": (lambda v: zarr.array(array(v)), itself),
        "xarray": (lambda v: xarray.DataArray(array(v)), itself),
        "param": (
            lambda v: nnx.Param(jnp.asarray(array(v))),
            lambda x: itself(*jax.tree.leaves(x)),
        ),
        "state": (
            lambda v: nnx.State({"a": nnx.Param(array(v))}),
            lambda x: [(".a", *jax.tree.leaves(x["a"]))],
        ),
        "tensordict": (
            lambda v: tensordict.TensorDict({"a": tensor(v), "b": "text"}, [3]),
            lambda x: keys(x)[:1],
        ),
        "output": (
            lambda v: outputs.BaseModelOutput(last_hidden_state=tensor(v)),
            lambda x: [(".last_hidden_state", x.last_hidden_state)],
        ),
    }
    left = {
        "module": lambda: torch.nn.Linear(1, 1),
        "holder": lambda: types.SimpleNamespace(a=array(0)),
        "sparse": lambda: sparse.eye(2),
    }
    containers = {
        "list": (lambda a, b: [a, b], lambda x: [("[0]", x[0]), ("[1]", x[1])]),
        "tuple": (lambda a, b: (a, b), lambda x: [("[0]", x[0]), ("[1]", x[1])]),
        "deque": (lambda *both: collections.deque(both), lambda x: [("[0]", x[0]), ("[1]", x[1])]),
        "user list": (
            lambda *both: collections.UserList(both),
            lambda x: [("[0]", x[0]), ("[1]", x[1])],
        ),
        "proxy": (lambda a, b: types.MappingProxyType({"a": a, "b": b}), keys),
        "chain": (lambda a, b: collections.ChainMap({"a": a}, {"b": b}), keys),
        "dict": (lambda a, b: {"a": a, "b": b}, keys),
        "ordered": (lambda a, b: collections.OrderedDict(a=a, b=b), keys),
        "user dict": (lambda a, b: collections.UserDict(a=a, b=b), keys),
        "frozen": (lambda a, b: core.FrozenDict(a=a, b=b), keys),
        "named": (Pair, fields),
        "dataclass": (Record, fields),
        "equinox": (Module, fields),
        "node": (lambda a, b: Node(a=a, b=b), lambda x: [("[0]", x.a), ("[1]", x.b)]),
    }
    return tensors, left, containers


@st.composite
def recipes(draw, depth=3):
    tensors, left, containers = makers()
    if depth == 3 or (depth and draw(st.booleans())):
        kind = draw(st.sampled_from([*containers]))
        parts = [draw(recipes(depth - 1)) for _ in "ab"]
        is_rewrapped = kind == "frozen" and "output" in str(parts)  # by its constructor
        return "dict" if is_rewrapped else kind, *parts
    return draw(st.sampled_from([*tensors, *left, "plain"])), draw(st.integers(0, 99))


def build(recipe):
    tensors, left, containers = makers()
    kind, *parts = recipe
    if kind in containers:
        return containers[kind][0](*map(build, parts))
    return tensors[kind][0](*parts) if kind in tensors else left.get(kind, lambda: "plain")()


def leaves(recipe, x, path=""):
    """The path, the object and the value of each tensor; no value for what is left behind."""
    tensors, left, containers = makers()
    kind, *parts = recipe
    if kind in containers:
        for part, (step, child) in zip(parts, containers[kind][1](x), strict=True):
            yield from leaves(part, child, path + step)
    elif kind in tensors:
        for step, tensor in tensors[kind][1](x):
            yield (path + step).removeprefix("."), tensor, parts[0]
    elif kind in left:
        yield path.removeprefix("."), x, None


@needs("torch", "jax")
@pytest.mark.slow
def test_every_tensor_is_converted_or_named():
    makers()

    @given(recipes(), st.sampled_from(["numpy", "torch", "jax"]), st.sampled_from([None, True]))
    def check(recipe, target, copy):
        tree = build(recipe)
        report = sw.explain(tree, target, copy=copy)
        with warnings.catch_warnings(record=True) as caught, sw.watch() as copies:
            warnings.simplefilter("always", sw.UnconvertedWarning)
            result = sw.convert(tree, target, copy=copy)

        converted, left = set(), set()
        pairs = zip(leaves(recipe, tree), leaves(recipe, result), strict=True)
        for (path, old, value), (_, new, _) in pairs:
            (left if value is None else converted).add(path)
            assert (new is old) == (value is None or report[path].action == "same")
            assert value is None or (framework_of(new), new.tolist()) == (target, [value] * 3)
        assert (set(report), set(report.skipped)) == (converted, left)
        assert copies.copied_bytes == report.copied_bytes
        texts = [str(each.message) for each in caught if each.category is sw.UnconvertedWarning]
        assert [text.split()[0] for text in texts] == [str(len(left))] * bool(left)

    check()


def with_values(recipe, value):
    kind, *parts = recipe
    return kind, *(value if type(part) is int else with_values(part, value) for part in parts)


def outcome(operation, recipe, watches):
    """Each leaf's type and values, or the error's text; and then the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", sw.UnconvertedWarning)
        try:
            with sw.watch() if watches else contextlib.nullcontext():
                result = operation(build(recipe), build(with_values(recipe, 100)))
            found, structure = _core.flatten(result)
            shown = [(type(x), x.tolist() if hasattr(x, "tolist") else None) for x in found]
            seen = structure.paths, shown, [type(node.source) for node, *_ in structure.nodes]
        except sw.ConversionError as error:
            seen = str(error)
    return seen, [str(each.message) for each in caught if each.category is sw.UnconvertedWarning]


@needs("torch", "jax")
@pytest.mark.slow
def test_watching_changes_no_operation(tmp_path):
    makers()
    path = tmp_path / "tree.safetensors"
    operations = {
        "convert": lambda tree, _: sw.convert(tree, "torch", dtype="float16"),
        "explain": lambda tree, _: {
            p: np.array(x.action) for p, x in sw.explain(tree, "jax").items()
        },
        "copy_into": sw.copy_into,
        "restore": sw.restore,
        "stack": lambda *trees: sw.stack(trees, "numpy"),
        "save": lambda tree, _: sw.save(tree, path) or sw.load(path),
    }

    @given(recipes(), st.sampled_from([*operations]))
    def check(recipe, name):
        assert outcome(operations[name], recipe, True) == outcome(operations[name], recipe, False)

    check()
