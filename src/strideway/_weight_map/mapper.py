"""Applies one direction of a map to trees, and remembers what it worked out for their kind."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from .. import _core
from .._adapter.composites import composite_of
from .._errors import ConversionError, refusal, type_name
from .._model.blocks import BlockMap, Composite, substitute
from .._model.facts import Access, Mark
from .._model.views import Shape
from .._plan.paths import dotted, located, shortened
from .._tree import flatten, is_array, is_tensor, warn_unconverted
from .extents import Part
from .layouts import MOST_BLOCKS, Arrangement, arrange
from .mapped import MappedTensor, Recipe
from .matching import Index, Match, counts_of, match
from .rules import Rule

_MOST_REMEMBERED = 8
_ON_DEVICES = int(Mark.SHARDED | Mark.ON_SEVERAL)
_Form = tuple[Shape, str] | Recipe  # a tensor's shape and dtype, or the blocks that it is made of
Joint = tuple[int, Shape]  # a rule's number, and the shape of a tensor that has several parts
_shape_and_dtype = attrgetter("shape", "dtype")


class Outline(NamedTuple):
    """What a map makes of any tree that has the same paths, shapes and dtypes."""

    # Each result's name, what picks it or its sources from the leaves, and its recipe, if any.
    results: list[tuple[str, Callable[[list[Any]], Any], Recipe | None]]
    uneven: dict[Joint, dict[str, tuple[int, ...]]]  # the extents of the parts that it joins
    split: dict[Joint, tuple[Rule, str]]  # the tensors that it splits, with their paths


class Mapper:
    def __init__(self, rules: list[Rule]) -> None:
        self._matched = lru_cache(_MOST_REMEMBERED)(partial(_Matched, rules))

    def __call__(self, tree: Any) -> tuple[dict[str, Any], Outline]:
        leaves, structure = flatten(tree)
        if structure.is_leaf:
            raise _not_a_tree(tree)
        paths = structure.paths
        is_flat = isinstance(tree, Mapping) and tuple(tree) == paths
        empty = frozenset([leaf for leaf, x in enumerate(leaves) if x is None])
        matched = self._matched(paths, is_flat, empty)
        outline = matched.outline(matched.forms_of(leaves))
        if structure.skipped:
            warn_unconverted(structure.skipped)
        return {
            name: MappedTensor(recipe, pick(leaves)) if recipe else pick(leaves)
            for name, pick, recipe in outline.results
        }, outline


def _not_a_tree(x: Any) -> ConversionError:
    message = f"a map takes a tree, whose paths name the tensors, and not a {type_name(type(x))}"
    fix = "x = x.state_dict()" if hasattr(x, "state_dict") else 'x = {"name": x}'
    return refusal("tree", message, fix)


class _Matched:
    """The rules of a tree's paths."""

    def __init__(
        self, rules: list[Rule], paths: tuple[str, ...], is_flat: bool, empty: frozenset[int]
    ) -> None:
        self._names = names = paths if is_flat else tuple(map(dotted, paths))
        matches = match(rules, names, empty)
        counts = [counts_of(each, names) if each.rule else () for each in matches]
        self._reshaped = {
            leaf: rule
            for rule, _, parts in matches
            if rule and rule.needs_tensors
            for leaf in parts.values()
        }
        build = partial(_outline, matches, counts, names, list(self._reshaped))
        self.outline = lru_cache(_MOST_REMEMBERED)(build)

    def forms_of(self, leaves: list[Any]) -> tuple[_Form, ...]:
        """Of the leaves that rules with axes fit. The others are never read.

        Whatever has a recipe also has its sources appended to `leaves`.
        """
        forms: list[_Form] = []
        for leaf in self._reshaped:
            if (cls := type(x := leaves[leaf])) is MappedTensor:
                forms.append(x.recipe)
                leaves += x.sources
                continue
            try:
                tensor = _core.read_raw(x)
            except ConversionError:
                tensor = leaves[leaf] = self._loaded(x, leaf)
            if cls.__name__ == "PyCapsule":  # which can be read only once
                leaves[leaf] = tensor
            if _core.marks_of(tensor) & _ON_DEVICES and (shards := _fixed_shards(tensor)):
                paths = (self._names[leaf],) * len(shards.sources)
                forms.append(Recipe(shards.block_map, tensor.dtype, paths))
                leaves += shards.sources
            else:
                forms.append(_shape_and_dtype(tensor))
        return tuple(forms)

    def _loaded(self, x: Any, leaf: int) -> _core.Tensor:
        """An array with no memory of its own is loaded now, or each part would load all of it."""
        if not is_tensor(x) and not is_array(x):
            problem = f"{shortened(self._names[leaf])!r} fits, and is a {type_name(type(x))}"
            fix = "make it a tensor, or put a rule without axes for that path first"
            raise self._reshaped[leaf].refuse("not-a-tensor", problem, fix) from None
        try:
            tensor = _core.convert(x, "strideway")
        except ConversionError as error:
            raise located(error, self._names[leaf]) from None
        return _core.marked(tensor, Mark.NONE, Access.IMMUTABLE)  # a write would be lost


def _fixed_shards(tensor: _core.Tensor) -> Composite | None:
    """Those of an immutable array are found once, and not again for each result that reads it."""
    if _core.access_of(tensor) != Access.IMMUTABLE:
        return None
    shards = composite_of(tensor)
    return shards if shards.block_map.is_complete else None


def _outline(
    matches: list[Match],
    counts: list[Index],
    names: Sequence[str],
    reshaped: list[int],
    forms: tuple[_Form, ...],
) -> Outline:
    builder = _Builder(names, dict(zip(reshaped, forms, strict=True)))
    for found, own_counts in zip(matches, counts, strict=True):
        builder.add(found, own_counts)
    return builder.outline


class _Builder:
    def __init__(self, names: Sequence[str], forms: dict[int, _Form]) -> None:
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
