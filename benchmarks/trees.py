"""Trees, against what people write by hand; `explain` against `convert`; and the import."""

import subprocess
import sys

import numpy as np
import optree
import torch
from race import print_table, race

import strideway as sw


def nested(make):
    layer = lambda: {"attention": [make(), make(), make()], "norm": (make(), make())}  # noqa: E731
    return {"embedding": make(), "layers": [layer() for _ in range(12)], "step": make()}


def against_peers():
    def array():
        return np.ones((4, 8), "float32")

    def tensor():
        return torch.ones(4, 8)

    arrays, tensors = ({f"leaf{i}": make() for i in range(11)} for make in (array, tensor))
    deep_arrays, deep_tensors = nested(array), nested(tensor)
    cases = {
        "11 leaves into PyTorch": (
            lambda: sw.convert(arrays, "torch"),
            "a comprehension",
            lambda: {key: torch.from_numpy(x) for key, x in arrays.items()},
        ),
        "11 leaves into NumPy": (
            lambda: sw.convert(tensors, "numpy"),
            "a comprehension",
            lambda: {key: x.numpy() for key, x in tensors.items()},
        ),
        "62 nested leaves into PyTorch": (
            lambda: sw.convert(deep_arrays, "torch"),
            "optree.tree_map",
            lambda: optree.tree_map(torch.from_numpy, deep_arrays),
        ),
        "62 nested leaves into NumPy": (
            lambda: sw.convert(deep_tensors, "numpy"),
            "optree.tree_map",
            lambda: optree.tree_map(torch.Tensor.numpy, deep_tensors),
        ),
    }
    for case, (ours, name, peer) in cases.items():
        best = race({"strideway": ours, "peer": peer}, rounds=30)
        yield [
            case,
            f"{best['strideway'] * 1e6:.1f}",
            name,
            f"{best['peer'] / best['strideway']:.2f}",
        ]


def explain_against_convert():
    for count in 10, 1000, 10**6:
        tree = {f"layer{i}": [np.ones(4, "float32") for _ in range(5)] for i in range(count // 5)}
        row = [f"{count:,}"]
        for to in "torch", "strideway", "numpy":
            best = race(
                {
                    "strideway": lambda tree=tree, to=to: sw.convert(tree, to),
                    "explain": lambda tree=tree, to=to: sw.explain(tree, to),
                },
                rounds=1 if count > 1000 else 10,
            )
            row.append(f"{best['explain'] / best['strideway']:.2f}")
        yield row


def import_seconds():
    code = "import time; t = time.perf_counter(); import strideway; print(time.perf_counter() - t)"
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(10))


if __name__ == "__main__":
    print_table(["case", "µs", "peer", "speed-up"], list(against_peers()))
    header = ["leaves", "explain / convert, into PyTorch", "into Strideway", "already there"]
    print_table(header, list(explain_against_convert()))
    print(f"import strideway: {import_seconds() * 1e3:.1f} ms")
