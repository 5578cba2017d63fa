"""Reads the tensors that are made of others, where the core cannot do so alone."""

from __future__ import annotations

from .. import _core
from .._config import config
from .._errors import refusal
from .._model import dtypes
from .._model.blocks import Axis, Block, BlockMap, Composite, box, substitute
from .._model.facts import Access, Mark
from .._model.pieces import Piece, memory_of, pieces_of
from .._model.views import Shape, StridedView


def read_pieces(whole: _core.Tensor) -> _core.Tensor:
    """What an adapter described as `Pieces`, in the form that a job takes."""
    found = pieces_of(whole)
    assert found is not None
    if _core.marks_of(whole) & Mark.BIT_PACKED:
        return unpack(whole, 1)
    access, origin = Access(_core.access_of(whole)), (0,) * len(whole.shape)
    sources = tuple(each.view.tensor(marked=True, access=access) for each in found.pieces)
    blocks = [
        box(number, origin, (*each.start, *origin)[: len(origin)], each.view.shape)
        for number, each in enumerate(found.pieces)
    ]
    block_map = BlockMap(whole.shape, [each.shape for each in sources], blocks)
    return _core.read_raw(Composite(block_map, sources))


def unpack(whole: _core.Tensor, alignment: int) -> _core.Tensor:
    """Booleans that are packed in bits, as a new row-major tensor."""
    found = pieces_of(whole)
    assert found is not None
    number = dtypes.BY_NAME["bool"].number
    result = _core.allocate(whole.shape, number, max(alignment, config.cpu_align))
    for piece in found.pieces:
        _unpack_into(StridedView.of(result).part(piece.start, piece.view.shape), piece)
    return result


def _unpack_into(out: StridedView, piece: Piece) -> None:
    view = piece.view
    assert piece.first_bit is not None
    if view.is_row_major:
        _core.unpack_bits(out.tensor(), memory_of(piece), piece.first_bit)
        return
    bytes_ = _core.allocate(view.span().shape, view.dtype.number, 16)
    _core.unpack_bits(bytes_, memory_of(piece), piece.first_bit)
    _core.Fill([(out.tensor(), view._replace(address=bytes_.ptr, base=bytes_).tensor(), 0)]).run()


def composite_of(whole: _core.Tensor) -> Composite:
    """For any tensor that is in pieces, or replicated."""
    if not _is_in_pieces(whole):
        origin = (0,) * len(whole.shape)
        block = box(0, origin, origin, whole.shape)
        return Composite(BlockMap(whole.shape, [whole.shape], [block]), (_plain(whole),))
    sources, blocks = [], []
    for number, (part, start, axes, steps) in enumerate(_core.parts_of(whole)):
        own = zip(part.shape, range(len(axes)), [1] * len(axes), axes, steps, strict=True)
        blocks.append(Block(number, (0,) * len(axes), start, tuple(Axis(*each) for each in own)))
        sources.append(part)
    return Composite(
        BlockMap(whole.shape, [each.shape for each in sources], blocks), tuple(sources)
    )


def read_nested(x: Composite) -> _core.Tensor:
    """For one whose sources are themselves in pieces. It also words the errors."""
    tensors = list(map(_core.read_raw, x.sources))
    for tensor, shape in zip(tensors, x.block_map.source_shapes, strict=True):
        if tensor.shape != shape:
            message = f"it was mapped from a tensor of shape {shape}, which is now {tensor.shape}"
            raise refusal("shape", message, "apply the map again")
        if tensor.dtype != tensors[0].dtype:
            message = f"it joins tensors of {tensors[0].dtype} and of {tensor.dtype}"
            raise refusal("dtype", message, "cast them to one dtype with sw.convert first")
    return Sources(*tensors).read(x.block_map)


class Sources:
    """Tensors that blocks are read from. Those in pieces are taken apart once, for all reads."""

    def __init__(self, *tensors: _core.Tensor) -> None:
        self._tensors = tensors
        self._inners: list[Composite | None] = []

    def read(self, outer: BlockMap) -> _core.Tensor:
        tensors = self._tensors
        inners = self._inners = self._inners or [
            composite_of(x) if _is_in_pieces(x) else None for x in tensors
        ]
        block_map, origins = substitute(outer, [x.block_map if x else None for x in inners])
        if not block_map.is_complete:
            message = "it needs values that only other processes can address"
            raise refusal("not-addressable", message, "reshard it with its own framework first")
        sources = tuple(
            _plain(tensors[old]) if new is None else inners[old].sources[new]  # type: ignore[union-attr]
            for old, new in origins
        )
        result = _core.read_raw(Composite(block_map, sources))
        in_graph = any(_core.marks_of(each) & Mark.IN_GRAPH for each in tensors)
        marks = Mark.IN_GRAPH if in_graph else Mark.NONE
        return _core.marked(result, marks, Access(_core.access_of(result)))

    def crop(self, start: Shape, shape: Shape) -> _core.Tensor:
        """A box of the first tensor."""
        block = box(0, start, (0,) * len(shape), shape)
        return self.read(BlockMap(shape, [self._tensors[0].shape], [block]))


def _is_in_pieces(tensor: _core.Tensor) -> bool:
    return bool(_core.marks_of(tensor) & Mark.IN_PIECES and tensor.nbytes)


def _plain(tensor: _core.Tensor) -> _core.Tensor:
    """A replicated tensor is read where its first replica is. A write would miss the others."""
    marks = Mark(_core.marks_of(tensor))
    if not marks & (Mark.ON_SEVERAL | Mark.IN_PIECES):
        return tensor
    return StridedView.of(tensor, marks).tensor(marked=True, access=Access.READ_ONLY)


READER = _core.Reader(None, _core.ReadSpec(_core.Protocol.COMPOSITE), fallback=read_nested)
