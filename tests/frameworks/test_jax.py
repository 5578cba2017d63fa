import gc
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import strideway as sw
from strideway import _core

from support import (
    address,
    assert_refused,
    assert_same,
    codes,
    each,
    frozen,
    in_child,
    jax,
    jnp,
    module,
    needs,
    own,
    ramp,
    x64,
)
from support.dlpack import Producer

pytestmark = needs("jax")


def test_a_permuted_layout_is_copied_and_computes():
    x = ramp(3, 4).T
    assert codes(sw.explain(x, "jax")) == ["layout"]
    assert_same(sw.convert(x, "jax") @ jnp.ones(3), x.sum(1))


def test_a_permuted_import_made_elsewhere_reads_right():
    x = ramp(3, 4).T
    assert_same(sw.convert(module("jax.dlpack").from_dlpack(x), "numpy"), x)


@pytest.mark.parametrize(
    "x", [np.array([2**40 + 7]), np.array([2**32], "uint64"), np.array([1e300]), np.array([1e300j])]
)
def test_narrowing_is_checked(x):
    assert "may-overflow" in sw.explain(x, "jax").hazards
    with pytest.raises(sw.ConversionError, match=r"jax_enable_x64.*dtype="):
        sw.convert(x, "jax")
    with pytest.raises(sw.CopyRequiredError):
        sw.convert(x, "jax", copy=False)


def test_narrowing_floats_warns_at_the_callers_line():
    x = np.array([0.1, np.inf, np.nan])
    for source in (x, {"deep": [x]}):
        with pytest.warns(sw.PrecisionWarning) as caught:
            sw.convert(source, "jax")
        assert [each.filename for each in caught] == [__file__]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_same(sw.convert(x, "jax", dtype="float32"), x.astype("float32"))
        assert_same(sw.convert(np.arange(3), "jax"), np.int32([0, 1, 2]))


def test_the_64_bit_mode_is_read_on_each_call():
    x = ramp(4, dtype="int64")
    for enabled in (False, True, False, True):
        with x64(enabled):
            result = sw.convert(x, "jax")
            assert result.dtype == ("int64" if enabled else "int32")
            assert (address(result) == address(x)) == enabled
    scoped = (jax if hasattr(jax, "enable_x64") else module("jax.experimental")).enable_x64
    with scoped(True):
        assert sw.convert(x, "jax").dtype == "int64"
    assert_refused(x, "jax", "dtype-disabled", "jax_enable_x64", dtype="int64")


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float8_e4m3fn", "float8_e5m2", "complex64"])
def test_dtypes_share_both_ways(dtype):
    x = ramp(2, 3, dtype=dtype)
    there = sw.convert(x, "jax")
    back = sw.convert(jnp.copy(there), "numpy", copy=False)
    assert address(there) == address(x) == address(sw.convert(there, "numpy"))
    assert_same(back, x)


def test_hazards():
    assert sw.explain(ramp(4), "jax").hazards == ("source-may-change",)
    assert sw.explain(frozen(ramp(4)), "jax").hazards == ()


@each("target", "torch", "warp")
def test_read_only_is_remembered_while_the_import_lives(target):
    x = ramp(16)
    assert sw.explain(sw.convert(x, "jax"), target, copy=False).hazards == ("immutable-source",)
    imported = sw.convert(frozen(x.view()), "jax")
    for source in (imported, jax.device_put(imported), Producer(x[4:], versioned=False)):
        assert codes(sw.explain(source, target)) == ["read-only"]
    assert sw.explain(x, target).action == "share", "a writable view of it is still writable"
    del imported, source
    gc.collect()
    assert sw.explain(Producer(x[4:], versioned=False), target).action == "share"


def test_placement():
    first, second = jax.devices("cpu")[:2]
    x = ramp(4)
    mesh = jax.sharding.Mesh(np.array([first, second]), ("i",))
    sharded = jax.device_put(x, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("i")))
    assert_same(sw.convert(x, "jax") + sharded, x + x)
    assert sw.convert(sharded, "jax") is sharded is sw.convert(sharded, sharded)

    there = jax.device_put(x, second)
    for result in (
        sw.convert(x, "jax", device=second),
        sw.convert(x, "jax", device="cpu:1"),
        sw.convert(x, "jax", device=jax.sharding.SingleDeviceSharding(second)),
        sw.convert(x, there),
        sw.convert(own("jax", x), there),
        sw.convert(there, "jax", copy=True),
    ):
        assert result.devices() == {second} and result._committed
        assert_same(result + 0, x)
    with jax.default_device(second):
        result = sw.convert(x, "jax")
    assert result.devices() == {second} and not result._committed
    for default in (first, second):
        with jax.default_device(default):
            assert sw.convert(x, "jax", device="cpu").devices() == {default}
    with pytest.raises(sw.ConversionError, match="no cpu:7"):
        sw.convert(x, "jax", device="cpu:7")


def test_a_mesh_in_force_leaves_no_trace():
    if not hasattr(jax, "set_mesh"):
        pytest.skip("this JAX has no ambient mesh")
    with jax.set_mesh(jax.make_mesh((2,), ("i",))):
        inside = sw.convert(ramp(2, 37), "jax")
        assert inside.aval == jax.device_put(ramp(2, 37), jax.devices()[0]).aval
    assert_same(sw.convert(ramp(2, 37), "jax") + 1, ramp(2, 37) + 1)


