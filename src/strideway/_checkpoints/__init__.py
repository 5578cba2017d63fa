"""safetensors checkpoints. This module is only the front: the rest loads at first use."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any


def load(
    path: str | os.PathLike[str],
    to: Any = "numpy",
    *,
    dtype: Any = None,
    device: Any = None,
    copy: bool | None = None,
    contiguous: bool = False,
) -> dict[str, Any]:
    """Reads a safetensors checkpoint into a flat dict of the framework `to`'s tensors.

    `path` is a `.safetensors` file, a sharded model's `.index.json`, or a folder that holds one.
    The file is mapped privately, so a write to a result never reaches it. Tensors that are aligned
    for `to` use the file's pages, and the rest are copied once. `to="strideway"` copies nothing.

    The options are those of `convert`. Pass `copy=True` if another program may truncate or
    overwrite the file while the results are in use.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sw.save({"bias": np.arange(3, dtype="float32")}, f"{folder}/model.safetensors")
    ...     sw.load(folder, "torch")
    {'bias': tensor([0., 1., 2.])}
    """
    from .reader import read_checkpoint

    return read_checkpoint(path, to, dtype=dtype, device=device, copy=copy, contiguous=contiguous)


def save(
    tree: Any, path: str | os.PathLike[str], *, metadata: Mapping[str, str] | None = None
) -> None:
    """Writes a tree of tensors as a safetensors file, aligned so that loading seldom copies.

    NumPy, PyTorch and Warp can share every tensor of the file. JAX and TensorFlow can share each
    one whose size is a multiple of 64 bytes, and may get a copy of the others.

    The leaves may be of any framework, layout and device, and each is named by its path. A leaf
    that cannot be saved raises before anything is written. The file is replaced atomically, so a
    failure leaves the old one whole, and results that were loaded from the old one stay right.

    >>> import tempfile
    >>> tree = {"layers": [{"weight": torch.ones(2, 3).T}], "step": np.int32(7)}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sw.save(tree, f"{folder}/model.safetensors", metadata={"format": "pt"})
    ...     {name: x.shape for name, x in sw.load(folder).items()}
    {'layers[0].weight': (3, 2), 'step': ()}
    """
    from .writer import write_checkpoint

    write_checkpoint(tree, path, metadata)
