"""Works out the extent of each of a rule's axes from the shapes of the tensors that it fits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

from .._model.views import Shape
from .._plan.paths import shortened
from .matching import Index
from .notation import ELLIPSIS, Group, Side
from .rules import Rule, Size

Extents = dict[str, Size]  # a tuple has an extent for each position of the axis's placeholder


class Part(NamedTuple):
    path: str
    place: Index
    shape: Shape

    def __str__(self) -> str:
        return f"{shortened(self.path)!r} of shape {self.shape}"


def groups_of(side: Side, spare: int) -> list[Group]:
    """One for each axis of the tensor, with `spare` axes in place of the ellipsis."""
    unnamed = [f"{ELLIPSIS}[{axis}]" for axis in range(spare)]
    groups: list[Group] = []
    for group in side.axes:
        if isinstance(group, str):
            groups += [(name,) for name in unnamed]
        else:
            groups.append(
                tuple(x for name in group for x in (unnamed if name == ELLIPSIS else [name]))
            )
    return groups


def segments_of(group: Group, placeholders: Sequence[str]) -> Iterator[tuple[str | None, Group]]:
    """Each placeholder with the axes that follow it, after those that follow none."""
    cuts = [at for at, name in enumerate(group) if name in placeholders]
    yield None, group[: cuts[0]] if cuts else group
    for cut, end in zip(cuts, [*cuts[1:], len(group)], strict=False):
        yield group[cut], group[cut + 1 : end]


def width_of(axes: Group, extents: Mapping[str, Size], position: int) -> int:
    """What is not yet known counts as 1."""
    found = (extents.get(name, 1) for name in axes)
    return prod(each if isinstance(each, int) else each[position] for each in found)


def spare_axes(rule: Rule, part: Part) -> int:
    """How many axes the ellipsis stands for."""
    axes = rule.source.axes
    if ELLIPSIS in rule.source.axis_names and ELLIPSIS not in axes:
        problem = f"nothing says how to split {part} into the axes of a ... within parentheses"
        raise rule.refuse("shape", problem, "name those axes, and give their sizes")
    named = len(axes) - (ELLIPSIS in axes)
    if len(part.shape) < named or (len(part.shape) > named and ELLIPSIS not in axes):
        least = "at least " * (ELLIPSIS in axes)
        problem = f"{rule.source.text!r} is for tensors of rank {least}{named}, and fits {part}"
        raise rule.refuse("shape", problem, "name each axis, or put a rule for that path first")
    return len(part.shape) - named


def solve(rule: Rule, groups: list[Group], parts: Sequence[Part], counts: Index) -> Extents:
    """The extents that all the parts agree on."""
    leaders = {name: rule.joins.index(p) for name, p in rule.varying.items() if p in rule.joins}
    seen: dict[tuple[str, int], tuple[Size, Part]] = {}
    solved = set()
    for part in parts:
        positions = {name: part.place[leader] for name, leader in leaders.items()}
        if (key := (part.shape, *positions.values())) in solved:
            continue
        solved.add(key)
        if len(part.shape) != len(groups):
            problem = f"it joins {parts[0]} and {part}, whose ranks differ"
            raise rule.refuse("shape", problem, "put a rule for one of them first")
        for name, extent in _solve_part(rule, groups, part, positions).items():
            known, first = seen.setdefault((name, positions.get(name, 0)), (extent, part))
            if known != extent:
                problem = f"it joins {first} and {part}, which differ in '{name}'"
                fix = (
                    "parts may differ only in an axis that follows their placeholder, as in (p out)"
                )
                raise rule.refuse("shape", problem, fix)
    extents: Extents = dict(zip(rule.joins, counts, strict=True))
    extents |= {name: extent for (name, _), (extent, _) in seen.items()}
    for name, leader in leaders.items():
        each = tuple(seen[name, position][0] for position in range(counts[leader]))
        extents[name] = each if len(set(each)) > 1 else each[0]  # type: ignore[assignment]
    return extents


def _solve_part(rule: Rule, groups: list[Group], part: Part, positions: dict[str, int]) -> Extents:
    extents: Extents = {}
    for axis, (group, whole) in enumerate(zip(groups, part.shape, strict=True)):
        for name in group:
            if (size := rule.sizes.get(name)) is not None:
                is_by_part = name in positions and isinstance(size, tuple)
                extents[name] = size[positions[name]] if is_by_part else size  # type: ignore[index]
        unknown = [name for name in group if name not in extents]
        known = _product(group, rule.splits, extents)
        written = group[0] if len(group) == 1 else f"({' '.join(group)})" if group else "1"
        if len(unknown) > 1 or (unknown and not known and not whole):
            problem = f"nothing says how to split axis {axis} of {part} into {written}"
            unstated = next((name for name in unknown if name not in rule.sizes), unknown[0])
            raise rule.refuse("shape", problem, f"sw.WeightMap(rules, {unstated}=...)")
        if (known == 0 or whole % known) if unknown else whole != known:
            must = f"a multiple of {known}" if unknown else f"{known}"
            problem = f"axis {axis} of {part} is {written}, whose extent must be {must}"
            raise rule.refuse("shape", problem, _fix_for(rule, group))
        if unknown:
            extents[unknown[0]] = whole // known
    return extents


def _product(group: Group, splits: Sequence[str], extents: Extents) -> int:
    total = 1
    for placeholder, axes in segments_of(group, splits):
        count = extents.get(placeholder, 1) if placeholder else 1
        assert isinstance(count, int)
        if any(isinstance(extents.get(name), tuple) for name in axes):
            total *= sum(width_of(axes, extents, position) for position in range(count))
        else:
            total *= count * width_of(axes, extents, 0)
    return total


def _fix_for(rule: Rule, group: Group) -> str:
    for name in group:
        if rule.varying.get(name) in rule.splits and name not in rule.sizes:
            return f"if the parts differ, give each one's extent: {name}=(..., ...)"
    return "correct the rule or the sizes; a size holds in every rule that has its axis"
