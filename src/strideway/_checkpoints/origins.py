"""What `load` notes on a file's mapping, so that `save` can keep it for tensors that lie there."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

from .. import _core
from .._model.facts import Mark
from .values import RandomKey


class Origin(NamedTuple):
    """One for a whole checkpoint, which all its shards share."""

    metadata: dict[str, str]
    random_keys: dict[tuple[int, tuple[int, ...]], RandomKey]  # by address and shape


def metadata_of(sources: Iterable[Any]) -> dict[str, str] | None:
    """That of the checkpoint from which they are all mapped."""
    metadata = None
    for part in chain.from_iterable(map(_parts_of, sources)):
        origin = _origin_of(part)
        if origin is None or metadata not in (None, origin.metadata):
            return None
        metadata = origin.metadata
    return metadata


def random_key_of(source: Any) -> RandomKey | None:
    """Whether a uint32 tensor was a key when it was saved."""
    origin = _origin_of(source)
    return origin.random_keys.get((source.ptr, source.shape)) if origin else None


def _parts_of(source: Any) -> list[Any]:
    """What a WeightMap has joined lies where its parts do."""
    if isinstance(source, _core.Tensor) and _core.marks_of(source) & Mark.MAPPED:
        return [part for part, *_ in _core.parts_of(source)]
    return [source]


def _origin_of(source: Any) -> Origin | None:
    mapping = _core.file_mapping_at(source.ptr) if isinstance(source, _core.Tensor) else None
    return mapping.metadata if mapping else None
