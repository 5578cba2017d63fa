"""Saves one of everything that a checkpoint can hold. Run it whenever the format gains a version.

python tests/stored/write_checkpoints.py tests/stored/values-VERSION.safetensors

c3f7a75.safetensors holds TENSORS and METADATA as that release saved them.
"""

import sys

import numpy as np

import strideway as sw

TENSORS = {
    "layers[0].weight": np.arange(6, dtype="float32").reshape(2, 3).T,
    "packed": np.arange(101, dtype="uint8"),
    "count": np.array(7, "int32"),
    "empty": np.ones((0, 2), "float16"),
}
METADATA = {"née": "😀"}
VALUES = {
    "done": False,
    "step": -7,
    "seed": 3**100,
    "rates[0]": 0.1,
    "rates[1]": float("nan"),
    "rates[2]": -float("inf"),
    "pole": 1.5 - 2j,
    "run": 'int:"é"\n',
}

if __name__ == "__main__":
    import jax

    tree = TENSORS | VALUES | {"key": jax.random.key(7, impl="threefry2x32")}
    sw.save(tree, sys.argv[1], metadata=METADATA)
