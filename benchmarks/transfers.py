"""The host's half of a transfer, on the tests' simulated driver. No figure here is a GPU's.

Filling and emptying the ring are timed for real, behind a link that takes no time and drops its
bytes. The overlap is timed behind a simulated link. Pass "ring", "overlap", "launches" or "memory"
to run one part. The last needs Linux, and 7 GB of disk.
"""

import contextlib
import ctypes as c
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
from huggingface_hub import hf_hub_download
from race import print_table, race

import strideway as sw

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path += [str(TESTS), str(TESTS / "copy/cuda")]
import simulated  # noqa: E402

MODEL = "google/vit-base-patch16-224"
MIB = 1 << 20
RING, CHUNK = 64 * MIB, 2 * MIB
THREADS = os.cpu_count()


@contextlib.contextmanager
def dropping(driver):
    driver.variable("link_drops_bytes").value = 1
    yield
    driver.finish_device(0)
    driver.variable("link_drops_bytes").value = 0


def plainly(pool, size, move):
    """Each thread moves its share in chunks, through a buffer as large as the ring."""
    ring = sw.zeros(RING, "uint8")
    ring[:] = 1
    starts = np.array_split(np.arange(0, size - CHUNK + 1, CHUNK), THREADS)

    def work(share):
        for start in share.tolist():
            move(ring[start % RING :][:CHUNK], start)

    return lambda: list(pool.map(work, starts))


def routes(driver, gpu, path, pool, file):
    """For each: Strideway's, and the plain way to move as many bytes."""
    mapped, weights = sw.load(path, "strideway"), sw.load(path)
    there = {name: gpu.empty(x.shape, x.dtype) for name, x in weights.items()}
    size = sum(x.nbytes for x in weights.values())
    flat = sw.zeros(size, "uint8")
    flat[:] = 1

    def copy(destination, source):
        return lambda: (sw.copy_into(destination, source), driver.finish_device(0))

    def read(slot, start):
        os.preadv(file.fileno(), [slot], start)

    def fill(slot, start):
        np.copyto(slot, flat[start : start + CHUNK])

    def drain(slot, start):
        np.copyto(flat[start : start + CHUNK], slot)

    return size, {
        "file to ring, against pread": (copy(there, mapped), plainly(pool, size, read)),
        "memory to ring, against memcpy": (copy(there, weights), plainly(pool, size, fill)),
        "ring to memory, against memcpy": (copy(weights, there), plainly(pool, size, drain)),
    }


def ring(driver, gpu, path):
    rows = []
    with dropping(driver), ThreadPoolExecutor(THREADS) as pool, open(path, "rb") as file:
        size, found = routes(driver, gpu, path, pool, file)
        for name, (ours, plain) in found.items():
            times = race({"strideway": ours, "plain": plain}, rounds=9, settle=0.01)
            speeds = [size / each / 1e9 for each in times.values()]
            rows.append([name, *(f"{each:.1f}" for each in speeds), f"{speeds[0] / speeds[1]:.2f}"])
    print(f"ViT-B/16, measured, on {THREADS} threads")
    print_table(["route", "Strideway, GB/s", "plain, GB/s", "ratio"], rows)


def overlap(driver, gpu, path):
    """The link is made as slow as the host, where working in turns would double the time."""
    rows = []
    with dropping(driver), ThreadPoolExecutor(THREADS) as pool, open(path, "rb") as file:
        size, found = routes(driver, gpu, path, pool, file)
        for name, (ours, _) in found.items():
            alone = race({"": ours}, rounds=5)[""]
            driver.run_by_itself(size / alone)
            both = race({"": ours}, rounds=5)[""]
            driver.run_by_itself(0)
            times = (f"{each * 1e3:.0f}" for each in (alone, alone, both))
            rows.append([name.partition(",")[0], f"{size / alone / 1e9:.1f}", *times])
    print("ViT-B/16, behind a SIMULATED link")
    print_table(["route", "link, GB/s", "host alone, ms", "link alone, ms", "together, ms"], rows)


def launches(driver, gpu, path):
    """Every matrix is transposed and cast to bfloat16, and then back again."""
    weights = sw.load(path)
    turn = lambda x: x.T if x.ndim == 2 else x  # noqa: E731
    expected = sw.convert({name: turn(x) for name, x in weights.items()}, "numpy", dtype="bfloat16")
    there = {name: gpu.empty(x.shape, ml_dtypes.bfloat16) for name, x in expected.items()}
    rows = []
    for start, target, device in ("host", "numpy", "cpu"), ("GPU", "alpha", "cuda"):
        first = sw.convert(weights, target, device=device, copy=True)
        turned = {name: turn(x) if start == "host" else x.viewed(turn) for name, x in first.items()}
        row = [start]
        for destination, source in (there, turned), (turned, there):
            with driver.counting("cuLaunchKernel") as counts:
                sw.copy_into(destination, source)
            row.append(str(counts[0]))
            for name, x in sw.convert(destination, "numpy", device="cpu").items():
                if x.tobytes() != expected[name].astype(x.dtype).tobytes():
                    raise AssertionError(f"{name} differs from the host's result")
        rows.append(row)
    print("Launches for ViT-B/16 on the simulated GPU, transposed and cast, with the host's bits")
    print_table(["float32 weights on the", "there", "back"], rows)


def resident(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peak_without(low, high):
    """Less what is resident between two addresses."""
    mappings = re.findall(
        r"^(\w+)-.*?^Rss: +(\d+)", Path("/proc/self/smaps").read_text(), re.M | re.S
    )
    return resident("VmHWM") - sum(int(n) for at, n in mappings if low <= int(at, 16) < high) / 1024


def round_trip(driver, gpu, path):
    """In a new process. Prints the growth of its peak, and the engine's memory on the GPU."""
    low, high = (driver.contents(driver.arena(number)) for number in (0, 1))
    with dropping(driver):
        Path("/proc/self/clear_refs").write_text("5")
        before = peak_without(low, high)
        loaded = sw.load(path, "alpha", device="cuda")
        peaks = [peak_without(low, high) - before]
        sw.save(loaded, f"{path}.again")
        peaks.append(peak_without(low, high) - before)
    on_gpu = driver.variable("allocated_bytes", c.c_size_t).value / MIB
    print(*(f"{each:.1f}" for each in (*peaks, on_gpu)))


def memory(driver, gpu, path):
    weights, rows = sw.load(path, "strideway"), []
    for copies in 1, 10:
        with tempfile.TemporaryDirectory() as folder:
            sw.save([weights] * copies, larger := Path(folder, "model.safetensors"))
            peaks = subprocess.check_output(
                [sys.executable, __file__, "round_trip", larger], text=True
            )
            rows.append([f"{larger.stat().st_size / MIB:,.0f}", *peaks.split()])
    print("Extra memory, in MiB, to load onto the simulated GPU and then save from it")
    print_table(["checkpoint", "host, loading", "host, saving too", "GPU"], rows)


def main():
    with simulated.simulation() as driver:
        gpu = simulated.library("alpha")
        if sys.argv[1:2] == ["round_trip"]:
            return round_trip(driver, gpu, sys.argv[2])
        path = hf_hub_download(MODEL, "model.safetensors")
        for part in ring, overlap, launches, memory:
            if part.__name__ in (sys.argv[1:] or [part.__name__]):
                part(driver, gpu, path)
    return None


if __name__ == "__main__":
    main()
