"""Keep a live PyTorch model in step with parameters that are trained in JAX.

JAX holds each matrix as (in, out) and PyTorch as (out, in), so each sync transposes them.
"""

from timeit import repeat

import jax
import numpy as np
import torch

import strideway as sw


def with_strideway(model, params):
    sw.copy_into(model.state_dict(), jax.tree.map(np.transpose, sw.convert(params, "numpy")))


def by_hand(model, params):
    live = model.state_dict()
    trained = {
        jax.tree_util.keystr(path, simple=True, separator="."): torch.from_dlpack(array).t()
        for path, array in jax.tree_util.tree_leaves_with_path(params)
    }
    # Or a bad checkpoint would leave the model half written.
    if {name: x.shape for name, x in live.items()} != {
        name: x.shape for name, x in trained.items()
    }:
        raise ValueError("the parameters do not fit the model")
    for name, tensor in live.items():
        tensor.copy_(trained[name])


def predict(params, x):
    for layer in params:
        x = x @ layer["weight"] + layer["bias"]
    return x


def main():
    rng = np.random.default_rng(0)
    sizes = [(768, 3072), (3072, 768)] * 3
    layers = [
        {"weight": rng.random(size, "f") / size[0], "bias": np.ones(size[1], "f")} for size in sizes
    ]
    params, x = jax.device_put(layers), rng.random((4, 768), "f")

    for sync in (with_strideway, by_hand):
        model = torch.nn.Sequential(*(torch.nn.Linear(*size) for size in sizes))
        seconds = min(repeat(lambda: sync(model, params), number=1, repeat=7))  # noqa: B023
        np.testing.assert_allclose(
            model(torch.from_numpy(x)).detach(), predict(params, x), rtol=1e-4
        )
        print(f"{sync.__name__}: {seconds * 1e3:.1f} ms, and the two models agree")


if __name__ == "__main__":
    main()
