"""Tensors that are made of strided blocks of others, and the algebra that nests them.

A block is described by indices and not by addresses, so one description serves any sources that
have the right shapes.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

from .views import Shape


class Axis(NamedTuple):
    """One of a block's. It runs along an axis of the source, and along one of the whole."""

    extent: int
    source_axis: int
    source_step: int
    axis: int
    step: int


class Block(NamedTuple):
    source: int
    source_start: Shape
    start: Shape
    axes: tuple[Axis, ...]


class BlockMap:
    """The blocks of one tensor, none of which overlap."""

    __slots__ = ("_index", "blocks", "shape", "source_shapes", "table")

    def __init__(self, shape: Shape, source_shapes: Sequence[Shape], blocks: list[Block]) -> None:
        self.shape, self.source_shapes = shape, source_shapes
        self.blocks = sorted(
            block._replace(axes=tuple([each for each in block.axes if each.extent > 1]))
            for block in blocks
            if all(each.extent for each in block.axes)
        )
        numbers = [len(shape), *shape]  # in the order that composite.c reads
        for source, source_start, start, axes in self.blocks:
            numbers += source, len(source_start), len(axes), *source_shapes[source]
            numbers += *source_start, *start, *(number for each in axes for number in each)
        self.table = array("q", numbers).tobytes()
        self._index: _Level | list[Block] | None = None

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, BlockMap)
            and self.table == other.table
            and self.source_shapes == other.source_shapes  # an empty source has no block
        )

    @property
    def is_complete(self) -> bool:
        covered = sum(prod(each.extent for each in block.axes) for block in self.blocks)
        return covered == prod(self.shape)

    def near(self, start: Shape, reach: Shape) -> list[Block]:
        """The blocks that may meet a box, found without looking at all of them."""
        if self._index is None:
            self._index = _indexed(self.blocks, 0)
        return list(_look_up(self._index, 0, start, reach))


class _Level(NamedTuple):
    """Blocks by where they start along one axis, and within that by the later axes."""

    starts: list[int]
    longest: int  # how far any of them reaches past its start
    children: list[_Level | list[Block]]


def _indexed(blocks: list[Block], axis: int) -> _Level | list[Block]:
    if len(blocks) < 2 or axis == len(blocks[0].start):
        return blocks
    by_start: dict[int, list[Block]] = {}
    for block in blocks:
        by_start.setdefault(block.start[axis], []).append(block)
    starts = sorted(by_start)
    longest = max(_reach(_runs_in_whole(block, axis)) for block in blocks)
    return _Level(starts, longest, [_indexed(by_start[start], axis + 1) for start in starts])


def _look_up(index: _Level | list[Block], axis: int, start: Shape, reach: Shape) -> Iterator[Block]:
    if isinstance(index, list):
        yield from index
        return
    first = bisect_left(index.starts, start[axis] - index.longest)
    for child in index.children[first : bisect_right(index.starts, start[axis] + reach[axis])]:
        yield from _look_up(child, axis + 1, start, reach)


class Composite:
    """A tensor that has no memory of its own. The core reads its sources whenever it is used."""

    __slots__ = ("block_map", "sources", "table")

    def __init__(self, block_map: BlockMap, sources: tuple[Any, ...]) -> None:
        self.block_map, self.table, self.sources = block_map, block_map.table, sources

    @property
    def paths(self) -> tuple[str, ...]:
        """What the sources are called, if they came from a tree."""
        return ()


def box(source: int, source_start: Shape, start: Shape, shape: Shape) -> Block:
    """A block whose axes are those of its source, and of the whole."""
    axes = tuple(Axis(extent, axis, 1, axis, 1) for axis, extent in enumerate(shape))
    return Block(source, source_start, start, axes)


def substitute(
    outer: BlockMap, inners: Sequence[BlockMap | None]
) -> tuple[BlockMap, list[tuple[int, int | None]]]:
    """Replaces each source that has a map by that map's own sources.

    Each new source is given as an old one's number, and its number within that one's map.
    """
    numbers: dict[tuple[int, int | None], int] = {}
    blocks = []
    for block in outer.blocks:
        if (inner := inners[block.source]) is None:
            blocks.append(
                block._replace(source=numbers.setdefault((block.source, None), len(numbers)))
            )
            continue
        axes = range(len(inner.shape))
        reach = tuple(_reach(_runs_in_source(block, axis)) for axis in axes)
        for other in inner.near(block.source_start, reach):
            for found in _intersect(block, other):
                number = numbers.setdefault((block.source, other.source), len(numbers))
                blocks.append(found._replace(source=number))
    origins = list(numbers) or [(0, 0 if inners[0] else None)]  # an empty tensor needs a dtype too
    shapes = [
        outer.source_shapes[old] if new is None else inners[old].source_shapes[new]  # type: ignore[union-attr]
        for old, new in origins
    ]
    return BlockMap(outer.shape, shapes, blocks), origins


