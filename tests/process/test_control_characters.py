"""No text of the user's can drive the terminal, or forge a line, in what Strideway says."""

import collections
import pickle
import warnings

import numpy as np
import pytest

import strideway as sw
from strideway._errors import printable

from support import ramp

# Clears the screen, in 7 and in 8 bits; rings; returns; reverses the text; begins a line.
TEXT = "a\x1b[2J\x9b2J\x07\r\u202e\nforged"
Named = type(TEXT, (), {})


def holder():
    x = Named()
    setattr(x, TEXT, ramp(2))
    return x


class Failing:
    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **_):
        raise RuntimeError(TEXT)


def watched():
    with sw.watch() as copies:
        exec(compile("sw.convert(ramp(2), 'numpy', copy=True)", TEXT, "exec"))
    return copies


MASKED = np.ma.masked_all(2)
CALLS = {
    "key": lambda f: f({TEXT: MASKED}, "strideway"),
    "deep key": lambda f: f([collections.OrderedDict({TEXT: [MASKED]})], "strideway"),
    "key that is no string": lambda f: f({Named(): MASKED}, "strideway"),
    "key left behind": lambda f: f({TEXT: np.array(["text"])}, "strideway"),
    "type": lambda f: f(Named(), "numpy"),
    "type left behind": lambda f: f([holder()], "strideway"),
    "subclass": lambda f: f(MASKED.view(type(TEXT, (np.ma.MaskedArray,), {})), "strideway"),
    "field": lambda f: f(np.zeros(2, [(TEXT, "f4")]), "strideway"),
    "producer's error": lambda f: f(Failing(), "numpy"),
    "target": lambda f: f(ramp(2), TEXT),
    "target's type": lambda f: f(ramp(2), Named()),
    "dtype": lambda f: f(ramp(2), "numpy", dtype=TEXT),
    "dtype's type": lambda f: f(ramp(2), "numpy", dtype=Named()),
    "path of a dtype": lambda f: f({TEXT: ramp(2)}, "numpy", dtype={TEXT + "s": "int8"}),
    "device": lambda f: f(ramp(2), "numpy", device=TEXT),
    "device's type": lambda f: f(ramp(2), "numpy", device=Named()),
    "flag": lambda f: f(ramp(2), "numpy", copy=Named()),
    "many keys": lambda f: f({f"{TEXT}{n}": MASKED for n in range(30)}, "strideway"),
}


def said_by(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call()
            texts = [repr(result), result._repr_html_()] if hasattr(result, "_repr_html_") else []
        except Exception as error:
            texts = [str(error), str(pickle.loads(pickle.dumps(error)))]
    return texts + [str(each.message) for each in caught]


def assert_harmless(texts):
    assert texts
    for line in "\n".join(texts).split("\n"):
        assert line.isprintable() and not line.startswith("forged"), line


@pytest.mark.parametrize("function", [sw.convert, sw.explain])
@pytest.mark.parametrize("name", CALLS)
def test_errors_warnings_and_reports(name, function):
    assert_harmless(said_by(lambda: CALLS[name](function)))


def test_the_other_entry_points(tmp_path):
    sw.save({TEXT: ramp(2)}, path := tmp_path / "a.safetensors")
    for call in (
        watched,
        lambda: sw.to_shared_memory({TEXT: MASKED}),
        lambda: sw.save({TEXT: MASKED}, path),
        lambda: sw.load(path, dtype={"other": "int8"}),
        lambda: sw.load(tmp_path / TEXT),
        lambda: sw.copy_into({TEXT: ramp(2)}, {TEXT: ramp(3)}),
        lambda: sw.copy_into({TEXT: ramp(2)}, {TEXT + "s": ramp(2)}),
        lambda: sw.stack([{TEXT: ramp(2)}, {TEXT: ramp(3)}]),
        lambda: sw.stack([{TEXT: ramp(2)}, {"other": ramp(2)}]),
        lambda: sw.empty(2, TEXT),
        lambda: sw.register(Named()),
    ):
        assert_harmless(said_by(call))


def test_a_column():
    table = pytest.importorskip("pyarrow").table({TEXT: [1, None]})
    for function in sw.convert, sw.explain:
        assert_harmless(said_by(lambda f=function: f(table, "numpy")))


def test_ordinary_text_is_left_alone():
    assert printable("größe 重み\\n 'x'") == "größe 重み\\n 'x'"
    assert printable("a\x1b\n\udc80") == "a\\x1b\\n\\udc80"
    assert list(sw.explain({TEXT: ramp(2)}, "numpy")) == [TEXT]  # a key is data
