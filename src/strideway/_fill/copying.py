"""`copy_into` in general. The core does the usual case itself, and comes here for any other."""

from __future__ import annotations

from typing import Any

from .. import _core
from .._convert.trees import warn_unconverted
from .._copy.cuda.streams import find_stream
from .._core import Purpose, Tensor
from .._errors import ConversionError, refusal
from .._model import dtypes
from . import gpu, paths
from .adapters import note_writes
from .job import carry_out
from .reading import destinations_in, leaves_of, read_destinations, read_sources
from .write import Write, located


def copy_tree_into(destination: Any, source: Any, stream: Any) -> None:
    stream = None if stream is None else find_stream(stream)
    into, offered = destinations_in(destination), leaves_of(source)
    warn_unconverted(into.skipped | offered.skipped)
    targets, names = into.leaves, into.paths
    matched = [offered.leaves[at] for at in paths.match(names, offered.paths, "the source")]
    destinations = read_destinations(targets, names, stream)
    sources = read_sources(matched, lambda index: (names[index], None), stream)
    writes = list(map(_plan, destinations, sources, names))
    if not _core.are_direct(writes):
        sides = zip(writes, targets, matched, strict=True)
        writes = [write._replace(classes=(type(to), type(x))) for write, to, x in sides]
    if stream is not None and names == [""] and not gpu.is_involved(writes[0]):
        message = "both tensors are on 'cpu', which has no CUDA streams"
        raise refusal("stream", message, "stream=None")
    carry_out(writes, stream)
    note_writes(targets)


def _plan(destination: Tensor, source: Tensor, path: str) -> Write:
    try:
        if destination.shape != source.shape:
            raise _unequal_shapes(destination.shape, source.shape)
        dtype = dtypes.BY_NAME[destination.dtype].number
        return Write(destination, source, _core.plan_write(source, Purpose.COPY_INTO, dtype), path)
    except ConversionError as error:
        located(error, path)
        raise


def _unequal_shapes(destination: tuple[int, ...], source: tuple[int, ...]) -> ConversionError:
    message = f"the destination has shape {destination}, and the source {source}"
    if destination == source[::-1]:
        return refusal("shape", message, 'x = sw.convert(x, "numpy").T  # a view, and no copy')
    return refusal("shape", message, "slice, reshape or broadcast one, so that they are equal")
