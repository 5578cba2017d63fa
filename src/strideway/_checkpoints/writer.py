"""`save`: checks everything, and only then writes a file or a folder of shards."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any

from .._errors import refusal
from .._process.signals import reraise_interrupt
from .contents import Contents
from .errors import quoted
from .files import replacing
from .header import is_metadata
from .index import is_index
from .leaves import Leaf, leaves_of
from .origins import metadata_of
from .shards import write_folder
from .values import VALUES_KEY, Value

_USUAL_METADATA = {"format": "pt"}  # what transformers' own files say, and its readers look for


def write_checkpoint(
    tree: Any, path: str | os.PathLike[str], metadata: Mapping[str, str] | None, shard_size: Any
) -> None:
    if isinstance(tree, str | os.PathLike) and not isinstance(path, str | os.PathLike):
        raise refusal("option", "the path was given before the tree", "sw.save(tree, path)")
    spelled = os.fsdecode(path)
    destination = Path(spelled).absolute()
    with _naming(spelled):
        _check_file(spelled) if shard_size is None else _check_folder(spelled, shard_size)
    fields = _checked(metadata)
    tensors, values = leaves_of(tree)
    if fields is None:
        fields = metadata_of(leaf.source for leaf in tensors.values() if leaf.item.nbytes)
    fields = fields or _USUAL_METADATA
    with _naming(spelled):
        if shard_size is not None:
            shards = [Contents(*shard, fields) for shard in _split(tensors, values, shard_size)]
            write_folder(destination, shards)
        else:
            contents = Contents(tensors, values, fields)
            with replacing(destination, contents.size, like=destination) as file:
                contents.write_to(file)


@contextmanager
def _naming(path: str) -> Iterator[None]:
    """The system's errors name a hidden draft, or no file at all."""
    try:
        yield
    except OSError as error:
        reraise_interrupt(error)
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, path).with_traceback(
            error.__traceback__
        ) from None


def _check_file(spelled: str) -> None:
    path = Path(spelled)
    if path.is_dir() or os.path.basename(spelled) in ("", ".", ".."):
        fix = "name a file, such as model.safetensors, or pass shard_size= to write a folder"
        raise refusal("not-a-file", f"{spelled!r} names a folder", fix)
    # Replacing such a link as /dev/stdout would write nothing to where it leads.
    is_stream = path.is_symlink() and re.search(r"(^|/)fd/\d+$", os.readlink(path))
    if is_stream or (path.exists() and not path.is_file()):
        message = f"{spelled!r} is not a regular file"
        raise refusal("not-a-file", message, "name a file, such as model.safetensors")
    if is_index(path):
        message = f"{spelled!r} ends in .json, so it would be read as a sharded model's index"
        raise refusal("bad-path", message, "end the name in .safetensors")


def _check_folder(spelled: str, shard_size: Any) -> None:
    if isinstance(shard_size, bool) or not (
        isinstance(shard_size, Real) and float(shard_size) >= 1
    ):
        message = f"shard_size must be a positive number of bytes, and not {quoted(shard_size)}"
        raise refusal("option", message, "shard_size=5 * 10**9")
    path = Path(spelled)
    is_named_as_a_file = is_index(path) or path.suffix.lower() == ".safetensors"
    if not spelled or (not path.is_dir() and (is_named_as_a_file or os.path.lexists(path))):
        message = f"shard_size= writes a folder, and {spelled!r} does not name one"
        raise refusal("bad-path", message, "name the folder, or leave out shard_size=")


def _checked(metadata: Mapping[str, str] | None) -> dict[str, str] | None:
    fields = dict(metadata) if isinstance(metadata, Mapping) else metadata
    if not is_metadata(fields):
        message = f"metadata must map strings to strings, and {quoted(metadata)} does not"
        raise refusal("option", message, "pass each value through str() or json.dumps()")
    if fields and VALUES_KEY in fields:
        message = f"the metadata key {VALUES_KEY} is kept for the tree's plain values"
        raise refusal("bad-name", message, "metadata=sw.load_metadata(path)  # which leaves it out")
    return fields


def _split(
    tensors: dict[str, Leaf], values: dict[str, Value], shard_size: int
) -> list[tuple[dict[str, Leaf], dict[str, Value]]]:
    """In the tree's order. Plain values go into the first shard, and a key's kind with its data."""
    shards: list[tuple[dict[str, Leaf], dict[str, Value]]] = [
        ({}, {name: value for name, value in values.items() if name not in tensors})
    ]
    filled = 0
    for name, leaf in tensors.items():
        if filled and filled + leaf.item.nbytes > shard_size:
            shards.append(({}, {}))
            filled = 0
        filled += leaf.item.nbytes
        shards[-1][0][name] = leaf
        if name in values:
            shards[-1][1][name] = values[name]
    return shards
