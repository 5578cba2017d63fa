"""What `load` notes on a file's mapping, so that `save` can keep it for tensors that lie there."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from .. import _core
from .values import RandomKey


class Origin(NamedTuple):
    """One for a whole checkpoint, which all its shards share."""

    metadata: dict[str, str]
    random_keys: dict[tuple[int, tuple[int, ...]], RandomKey]  # by address and shape


def metadata_of(sources: Iterable[Any]) -> dict[str, str] | None:
    """That of the checkpoint from which they are all mapped."""
    metadata = None
    for source in sources:
        origin = _origin_of(source)
        if origin is None or metadata not in (None, origin.metadata):
            return None
        metadata = origin.metadata
    return metadata


def random_key_of(source: Any) -> RandomKey | None:
    """Whether a uint32 tensor was a key when it was saved."""
    origin = _origin_of(source)
    return origin.random_keys.get((source.ptr, source.shape)) if origin else None


def _origin_of(source: Any) -> Origin | None:
    mapping = _core.file_mapping_at(source.ptr) if isinstance(source, _core.Tensor) else None
    return mapping.metadata if mapping else None
