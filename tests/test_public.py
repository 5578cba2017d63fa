"""The public surface. What is pinned here is promised to every program that uses it."""

import doctest
import inspect

import pytest

import strideway as sw

SIGNATURES = {
    "aligned": "(n=None)",
    "convert": "(x, to, *, copy=None, dtype=None, device=None, writable=None, stream=None, "
    "contiguous=False)",
    "copy_into": "(destination, source, *, partial=False, stream=None)",
    "empty": "(shape, dtype='float32', *, to='numpy', align=None, device=None)",
    "explain": "(x, to, *, copy=None, dtype=None, device=None, writable=None, stream=None, "
    "contiguous=False)",
    "load": "(path, to='numpy', *, dtype=None, device=None, copy=None, contiguous=False)",
    "load_metadata": "(path)",
    "may_share_memory": "(a, b)",
    "register": "(framework)",
    "restore": "(like, source, *, partial=False, copy=True)",
    "save": "(tree, path, *, metadata=None, shard_size=None)",
    "synchronize": "()",
    "stack": "(items, to=None, *, dtype=None, device=None, out=None, pad=None, "
    "pad_multiple=1, pad_side='right')",
    "to_shared_memory": "(x)",
    "view": "(x, /)",
    "watch": "(strict=False)",
    "wrap": "(fn=None, *, inner, outer=None, out_like=None)",
    "zeros": "(shape, dtype='float32', *, to='numpy', align=None, device=None)",
}
MEMBERS = {
    "ConversionError": "code",
    "CopyRequiredError": "code",
    "PrecisionWarning": "",
    "UnconvertedWarning": "",
    "Framework": "adopt alignment dtypes expose immutable max_rank strides types",
    "Plan": "action hazards nbytes reasons",
    "Report": "copied_bytes get items keys shared_bytes skipped values",
    "Tensor": "device dtype nbytes ptr readonly shape strides",
    "WeightMap": "inverse",
    "aligned": "enable",
    "config": "cache_bytes cpu_align threads",
    "watch": "copied_bytes",
}


def test_the_names():
    packages = {"conformance", "transport"}
    assert [name for name in dir(sw) if name[0] != "_" and name not in packages] == sw.__all__
    assert set(sw.__all__) == {*SIGNATURES, *MEMBERS}


@pytest.mark.parametrize("name", SIGNATURES)
def test_each_function_keeps_its_signature_and_shows_an_example(name):
    signature = inspect.signature(function := getattr(sw, name))
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    assert str(inspect.Signature(bare)) == SIGNATURES[name]
    assert doctest.DocTestParser().get_examples(function.__doc__)


@pytest.mark.parametrize("name", MEMBERS)
def test_each_class_has_these_members_and_no_others(name):
    members = {each for each in dir(getattr(sw, name)) if each[0] != "_"} - set(dir(Exception))
    assert members == set(MEMBERS[name].split())
