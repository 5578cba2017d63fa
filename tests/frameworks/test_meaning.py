"""What a tensor means beyond its bytes is kept, stated or refused, and never dropped."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import strideway as sw
from strideway import _core

from support import (
    adapters,
    address,
    assert_refused,
    assert_same,
    each,
    in_child,
    jax,
    jnp,
    needs,
    own,
    ramp,
    torch,
    values,
    wp,
)


class Lends:
    """Passes on its tensor's own methods, as flax's Param does."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __getattr__(self, name):
        return getattr(self.tensor, name)


class Calls:
    """Has methods of its own, which call its tensor's."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__()

    def __dlpack_device__(self):
        return 1, 0


@pytest.mark.parametrize("name", adapters.TARGETS)
def test_a_result_keeps_the_producer_of_its_capsule_alive(name):
    producer = Calls(ramp(4, 16))
    alive, start = weakref.ref(producer), producer.tensor.ctypes.data
    result = sw.convert([producer], adapters.target(name))[0]
    del producer
    gc.collect()
    assert (alive() is not None) == (adapters.address(result) == start)


@pytest.mark.parametrize("wrapper", [Lends, Calls])
@pytest.mark.parametrize("name", sorted({"jax", "tensorflow", "mlx"} & set(adapters.TARGETS)))
def test_a_wrapper_is_as_immutable_as_what_it_wraps(name, wrapper):
    array = adapters.made_by(name, ramp(16))
    for _ in range(2):
        assert not sw.convert(wrapper(array), "numpy").flags.writeable
        sw.convert(wrapper(array), "numpy", writable=True)[:] = 0
        assert_same(adapters.values(array), ramp(16))


@pytest.mark.parametrize("wrapper", [Lends, Calls])
@each("name", "numpy", "torch")
def test_a_wrapper_of_writable_memory_shares_it(name, wrapper):
    x = own(name, ramp(16))
    assert address(sw.convert(wrapper(x), "numpy", writable=True)) == address(x)


@needs("torch")
def test_a_lent_method_brings_its_tensors_guards():
    negated = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    assert sw.convert(Lends(negated), "numpy").tolist() == [-2, -4]


class Flagged(np.ndarray):
    pass


@pytest.mark.parametrize("mask", [np.eye(2, dtype=bool), np.array([0, 3]), np.True_, True])
def test_a_mask_on_a_subclass_is_refused(mask):
    x = ramp(2, 2).view(Flagged)
    assert sw.convert(x, "strideway").ptr == x.ctypes.data
    x.mask = mask
    for options in ({}, {"copy": True}, {"dtype": "float16"}):
        assert_refused(x, "strideway", "masked", **options)
    with pytest.raises(sw.ConversionError, match="masked"):
        sw.convert({"leaf": x}, "strideway")
    assert sw.convert(x, "numpy") is x


@pytest.mark.parametrize("mask", [None, False, np.zeros((2, 2), bool), len, "a name"])
def test_a_mask_that_hides_nothing_is_no_obstacle(mask):
    x = ramp(2, 2).view(Flagged)
    x.mask = mask
    assert sw.convert(x, "strideway").ptr == x.ctypes.data


@needs("torch")
def test_a_mask_on_a_pytorch_subclass_is_refused_but_not_a_parameters():
    class Marked(torch.Tensor):
        pass

    marked, pruned = torch.ones(2).as_subclass(Marked), torch.nn.Parameter(torch.ones(2))
    marked.mask = pruned.mask = torch.tensor([True, False])
    assert_refused(marked, "numpy", "masked", "1 of its 2")
    assert sw.convert(pruned, "numpy").tolist() == [1, 1]


@needs("torch")
@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_make_fx_refuses_what_it_traces_and_allows_constants(pre_dispatch):
    from torch.fx.experimental.proxy_tensor import make_fx

    constant = torch.full((2,), 3.0)
    sw.convert(constant, "numpy")
    for traced in (lambda x: sw.convert(x, "numpy"), lambda x: sw.convert([x[1:] * 2], "numpy")):
        with pytest.raises(sw.ConversionError, match="make_fx"):
            make_fx(traced, pre_dispatch=pre_dispatch)(torch.ones(2))
    trace = make_fx(
        lambda x: x * float(sw.convert(constant, "numpy")[0]), pre_dispatch=pre_dispatch
    )
    assert trace(torch.ones(2))(torch.full((2,), 2.0)).tolist() == [6, 6]


@pytest.mark.parametrize("base", [ctypes.Union, ctypes.Structure])
@pytest.mark.parametrize("field", [ctypes.c_int16, ctypes.c_float, ctypes.c_double])
def test_a_record_is_no_number_whatever_its_format_says(base, field):
    record = type("Record", (base,), {"_pack_": 1, "_layout_": "ms", "_fields_": [("x", field)]})
    assert_refused((record * 3)(), "numpy", "dtype", "buffer format")


@pytest.mark.parametrize("code", "bBhHiIlLqQnNfd?")
def test_every_plain_buffer_format_is_read(code):
    x = memoryview(bytearray([1]) * 16).cast(code)
    assert sw.convert(x, "numpy").tolist() == x.tolist()


@pytest.mark.parametrize("strides", [(4, 4), (0, 4)])
@each("name", "numpy", "torch", "warp")
def test_writable_separates_overlapping_elements_in_their_own_framework(name, strides):
    memory = ramp(5)
    expected = np.lib.stride_tricks.as_strided(memory, (3, 3), strides)
    x = adapters.made_by(name, expected)
    assert sw.convert(x, name) is x
    for result in (sw.convert(x, name, writable=True), sw.convert([x], name, writable=True)[0]):
        assert_same(result, expected)
        assert values(result).flags.c_contiguous
    with pytest.raises(sw.CopyRequiredError, match="share addresses"):
        sw.convert(x, name, writable=True, copy=False)


@needs("warp")
@pytest.mark.parametrize(
    "take",
    [lambda x: x, lambda x: x.T, lambda x: x[::2, 1:], lambda x: x[::-1], lambda x: x[:, ::-1]],
)
def test_warps_capacity_reaches_the_last_byte(take):
    x = take(ramp(5, 3, dtype="int16"))
    plan, result = sw.explain(x, "warp"), sw.convert(x, "warp")
    assert result.ptr + result.capacity == _core.span(x)[2]
    assert ("no-gradient" in plan.hazards) == (min(x.strides) < 0)


@needs("warp")
def test_warps_capacity_counts_a_vectors_components():
    assert sw.convert(ramp(5, 3)[::2], "warp", dtype=wp.vec3).capacity == 60


@pytest.mark.parametrize("name", sorted({"torch", "paddle"} & set(adapters.TARGETS)))
def test_a_dtype_without_arithmetic_has_a_hazard(name):
    for dtype in ("uint16", "uint32", "uint64"):
        assert sw.explain(ramp(4, dtype=dtype), name).hazards == ("no-arithmetic",)
        assert "no-arithmetic" in sw.explain(ramp(4, dtype="uint8"), name, dtype=dtype).hazards
    assert not sw.explain(ramp(4, dtype="uint16"), name, dtype="int64").hazards


@needs("torch")
def test_explain_leaves_copy_on_write_memory_alone():
    class Exporting(torch.Tensor):
        def __dlpack__(self, **options):
            return super().__dlpack__(**options)

    base = torch.arange(32.0)
    clone = base._lazy_clone()
    for x in (clone, clone[16:], {"leaf": clone}, clone.as_subclass(Exporting)):
        sw.explain(x, "numpy")
        sw.explain(x, "torch", dtype="float16")
        assert torch._C._is_cow_tensor(clone)
    sw.convert(clone, "numpy")[0] = 5
    assert (clone[0], base[0]) == (5, 0)


@needs("jax")
@pytest.mark.parametrize("is_private", [True, False])
def test_jax_keeps_a_weak_type_unless_it_casts(is_private, monkeypatch):
    from strideway._frameworks.jax import attributes

    assert attributes._weakener() is attributes._weaken_privately
    if not is_private:
        monkeypatch.setattr(attributes, "_weakener", lambda: attributes._weaken_publicly)
    for x in (jnp.asarray(2), jnp.full((2, 3), 1.5)):
        for options in ({"copy": True}, {"writable": True}, {"device": "cpu:1"}):
            result = sw.convert([x], "jax", **options)[0]
            assert result.weak_type and result.tolist() == x.tolist()
        assert not sw.convert(x, "jax", dtype="float16").weak_type
    assert not sw.convert(jnp.ones(2), "jax", copy=True).weak_type
    assert not sw.convert(ramp(2), jnp.asarray(2.0)).weak_type


@needs("jax")
def test_jax_keeps_a_named_sharding_over_one_device():
    mesh = jax.sharding.Mesh(np.array(jax.devices()[1:2]), ("i",))
    named = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(None, "i"))
    x, example = ramp(4, 4), jax.device_put(ramp(2, 2), named)
    assert sw.convert(example, "jax", copy=True).sharding == named
    assert sw.convert(jax.device_put(x, jax.devices()[1]), example).sharding == named
    assert sw.convert(example, example) is example
    result, scalar = sw.convert([x, np.float32(2)], example)
    assert result.sharding == named and address(result) == address(x)
    assert scalar.sharding.mesh == mesh and (result * scalar).tolist() == (x * 2).tolist()


@needs("jax")
def test_jax_keeps_a_memory_kind():
    device, x = jax.devices()[0], ramp(16)
    try:
        pinned = jax.sharding.SingleDeviceSharding(device, memory_kind="pinned_host")
        example = jax.device_put(x, pinned)
    except (ValueError, RuntimeError):
        pytest.skip("this JAX has one kind of memory on the CPU")
    shared = [sw.convert(x, example), sw.convert(x, "jax", device=pinned)]
    for result in (*shared, sw.convert(example, "jax", copy=True)):
        assert result.sharding == pinned and np.array_equal(result, x)
    assert {address(each) for each in shared} == {address(x)}


@needs("jax")
def test_no_device_outlives_clear_backends():
    in_child("""
        import jax, jax.extend
        clear = getattr(jax, "clear_backends", None)
        clear = clear or __import__("jax.extend.backend").extend.backend.clear_backends
        for _ in range(3):
            for device, number in ((None, 0), ("cpu", 0), ("cpu:1", 1)):
                result = sw.convert(sw.zeros(4), "jax", device=device)
                assert result.devices() == {jax.devices()[number]}
                jax.jit(jax.numpy.add)(result, jax.device_put(np.ones(4), jax.devices()[number]))
            clear()
    """)


def test_an_array_api_librarys_own_devices():
    xp = pytest.importorskip("array_api_strict")
    usual, other, *_ = xp.__array_namespace_info__().devices()
    assert sw.convert({"leaf": ramp(2)}, xp, device=usual)["leaf"].device == usual
    assert_refused(ramp(2), xp, "target-device", device=other)


@pytest.mark.parametrize("name", sorted({"mlx", "tvm_ffi", "tensorflow"} & set(adapters.TARGETS)))
def test_other_frameworks_own_devices(name):
    library = pytest.importorskip("mlx.core" if name == "mlx" else name)
    device = {
        "mlx": lambda: library.cpu,
        "tvm_ffi": lambda: library.device("cpu"),
        "tensorflow": lambda: library.config.list_logical_devices("CPU")[0],
    }[name]()
    assert adapters.values(sw.convert(ramp(2), name, device=device)).tolist() == [1, 2]
