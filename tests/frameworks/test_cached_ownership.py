"""Reference counts and failed allocations, on the ways in and out that C remembers."""

import contextlib
import gc
import sys
import tracemalloc
import weakref

import numpy as np
import pytest

import strideway as sw
from strideway import _core

from support import adapters, in_child, ramp

BUILT_IN = [name for name in adapters.TARGETS if name != "strideway"]


def source_of(name, dtype="float32"):
    block = ramp(16, dtype=dtype)
    return adapters.made_by(name, block), block


def settle():
    gc.collect(0)  # JAX lets go of what it borrowed at a collection
    sw.convert(np.ones(1), "numpy")  # and this runs the releases that were queued


@pytest.mark.parametrize("name", BUILT_IN)
def test_calls_leave_every_count_as_it_was(name):
    (own, _block), plain = source_of(name), ramp(16)
    pairs = [(own, "numpy"), (own, "strideway"), (own, own), (plain, own), (plain, type(own))]

    def run(times):
        for _ in range(times):
            for x, to in pairs:
                for options in ({}, {"device": "cpu"}, {"copy": True}, {"dtype": "float4_e2m1fn"}):
                    with contextlib.suppress(sw.ConversionError):
                        sw.convert(x, to, **options)
        settle()
        return [sys.getrefcount(each) for each in (own, plain, plain.dtype)]

    before = run(3)
    tracemalloc.start()
    try:
        assert run(100) == before
        # CPython keeps up to 4,096 of the names that were looked up.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 20_000  # 2,000 calls
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", BUILT_IN)
def test_no_cache_keeps_a_source_or_an_example(name):
    _core.forget_lookups()
    own, block = source_of(name)
    plain = ramp(16)
    watched = [weakref.ref(plain.base), weakref.ref(block.base)]
    with contextlib.suppress(TypeError):
        watched.append(weakref.ref(own))
    for x, to in ((own, "numpy"), (plain, own), (own, own)):
        sw.convert(x, to), sw.convert(x, to, copy=True)
    del own, block, plain, x, to
    for _ in range(3):
        gc.collect(), settle()
    assert not any(each() is not None for each in watched)


@pytest.mark.parametrize("dtype", ["float32", "bool"])
@pytest.mark.parametrize("name", BUILT_IN)
def test_each_allocation_of_a_exporter_fails_in_turn(name, dtype):
    x, to = ramp(4, 16, dtype=dtype), adapters.target(name)
    sw.convert(x, to)
    settle()
    before = sys.getrefcount(x)
    for successes in range(4):
        _core.fail_allocation_after(successes)
        try:
            with contextlib.suppress(MemoryError, sw.ConversionError):
                assert np.array_equal(sw.convert(sw.convert(x, to), "numpy"), x)
        finally:
            _core.fail_allocation_after(-1)
        settle()
        assert sys.getrefcount(x) == before


# CPython 3.12 crashes when it cannot allocate a function. The frameworks' own code does not survive
# either, so plain classes stand in for theirs.
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the interpreter itself does not survive")
def test_each_python_allocation_fails_in_turn():
    pytest.importorskip("_testcapi")
    in_child("""
        from support.allocations import fails_after
        from strideway import _core
        from strideway._adapter.adapter import Adapter
        from strideway._adapter.backend import FixedBackend, Exporter
        from strideway._adapter.guards import Guard, Item
        from strideway._adapter.memo import memoise
        from strideway._convert import registry
        from strideway._model.devices import Device
        from strideway._model.dtypes import BY_NAME
        from strideway._model.facts import Capabilities

        class Array:
            place, shape, strides = "here", (300,), (4,)

        class Toy(Adapter):
            name = title = "toy"
            types, has_host_devices = (Array,), True

            def reader(self, cls):
                spec = _core.ReadSpec(
                    _core.Protocol.ATTRIBUTES,
                    guards=(Guard(_core.Call(getattr, ..., "mask", None), None),),
                    attributes=("ptr", "shape", "strides"),
                    item=Item(BY_NAME["float32"].number),
                )
                specs = memoise(lambda x: spec, "place")
                return _core.Reader(self, specs) if cls is Array else None

            def new_backend(self, device_type):
                constructor = _core.Prototype(Array, {}, address="ptr", base="base")
                quickly = {"constructor_for": lambda *_: constructor, "context": (int,)}
                exporter = Exporter(_core.Protocol.TENSOR, **quickly)
                return FixedBackend(Capabilities({"float32"}), lambda dtype: exporter)

            def device_of(self, x):
                return Device("cpu")

            def placement(self, x):
                return ("place",)

        class Producer:
            __dlpack_device__ = lambda self: (1, 0)
            __dlpack__ = lambda self, **options: view.__dlpack__(**options)

        registry.add(Toy())
        x = np.ones(300, "float32")
        view, toy, producer = sw.view(x), sw.convert(x, "toy"), Producer()
        calls = [
            lambda: sw.convert(x, toy),
            lambda: sw.convert(toy, "numpy", device="cpu"),
            lambda: sw.convert(toy, toy, copy=True),
            lambda: sw.convert(producer, Array),
            lambda: _core.Call(tuple, [...])(toy),
        ]
        [call() for call in calls]
        counts = lambda: [sys.getrefcount(each) for each in (x, view, toy, producer)]
        before, failures = counts(), 0
        tries = [(True, n) for n in range(150)] + [(False, n) for n in range(20)]
        for call in calls:
            for is_cold, successes in tries:
                if is_cold:
                    _core.forget_lookups()
                failures += fails_after(successes, call)
                gc.collect(1)
                assert counts() == before, (calls.index(call), is_cold, successes)
                call()
        assert failures > 200, failures
    """)
