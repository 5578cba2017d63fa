"""No tensor is skipped in silence."""

import collections
import dataclasses
import functools
import logging
import pickle
import sys
import types
import warnings

import numpy as np
import pytest

import strideway as sw

from support import needs, ramp, torch


class Holder:
    def __init__(self, held):
        self.held = held


class Slotted:
    __slots__ = ("held",)

    def __init__(self, held):
        self.held = held


def sparse(format):
    return pytest.importorskip("scipy.sparse").eye(2).asformat(format)


LEFT = {
    "object": (lambda: Holder(ramp(2)), "holds-tensors"),
    "slots": (lambda: Slotted([{"deep": ramp(2)}]), "holds-tensors"),
    "namespace": (lambda: types.SimpleNamespace(a=ramp(2)), "holds-tensors"),
    "values": (lambda: {"a": ramp(2)}.values(), "holds-tensors"),
    "iterator": (lambda: zip("a", [ramp(2)], strict=True), "holds-tensors"),
    "module": (lambda: torch.nn.Sequential(torch.nn.Linear(2, 2)), "holds-tensors"),
    "wide module": (
        lambda: torch.nn.ModuleList(torch.nn.Linear(1, 1) for _ in range(1500)),
        "holds-tensors",
    ),
    "set": (lambda: {torch.ones(2)}, "holds-tensors"),
    "csr": (lambda: sparse("csr"), "sparse"),
    "dok": (lambda: sparse("dok"), "sparse"),
    "objects": (lambda: np.array([None, ramp(2)], object), "dtype"),
    "dates": (lambda: np.array(["2020-01-01"], "datetime64[D]"), "dtype"),
    "records": (lambda: np.zeros(2, [("a", "f4"), ("b", "i4")]), "dtype"),
}


@pytest.mark.parametrize("name", LEFT)
def test_it_is_named_and_its_fix_works(name):
    make, code = LEFT[name]
    tree = {"a": [x := make()], "b": ramp(1)}
    with pytest.warns(sw.UnconvertedWarning) as caught:
        result = sw.convert(tree, "strideway")
    assert result["a"][0] is x and isinstance(result["b"], sw.Tensor)
    report = sw.explain(tree, "strideway")
    reason = report.skipped["a[0]"]
    assert (list(report), len(report.skipped), reason.code) == (["b"], 1, code)
    (warning,) = caught
    assert warning.filename == __file__ and type(x).__name__ in str(warning.message)
    assert all(reason.fix in text for text in (str(warning.message), str(report)))
    assert pickle.loads(pickle.dumps(report)).skipped == report.skipped

    with pytest.raises(sw.ConversionError) as alone:
        sw.convert(x, "strideway")
    assert reason.fix in str(alone.value)
    exec(reason.fix, names := {"x": x, "np": np})
    mended = sw.explain([names["x"]], "strideway")
    assert len(mended) and not mended.skipped


def test_text_is_left_behind_unless_it_is_already_there():
    text = np.array(["a", "b"])
    with pytest.warns(sw.UnconvertedWarning, match="has text"):
        assert sw.convert([text], "strideway")[0] is text
    assert sw.convert([text], "numpy")[0] is text


@pytest.mark.parametrize("x", [np.ma.masked_all(2), np.zeros(2, "clongdouble")[:, None]])
def test_numbers_that_were_refused_still_raise(x):
    if x.dtype.itemsize == 16:
        pytest.skip("a long double is a double here")
    with pytest.raises(sw.ConversionError, match=r"at '\[0\]'"):
        sw.convert([x], "strideway")
    assert sw.explain([x], "strideway")["[0]"].action == "refuse"


def test_plain_values_stay_quiet():
    x = ramp(2)
    quiet = [
        lambda: x,
        functools.partial(np.add, x),
        Holder(x).__init__,
        np,
        np.random.default_rng(),
        logging.getLogger("any"),
        Holder({"rate": np.float32(1), "blob": bytearray(2), "name": b"a"}),
    ]
    assert not sw.explain(quiet, "strideway").skipped


def test_one_short_warning_for_a_thousand_leaves():
    kinds = [type(f"Kind{i}", (Holder,), {}) for i in range(20)]
    tree = {f"leaf\n{i}": kinds[i % 20](ramp(1)) for i in range(1000)}
    with pytest.warns(sw.UnconvertedWarning) as caught:
        sw.convert(tree, "numpy")
    (text,) = (str(each.message) for each in caught)
    assert text.startswith("1,000 leaves were not converted") and len(text.splitlines()) == 15
    assert len(sw.explain(tree, "numpy").skipped) == 1000


def test_the_filter_makes_it_an_error():
    with warnings.catch_warnings(), pytest.raises(sw.UnconvertedWarning):
        warnings.simplefilter("error", sw.UnconvertedWarning)
        sw.convert([Holder(ramp(1))], "numpy")


def test_the_search_runs_no_code_of_the_object():
    ran = []

    def spy(*_):
        ran.append(1)
        raise AttributeError

    hooks = dict.fromkeys(["__getattribute__", "__iter__", "__len__", "__eq__", "__bool__"], spy)
    hooks |= {"__class__": property(spy), "__dict__": property(spy), "tensor": property(spy)}
    inner = type("Spy", (Slotted,), {**hooks, "__slots__": ()})(ramp(1))
    row = type("Row", (list,), hooks)([inner])
    assert list(sw.explain([Holder(row)], "numpy").skipped) == ["[0]"] and not ran


def test_the_search_is_bounded():
    deep = ramp(1)
    for _ in range(100):
        deep = Holder(deep)
    ring = Holder(None)
    ring.held = [ring] * 1000
    assert not sw.explain([deep, ring, Holder([None] * 10**6 + [ramp(1)])], "numpy").skipped


@dataclasses.dataclass
class Record:
    a: object


@pytest.mark.parametrize(
    "make",
    [
        Record,
        lambda x: collections.OrderedDict(a=x),
        lambda x: collections.UserDict(a=x),
        lambda x: type("Table", (dict,), {})(a=x),
        lambda x: type("Row", (collections.namedtuple("Row", "a"),), {})(x),
    ],
)
def test_an_attribute_that_leads_to_the_source_is_named(make):
    tree = make(x := ramp(2))
    assert not sw.explain(tree, "strideway").skipped
    tree.alias = [x]
    with pytest.warns(sw.UnconvertedWarning, match="'alias'"):
        sw.convert(tree, "strideway")
    assert list(sw.explain({"in": tree}, "strideway").skipped) == ["in.alias"]


def test_a_chain_map_keeps_no_map_of_the_source():
    result = sw.convert(collections.ChainMap({"a": ramp(1)}, {"b": ramp(1)}), "strideway")
    assert [type(x) for each in result.maps for x in each.values()] == [sw.Tensor] * 2


@needs("torch")
def test_a_module_alone_is_told_to_give_its_state():
    for function in sw.convert, sw.explain:
        with pytest.raises(sw.ConversionError, match=r"x = x\.state_dict\(\)"):
            function(torch.nn.Linear(2, 2), "numpy")


@needs("torch")
@pytest.mark.skipif(sys.version_info < (3, 11), reason="a generator's variables are in its frame")
def test_a_modules_parameters_are_told_to_become_a_list():
    with pytest.raises(sw.ConversionError, match=r"x = list\(x\)"):
        sw.convert(torch.nn.Linear(2, 2).parameters(), "numpy")
