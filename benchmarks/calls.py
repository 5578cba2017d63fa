"""One call on a small tensor that shares, trees of them, and the import."""

import contextvars
import itertools
import subprocess
import sys
import timeit
from functools import partial
from statistics import geometric_mean

import jax.numpy as jnp
import numpy as np
import torch
import tvm_ffi
import warp as wp
from gymnasium.wrappers.array_conversion import array_conversion, module_namespace
from race import race

import strideway as sw

FROM_DLPACK = {
    "numpy": np.from_dlpack,
    "torch": torch.from_dlpack,
    "jax": jnp.from_dlpack,
    "warp": wp.from_dlpack,
}
SPECIAL = {
    ("torch", "numpy"): ("t.numpy()", torch.Tensor.numpy),
    ("numpy", "torch"): ("torch.from_numpy", torch.from_numpy),
    ("jax", "numpy"): ("np.asarray", np.asarray),
    ("torch", "warp"): ("wp.from_torch", wp.from_torch),
    ("warp", "torch"): ("wp.to_torch", wp.to_torch),
}
ROUNDS = 25


def native(framework, shape=(4, 8)):
    """Owned by the framework, and aligned, so that every route can share it."""
    values = torch.arange(np.prod(shape), dtype=torch.float32).reshape(shape)
    if framework == "jax":
        return jnp.asarray(values.numpy()) + 0
    if framework == "warp":
        return wp.array(values.numpy(), dtype=float, device="cpu")
    return values.numpy() if framework == "numpy" else values


def row(group, name, peer, ours, theirs, rounds=ROUNDS, scale=1):
    seconds = race({"strideway": ours, "peer": theirs}, rounds)
    ratio = seconds["peer"] * scale / seconds["strideway"]
    return {"group": group, "case": name, "peer": peer, "seconds": seconds, "speedup": ratio}


def shared(group, name, peer, x, ours, theirs):
    for result in (ours(), theirs()):
        seen, wanted = sw.convert(result, "numpy"), sw.convert(x, "numpy")
        if not (np.array_equal(seen, wanted) and np.shares_memory(seen, wanted)):
            raise AssertionError(f"{name} did not share, beside {peer}")
    return row(group, name, peer, ours, theirs)


def pairs():
    for source, target in itertools.permutations(FROM_DLPACK, 2):
        x, name = native(source), f"{source} to {target}"
        # As from_dlpack does, it shares an immutable source with a target that could write to it.
        is_risky = source == "jax" and target != "numpy"
        ours = partial(sw.convert, x, target, **{"writable": False} if is_risky else {})
        yield shared("pairs", name, "from_dlpack", x, ours, partial(FROM_DLPACK[target], x))
        if (source, target) in SPECIAL:
            peer, route = SPECIAL[source, target]
            yield shared("special", name, peer, x, ours, partial(route, x))
    x = native("torch")
    yield shared(
        "view",
        "sw.view(torch)",
        "tvm_ffi.from_dlpack",
        x,
        partial(sw.view, x),
        partial(tvm_ffi.from_dlpack, x),
    )


def new_defaults():
    """What the safe defaults cost: a copy where a write could show, and a storage's first pin."""
    own = np.ones((4, 8), "float32")
    for name, x, target in ("numpy's own", own, "jax"), ("jax", native("jax"), "torch"):
        calls = partial(sw.convert, x, target), partial(FROM_DLPACK[target], x)
        yield row("copied", f"{name} to {target}, copied", "from_dlpack", *calls)
    for target in "numpy", "jax", "warp":
        seconds = {"strideway": 1.0, "peer": 1.0}
        for _ in range(ROUNDS):
            for who, call in {
                "strideway": partial(sw.convert, to=target),
                "peer": FROM_DLPACK[target],
            }.items():
                unused = [torch.ones(4, 8) for _ in range(200)]
                once = timeit.timeit(lambda: call(unused.pop()), number=200) / 200  # noqa: B023
                seconds[who] = min(seconds[who], once)
        case = {
            "case": f"a new torch tensor to {target}",
            "peer": "from_dlpack",
            "seconds": seconds,
        }
        yield {"group": "first", **case, "speedup": seconds["peer"] / seconds["strideway"]}


