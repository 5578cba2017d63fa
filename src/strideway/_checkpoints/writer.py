"""Writes a checkpoint: checks everything, streams into a new file, and then renames that."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from .. import _core
from .._errors import ConversionError, refusal
from .._plan.paths import at_path
from .errors import quoted
from .header import is_metadata
from .layout import lay_out
from .leaves import leaves_of

_BUFFER_BYTES = 256 << 10  # gathers small tensors; a larger one goes straight to the system


def write_checkpoint(
    tree: Any, path: str | os.PathLike[str], metadata: Mapping[str, str] | None
) -> None:
    if isinstance(tree, str | os.PathLike) and not isinstance(path, str | os.PathLike):
        raise refusal("option", "the path was given before the tree", "sw.save(tree, path)")
    destination = Path(path)
    fields = dict(metadata) if isinstance(metadata, Mapping) else metadata
    if not is_metadata(fields):
        message = f"metadata must map strings to strings, and {quoted(metadata)} does not"
        raise refusal("option", message, "pass each value through str() or json.dumps()")
    leaves = leaves_of(tree)
    header, order = lay_out([leaf.item for leaf in leaves.values()], fields)
    with _replacing(destination, len(header) + sum(item.nbytes for item in order)) as file:
        file.write(header)
        for item in order:
            try:
                leaves[item.name].write_to(file)
            except ConversionError as error:
                at_path(item.name, error)
                raise


@contextmanager
def _replacing(path: Path, size: int) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is whole, and keeps its permissions.

    A symbolic link is replaced, not followed: its target may be a blob that a cache shares out.
    """
    old = path.stat() if path.exists() else None
    if old and not stat.S_ISREG(old.st_mode):
        message = f"'{path}' is {'a folder' if path.is_dir() else 'not a regular file'}"
        raise refusal("not-a-file", message, "name a file, such as model.safetensors")
    path.parent.stat()  # so that a missing folder is reported by its own name
    draft = path.with_name(f".strideway-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb", _BUFFER_BYTES) as file:
            if old:
                os.fchmod(file.fileno(), old.st_mode & 0o777)
            else:  # it is faster, but ext4 would then no longer write the data before the rename
                _core.reserve_file_space(file.fileno(), size)
            yield file
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
