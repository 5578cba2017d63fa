"""Trees, against what people write by hand; `explain` against `convert`; and the import."""

import subprocess
import sys
from functools import partial

import jax
import numpy as np
import optax
import optree
import torch
from flax import nnx
from race import print_table, race

import strideway as sw
from strideway import _core


def nested(make):
    layer = lambda: {"attention": [make(), make(), make()], "norm": (make(), make())}  # noqa: E731
    return {"embedding": make(), "layers": [layer() for _ in range(12)], "step": make()}


def models(width=64, depth=8):
    layers = [nnx.Linear(width, width, rngs=nnx.Rngs(seed)) for seed in range(depth)]
    state = nnx.state(nnx.Sequential(*layers))
    trees = {"an nnx.State": state, "an optax state": optax.adam(0.1).init(nnx.to_pure_dict(state))}
    trees["an optax state over an nnx.State"] = optax.adam(0.1).init(state)
    cases = {
        f"{name} into {to}": (
            partial(sw.convert, tree, to, writable=False),
            "jax.tree.map",
            partial(jax.tree.map, own, tree),
        )
        for name, tree in trees.items()
        for to, own in (("torch", torch.from_dlpack), ("numpy", np.asarray))
    }
    live = {
        f"layers.{index}.{name}": torch.nn.Parameter(torch.zeros(shape))
        for index in range(depth)
        for name, shape in (("kernel", (width, width)), ("bias", (width,)))
    }

    @torch.no_grad()
    def by_hand():
        for index, layer in state["layers"].items():
            for name, variable in layer.items():
                live[f"layers.{index}.{name}"].copy_(torch.from_dlpack(variable[...]))

    pairs = list(zip(jax.tree.leaves(live), range(len(live)), strict=True))

    @torch.no_grad()
    def by_position():
        leaves = jax.tree.leaves(state)
        for parameter, index in pairs:
            parameter.copy_(torch.from_dlpack(leaves[index]))

    fill = partial(sw.copy_into, live, state)
    return cases | {
        "an nnx.State into live parameters": (fill, "copy_, by name", by_hand),
        "the same": (fill, "copy_, by position", by_position),
    }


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
    cases["flatten and unflatten, 62 leaves"] = (
        lambda: (flat := _core.flatten(deep_arrays))[1].unflatten(flat[0]),
        "optree",
        lambda: (flat := optree.tree_flatten(deep_arrays))[1].unflatten(flat[0]),
    )
    for case, (ours, name, peer) in (cases | models()).items():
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
