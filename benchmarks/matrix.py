"""One call, for every pair of installed frameworks, dtype, rank and way to name the target.

Each is timed beside the target's own `from_dlpack`. Then come some other everyday calls.
"""

import argparse
import json
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from frameworks import INSTALLED, PAIRS, framework, peer_for, sources, spellings, values_of
from race import print_table, race

import strideway as sw

ROUNDS, TURN_SECONDS = 7, 0.0003


def holds(values, result):
    seen = sw.convert(result, "numpy")
    return seen.dtype == values.dtype and np.array_equal(seen, values)


def rows_of(source, target):
    """Where the peer cannot do a row it has no speed-up, and serves only to compare dtypes."""
    ways = spellings(target)
    for values, x in sources(source):
        peer = peer_for(target, x, partial(holds, values))
        if sw.explain(x, target).action == "refuse" and not peer:
            continue
        calls = {way: partial(sw.convert, x, to) for way, to in ways.items()}
        if not all(holds(values, call()) for call in calls.values()):
            raise AssertionError(f"{source} to {target} is wrong for {values.dtype}")
        seconds = race(calls | ({"peer": peer} if peer else {}), ROUNDS, turn=TURN_SECONDS)
        for way in ways:
            yield {
                "source": source,
                "target": target,
                "dtype": values.dtype.name,
                "rank": values.ndim,
                "way": way,
                "seconds": seconds[way],
                "speedup": seconds["peer"] / seconds[way] if peer else None,
            }


class Producer:
    """A third party's tensor, which knows only DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return 1, 0


def everyday_calls():
    """A name, a source, the target, and the peer. It needs every framework."""
    torch, jax, pa, mx = (framework(name).module for name in ("torch", "jax", "pyarrow", "mlx"))

    def own(name, dtype="float32", shape=(4, 8)):
        return framework(name).tensor(values_of(dtype, shape))

    yield "JAX bfloat16 into torch", own("jax", "bfloat16"), "torch", torch.from_dlpack
    yield "JAX float8 into torch", own("jax", "float8_e4m3fn"), "torch", torch.from_dlpack
    yield "JAX bfloat16 into NumPy", own("jax", "bfloat16"), "numpy", np.asarray
    yield "NumPy into a torch example", own("numpy"), own("torch"), torch.from_dlpack
    yield "NumPy into a JAX example", own("numpy"), own("jax"), jax.numpy.from_dlpack
    yield "TensorFlow into NumPy", own("tensorflow"), "numpy", np.from_dlpack
    for name in ("tensorflow", "paddle", "mlx", "tvm_ffi"):
        yield f"{name} into torch", own(name), "torch", torch.from_dlpack
    yield "torch into MLX", own("torch"), "mlx", mx.from_dlpack
    column = own("pyarrow", shape=(32,))
    yield "Arrow into NumPy", column, "numpy", np.from_dlpack
    yield "NumPy into Arrow", own("numpy", shape=(32,)), "pyarrow", pa.array
    yield "A NumPy scalar into torch", np.float32(2), "torch", torch.as_tensor
    yield "torch into torch", own("torch"), "torch", torch.as_tensor
    yield "JAX into JAX", own("jax"), "jax", jax.numpy.asarray
    yield "A table's column into NumPy", pa.chunked_array([column]), "numpy", np.asarray
    yield "A NumPy subclass into torch", own("numpy").view(np.memmap), "torch", torch.from_dlpack
    yield "A third party's into NumPy", Producer(own("numpy")), "numpy", np.from_dlpack
    yield "A third party's into torch", Producer(own("numpy")), "torch", torch.from_dlpack


def everyday_rows():
    for name, x, to, peer in everyday_calls():
        ours = partial(sw.convert, x, to)
        if not holds(sw.convert(peer(x), "numpy"), ours()):
            raise AssertionError(f"{name} differs from its peer")
        seconds = race({"strideway": ours, "peer": partial(peer, x)}, 15)
        yield {"case": name, **seconds, "speedup": seconds["peer"] / seconds["strideway"]}


def grouped(rows, *keys):
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return groups


def mean(rows, figure="speedup"):
    return geometric_mean(row[figure] for row in rows)


def bfloat16_costs(rows):
    by_dtype = grouped(rows, "source", "target", "dtype")
    return {
        pair: mean(by_dtype[(*pair, "bfloat16")], "seconds")
        / mean(by_dtype[(*pair, "float32")], "seconds")
        for pair in PAIRS
        if (*pair, "bfloat16") in by_dtype
    }


def report(rows, everyday):
    raced = [row for row in rows if row["speedup"]]
    by_pair = grouped(raced, "source", "target")

    def cell(*pair):
        return f"{mean(by_pair[pair]):.1f}" if pair in by_pair else ""

    cells = [[source, *(cell(source, target) for target in INSTALLED)] for source in INSTALLED]
    print_table(["from \\ to", *INSTALLED], cells)
    for key in ("dtype", "rank", "way"):
        means = [[str(name), f"{mean(each):.2f}"] for (name,), each in grouped(raced, key).items()]
        print_table([key, "speed-up"], means)

    losses = [row for row in raced if row["speedup"] < 1]
    print_table(
        ["pair that loses", "rows", "worst", "µs"],
        [
            [
                " to ".join(pair),
                f"{len(lost)} of {len(by_pair[pair])}",
                f"{min(row['speedup'] for row in lost):.2f}",
                f"{mean(lost, 'seconds') * 1e6:.2f}",
            ]
            for pair, lost in grouped(losses, "source", "target").items()
        ],
    )
    summary = [
        [f"mean of {len(raced)} rows", f"{mean(raced):.2f}", ">= 3"],
        ["share of rows that lose", f"{len(losses) / len(raced):.3f}", "<= 0.1"],
        ["worst row", f"{min(row['speedup'] for row in raced):.2f}", ">= 0.4"],
    ]
    if costs := bfloat16_costs(rows):
        worst = max(costs, key=costs.get)
        summary += [
            [f"bfloat16 against float32, {' to '.join(worst)}", f"{costs[worst]:.2f}", "<= 1.5"]
        ]
    if everyday:
        print_table(
            ["everyday call", "µs", "its peer's", "speed-up"],
            [
                [
                    row["case"],
                    *(f"{row[key] * 1e6:.2f}" for key in ("strideway", "peer")),
                    f"{row['speedup']:.2f}",
                ]
                for row in everyday
            ],
        )
        summary += [["mean of the everyday calls", f"{mean(everyday):.2f}", ">= 2"]]
    print_table(["target", "measured", "goal"], summary)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", help="the pairs that have this framework")
    parser.add_argument("--json", type=Path, default=Path("build/matrix.json"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers have much to say about old capsules
    if "jax" in INSTALLED:
        framework("jax").module.config.update("jax_enable_x64", True)  # or it has no int64
    pairs = [pair for pair in PAIRS if arguments.only in (None, *pair)]
    rows = [row for pair in pairs for row in rows_of(*pair)]
    has_all = {"torch", "jax", "tensorflow", "paddle", "mlx", "pyarrow", "tvm_ffi"} <= {*INSTALLED}
    everyday = list(everyday_rows()) if has_all else []
    report(rows, everyday)
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    arguments.json.write_text(json.dumps({"matrix": rows, "everyday": everyday}))


if __name__ == "__main__":
    main()
