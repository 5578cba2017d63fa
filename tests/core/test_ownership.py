"""The producer's deleter runs exactly once, and never early, whatever happens."""

import contextlib
import ctypes
import gc
import sys
import time
import weakref

import numpy as np
import pytest

import strideway as sw
from strideway import _core
from strideway._adapter.backend import Exporter
from strideway._frameworks import strideway as own_adapter

from support import FRAMEWORKS, assert_same, each, in_child, measures_memory, ramp
from support.dlpack import Export, Producer, capsule_name, exchanger, library

FORMS = {
    "legacy": lambda x: Producer(x, versioned=False),
    "versioned": Producer,
    "exchange": exchanger,
    "capsule": Export,
}
every_form = pytest.mark.parametrize("form", FORMS)


def offered(export):
    return export.capsule() if type(export) is Export else export


def deletions(export):
    gc.collect(1)  # JAX lets go at a collection
    return export.deleted


@each("target")
@every_form
def test_shared(form, target):
    export = FORMS[form](ramp(4))
    result = sw.convert(offered(export), target)
    assert deletions(export) == 0
    del result
    assert deletions(export) == export.exported == 1


@each("target")
@every_form
def test_copied(form, target):
    export = FORMS[form](ramp(4))
    result = sw.convert(offered(export), target, copy=True)
    assert export.deleted == export.exported == 1
    assert_same(result, ramp(4))


@every_form
@pytest.mark.parametrize("options", [{"dtype": "int8"}, {"dtype": "int16", "copy": False}])
def test_refused(form, options):
    export = FORMS[form](ramp(200))
    with contextlib.suppress(sw.ConversionError):
        sw.convert(offered(export), "numpy", **options)
    assert deletions(export) == export.exported == 1


def test_a_capsule_is_consumed_only_by_success():
    export = Export(ramp(200))
    capsule = export.capsule()
    assert sw.explain([capsule], "numpy")["[0]"].action == "share"
    with pytest.raises(sw.ConversionError):
        sw.convert(capsule, "numpy", dtype="int8")
    assert capsule_name(capsule) == b"dltensor_versioned" and export.deleted == 0
    result = sw.convert(capsule, "numpy")
    with pytest.raises(sw.ConversionError, match="used"):
        sw.convert(capsule, "numpy")
    del capsule
    assert deletions(export) == 0
    del result
    assert export.deleted == 1


@every_form
def test_explained(form):
    export = FORMS[form](ramp(4))
    report = sw.explain({"x": offered(export)}, "numpy")
    assert deletions(export) == export.exported == len(report) == 1


@pytest.mark.parametrize("max_version", [None, (1, 0)])
def test_our_capsule_never_consumed(max_version):
    export = Producer(ramp(4))
    capsule = sw.view(export).__dlpack__(max_version=max_version)
    assert export.deleted == 0
    del capsule
    assert export.deleted == 1


@pytest.mark.parametrize("failure", ["finish", "exchange", "exchange, deleting"])
@pytest.mark.parametrize("copy", [None, True])
@every_form
def test_the_targets_import_fails(form, copy, failure, monkeypatch):
    ctypes.c_int.in_dll(library(), "deletes_on_failure").value = "deleting" in failure
    exporter = (
        Exporter(_core.Protocol.TENSOR, lambda *_: 1 / 0)
        if failure == "finish"
        else Exporter(_core.Protocol.EXCHANGE_API, api=library().exchange_api(0))
    )
    monkeypatch.setattr(own_adapter.ADAPTER.backend(1), "exporter", lambda *_: exporter)
    _core.forget_routes()
    export, cause = FORMS[form](ramp(4)), None
    try:
        sw.convert(offered(export), "strideway", copy=copy)
    except sw.ConversionError as error:
        cause = type(error.__cause__)
    _core.forget_routes()
    assert cause in (ZeroDivisionError, RuntimeError) and deletions(export) == 1


@each("target")
def test_a_tree_fails_halfway(target):
    exports = [Producer(ramp(4)), Export(ramp(4)), Producer(ramp(4), ndim=-1), Export(ramp(4))]
    with contextlib.suppress(sw.ConversionError):
        sw.convert([offered(export) for export in exports], target)
    assert [deletions(export) for export in exports] == [1] * 4


@each("target")
def test_released_while_an_exception_is_pending(target):
    export = Producer(ramp(4))
    with pytest.raises(ZeroDivisionError):
        print(sw.convert(export, target), 1 / 0)
    assert deletions(export) == 1


def test_a_producer_without_a_deleter_is_kept():
    producer = Producer(ramp(4), deleter=False)
    alive, result = weakref.ref(producer), sw.convert(producer, "numpy")
    del producer
    assert alive() is not None
    del result
    assert alive() is None


@each("target", "numpy", "torch", "warp")
def test_release_needs_no_collection(target):
    x = memoryview(ramp(4))
    alive, result = weakref.ref(x), sw.convert(x, target)
    del x, result
    time.sleep(0)  # PyTorch lets go without the GIL, so the release runs after the next call
    assert alive() is None


