"""`load`: maps a checkpoint's files, and converts the tensors in them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

from .. import _core
from .._convert.options import find_target
from .._errors import ConversionError, refusal
from .._model.facts import Mark
from .._plan.paths import located
from .._process.signals import reraise_interrupt, tolerating
from .errors import damaged, listed, prefixed, quoted
from .files import open_regular
from .folders import INDEX_NAME, SINGLE_NAME, Checkpoint, find_checkpoint
from .header import Entry, read_header
from .origins import Origin
from .values import VALUES_KEY, RandomKey, decode

_Result = TypeVar("_Result")


class Unsupported:
    """Stands for a tensor whose dtype Strideway lacks. Whatever reads it gets the refusal."""

    def __init__(self, problem: str) -> None:
        self._problem = problem

    def __repr__(self) -> str:
        return f"<unsupported: {self._problem}>"

    @property
    def __array_interface__(self) -> NoReturn:
        raise refusal("dtype", self._problem, 'load with to="strideway", and leave this tensor out')


class _Key(NamedTuple):
    data: _core.Tensor
    implementation: str


def read_checkpoint(
    path: str | os.PathLike[str],
    to: Any,
    *,
    dtype: Any,
    device: Any,
    copy: bool | None,
    contiguous: bool,
) -> dict[str, Any]:
    target = find_target(to).adapter.name
    # A marked tensor is always copied, and is read from the file and not through its mapping.
    marks = Mark.IN_FILE if target != "strideway" and copy is None else Mark.NONE
    loaded = _while_unchanged(Path(path), partial(_map_checkpoint, marks))
    keys = {name: x for name, x in loaded.items() if type(x) is _Key}
    loaded |= {name: key.data for name, key in keys.items()}
    if target == "strideway" and dtype is None and device is None and not copy:
        return loaded  # `convert` would copy those that lie off a multiple of their item size

    kinds = _core.Tensor if target == "strideway" else (_core.Tensor, Unsupported)
    tensors = {name: x for name, x in loaded.items() if isinstance(x, kinds) and name not in keys}
    options: dict[str, Any] = {"device": device, "copy": copy, "contiguous": contiguous}
    loaded |= _core.convert(tensors, to, dtype=dtype, **options)
    if keys:  # apart from the rest, since no dtype= applies to a key's bits
        loaded |= _core.convert({name: key.data for name, key in keys.items()}, to, **options)
    if keys and target == "jax":
        from .._frameworks.jax.keys import wrap_key

        for name, key in keys.items():
            try:
                loaded[name] = wrap_key(loaded[name], key.implementation)
            except ConversionError as error:
                raise located(error, name) from None
    return loaded


def read_metadata(path: str | os.PathLike[str]) -> dict[str, str]:
    return _while_unchanged(Path(path), _read_metadata)


def _while_unchanged(path: Path, read: Callable[[Checkpoint], _Result]) -> _Result:
    """Reads again if a save came between, since the shards might be of two checkpoints.

    A save replaces the index before it touches any shard that the index names.
    """
    watched = [path / SINGLE_NAME, path / INDEX_NAME] if path.is_dir() else [path]
    while True:
        before = list(map(_identity, watched))
        try:
            result = read(find_checkpoint(path))
        except (ConversionError, FileNotFoundError) as error:
            reraise_interrupt(error)
            if list(map(_identity, watched)) == before:
                raise
        else:
            if list(map(_identity, watched)) == before:
                return result


def _identity(path: Path) -> tuple[int, int] | None:
    with tolerating(OSError):
        status = path.stat()
        return status.st_ino, status.st_ctime_ns  # the number alone is soon used again
    return None


@contextmanager
def _inside(checkpoint: Checkpoint, file: Path) -> Iterator[None]:
    shard = "" if file == checkpoint.path else f": in the shard {quoted(file.name)}"
    with prefixed(f"in '{checkpoint.path}'{shard}"):
        yield


def _read_metadata(checkpoint: Checkpoint) -> dict[str, str]:
    metadata: dict[str, str] = {}
    for path in checkpoint.files:
        with _inside(checkpoint, path), open_regular(path) as file:
            _merge(metadata, read_header(file, os.fstat(file.fileno()).st_size).metadata)
    return metadata


def _merge(metadata: dict[str, str], of_shard: dict[str, str]) -> None:
    for key, text in of_shard.items():
        if key != VALUES_KEY:
            metadata.setdefault(key, text)


def _map_checkpoint(marks: Mark, checkpoint: Checkpoint) -> dict[str, Any]:
    """In the index's order. What the index leaves out is loaded too, and comes last."""
    origin, weight_map = Origin({}, {}), checkpoint.weight_map
    loaded: dict[str, Any] = {}
    found_in: dict[str, str] = {}
    for path in checkpoint.files:
        with _inside(checkpoint, path):
            shard, mapped = path.name, _map_file(path, origin, marks)
            if not weight_map and len(checkpoint.files) == 1:
                return mapped
            for name, x in mapped.items():
                if weight_map.get(name, shard) != shard:  # the index chose another shard's
                    continue
                if (first := found_in.setdefault(name, shard)) != shard:
                    message = f"the name {quoted(name)} is given twice, here and in {quoted(first)}"
                    raise damaged("duplicate-name", message)
                loaded[name] = x
    if missing := [name for name in weight_map if name not in loaded]:
        shards = list(dict.fromkeys(weight_map[name] for name in missing))
        message = f"the index names tensors that are missing from {listed(shards)}: "
        with prefixed(f"in '{checkpoint.path}'"):
            raise damaged("missing-tensor", message + listed(missing))
    return {name: loaded[name] for name in weight_map} | loaded


def _map_file(path: Path, origin: Origin, marks: Mark) -> dict[str, Any]:
    with open_regular(path) as file:
        size = os.fstat(file.fileno()).st_size
        start, entries, metadata = read_header(file, size)
        mapping = _core.FileMapping(file.fileno(), size, bytes(path.absolute()), origin)
    _merge(origin.metadata, metadata)
    mapped = {entry.name: _describe(entry, mapping, start, marks) for entry in entries}
    for name, value in decode(metadata[VALUES_KEY]).items() if VALUES_KEY in metadata else ():
        if not isinstance(value, RandomKey):
            if name in mapped:
                raise damaged("duplicate-name", f"{quoted(name)} is both a tensor and a value")
            mapped[name] = value
        # Another program may have dropped or cast the key's data, and kept the metadata.
        elif isinstance(data := mapped.get(name), _core.Tensor) and data.dtype == "uint32":
            mapped[name] = _Key(data, value.implementation)
            origin.random_keys[data.ptr, data.shape] = value
    return mapped


def _describe(entry: Entry, mapping: _core.FileMapping, start: int, marks: Mark) -> Any:
    _, dtype, shape, begin, _ = entry
    if isinstance(dtype, str):
        return Unsupported(dtype)
    return _core.describe(
        mapping.start + start + begin, shape, None, dtype.number, base=mapping, marks=marks
    )
