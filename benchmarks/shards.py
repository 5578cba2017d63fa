"""A DTensor to JAX and back over two processes on the loopback, beside gathering it."""

import multiprocessing
import os
import socket
import sys
import tempfile
import time
from functools import partial

from race import print_table

ROWS = {"8 KiB": 1, "2 MiB": 256, "256 MiB": 32768}  # of 1024 float32, on each rank


def best_of(rounds, call):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def work(rank, address, store):
    import jax
    import torch
    import torch.distributed as dist
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor import DTensor, Shard

    import strideway as sw

    # No collective of JAX's is needed, and they would listen beyond the loopback.
    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.distributed.initialize(
        address, 2, rank, [0], "deactivate", coordinator_bind_address=address
    )
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    mesh, rows = DeviceMesh("cpu", [0, 1]), []
    for size, count in ROWS.items():
        local = torch.full((count, 1024), float(rank))
        x = DTensor.from_local(local, mesh, [Shard(0)])
        y = sw.convert(x, "jax")
        there, back = y.addressable_data(0), sw.convert(y, "torch", writable=False).to_local()
        if not there.unsafe_buffer_pointer() == back.data_ptr() == local.data_ptr():
            raise AssertionError(f"rank {rank} did not share its shard of {size}")
        seconds = (
            best_of(200, partial(sw.convert, x, "jax")),
            best_of(200, partial(sw.convert, y, "torch", writable=False)),
            best_of(5, x.full_tensor),
        )
        rows.append([size, *(f"{each * 1e6:,.0f}" for each in seconds)])
    if rank == 0:
        print_table(["size", "to JAX, µs", "to DTensor, µs", "full_tensor(), µs"], rows)
    dist.barrier()
    dist.destroy_process_group()


def main():
    os.environ.update(
        JAX_PLATFORMS="cpu", GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo"
    )
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as folder:
        spawn = multiprocessing.get_context("spawn")
        ranks = [
            spawn.Process(target=work, args=(rank, address, f"{folder}/store")) for rank in (0, 1)
        ]
        for each in ranks:
            each.start()
        for each in ranks:
            each.join()
    sys.exit(any(each.exitcode for each in ranks))


if __name__ == "__main__":
    main()