@each("target")
def test_each_native_allocation_fails_in_turn(target):
    for options in ({}, {"dtype": "float16"}):
        for successes in range(9):
            export = Producer(ramp(100, 100).T)
            _core.fail_allocation_after(successes)
            with contextlib.suppress(MemoryError):
                assert_same(
                    sw.convert(export, target, **options),
                    export.array.astype(options.get("dtype", "f")),
                )
            untouched = _core.fail_allocation_after(-1) >= 0
            assert deletions(export) == 1
        assert untouched, "every site was reached"


# CPython 3.12 crashes when it cannot allocate a function, and free-threaded 3.14 a list.
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the interpreter itself does not survive")
def test_each_python_allocation_fails_in_turn():
    pytest.importorskip("_testcapi")
    in_child("""
        from support.allocations import fails_after
        from support.dlpack import Export

        calls = [
            lambda x: sw.convert(x, "numpy"),
            lambda x: sw.convert(x, "numpy", dtype="float16"),
            lambda x: sw.convert(x, "numpy", dtype="int8"),
            lambda x: sw.convert([x], "strideway"),
            lambda x: sw.convert({"a": (x,)}, "numpy", dtype={"a": "int8"}),
            lambda x: sw.view(x).__dlpack__(copy=True),
            lambda x: sw.may_share_memory(x, b"a"),
        ]
        failures = 0
        for call in calls:
            for successes in [10**6, *range(100)]:
                export = Export(np.full((3, 3), 300, "float32"))
                capsule = export.capsule()
                failures += fails_after(successes, call, capsule)
                del capsule
                gc.collect(1)
                assert export.deleted == 1, (calls.index(call), successes)
        assert failures > 70
    """)


MEASURE = """
from support import resident_mib

def growth(step, count):
    for _ in range(count // 20):
        step()
    before = resident_mib()
    for _ in range(count):
        step()
    return resident_mib() - before
"""


@measures_memory
def test_a_million_round_trips_build_no_chain():
    in_child(
        MEASURE
        + f"""
import itertools
from support import ramp

x = ramp(16)
start = x.ctypes.data
pairs = list(itertools.combinations({[*FRAMEWORKS, "strideway"]}, 2))
for first, second in pairs:
    def step():
        global x
        x = sw.convert(sw.convert(x, first, writable=False), second, writable=False)
    assert growth(step, 1_000_000 // len(pairs)) < 4, (first, second)

def step():
    global x
    x = sw.convert(sw.view(x).__dlpack__(max_version=(1, 0)), "numpy")[:]
assert growth(step, 100_000) < 4 and x.ctypes.data == start
del x
"""
    )


def test_a_long_chain_through_foreign_imports_is_released_flat():
    in_child("""
        x = first = np.ones(4)
        alive = weakref.ref(first)
        for _ in range(200_000):
            x = np.asarray(memoryview(sw.view(x)))
        del x, first
        assert alive() is None
    """)


@measures_memory
def test_a_million_conversions_and_refusals_leak_nothing():
    in_child(
        MEASURE
        + f"""
import itertools
from support import frozen, own, ramp

frameworks = {FRAMEWORKS}
sources = [own(name, ramp(2, 8)) for name in frameworks]
sources += [frozen(ramp(4)), ramp(3, 2).T, memoryview(ramp(4))]
sources += [{{"a": [ramp(2)]}}, ramp(200), np.array(["a"])]
options = [{{}}, {{"copy": True}}, {{"copy": False}}, {{"dtype": "int8"}}]
calls = itertools.cycle(list(itertools.product(sources, [*frameworks, "strideway"], options)))

def step():
    x, to, keywords = next(calls)
    try:
        sw.convert(x, to, **keywords)
    except sw.ConversionError:
        pass

assert growth(step, 1_000_000) < 8
"""
    )


def test_a_copy_too_large_fails_at_once():
    for shape in [(2**50,), (2**30, 2**30)]:
        with pytest.raises(MemoryError, match="not enough memory") as caught:
            sw.convert(np.broadcast_to(np.int8(1), shape), "numpy", dtype="complex128")
        assert isinstance(caught.value, sw.ConversionError)


@measures_memory
def test_limits_under_a_cap_on_memory_and_time():
    in_child("""
        import resource
        from support.dlpack import Producer
        import pytest

        deep = Producer(np.ones(1), ndim=64, shape=(1,) * 64, strides=None)
        assert len(sw.convert(deep, "strideway", copy=True).shape) == 64
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (48 << 20),) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        for size in (2**50, 2**30):
            with pytest.raises(sw.ConversionError, match="not enough memory"):
                sw.convert(np.broadcast_to(np.int8(1), size), "numpy", copy=True)
        assert sw.convert(np.broadcast_to(np.int8(1), 2**22), "numpy", copy=True).all()
    """)
