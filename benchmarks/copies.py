"""A copy: the whole `convert` call into new memory, beside the peers and memcpy."""

import hashlib
from statistics import geometric_mean

import jax
import numpy as np
import torch
from layouts import CASES, peers
from race import race

import strideway as sw

KIB, MIB = 1 << 10, 1 << 20
SIZES = {"4 KiB": 4 * KIB, "256 KiB": 256 * KIB, "4 MiB": 4 * MIB, "64 MiB": 64 * MIB}
AT_640 = (
    "contiguous, misaligned",
    "transpose, 4 bytes",
    "NHWC to NCHW, 3 x uint8",
    "int64 to int32, checked",
)


def digest(result):
    if isinstance(result, torch.Tensor):
        result = result.view(torch.uint8).numpy()
    return hashlib.sha1(np.ascontiguousarray(result).reshape(-1).view("uint8")).digest()


def measure(name, size, nbytes, odd, with_peers=True):
    case = CASES[name](nbytes, odd)
    x, dtype, convert = case.source, case.dtype, sw.convert
    others = peers(case) if with_peers else {}
    contenders = {"strideway": lambda: convert(x, "numpy", copy=True, dtype=dtype), **others}
    expected = digest(peers(case)["numpy"]())
    for who, call in contenders.items():
        if who != "numpy" and digest(call()) != expected:
            raise AssertionError(f"{who} is wrong on {name}, {size}")

    moved = x.size * max(x.itemsize, np.dtype(dtype or x.dtype).itemsize)
    warm_from, warm_to = np.ones(moved, "uint8"), np.ones(moved, "uint8")
    contenders["memcpy"] = lambda: np.copyto(warm_to, warm_from)
    seconds = race(contenders, rounds=7, settle=0.01 if nbytes > 4 * KIB else 0)
    ours = seconds["strideway"]
    frameworks = [seconds[who] for who in others if who != "opencv"]
    return {
        "case": name,
        "size": size,
        "extents": "odd" if odd else "round",
        "reorders": case.reorders,
        "bytes": moved,
        "seconds": seconds,
        "vs_frameworks": min(frameworks) / ours if frameworks else None,
        "vs_opencv": seconds["opencv"] / ours if "opencv" in seconds else None,
        "memcpys": ours / seconds["memcpy"],
    }


def run(only="", sizes=tuple(SIZES)):
    jax.config.update("jax_enable_x64", True)  # or device_put would narrow
    names = [name for name in CASES if only in name]
    rows = [
        measure(name, size, SIZES[size], odd)
        for size in sizes
        for name in names
        for odd in (False, True)
    ]
    if "64 MiB" in sizes:
        rows += [
            measure(name, "640 MiB", 640 * MIB, True, False) for name in names if name in AT_640
        ]
    jax.config.update("jax_enable_x64", False)
    return rows


def cost_per_byte(row):
    return row["seconds"]["strideway"] / row["bytes"]


def targets(rows):
    """Each is a name, a measured ratio, and the least or the most that it should be."""
    large = [row for row in rows if row["size"] == "64 MiB"]
    reordering = [row["vs_frameworks"] for row in large if row["reorders"]]
    if reordering:
        yield (
            "64 MiB reordered, against the best framework, mean",
            geometric_mean(reordering),
            ">=",
            3,
        )
    for size in SIZES:
        for peer in ("frameworks", "opencv"):
            ratios = [
                row[f"vs_{peer}"] for row in rows if row["size"] == size and row[f"vs_{peer}"]
            ]
            if ratios:
                yield f"{size}, against {peer}, worst", min(ratios), ">=", 1
    if large:
        yield "64 MiB, in memcpys, worst", max(row["memcpys"] for row in large), "<=", 2.5
        yield "64 MiB, in memcpys, mean", geometric_mean(row["memcpys"] for row in large), "<=", 1.2
    at_64 = {row["case"]: cost_per_byte(row) for row in large if row["extents"] == "odd"}
    growth = [cost_per_byte(row) / at_64[row["case"]] for row in rows if row["size"] == "640 MiB"]
    if growth:
        yield "640 MiB, cost per byte against 64 MiB, worst", max(growth), "<=", 1.3
