"""What an adapter provides for tensors that lie on several devices."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from .. import _core
from .._errors import ConversionError, refusal
from .._model.devices import Device
from .._model.facts import Mark
from .._model.pieces import MeshLayout, Piece, Pieces, placeholder
from .._model.views import Shape


class Shard(NamedTuple):
    device: Device
    start: Shape
    shape: Shape


class Layout(NamedTuple):
    shards: Sequence[Shard]  # those of this process
    assemble: Callable[[list[Any]], Any]  # from a tensor for each


class Sharding(ABC):
    @abstractmethod
    def layout(
        self, shape: Shape, asked: Device | None, mesh_layout: Callable[[], MeshLayout] | None
    ) -> Layout:
        """The one asked for, or else the source's own."""


def read_shards(
    replicas: Sequence[Piece],
    shape: Shape,
    marks: Mark,
    mesh_layout: Callable[[], MeshLayout],
) -> _core.Tensor:
    """A whole replica is read where it is. Anything else is pieces, which may leave holes."""
    if not replicas:
        raise not_addressable("it has no shard in this process")
    unique = list({piece.start: piece for piece in reversed(replicas)}.values())[::-1]
    first = replicas[0].view
    assert first.base is not None
    device, marks = first.base.__dlpack_device__(), marks | Mark.ON_SEVERAL
    pieces = Pieces(unique, replicas, mesh_layout)
    if first.shape == shape:
        layout, stream = (first.address, shape, first.strides), _core.stream_of(first.base)
        marks |= first.marks
        return _core.describe(
            *layout, first.dtype.number, base=pieces, marks=marks, device=device, stream=stream
        )
    if sum(prod(piece.view.shape) for piece in unique) < prod(shape):
        marks |= Mark.INCOMPLETE
    return placeholder(pieces, shape, first.dtype, marks | Mark.SHARDED, device)


def not_addressable(problem: str) -> ConversionError:
    return refusal("not-addressable", problem, "convert it in a process that holds a shard")


def partial_values(fix: str) -> ConversionError:
    return refusal(
        "partial", "its placement is partial: each shard holds only a term of a sum", fix
    )


def uneven(shape: Shape, detail: object) -> ConversionError:
    message = f"shape {shape} gives uneven shards over {detail}"
    return refusal("uneven", message, "pad each sharded axis to a multiple of its number of shards")


def unmatched(
    problem: str, fix: str = "reshard it with its own framework first"
) -> ConversionError:
    return refusal("sharded", problem, fix)


def block_of(mesh_layout: MeshLayout, shape: Shape, position: Sequence[int]) -> tuple[Shape, Shape]:
    """The start and the shape of the shard at a position in the mesh."""
    start, extents = [0] * len(shape), list(shape)
    for axis, count, index in zip(mesh_layout.axes, mesh_layout.mesh_shape, position, strict=True):
        if axis is None:
            continue
        if extents[axis] % count:
            raise uneven(shape, f"a mesh of shape {mesh_layout.mesh_shape}")
        extents[axis] //= count
        start[axis] += index * extents[axis]
    return tuple(start), tuple(extents)
