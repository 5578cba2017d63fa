"""The five faults that users reported. Each test also shows the framework alone, where it fails."""

import numpy as np
import pytest

import strideway as sw

from support import (
    address,
    assert_same,
    codes,
    jnp,
    module,
    needs,
    ramp,
    torch,
    values,
    version,
    wp,
)
from support.dlpack import Producer


def jax_alone(x):
    return module("jax.dlpack").from_dlpack(x)


def jax_permutes_unit_axes():
    return (0, 4, 28) <= version("jax") <= (0, 4, 35)


def as_torch_2_5_exports(array):
    strides = tuple(
        1 if n == 1 else s // array.itemsize
        for n, s in zip(array.shape, array.strides, strict=True)
    )
    return Producer(array, versioned=False, strides=strides)


@needs("jax")
@pytest.mark.parametrize("offset", [4, 16, 32, 64])
def test_a_copy_for_alignment_is_ours_and_explained(offset):
    x = ramp(64, offset=offset)
    needed = 64 if version("jax") >= (0, 5) else 16
    plan, result = sw.explain(x, "jax"), sw.convert(x, "jax")
    assert_same(result, x)
    if offset % needed == 0:
        assert plan.action == "share" and address(result) == address(x)
        return
    if needed == 64:
        assert address(jax_alone(x)) != address(x), "JAX alone copies, and says nothing"
    assert (plan.action, codes(plan)) == ("copy", ["alignment"])
    assert f"{offset} bytes past a multiple of {needed}" in plan.reasons[0].message
    with pytest.raises(sw.CopyRequiredError, match="alignment"):
        sw.convert(x, "jax", copy=False)
    ours = result._strideway_owner()
    assert address(result) == address(np.frombuffer(ours, "uint8")), "JAX made no second copy"


@needs("jax", "warp")
def test_warp_arrays_share_with_jax_exactly_when_explain_says_so():
    arrays = [wp.full(size, 2.0, dtype=float, device="cpu") for size in range(1, 65)]
    shared = [address(sw.convert(x, "jax")) == x.ptr for x in arrays]
    assert shared == [sw.explain(x, "jax").action == "share" for x in arrays]
    if version("warp") < (1, 7) and version("jax") >= (0, 5):
        assert any(address(jax_alone(x)) != x.ptr for x in arrays)


@needs("jax", "torch")
def test_unit_axes_from_jax_to_torch_and_back():
    start = jnp.zeros((1, 3, 5, 8), "uint16")
    back = sw.convert(sw.convert(start, "torch", writable=False), "jax")
    assert address(back) == address(start) and not jnp.all(back)
    if jax_permutes_unit_axes() and version("torch") < (2, 6):
        with pytest.raises(AssertionError, match="Unexpected XLA layout override"):
            jnp.all(jax_alone(torch.from_dlpack(start)))


@needs("jax", "torch")
def test_a_unit_axis_in_the_middle():
    x = torch.ones(3, 1, 6, 2)
    result = sw.convert(x, "jax")
    assert address(result) == address(x) and jnp.all(result)
    if jax_permutes_unit_axes() and version("torch") < (2, 6):
        with pytest.raises(AssertionError, match="Unexpected XLA layout override"):
            jnp.all(jax_alone(x))


@needs("jax")
@pytest.mark.parametrize("source", ["torch", "its strides"])
def test_vit_position_embedding(source):
    embedding = ramp(1, 197, 768)
    x = (
        torch.nn.Parameter(torch.from_numpy(embedding))
        if source == "torch"
        else as_torch_2_5_exports(embedding)
    )
    tokens = jnp.ones((2, 197, 768))
    if jax_permutes_unit_axes() and (source != "torch" or version("torch") < (2, 6)):
        module("jax").clear_caches()
        with pytest.raises(AssertionError, match="Unexpected XLA layout override"):
            jnp.ones((1, 197, 768)) + jax_alone(x.detach() if source == "torch" else x)
    result = sw.convert(x, "jax")
    assert address(result) == address(embedding)
    assert_same(tokens + result, np.concatenate([embedding + 1] * 2))


@needs("warp")
def test_byte_offset():
    backing = np.arange(8, dtype="int32")
    producer = Producer(backing[3:6], offset=12, versioned=False)
    assert wp.from_dlpack(producer).numpy().tolist() == [0, 1, 2], "Warp alone reads other elements"
    result = sw.convert(producer, "warp")
    assert result.numpy().tolist() == [3, 4, 5] and result.ptr == address(backing) + 12
    result.fill_(-1)
    assert backing.tolist() == [0, 1, 2, -1, -1, -1, 6, 7]


@needs("warp")
def test_null_data_with_no_elements():
    assert sw.convert(Producer(ramp(0, 3), data=None, byte_offset=12), "warp").shape == (0, 3)


@pytest.mark.parametrize(("target", "mended_in"), [("jax", (0, 4, 24)), ("warp", (1, 7))])
def test_booleans(target, mended_in):
    x = ramp(6, dtype="bool")
    x[1::2] = False
    if version(target) < mended_in:
        with pytest.raises(RuntimeError):
            (jax_alone if target == "jax" else wp.from_dlpack)(x)
    result = sw.convert(x, target)
    assert address(result) == address(x) and values(result).dtype == bool
    assert_same(result, x)


@needs("jax")
def test_bare_capsule():
    x = ramp(4)
    if version("jax") >= (0, 10):
        with pytest.raises(TypeError, match="__dlpack__"):
            jax_alone(x.__dlpack__())
    assert address(sw.convert(x.__dlpack__(), "jax")) == address(x)