def test_arrays_without_values():
    deleted, donated = jnp.ones(4) + 1, jnp.ones(4) + 1
    deleted.delete()
    jax.jit(lambda x: x + 1, donate_argnums=0)(donated)
    assert_refused(deleted, "numpy", "deleted")
    assert_refused(donated, "numpy", "deleted", "donated")
    assert_refused(key := jax.random.key(0), "numpy", "dtype", "key_data")
    assert sw.convert({"key": key}, "jax", dtype="bfloat16")["key"] is key
    assert_refused(jax.device_put(ramp(2, dtype="int4")), "numpy", "dtype", "int4")
    assert_refused(ramp(2, dtype="int4"), "jax", "sub-byte", "int4")


@pytest.mark.parametrize("transform", ["jit", "grad", "vmap"])
def test_tracers(transform):
    def traced(x):
        assert_refused(x, "numpy", "tracer", "tracer")
        assert sw.convert(x, "jax") is x
        return (x * sw.convert(ramp(1), x)).sum()

    assert getattr(jax, transform)(traced)(jnp.ones(2)).sum() == 2


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e5m2"])
def test_the_result_survives_donation_and_deletion(dtype):
    x = jnp.copy(own("jax", ramp(4096, dtype="int8").astype(ramp(1, dtype=dtype).dtype)))
    expected = np.array(x)
    result = sw.convert(x, "numpy")
    jax.jit(jnp.negative, donate_argnums=0)(x).block_until_ready()
    x.delete()
    _reuse = [jnp.zeros(4096, dtype) + 0 for _ in range(8)]
    assert_same(result, expected)


def test_donating_a_result_spares_the_source():
    x = ramp(4096)
    jax.jit(jnp.negative, donate_argnums=0)(sw.convert(x, "jax")).block_until_ready()
    assert_same(x, ramp(4096))


@pytest.fixture
def adapter():
    from strideway._frameworks.jax import host as found

    yield found
    found._put.cache_clear()
    found._measured_capabilities.cache_clear()
    _core.forget_routes()


def test_the_public_route_takes_over_from_a_changed_private_one(adapter, monkeypatch):
    assert adapter._put() is not adapter._put_publicly
    monkeypatch.setattr(
        adapter, "_private_constructor", lambda *_: lambda array: jnp.array(array) + 1
    )
    adapter._put.cache_clear()
    _core.forget_routes()
    x = ramp(2, 3)
    result = sw.convert(x, "jax")
    assert address(result) == address(x) and not result._committed
    assert sw.convert(x, "jax", device="cpu:1").devices() == {jax.devices()[1]}


def test_a_build_that_never_shares_says_so(adapter, monkeypatch):
    monkeypatch.setattr(adapter, "_shares_at", lambda offset: False)
    adapter._measured_capabilities.cache_clear()
    _core.forget_routes()
    assert codes(sw.explain(ramp(4), "jax")) == ["target-copies"]


def test_first_use_inside_jit():
    in_child("""
        import jax
        add = jax.jit(lambda x: x + sw.convert(np.ones(2, "float32"), "jax"))
        assert add(1.0).tolist() == [2, 2]
        from strideway._frameworks.jax import host as adapter
        assert adapter._put() is not adapter._put_publicly
        assert adapter._measured_capabilities().shares
    """)


def test_leaves_on_different_cpus_do_not_tie():
    x = ramp(16)
    leaves = [sw.convert(x, "jax", device=device) for device in jax.devices()]
    results = sw.convert(leaves, "jax", dtype="bfloat16")
    assert [each.devices() for each in results] == [each.devices() for each in leaves]


def test_writable_leaves_are_separate_over_remembered_memory_too():
    x = sw.convert(frozen(ramp(16)), "jax")
    first, second = sw.convert([x, x], "numpy", writable=True)
    assert address(first) != address(second)


def test_a_tie_that_is_already_there_is_reported():
    report = sw.explain([x := jnp.ones(4), x], "jax")
    assert report.shared_bytes == 16 and report["[1]"].hazards == ("tied",)


def test_results_cannot_be_unfrozen():
    for x in (
        jnp.ones(3),
        jnp.ones(3, "bfloat16"),
        (kept := sw.convert(frozen(ramp(4)), "jax")).__dlpack__(),
        kept,
    ):
        with pytest.raises(ValueError, match="WRITEABLE"):
            sw.convert(x, "numpy").flags.writeable = True


def test_a_transfer_guard_takes_it_as_explicit():
    x = ramp(4)
    sw.convert(x, "jax")
    with jax.transfer_guard("disallow"):
        assert address(sw.convert(x, "jax")) == address(x)


def test_a_copy_that_jax_makes_to_show_float8_to_numpy_is_owned_up_to():
    from strideway._frameworks.jax.reading import _read_through_numpy

    x = jax.device_put(ramp(4, 16, dtype="float8_e5m2"))
    copying = SimpleNamespace(
        __array_interface__=ramp(4).__array_interface__, unsafe_buffer_pointer=lambda: 64
    )
    assert sw.explain(_read_through_numpy(x), "numpy").action == "share"
    assert codes(sw.explain(_read_through_numpy(copying), "numpy")) == ["source-copies"]


def test_dlpack_takes_over_from_a_changed_private_export(monkeypatch):
    from strideway._frameworks.jax import reading

    assert reading._private_export("bfloat16")
    monkeypatch.setattr(reading, "_private_export", lambda name: None)
    _core.forget_lookups()
    x = jnp.arange(4, dtype="bfloat16")
    result = sw.convert(x, "numpy")
    _core.forget_lookups()
    assert address(result) == address(x) and result.tolist() == [0, 1, 2, 3]
