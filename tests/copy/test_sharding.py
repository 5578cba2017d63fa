"""Arrays on several devices, in one process and over two."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import strideway as sw

from support import (
    FRAMEWORKS,
    address,
    assert_refused,
    assert_same,
    child_command,
    codes,
    frozen,
    jax,
    module,
    needs,
    ramp,
    torch,
    version,
)


def sharding(*spec):
    named = module("jax.sharding")
    return named.NamedSharding(
        named.Mesh(np.array(jax.devices()), ("x",)), named.PartitionSpec(*spec)
    )


def addresses(x):
    return [address(shard.data) for shard in x.addressable_shards]


@pytest.mark.parametrize(
    "to",
    [
        name
        for name in ("numpy", "torch", "warp", "strideway")
        if name in (*FRAMEWORKS, "strideway")
    ],
)
@pytest.mark.parametrize("spec", [("x",), (None, "x")])
@pytest.mark.parametrize("dtype", [None, "int8"])
def test_shards_are_gathered_in_the_one_copy(to, spec, dtype):
    x = jax.device_put(expected := ramp(4, 6), sharding(*spec))
    assert codes(sw.explain(x, to, dtype=dtype)) == ["cast"] * bool(dtype) + ["shards"]
    with sw.watch() as watched:
        assert_same(sw.convert(x, to, dtype=dtype), expected := expected.astype(dtype or "f"))
    assert watched.copied_bytes == expected.nbytes
    assert_refused(x, to, "shards", "gathered", copy=False)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool"])
def test_a_replica_is_shared(dtype):
    x = jax.device_put(ramp(4, 16, dtype=dtype), sharding())
    result = sw.convert(x, "numpy", copy=False)
    assert address(result) == addresses(x)[0] and not result.flags.writeable
    assert_same(result, ramp(4, 16, dtype=dtype))
    assert sw.convert(x, "jax", copy=True).sharding == x.sharding


def test_a_sharding_as_the_device_shares_each_shard_that_it_can():
    x = ramp(4, 16)
    for source in (x, jax.device_put(x)):
        result = sw.convert(source, "jax", device=sharding("x"), copy=False)
        assert addresses(result) == [address(source), address(source) + 128]
        assert result.sharding == sharding("x") and sw.may_share_memory(result, source)
        assert_same(result + result, x + x)
    assert addresses(sw.convert(x, "jax", device=sharding())) == [address(x)] * 2

    odd = ramp(2, 3)  # the second row is misaligned
    with sw.watch() as watched:
        result = sw.convert(odd, result)  # an example supplies the sharding
    assert addresses(result)[0] == address(odd) and watched.copied_bytes == 12
    plan = sw.explain(odd, result)
    assert (plan.action, codes(plan), plan.nbytes) == ("copy", ["alignment"], 24)
    assert_refused(odd, result, "alignment", copy=False)
    assert_same(sw.convert(x, "jax", device=sharding(None, "x")) + 0, x)


def test_replicas_are_copied_once_and_every_option_reaches_each_shard():
    x = ramp(4, 16, dtype="int64")
    with sw.watch() as watched:
        result = sw.convert({"x": x, "f": ramp(2)}, "jax", device=sharding(), dtype="int16")
    assert len(set(addresses(result["x"]))) == 1 and watched.copied_bytes == 128
    assert (result["x"].dtype, result["f"].dtype) == ("int16", "float32")
    x[-1, -1] = 2**40
    with pytest.raises(sw.ConversionError, match="jax_enable_x64"):
        sw.convert(x, "jax", device=sharding("x"))
    assert not sw.may_share_memory(
        sw.convert(x := ramp(4, 16), "jax", device=sharding("x"), copy=True), x
    )


def test_a_sharded_array_keeps_or_changes_its_sharding():
    x = jax.device_put(ramp(4, 16), sharding("x"))
    assert sw.convert(x, "jax") is x and sw.convert(x, "jax", device=sharding("x")) is x
    cast = sw.convert(x, "jax", dtype="int32")
    assert cast.sharding == x.sharding and cast.dtype == "int32"
    for spec in ((), (None, "x")):
        result = sw.convert(x, "jax", device=sharding(*spec))
        assert result.sharding == sharding(*spec)
        assert_same(result + 0, ramp(4, 16))
    assert len(sw.convert(x, "jax", device="cpu").devices()) == 1
    assert sw.convert(ramp(0, 2), "jax", device=sharding("x")).shape == (0, 2)
    assert sw.convert(jax.device_put(ramp(2, 0), sharding("x")), "numpy").shape == (2, 0)


@needs("torch")
def test_lazy_signs_and_read_only_memory_survive_sharding():
    assert_same(
        sw.convert(torch.ones(2, 16)._neg_view(), "jax", device=sharding("x")),
        -np.ones((2, 16), "f"),
    )
    replicated = sw.convert(frozen(ramp(16)), "jax", device=sharding())
    assert codes(sw.explain(replicated, "torch")) == ["read-only"]


def test_tied_weights_stay_tied_and_fixes_work():
    tree = {"a": (x := ramp(4, 16)), "b": x[:]}
    result = sw.convert(tree, "jax", device=sharding("x"))
    assert result["a"] is result["b"] and sw.explain(tree, result["a"]).shared_bytes == x.nbytes
    exec(sw.explain(result["a"], "numpy").reasons[0].fix, names := {"sw": sw, "x": result["a"]})
    assert sw.explain(names["x"], "numpy").action == "share"
    assert "by rows" in sw.explain(x, "jax", device=sharding(None, "x")).reasons[0].fix


def test_what_cannot_be_sharded_is_refused_by_name():
    assert_refused(ramp(3, 2), "jax", "uneven", "pad", device=sharding("x"))
    assert_refused(ramp(2), "jax", "sharded", "more axes", device=sharding(None, "x"))
    assert_refused(ramp(2), "jax", "stream", device=sharding(), stream=1)
    if version("jax") >= (0, 10):
        pinned = sharding().with_memory_kind("pinned_host")
        assert_refused(ramp(2), "jax", "sharded", "memory kind", device=pinned)
    assert_refused(ramp(2), "numpy", "target-device", "several devices", device=sharding())


TWO_RANKS = """
    import jax, torch, torch.distributed as dist
    from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
    from support import address, assert_refused, ramp

    rank, port, store = int(sys.argv[1]), sys.argv[2], sys.argv[3]
    here = f"127.0.0.1:{port}"
    # Where JAX has collectives by default, they would listen wherever the host's name resolves to.
    has_gloo = getattr(jax.config, "jax_cpu_collectives_implementation", None) == "gloo"
    if has_gloo:
        import functools
        from jax._src.lib import _jax
        make = _jax.make_gloo_tcp_collectives
        _jax.make_gloo_tcp_collectives = functools.partial(make, hostname="127.0.0.1")
    # Every argument is given, since older versions look for a cluster to fill in any other.
    jax.distributed.initialize(
        here, 2, rank, [0], cluster_detection_method="deactivate", coordinator_bind_address=here
    )
    devices = np.array([jax.local_devices(process)[0] for process in range(2)])
    whole = ramp(32, 32)
    rows = NamedSharding(Mesh(devices, ("data",)), P("data"))
    in_jax = sw.convert(whole, "jax", device=rows)
    assert address(in_jax.addressable_data(0)) == address(whole[16 * rank :])
    assert_refused(in_jax, "torch", "sharded", "init_process_group")
    assert_refused(in_jax, "numpy", "not-addressable", "other processes")
    assert_refused(in_jax, "jax", "not-addressable", device=NamedSharding(rows.mesh, P()))
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)

    # A mesh that torch has not seen is made for it.
    in_torch = sw.convert(in_jax, "torch", writable=False)
    assert in_torch.placements == (Shard(0),) and in_torch.device_mesh.mesh_dim_names == ("data",)
    assert in_torch.to_local().data_ptr() == address(whole[16 * rank :])
    assert np.array_equal((in_torch * 2).full_tensor(), whole * 2)

    line = DeviceMesh("cpu", [0, 1])
    flipped = DeviceMesh("cpu", [[1, 0]], mesh_dim_names=("a", "b"))
    for mesh, placements, spec in [
        (line, [Shard(0)], P("dim0")),
        (line, [Shard(1)], P(None, "dim0")),
        (line, [Replicate()], P()),
        (flipped, [Replicate(), Shard(1)], P(None, "b")),
        (flipped, [Shard(0), Shard(0)], P(("a", "b"))),
    ]:
        axis = getattr(placements[-1], "dim", None)
        part = whole if axis is None else np.split(whole, 2, axis)[mesh.get_coordinate()[-1]]
        local = torch.tensor(part)
        x = DTensor.from_local(local, mesh, placements)
        if rank == 1:
            dist.barrier()  # so rank 0 has to convert alone
        y = sw.convert({"x": x}, "jax", copy=False)["x"]
        back = sw.convert(y, "torch", copy=False)
        if rank == 0:
            dist.barrier()
        (shard,) = y.addressable_shards
        assert y.shape == (32, 32) and y.sharding.spec == spec
        assert sw.explain(x, "jax").action == "share"
        assert address(shard.data) == back.to_local().data_ptr() == local.data_ptr()
        assert np.array_equal(shard.data, whole[shard.index])
        assert back.device_mesh == mesh and list(back.placements) == placements
        assert sw.convert(x, "torch") is x and sw.convert(x, "torch", device=mesh) is x
        assert sw.convert(x, "torch", dtype="int32").placements == x.placements
        assert sw.convert(whole, x).to_local().tolist() == part.tolist()
        if axis is None:
            assert {address(sw.convert(each, "numpy")) for each in (x, y)} == {local.data_ptr()}
        else:
            assert_refused(x, "numpy", "not-addressable")
    if has_gloo:
        assert float(jax.jit(lambda a: a.sum())(y)) == whole.sum()

    assert_refused(DTensor.from_local(torch.ones(2), line, [Partial()]), "jax", "partial")
    short = DTensor.from_local(torch.ones(2 - rank), line, [Shard(0)], shape=(3,), stride=(1,))
    assert_refused(short, "jax", "uneven")
    leaf = DTensor.from_local(torch.ones(16), line, [Shard(0)]).requires_grad_()
    assert sw.convert(leaf, "jax").shape == (32,)
    assert_refused(leaf * 2, "jax", "autograd")
    dist.barrier()
    dist.destroy_process_group()
"""


@pytest.mark.slow
@needs("torch", "jax")
def test_dtensor_and_jax_over_two_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    ranks = [
        subprocess.Popen(
            [*child_command(TWO_RANKS), str(rank), str(port), tmp_path / "store"],
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        errors = [each.communicate(timeout=150)[1] for each in ranks]
    finally:
        for each in ranks:
            each.kill()
    assert [each.returncode for each in ranks] == [0, 0], "\n".join(
        error[-2000:] for error in errors
    )
