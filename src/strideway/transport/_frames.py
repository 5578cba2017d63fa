"""A tensor, or a container that holds some, as a small pickle and one raw frame for each."""

from __future__ import annotations

import io
import pickle
from collections import UserDict
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import cloudpickle

from .. import _core
from .._errors import type_name
from .._process.signals import reraise_interrupt
from .._tree.containers import fields_of
from . import _reducers

_MOST_SEARCHED = 256  # of a container's items, so that a long list of numbers costs nothing


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def reducer_override(self, x: Any) -> Any:
        return _reducers.reduce(x) or super().reducer_override(x)


class _Reduced:
    """Pickles as the tensor whose reduction it has."""

    def __init__(self, reduced: _reducers.Reduced) -> None:
        self._reduced = reduced

    def __reduce__(self) -> _reducers.Reduced:
        return self._reduced


def of_tensor(x: Any) -> list[memoryview] | None:
    reduced = _reducers.reduce(x)
    return _frames_of(_Reduced(reduced)) if reduced else None


def of_container(x: Any) -> list[memoryview] | None:
    found = [x]
    for each in found:
        if each is not x and _reducers.reducer_of(type(each)):
            return _frames_of(x)
        found += islice(_items_of(each), _MOST_SEARCHED - len(found))
    return None


def _items_of(x: Any) -> Iterable[Any]:
    # No other mapping is searched, since it may read its values from a file.
    if isinstance(x, dict):
        return dict.values(x)
    if isinstance(x, UserDict):
        return x.data.values()
    if isinstance(x, list | tuple):
        return x
    if hasattr(type(x), "__dataclass_fields__"):
        return fields_of(x).values()
    return ()


def _frames_of(x: Any) -> list[memoryview] | None:
    file = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    try:
        _Pickler(file, protocol=5, buffer_callback=buffers.append).dump(x)
    except Exception as error:  # Dask has other ways, and its own words for what cannot be sent
        reraise_interrupt(error)
        return None
    # Dask reads the first frame that is not `bytes` together with the message's header, at any
    # address. That is this one, so each tensor gets a buffer to itself.
    return [memoryview(bytearray(file.getbuffer())), *(buffer.raw() for buffer in buffers)]


def load(frames: Sequence[Any], writable: Sequence[bool]) -> Any:
    """A frame that was sent writable may arrive read-only, as from a decompressor."""
    views = [memoryview(frame) for frame in frames]
    description, *buffers = (
        memoryview(_core.convert(view, "strideway", copy=True)) if was and view.readonly else view
        for view, was in zip(views, writable, strict=True)
    )
    return pickle.loads(description, buffers=buffers)


def teach_cloudpickle(cls: type) -> None:
    """For a class that has no pickle of its own. Unlike copyreg, this leaves `copy` as it was."""

    def reduce(x: Any) -> _reducers.Reduced:
        if reduced := _reducers.reduce(x):
            return reduced
        raise pickle.PicklingError(f"this {type_name(cls)} is not of numbers in host memory")

    cloudpickle.CloudPickler.dispatch_table[cls] = reduce
