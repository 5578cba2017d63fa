"""Permutations of rank 2 to 6, timed in one-thread copies of as many bytes between warm buffers."""

import argparse
import time
from math import prod
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from race import print_table

import strideway as sw

ROUNDS = 3


def read_cases(odd):
    for line in Path(__file__).with_suffix(".txt").read_text().splitlines():
        if not line.startswith("#"):
            extents, axes = line.split()
            shape = [int(extent) for extent in extents.split("x")]
            yield [(n - 1) | 1 if odd else n for n in shape], tuple(map(int, axes.split(",")))


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure(source, room):
    """The best of each, in memcpys. A result that is made is also dropped within its time."""
    destination = room[: source.size].reshape(source.shape)
    unpermuted = source.ravel(order="K")
    times = {"memcpy": [], "existing": [], "reused": [], "new": []}

    def convert():
        return sw.convert(source, "numpy", copy=True)

    for _ in range(ROUNDS):
        times["memcpy"].append(seconds(lambda: np.copyto(destination.ravel(), unpermuted)))
        times["existing"].append(seconds(lambda: sw.copy_into(destination, source)))
        sw.config.cache_bytes = 0
        sw.config.cache_bytes = None
        times["new"].append(seconds(convert))
        times["reused"].append(seconds(convert))
    sample = np.unravel_index(np.arange(0, source.size, 997), source.shape)
    for result in destination, convert():
        np.testing.assert_array_equal(result[sample], source[sample])
    memcpy = min(times.pop("memcpy"))
    return {memory: min(taken) / memcpy for memory, taken in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", type=np.dtype, default="float32")
    parser.add_argument("--odd", action="store_true", help="take 1 from each even extent")
    parser.add_argument("--every", type=int, default=1, help="run only every nth shape")
    arguments = parser.parse_args()
    cases = list(read_cases(arguments.odd))[:: arguments.every]
    largest = max(prod(shape) for shape, _ in cases)
    values = np.resize(np.arange(65521).astype(arguments.dtype), largest)
    room = np.ones_like(values)

    rows = {
        f"{'x'.join(map(str, shape))} {axes}": measure(
            values[: prod(shape)].reshape(shape).transpose(axes), room
        )
        for shape, axes in cases
    }
    memories = ("existing", "reused", "new")
    rows |= {
        name: {memory: summary(row[memory] for row in rows.values()) for memory in memories}
        for name, summary in (("geometric mean", geometric_mean), ("worst", max))
    }
    print_table(
        ["shape and axes", *(f"{memory} memory" for memory in memories)],
        [[name, *(f"{row[memory]:.2f}" for memory in memories)] for name, row in rows.items()],
    )


if __name__ == "__main__":
    main()