def tree_of(count):
    return {f"leaf{index}": native("numpy") for index in range(count)}


def scaling():
    small, large = native("torch"), native("torch", (4096, 4096))
    for target in ("numpy", "jax", "warp"):
        calls = (partial(sw.convert, x, target) for x in (large, small))
        yield row("size", f"64 MiB, torch to {target}", "128 B", *calls)
    eight, few, many = tree_of(8), tree_of(200), tree_of(20_000)
    for target, module in (("torch", torch), ("jax", jnp)):
        ours, theirs = (
            partial(sw.convert, eight, target),
            partial(array_conversion, eight, module_namespace(module)),
        )
        if not all(np.array_equal(ours()[key], theirs()[key]) for key in eight):
            raise AssertionError(f"the trees differ in {target}")
        yield row("tree", f"8 leaves to {target}", "ArrayConversion", ours, theirs)
        calls = (partial(sw.convert, tree, target) for tree in (many, few))
        yield row(
            "leaves", f"20,000 leaves to {target}", "200, per leaf", *calls, rounds=9, scale=100
        )


def boolean_scans():
    """Booleans into JAX, which are scanned, beside the same bytes as uint8 and beside a copy."""
    for count, size in ((1 << 10, "1 KiB"), (1 << 20, "1 MiB"), (1 << 26, "64 MiB")):
        x = sw.zeros(count, "bool")
        x[::2] = True
        ours = partial(sw.convert, x, "jax")
        for peer, theirs in {
            "uint8": partial(sw.convert, x.view("uint8"), "jax"),
            "copy=True": partial(ours, copy=True),
        }.items():
            yield row("scan", f"{size} of booleans to jax", peer, ours, theirs, rounds=9)


def allocation():
    """NumPy under sw.aligned(), beside plain NumPy. Each runs in its own context."""
    inside, outside = contextvars.copy_context(), contextvars.copy_context()
    inside.run(sw.aligned().__enter__)
    for count, size in ((16, "64 B"), (1 << 14, "64 KiB"), (1 << 24, "64 MiB")):
        x = np.ones(count, "float32")
        for name, call in {
            "empty": partial(np.empty, count, "float32"),
            "zeros": partial(np.zeros, count, "float32"),
            "x * 2 + x": lambda x=x: x * 2 + x,
        }.items():
            # Many calls at a time, since entering a context empties its look-up cache.
            times = 100 if count < 1 << 20 else 1
            batch = partial(timeit.Timer(call).timeit, times)
            calls = (partial(context.run, batch) for context in (inside, outside))
            yield row("aligned", f"{times} x {name}, {size}", "not aligned", *calls)


def import_seconds():
    code = "import time; t = time.perf_counter(); import strideway; print(time.perf_counter() - t)"
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(7))


def run():
    wp.init()
    return [*pairs(), *new_defaults(), *scaling(), *boolean_scans(), *allocation()]


def targets(rows):
    """Each is a name, a measured figure, and the least or the most that it should be."""

    def speedups(group):
        return [row["speedup"] for row in rows if row["group"] == group]

    yield "one call, against from_dlpack, mean", geometric_mean(speedups("pairs")), ">=", 6
    yield "one call, against from_dlpack, worst", min(speedups("pairs")), ">=", 1.8
    yield "NumPy's own array copied into JAX", speedups("copied")[0], ">=", 4
    for each in rows:
        if each["group"] == "special":
            least = 0.8 if each["peer"] == "torch.from_numpy" else 1
            yield f"one call, against {each['peer']}", each["speedup"], ">=", least
    yield "one call, cost at 64 MiB against 128 B, worst", 1 / min(speedups("size")), "<=", 1.2
    yield "8 leaves, against Gymnasium, worst", min(speedups("tree")), ">=", 5
    yield "cost per leaf, 20,000 against 200, worst", 1 / min(speedups("leaves")), "<=", 1.5
    yield "NumPy under sw.aligned(), cost, worst", 1 / min(speedups("aligned")), "<=", 1.1
    yield "import strideway, ms", import_seconds() * 1e3, "<=", 30
