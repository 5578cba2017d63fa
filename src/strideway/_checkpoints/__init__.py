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
    Numbers and strings that `save` stored come back under their paths, as Python objects.

    The options are those of `convert`, except that the results own their memory by default. With
    `copy=False` or `to="strideway"` they use the file's pages instead. A write to one never reaches
    the file, but no other program may truncate or overwrite the file while they are in use.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sw.save({"bias": np.arange(3, dtype="float32")}, f"{folder}/model.safetensors")
    ...     sw.load(folder, "torch")
    {'bias': tensor([0., 1., 2.])}
    """
    from .reader import read_checkpoint

    return read_checkpoint(path, to, dtype=dtype, device=device, copy=copy, contiguous=contiguous)


def load_metadata(path: str | os.PathLike[str]) -> dict[str, str]:
    """Returns the strings in a checkpoint's header, and reads no tensor.

    `path` is whatever `load` takes. Where shards disagree about a key, the first one counts.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sw.save({"up": np.ones(2)}, f"{folder}/lora.safetensors", metadata={"alpha": "32"})
    ...     sw.load_metadata(folder)
    {'alpha': '32'}
    """
    from .reader import read_metadata

    return read_metadata(path)


def save(
    tree: Any,
    path: str | os.PathLike[str],
    *,
    metadata: Mapping[str, str] | None = None,
    shard_size: int | None = None,
) -> None:
    """Writes a tree as a safetensors file, or with `shard_size`, in bytes, as a folder of shards.

    The leaves may be tensors of any framework, layout and device, numbers, booleans, strings and
    JAX's random keys. Each is named by its path. A leaf that cannot be saved raises before anything
    is written. Without `metadata`, tensors that are all still mapped from one checkpoint keep its
    metadata.

    When it returns, the checkpoint is on the disk. A failure or a crash leaves the old checkpoint
    or the new one, whole, and results that were loaded from the old one stay right.

    >>> import tempfile
    >>> tree = {"layers": [{"weight": torch.ones(1, 2).T}], "step": 7}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sw.save(tree, f"{folder}/model.safetensors")
    ...     loaded = sw.load(folder)
    >>> loaded["layers[0].weight"].shape, loaded["step"]
    ((2, 1), 7)
    """
    from .writer import write_checkpoint

    write_checkpoint(tree, path, metadata, shard_size)
