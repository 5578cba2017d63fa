"""Maps a checkpoint's files, and converts the tensors in them."""

from __future__ import annotations

import os
import stat
from pathlib import Path
from typing import Any

from .. import _core
from .._convert.options import find_target
from .._errors import refusal
from .errors import damaged, listed, prefixed, quoted
from .header import read_header
from .index import checkpoint_in, read_index

Tensors = dict[str, _core.Tensor]


def read_checkpoint(
    path: str | os.PathLike[str],
    to: Any,
    *,
    dtype: Any,
    device: Any,
    copy: bool | None,
    contiguous: bool,
) -> dict[str, Any]:
    stays_raw = find_target(to).adapter.name == "strideway" and dtype is None and device is None
    tensors = _map_checkpoint(Path(path))
    if stays_raw and not copy:
        return tensors  # `convert` would copy those that lie off a multiple of their item size
    converted: dict[str, Any] = _core.convert(
        tensors, to, dtype=dtype, device=device, copy=copy, contiguous=contiguous
    )
    return converted


def _map_checkpoint(path: Path) -> Tensors:
    if path.is_dir():
        with prefixed(f"in '{path}'"):
            path = checkpoint_in(path)
    with prefixed(f"in '{path}'"):
        return _map_shards(path) if path.suffix == ".json" else _map_file(path)


def _check_is_regular(path: Path) -> None:
    """Opening a pipe could wait for ever."""
    if not stat.S_ISREG(path.stat().st_mode):
        message = "it is not a regular file, so it cannot be mapped"
        raise refusal("not-a-file", message, "write the checkpoint to a file first")


def _map_file(path: Path) -> Tensors:
    _check_is_regular(path)
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        start, entries = read_header(file, size)
        mapping = _core.FileMapping(file.fileno(), size, bytes(path.absolute()), None)
    return {
        name: _core.describe(mapping.start + start + begin, shape, None, dtype.number, base=mapping)
        for name, dtype, shape, begin, _ in entries
    }


def _map_shards(index: Path) -> Tensors:
    """In the index's order. A tensor that the index leaves out is loaded too, and comes last."""
    _check_is_regular(index)
    shard_of = read_index(index)
    tensors: Tensors = {}
    found_in: dict[str, str] = {}
    for shard in dict.fromkeys(shard_of.values()):
        with prefixed(f"in the shard {quoted(shard)}"):
            mapped = _map_file(index.parent / shard)
        for name in mapped:
            if (first := found_in.setdefault(name, shard)) != shard:
                message = f"the name {quoted(name)} is given twice, in {quoted(first)} and in "
                raise damaged("duplicate-name", message + quoted(shard))
        tensors |= mapped
    if missing := [name for name, shard in shard_of.items() if found_in.get(name) != shard]:
        shards = list(dict.fromkeys(shard_of[name] for name in missing))
        message = f"the index names tensors that are missing from {listed(shards)}: "
        raise damaged("missing-tensor", message + listed(missing))
    return {name: tensors[name] for name in shard_of} | tensors
