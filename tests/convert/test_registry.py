"""Libraries without a built-in adapter: as they come, and once they are registered."""

import re
import types
from pathlib import Path

import numpy as np
import pytest

import strideway as sw
from strideway import _core
from strideway._convert import registry

from support import assert_refused, codes, frozen, in_child, ramp
from support.adapters import address

GUIDE = Path(__file__).parents[2] / "docs/adding-a-framework.md"


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry, "added", dict(registry.added))
    yield
    _core.forget_lookups()
    for forget in registry.on_change:
        forget()


def test_drjit_is_a_source():
    scalar = pytest.importorskip("drjit.scalar")
    x = scalar.TensorXf(ramp(2, 3))
    result = sw.convert({"x": x, "v": scalar.Array3f(1, 2, 3)}, "torch")
    assert result["x"].tolist() == ramp(2, 3).tolist() and result["v"].tolist() == [1, 2, 3]
    assert address(result["x"]) == address(np.from_dlpack(x))


def test_tvm_ffi_is_not_given_what_it_would_make_writable():
    tvm_ffi = pytest.importorskip("tvm_ffi")
    assert codes(sw.explain(frozen(ramp(4)), tvm_ffi)) == ["read-only"]
    x = ramp(4, 4)[::-1, 1::2]
    assert sw.convert(x, "tvm-ffi").data_ptr() == address(x)


def test_an_array_api_namespace_gets_only_cautious_memory():
    xp = pytest.importorskip("array_api_strict")
    assert codes(sw.explain(ramp(4, 4).T, xp)) == ["layout"]
    assert codes(sw.explain(ramp(4, offset=16), "array_api_strict")) == ["alignment"]
    assert_refused(ramp(4, dtype="float16"), xp, "dtype", 'dtype="float32"')
    assert sw.convert(ramp(2), xp.ones(1), dtype=xp.int8).dtype == xp.int8


def namespace(name, from_dlpack):
    class Array:
        def __init__(self, tensor):
            self.values = from_dlpack(tensor)
            self.shape, self.dtype = self.values.shape, self.values.dtype

        def __dlpack__(self, **options):
            return self.values.__dlpack__(**options)

    module = types.ModuleType(name)
    vars(module).update(from_dlpack=Array, float32=np.float32, float64=np.float64)
    return module


def test_a_namespace_is_tried_before_it_is_trusted():
    narrowing = namespace("narrowing", lambda tensor: np.asarray(tensor).astype("float32"))
    assert codes(sw.explain(ramp(16), narrowing)) == ["target-copies"]
    assert_refused(ramp(2, dtype="float64"), narrowing, "dtype")
    with pytest.raises(sw.ConversionError, match=r"broken\.from_dlpack refuses"):
        sw.convert(ramp(2), namespace("broken", lambda tensor: 1 / 0))
    wrapper = types.ModuleType("wrapper")
    wrapper.from_dlpack = np.asarray
    assert sw.convert(x := ramp(4, 4).T, wrapper) is x


class Box:
    def __init__(self, array):
        self.array = array


class Boxes(sw.Framework):
    name, types, dtypes, alignment, max_rank = "boxes", (Box,), ("float32",), 128, 2

    def adopt(self, tensor):
        return Box(np.asarray(tensor))

    def expose(self, x):
        if x.array is None:
            raise sw.ConversionError("the box is empty")
        return x.array


def test_a_registered_framework_gets_every_guard():
    box = Box(ramp(4))
    with pytest.warns(sw.UnconvertedWarning):
        assert sw.convert([box], "numpy") == [box]  # what was looked up before is forgotten
    assert sw.register(Boxes) is Boxes
    assert address(sw.convert([box], "numpy")[0]) == address(box.array)
    assert sw.convert(box, "Boxes") is box and sw.convert(box.array, box).array.tolist() == [
        1,
        2,
        3,
        4,
    ]
    assert codes(sw.explain(ramp(4, offset=64), "boxes")) == ["alignment"]
    assert address(sw.convert(ramp(4, offset=64), "boxes").array) % 128 == 0
    assert_refused(ramp(1, 1, 1), "boxes", "rank")
    assert_refused(ramp(1, dtype="int8"), "boxes", "dtype")
    assert_refused(Box(None), "numpy", "unreadable", "the box is empty")
    assert sw.convert(Box(ramp(2, dtype=">f4")), "strideway").dtype == "float32"
    with pytest.raises(sw.ConversionError, match='did you mean "boxes"'):
        sw.convert(box, "boxs")


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"name": "Boxes"}, "lower case"),
        ({"name": "torch"}, "built-in"),
        ({"types": Box}, "tuple"),
        ({"dtypes": ["f32"]}, "dtypes must be among"),
        ({"alignment": 48}, "power of two"),
        ({"strides": "C"}, "row-major"),
    ],
)
def test_a_mistake_in_the_description_is_named(change, says):
    with pytest.raises(ValueError, match=says):
        sw.register(type("Mistaken", (Boxes,), change))
    with pytest.raises(TypeError, match=r"strideway\.Framework"):
        sw.register(Box)


def guide_code():
    return re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)


def test_the_guides_code_runs_and_is_short():
    library, adapter, use = guide_code()
    exec(library + adapter + use, {"__name__": "grid"})
    assert len(adapter.splitlines()) <= 30


@pytest.mark.slow
def test_entry_points_are_loaded_and_a_broken_one_is_named(tmp_path):
    library, adapter, _ = guide_code()
    (tmp_path / "grid.py").write_text(library + adapter.replace("@sw.register\n", ""))
    (tmp_path / "cracked.py").write_text("raise RuntimeError('no luck')")
    (info := tmp_path / "grid-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: grid\nVersion: 1\n")
    points = "[strideway.frameworks]\nbad = cracked:X\ngrid = grid:GridFramework\nodd = os:getcwd\n"
    (info / "entry_points.txt").write_text(points)
    for first_need in (
        'sw.convert(np.ones(2, "f"), "grid")',
        "sw.view(__import__('grid').Grid(bytearray(4), (1,)))",
    ):
        done = in_child(f"""
            sys.path.append({str(tmp_path)!r})
            sw.convert({{"x": np.ones(2)}}, "strideway")
            assert "grid" not in sys.modules
            {first_need}
            assert sw.convert(sw.convert(np.ones(2, "f"), "grid"), "numpy").tolist() == [1, 1]
        """)
        assert (
            re.search(r"plugin 'bad' \(cracked:X\).*no luck", done.stderr)
            and "'odd'" in done.stderr
        )
