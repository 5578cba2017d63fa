"""Booleans whose true is stored as a byte other than 1, as in Pillow's masks."""

import numpy as np
import pytest

import strideway as sw

from support import adapters, codes, needs, placed, torch

COMPUTE_RIGHTLY = ("numpy", "torch", "strideway", "pyarrow")
MISREAD = [name for name in adapters.TARGETS if name not in (*COMPUTE_RIGHTLY, "mlx")]
LAYOUTS = {
    "row-major": lambda x: x,
    "transposed": lambda x: x.T,
    "gapped": lambda x: x[:, ::2],
    "reversed": lambda x: x[::-1],
    "broadcast": lambda x: np.broadcast_to(x[-1], x.shape),
}


def loose(byte=255, shape=(5, 131)):
    """Only the very last element is odd, where a vector loop has its tail."""
    stored = placed((np.arange(np.prod(shape)) % 2).astype("uint8").reshape(shape))
    stored.flat[-1] = byte
    return stored.view(bool)


def stored_in(result):
    return np.array(sw.view(result), copy=True).view("uint8")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", MISREAD)
def test_a_target_that_would_miscompute_gets_zeros_and_ones(name, layout):
    for byte in (2, 128, 255):
        x = LAYOUTS[layout](loose(byte))
        result = sw.convert({"leaf": x}, adapters.target(name), writable=False)["leaf"]
        assert np.array_equal(stored_in(result), x.view("uint8") != 0)
        assert x.view("uint8").max() == byte


@pytest.mark.parametrize("name", [name for name in adapters.TARGETS if name != "pyarrow"])
def test_every_copy_and_cast_normalises(name):
    to = adapters.target(name)
    for layout in LAYOUTS.values():
        x = layout(loose())
        expected = x.view("uint8") != 0
        assert np.array_equal(stored_in(sw.convert(x, to, copy=True)), expected)
        for dtype in ("uint8", "int32", "float32"):
            assert np.array_equal(adapters.values(sw.convert(x, to, dtype=dtype)), expected)


@pytest.mark.parametrize("name", MISREAD)
def test_only_the_values_decide_between_sharing_and_copying(name):
    to, plain = adapters.target(name), loose(1)
    plan = sw.explain(loose(), to)
    assert plan.action == "share" and "loose-booleans" in plan.hazards
    assert sw.view(sw.convert(plain, to, copy=False)).ptr == plain.ctypes.data
    with pytest.raises(sw.CopyRequiredError, match="neither 0 nor 1"):
        sw.convert(loose(), to, copy=False)
    with pytest.raises(sw.CopyRequiredError, match="neither 0 nor 1"), sw.watch(strict=True):
        sw.convert(loose(), to)


@needs("torch")
def test_a_target_that_computes_rightly_shares_them():
    x = loose()
    assert codes(sw.explain(x, "torch")) == [] and not sw.explain(x, "torch").hazards
    result, expected = sw.convert(x, "torch"), torch.from_numpy(x.view("uint8") != 0)
    assert result.data_ptr() == x.ctypes.data
    assert result.sum() == expected.sum() and not (result ^ expected).any()


@needs("jax")
def test_jax_counts_them_from_any_producer_and_over_shards():
    import jax

    x = loose(shape=(4, 64))
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ("i",))
    sharded = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("i"))

    class Copying:
        def __dlpack__(self, **_):
            return x.__dlpack__(max_version=(1, 0), copy=True)

    sources = [x, memoryview(x), sw.view(x), *([Copying()] if np.__version__ >= "2.1" else [])]
    for source in sources:
        for device in (None, sharded):
            assert sw.convert(source, "jax", device=device).sum() == 128
