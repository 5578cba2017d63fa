"""Applies one direction of a map to trees, and remembers what it worked out for their kind."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

from .. import _core
from .._adapter.composites import composite_of
from .._errors import ConversionError, refusal, type_name
from .._model.blocks import Composite
from .._model.facts import Access, Mark
from .._plan.paths import dotted, located, shortened
from .._tree import flatten, is_array, is_tensor, warn_unconverted
from .mapped import MappedTensor, Recipe
from .matching import counts_of, match
from .outlines import Form, Outline, outline_of
from .rules import Rule

_MOST_REMEMBERED = 8
_ON_DEVICES = int(Mark.SHARDED | Mark.ON_SEVERAL)
_shape_and_dtype = attrgetter("shape", "dtype")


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
        build = partial(outline_of, matches, counts, names, list(self._reshaped))
        self.outline = lru_cache(_MOST_REMEMBERED)(build)

    def forms_of(self, leaves: list[Any]) -> tuple[Form, ...]:
        """Of the leaves that rules with axes fit. The others are never read.

        Whatever has a recipe also has its sources appended to `leaves`.
        """
        forms: list[Form] = []
        for leaf, rule in self._reshaped.items():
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
                continue
            forms.append(_shape_and_dtype(tensor))
            if rule.splits and _is_fixed(tensor):
                leaves[leaf] = tensor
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


def _is_fixed(tensor: _core.Tensor) -> bool:
    """Whether it may be read once now, and not again for each result that is made of it.

    A hold on GPU memory would keep its framework from donating that.
    """
    return _core.access_of(tensor) == Access.IMMUTABLE and tensor.device == "cpu"


def _fixed_shards(tensor: _core.Tensor) -> Composite | None:
    shards = composite_of(tensor) if _is_fixed(tensor) else None
    return shards if shards and shards.block_map.is_complete else None
