"""Tensors that no one set of strides describes: chunks, shards, and booleans packed in bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from .. import _core
from . import dtypes
from .devices import HOST
from .dtypes import DType
from .facts import Access, Mark
from .views import Shape, StridedView


class Piece(NamedTuple):
    start: Shape  # the index of its first element; axes that are left out start at 0
    view: StridedView
    first_bit: int | None = None  # if set, the view's strides count bits from this one
    own: Any = None  # a shard, as its framework's tensor

    def part(self, start: Shape, shape: Shape) -> Piece:
        """The block of that shape at that index, counted from this piece's own start."""
        view = self.view.part(start, shape)
        if self.first_bit is None:
            return Piece((), view)
        skipped = view.address - self.view.address
        return Piece((), view._replace(address=self.view.address), self.first_bit + skipped)


class MeshLayout(NamedTuple):
    """How a tensor lies over processes, in no framework's terms."""

    kind: str  # of the devices
    mesh_shape: Shape
    ranks: tuple[int, ...]  # row-major over the mesh
    names: tuple[str, ...]  # of the mesh's axes
    axes: tuple[int | None, ...]  # that each of those splits; None where it replicates
    own_rank: int


class Pieces(NamedTuple):
    pieces: Sequence[Piece]
    replicas: Sequence[Piece] = ()  # every shard of this process, repeats included
    mesh_layout: Callable[[], MeshLayout] | None = None


def placeholder(
    pieces: Pieces, shape: Shape, dtype: DType, marks: Mark, device: tuple[int, int] = (HOST, 0)
) -> _core.Tensor:
    """A placeholder for the whole, at no real address. Its marks make the planner copy it."""
    return _core.describe(
        256,
        shape,
        None,
        dtype.number,
        base=pieces,
        access=Access.WRITABLE if pieces.mesh_layout else Access.READ_ONLY,
        marks=marks if prod(shape) else marks & ~Mark.IN_PIECES,
        device=device,
        stream=None if device[0] == HOST else 0,
    )


def end_to_end(
    parts: Sequence[Piece], shape: Shape, dtype: DType, marks: Mark = Mark.NONE
) -> _core.Tensor:
    """Read-only chunks along the first axis. One chunk alone is an ordinary tensor."""
    pieces, row = [], 0
    for part in parts:
        if part.view.nbytes:
            pieces.append(part._replace(start=(row,)))
            row += part.view.shape[0]
    if len(pieces) > 1:
        marks |= Mark.CHUNKED
    if any(piece.first_bit is not None for piece in pieces):
        marks |= Mark.BIT_PACKED
    for piece in pieces:
        marks |= piece.view.marks & Mark.LOOSE_BOOLEANS
    if pieces and not marks & Mark.IN_PIECES:
        view = pieces[0].view
        return view._replace(marks=view.marks | marks).tensor(access=Access.READ_ONLY, marked=True)
    return placeholder(Pieces(pieces), shape, dtype, marks)


def pieces_of(tensor: _core.Tensor) -> Pieces | None:
    kept = _core.base_of(tensor)
    return kept if isinstance(kept, Pieces) else None


def memory_of(piece: Piece) -> _core.Tensor:
    """What the piece reads."""
    view = piece.view
    if piece.first_bit is not None:
        length = -(-(piece.first_bit + view.span().nbytes) // 8)
        view = view._replace(shape=(length,), strides=(1,), dtype=dtypes.BY_NAME["uint8"])
    return view.tensor()
