"""Names a map's results, and says which leaves make each, from paths and shapes alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from .._errors import refusal
from .._model.blocks import BlockMap, substitute
from .._model.views import Shape
from .._plan.paths import dotted, shortened
from .extents import Part
from .layouts import MOST_BLOCKS, Arrangement, arrange
from .mapped import Recipe
from .matching import Index, Match
from .rules import Rule

Form = tuple[Shape, str] | Recipe  # a tensor's shape and dtype, or the blocks that it is made of
Joint = tuple[int, Shape]  # a rule's number, and the shape of a tensor that has several parts


class Outline(NamedTuple):
    """What a map makes of any tree that has the same paths, shapes and dtypes."""

    # Each result's name, what picks it or its sources from the leaves, and its recipe, if any.
    results: list[tuple[str, Callable[[list[Any]], Any], Recipe | None]]
    uneven: dict[Joint, dict[str, tuple[int, ...]]]  # the extents of the parts that it joins
    split: dict[Joint, tuple[Rule, str]]  # the tensors that it splits, with their paths


def outline_of(
    matches: list[Match],
    counts: list[Index],
    names: Sequence[str],
    reshaped: list[int],
    forms: tuple[Form, ...],
) -> Outline:
    builder = _Builder(names, dict(zip(reshaped, forms, strict=True)))
    for found, own_counts in zip(matches, counts, strict=True):
        builder.add(found, own_counts)
    return builder.outline


class _Builder:
    def __init__(self, names: Sequence[str], forms: dict[int, Form]) -> None:
        self._names = names
        self._forms = {
            leaf: (form.block_map.shape, form.dtype) if isinstance(form, Recipe) else form
            for leaf, form in forms.items()
        }
        self._inners = {leaf: form for leaf, form in forms.items() if isinstance(form, Recipe)}
        self.outline = Outline([], {}, {})
        self._firsts: dict[int, int] = {}  # where each one's sources lie, after the leaves
        end = len(names)
        for leaf, inner in self._inners.items():
            self._firsts[leaf], end = end, end + len(inner.paths)
        self._arranged: dict[object, Arrangement] = {}  # layers repeat
        self._origins: dict[str, tuple[Rule | None, int]] = {}
        self._room = MOST_BLOCKS

    def add(self, found: Match, counts: Index) -> None:
        rule = found.rule
        indices, leaves = zip(*sorted(found.parts.items()), strict=True)
        if not rule or not rule.needs_tensors:
            self._add_result(found, (), leaves, None)
            return
        shapes = tuple([self._forms[leaf][0] for leaf in leaves])
        self._check_dtypes(rule, leaves)
        arrangement = self._arranged.get(key := (rule.number, counts, shapes))
        if not arrangement or arrangement.block_count > self._room:
            parts = list(map(Part, [self._names[leaf] for leaf in leaves], indices, shapes))
            arrangement = self._arranged[key] = arrange(rule, parts, counts, self._room)
        self._room -= arrangement.block_count
        if rule.splits:
            self.outline.split[rule.number, shapes[0]] = rule, self._names[leaves[0]]
        unstated = {name: x for name, x in arrangement.uneven.items() if name not in rule.sizes}
        for index, block_map in arrangement.results:
            self._add_result(found, index, leaves, block_map)
            if block_map and unstated:
                self.outline.uneven[rule.number, block_map.shape] = unstated

    def _check_dtypes(self, rule: Rule, leaves: Sequence[int]) -> None:
        by_dtype = {self._forms[leaf][1]: leaf for leaf in reversed(leaves)}
        if len(by_dtype) > 1:
            found = [f"{shortened(self._names[x])!r} of {dtype}" for dtype, x in by_dtype.items()]
            fix = 'cast them to one dtype first, with sw.convert(tree, "strideway", dtype=...)'
            raise rule.refuse("dtype", f"it joins {found[0]} and {found[1]}", fix)

    def _add_result(
        self, found: Match, index: Index, leaves: Sequence[int], block_map: BlockMap | None
    ) -> None:
        rule, name = found.rule, self._names[leaves[0]]
        if rule and rule.target_pattern:
            name = rule.target_pattern.spell(
                found.values | dict(zip(rule.splits, index, strict=True))
            )
            if not name:
                problem = f"nothing is left of the path {shortened(self._names[leaves[0]])!r}"
                raise rule.refuse("bad-name", problem, "put a rule for that path first")
        origin = rule, leaves[0]
        if (first := self._origins.setdefault(dotted(name), origin)) is not origin:
            message = (
                f"two results have the name {shortened(name)!r}: {self._spelled(*first)}, and "
                f"{self._spelled(*origin)}"
            )
            raise refusal("duplicate-name", message, "rename one, or drop it with a rule to None")
        if block_map is None:
            self.outline.results.append((name, itemgetter(leaves[0]), None))
        else:
            self.outline.results.append((name, *self._recipe(block_map, leaves)))

    def _spelled(self, rule: Rule | None, leaf: int) -> str:
        how = f"by the rule {rule.text}" if rule else "which fits no rule"
        return f"{shortened(self._names[leaf])!r}, {how}"

    def _recipe(
        self, block_map: BlockMap, leaves: Sequence[int]
    ) -> tuple[Callable[[list[Any]], tuple[Any, ...]], Recipe]:
        """A map of mapped tensors reads straight from their sources."""
        dtype, paths = self._forms[leaves[0]][1], [self._names[leaf] for leaf in leaves]
        inners = [self._inners.get(leaf) for leaf in leaves]
        if any(inners):
            block_map, origins = substitute(block_map, [x.block_map if x else None for x in inners])
            paths = [
                paths[a] if b is None else self._inners[leaves[a]].paths[b] for a, b in origins
            ]
            leaves = [leaves[a] if b is None else self._firsts[leaves[a]] + b for a, b in origins]
        pick = itemgetter(*leaves) if len(leaves) > 1 else partial(_only, leaves[0])
        return pick, Recipe(block_map, dtype, tuple(paths))


def _only(leaf: int, leaves: list[Any]) -> tuple[Any]:
    return (leaves[leaf],)
