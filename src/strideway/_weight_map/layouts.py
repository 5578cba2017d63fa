"""Turns a rule and its extents into blocks: where each part lies in each result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate, product
from math import prod
from typing import NamedTuple

from .._model.blocks import Axis, Block, BlockMap
from .._model.views import Shape
from .extents import Extents, Part, groups_of, segments_of, solve, spare_axes, width_of
from .matching import Index
from .notation import Group
from .rules import Rule

_MOST_AXES = 64
MOST_BLOCKS = 1 << 21  # a few bytes of a file's header can declare an axis of any extent


class Arrangement(NamedTuple):
    results: list[tuple[Index, BlockMap | None]]  # None for a result that is its source as it is
    uneven: dict[str, tuple[int, ...]]  # the axes along which the joined parts differ
    block_count: int


class _Layout:
    """How one side's tensors hold the rule's axes. Its `placeholders` are among those axes."""

    def __init__(self, groups: list[Group], placeholders: Sequence[str], extents: Extents) -> None:
        self._segments = [list(segments_of(group, placeholders))[::-1] for group in groups]
        self._offsets: dict[str, tuple[int, list[int]]] = {}  # its axis, and where each part starts
        self._strides: dict[tuple[int, str | None], int] = {}
        for axis, segments in enumerate(self._segments):
            stride = 1
            for placeholder, axes in segments:
                self._strides[axis, placeholder] = stride
                if placeholder:
                    positions = range(extents[placeholder])  # type: ignore[arg-type]
                    widths = (stride * width_of(axes, extents, at) for at in positions)
                    self._offsets[placeholder] = axis, list(accumulate(widths, initial=0))
                    stride = self._offsets[placeholder][1][-1]

    def start(self, positions: Mapping[str, int]) -> Shape:
        start = [0] * len(self._segments)
        for placeholder, (axis, offsets) in self._offsets.items():
            start[axis] += offsets[positions[placeholder]]
        return tuple(start)

    def steps(self, extents: Mapping[str, int]) -> tuple[Shape, dict[str, tuple[int, int]]]:
        """The tensor's shape, and the axis and step of each name, for one part's extents."""
        shape, steps = [], {}
        for axis, segments in enumerate(self._segments):
            for placeholder, axes in segments:
                step = self._strides[axis, placeholder]
                for name in reversed(axes):
                    steps[name] = axis, step
                    step *= extents[name]
            shape.append(step)
        return tuple(shape), steps


def arrange(rule: Rule, parts: Sequence[Part], counts: Index, room: int) -> Arrangement:
    """The parts are in the order of their indices. Raises if it needs more blocks than `room`."""
    assert rule.target
    spare = spare_axes(rule, parts[0])
    groups, target_groups = groups_of(rule.source, spare), groups_of(rule.target, spare)
    extents = solve(rule, groups, parts, counts)
    if groups == target_groups:
        return Arrangement([((), None)], {}, 0)
    splits: list[int] = [extents[name] for name in rule.splits]  # type: ignore[misc]
    if not 0 < prod(splits) * len(parts) <= room:
        problem = f"{parts[0]} would be split into {prod(splits):,} tensors"
        fix = f"split an axis that is not empty, and into at most {MOST_BLOCKS:,} parts in all"
        raise rule.refuse("shape", problem, fix)

    source, target = (
        _Layout(groups, rule.splits, extents),
        _Layout(target_groups, rule.joins, extents),
    )
    uneven = {name: each for name, each in extents.items() if isinstance(each, tuple)}
    forms: dict[Shape, tuple[Shape, tuple[Axis, ...]]] = {}
    results: list[tuple[Index, BlockMap | None]] = []
    shapes = [part.shape for part in parts]
    for index in product(*map(range, splits)):
        blocks = []
        for number, part in enumerate(parts):
            at = dict(zip(rule.joins + rule.splits, part.place + index, strict=True))
            own = tuple([each[at[rule.varying[name]]] for name, each in uneven.items()])
            if own not in forms:
                forms[own] = _form(source, target, extents | dict(zip(uneven, own, strict=True)))  # type: ignore[arg-type]
            shape, axes = forms[own]
            blocks.append(Block(number, source.start(at), target.start(at), axes))
        if len(shape) > _MOST_AXES or prod(filter(None, shape)) >= 2**63:
            problem = f"{parts[0]} would give a tensor of shape {shape}, which is too large"
            raise rule.refuse("shape", problem, "correct the rule or the sizes")
        results.append((index, BlockMap(shape, shapes, blocks)))
    joined = {name: each for name, each in uneven.items() if rule.varying[name] in rule.joins}
    return Arrangement(results, joined, len(results) * len(parts))


def _form(
    source: _Layout, target: _Layout, extents: dict[str, int]
) -> tuple[Shape, tuple[Axis, ...]]:
    (_, reads), (shape, writes) = source.steps(extents), target.steps(extents)
    return shape, tuple(Axis(extents[name], *reads[name], *writes[name]) for name in writes)
