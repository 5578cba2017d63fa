"""Reads a call's tensors, and names the one that cannot be read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import _core
from .._adapter import arrays
from .._convert.trees import Flat, flatten, is_array, is_tensor, why_left_behind
from .._core import Purpose, Tensor
from .._errors import ConversionError, error_from, refusal
from .._model.devices import AnyStream
from .write import located

Place = Callable[[int], tuple[str, int | None]]  # the path and the item of the object at an index


def leaves_of(x: Any) -> Flat:
    """What is no tree is taken for a tensor, whose path is empty."""
    flat = flatten(x)
    is_odd = flat.paths == [""] and flat.leaves[0] is x and not (is_tensor(x) or is_array(x))
    if is_odd and (reason := why_left_behind(x)):
        raise error_from(ConversionError, [reason._replace(code="not-a-tensor")])
    return flat


def destinations_in(x: Any) -> Flat:
    """Raises for a part that holds numbers, and that no write would reach."""
    flat = leaves_of(x)
    for path, reason in flat.skipped.items():
        if reason.code in ("holds-tensors", "sparse"):
            error = error_from(ConversionError, [reason._replace(code="not-a-tensor")])
            raise located(error, path)
    again = flatten(x).leaves if flat.is_on_demand else ()
    for path, leaf, other in zip(flat.paths, flat.leaves, again, strict=False):
        if leaf is not other and is_tensor(leaf) and _core.span(leaf)[:3] != _core.span(other)[:3]:
            message = "the destination makes this tensor anew each time, so a write would be lost"
            fix = "x = dict(x)  # fill that, and then store it"
            raise located(refusal("destination-copy", message, fix), path)
    return flat


def read_sources(objects: Sequence[Any], place: Place, stream: AnyStream | None) -> list[Tensor]:
    return _read(objects, place, stream, lambda x: arrays.load(x, _any_alignment))


def read_destinations(
    objects: Sequence[Any], names: Sequence[str], stream: AnyStream | None
) -> list[Tensor]:
    """Raises unless each can be written."""
    tensors = _read(objects, lambda index: (names[index], None), stream, arrays.describe_loaded)
    for tensor, path in zip(tensors, names, strict=True):
        try:
            _core.plan_write(tensor, Purpose.DESTINATION)
        except ConversionError as error:
            located(error, path)
            raise
    return tensors


def _any_alignment() -> Callable[[], None]:
    return lambda: None


def _read(
    objects: Sequence[Any], place: Place, stream: AnyStream | None, load: Callable[[Any], Tensor]
) -> list[Tensor]:
    """`load` is for an array by `__array__` that does not give its own memory."""
    tensors: list[Tensor] = []
    examples = dict(zip(map(type, objects), objects, strict=True))
    try:
        if not any(map(is_array, examples.values())):
            _core.read_each(tuple(objects), stream, tensors)
            return tensors
        for x in objects:
            readable = (arrays.own_memory(x) or load(x)) if is_array(x) else x
            _core.read_each((readable,), stream, tensors)
    except ConversionError as error:
        located(error, *place(len(tensors)))
        raise
    return tensors