# An outer block reads from the tensor that an inner block writes to. Along each axis of that middle
# tensor, both are sums of runs.

_RESULT, _SOURCE = 0, 1


class _Run(NamedTuple):
    step: int  # in the middle tensor
    extent: int
    side: int  # where it leads: to the outer block's whole, or to the inner block's source
    axis: int
    far_step: int


_Runs = tuple[_Run, ...]
_Shift = tuple[_Run, int]  # how many of a run's steps are skipped
_Overlap = tuple[tuple[Axis, ...], tuple[_Shift, ...]]


def _runs_in_source(block: Block, axis: int) -> _Runs:
    own = (each for each in block.axes if each.source_axis == axis)
    runs = (_Run(each.source_step, each.extent, _RESULT, each.axis, each.step) for each in own)
    return tuple(sorted(runs, reverse=True))


def _runs_in_whole(block: Block, axis: int) -> _Runs:
    own = (each for each in block.axes if each.axis == axis)
    runs = (_Run(each.step, each.extent, _SOURCE, *each[1:3]) for each in own)
    return tuple(sorted(runs, reverse=True))


def _reach(runs: _Runs) -> int:
    return sum(run.step * (run.extent - 1) for run in runs)


def _intersect(outer: Block, inner: Block) -> Iterator[Block]:
    by_axis = []
    for axis, starts in enumerate(zip(outer.source_start, inner.start, strict=True)):
        runs = _runs_in_source(outer, axis), _runs_in_whole(inner, axis)
        by_axis.append(list(_overlaps(starts[0], runs[0], starts[1], runs[1])))
        if not by_axis[-1]:
            return
    for overlaps in product(*by_axis):
        starts_of = [list(outer.start), list(inner.source_start)]
        for run, skipped in (shift for _, shifts in overlaps for shift in shifts):
            starts_of[run.side][run.axis] += skipped * run.far_step
        axes = tuple(each for found, _ in overlaps for each in found)
        yield Block(inner.source, tuple(starts_of[_SOURCE]), tuple(starts_of[_RESULT]), axes)


def _overlaps(a_start: int, a: _Runs, b_start: int, b: _Runs) -> Iterator[_Overlap]:
    """The positions that both have. Each side's runs go from the longest step to the shortest."""
    if a_start > b_start + _reach(b) or b_start > a_start + _reach(a):
        return
    if not a and not b:
        yield (), ()
    elif not a or (b and b[0].step > a[0].step):
        yield from _overlaps(b_start, b, a_start, a)
    elif b and b[0].step == a[0].step:
        yield from _overlaps_in_step(a_start, a, b_start, b)
    elif b and a[0].step % b[0].step == 0 and b[0].step * b[0].extent > a[0].step:
        # Cut b's run into lengths of a's step, so that the two go in step.
        run, length = b[0], a[0].step // b[0].step
        count, rest = divmod(run.extent, length)
        coarse = run._replace(step=a[0].step, extent=count, far_step=run.far_step * length)
        yield from _overlaps(a_start, a, b_start, (coarse, run._replace(extent=length), *b[1:]))
        tail = (run._replace(extent=rest), *b[1:])
        for axes, shifts in (
            _overlaps(a_start, a, b_start + count * coarse.step, tail) if rest else ()
        ):
            yield axes, (*shifts, (coarse, count))
    else:
        run = a[0]
        first = max(0, -((a_start + _reach(a[1:]) - b_start) // run.step))
        for index in range(first, min(run.extent, (b_start + _reach(b) - a_start) // run.step + 1)):
            for axes, shifts in _overlaps(a_start + index * run.step, a[1:], b_start, b):
                yield axes, (*shifts, (run, index))


def _overlaps_in_step(a_start: int, a: _Runs, b_start: int, b: _Runs) -> Iterator[_Overlap]:
    """Step `i` of a's first run can meet only step `i + lead` of b's, for at most two leads."""
    step, result, source = a[0].step, *sorted((a[0], b[0]), key=lambda run: run.side)
    least = -((b_start + _reach(b[1:]) - a_start) // step)
    for lead in range(least, (a_start + _reach(a[1:]) - b_start) // step + 1):
        first, end = max(0, -lead), min(a[0].extent, b[0].extent - lead)
        axis = Axis(end - first, source.axis, source.far_step, result.axis, result.far_step)
        for axes, shifts in (
            _overlaps(a_start, a[1:], b_start + lead * step, b[1:]) if first < end else ()
        ):
            yield (axis, *axes), (*shifts, (a[0], first), (b[0], first + lead))
