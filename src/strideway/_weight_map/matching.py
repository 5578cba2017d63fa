"""Finds each path's rule, and gathers the parts that a rule joins. It looks at no tensor."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from heapq import nlargest
from math import prod
from typing import NamedTuple

from .._errors import ConversionError, refusal
from .._plan.paths import dotted, nearest, shortened
from .notation import Placeholder
from .patterns import Value
from .rules import Rule

Index = tuple[int, ...]  # a position for each placeholder that a rule joins, or for each it splits


class Match(NamedTuple):
    """The leaves that one rule turns into one result, or into those that it splits off."""

    rule: Rule | None  # None for a leaf that keeps its name
    values: dict[str, Value]  # of the placeholders that stay in the path
    parts: dict[Index, int]  # the leaves' numbers


def match(rules: list[Rule], names: Sequence[str], empty: Collection[int]) -> list[Match]:
    """The leaves in `empty` are None, as a layer's missing bias is, and pass rules with axes by."""
    literals: dict[str, Rule] = {}
    others = []
    for rule in rules:
        if rule.pattern.is_literal:
            literals.setdefault(rule.pattern.head, rule)
        else:
            others.append((rule.pattern.head, rule.pattern.tail, rule))

    matches: dict[object, Match] = {}
    used = set()
    for leaf, path in enumerate(map(dotted, names)):
        chosen, values = literals.get(path), dict[str, Value]()
        for head, tail, rule in others:
            if chosen and chosen.number < rule.number:
                break
            fits = path.endswith(tail) and path.startswith(head)
            if fits and (found := rule.pattern.match(path)) is not None:
                chosen, values = rule, found
                break
        if not chosen or (leaf in empty and chosen.needs_tensors):
            matches[leaf] = Match(None, {}, {(): leaf})
            continue
        used.add(chosen.number)
        if chosen.target:
            index = _take_index(chosen, values, path) if chosen.joins else ()
            key = chosen.number, *values.values()
            parts = matches.setdefault(key, Match(chosen, values, {})).parts
            if parts.setdefault(index, leaf) != leaf:
                message = f"two leaves of the tree have the path {shortened(path)!r}"
                raise refusal("duplicate-name", message, "rename one of the keys")
    for rule in rules:
        if rule.number not in used:
            raise _unused(rule, rules, list(map(dotted, names)))
    return list(matches.values())


def _take_index(rule: Rule, values: dict[str, Value], path: str) -> Index:
    """Takes the joining placeholders out of `values`."""
    if not all(_is_position(values[name]) for name in rule.joins):
        values |= rule.pattern.match(path, rule.joins) or {}  # as "{name}_{i}" fits "up_proj_3"
    for name in rule.joins:
        if not _is_position(values[name]):
            problem = (
                f"{{{name}}} becomes an axis, and in {shortened(path)!r} it is "
                f"{values[name]!r:.40}, which is not one of 0, 1, 2 and so on"
            )
            fix = (
                f"list its words in order, as in {{{name}=a|b}}, or put a rule for that path first"
            )
            raise rule.refuse("missing-part", problem, fix)
    return tuple([int(values.pop(name)) for name in rule.joins])


def _is_position(value: Value) -> bool:
    """With a leading zero, the way back would spell another name."""
    if isinstance(value, int) or value == "0":
        return True
    return value.isascii() and value.isdigit() and value[0] != "0" and len(value) < 19


def counts_of(found: Match, names: Sequence[str]) -> Index:
    """How many positions each joining placeholder has. Raises unless every part is there."""
    rule, values, parts = found
    assert rule
    counts = []
    for name, positions in zip(rule.joins, zip(*parts, strict=True), strict=True):
        last = max(positions)
        count = rule.sizes.get(name, last + 1)
        assert isinstance(count, int)
        if last >= count:
            path = shortened(names[list(parts.values())[positions.index(last)]])
            problem = f"the sizes give {{{name}}} {count} positions, and there is {path!r}"
            raise rule.refuse("shape", problem, "correct the sizes, or drop that path with a rule")
        counts.append(count)
    if lacking := prod(counts) - len(parts):
        indices = (index_at(position, counts) for position in range(len(parts) + 1))
        index = next(index for index in indices if index not in parts)
        path = shortened(rule.pattern.spell(values | dict(zip(rule.joins, index, strict=True))))
        others = f", nor {lacking - 1:,} more" if lacking > 1 else ""
        taken = set(parts.values())
        hint = _hint(path, [name for leaf, name in enumerate(names) if leaf not in taken])
        problem = f"the tree does not have the part {path!r}{hint}{others}"
        raise rule.refuse("missing-part", problem, "add it, or join only the parts that there are")
    return tuple(counts)


def index_at(position: int, counts: Sequence[int]) -> Index:
    index = []
    for count in reversed(counts):
        position, rest = divmod(position, count)
        index.append(rest)
    return tuple(reversed(index))


def _unused(rule: Rule, rules: list[Rule], paths: list[str]) -> ConversionError:
    fitting = (leaf for leaf, path in enumerate(paths) if rule.pattern.match(path) is not None)
    if (leaf := next(fitting, None)) is None:
        tokens = rule.pattern.tokens
        placeholders = [each for each in tokens if isinstance(each, Placeholder)]
        example = rule.pattern.spell(
            {each.name: "" if each.is_rest else 0 for each in placeholders}
        )
        problem = f"no path of the tree fits {rule.source.text!r}{_hint(example, paths)}"
        return rule.refuse("unused-rule", problem, "correct the rule, or leave it out")
    first = next(each for each in rules if each.pattern.match(paths[leaf]) is not None)
    if first is rule:
        problem = f"the only leaves that fit are None, as at {shortened(paths[leaf])!r}"
        return rule.refuse("unused-rule", problem, "leave the rule out")
    problem = f"{shortened(paths[leaf])!r} would fit, but the rule {first.text} takes it first"
    return rule.refuse("unused-rule", problem, "put the narrower rule first")


def _hint(path: str, paths: Sequence[str]) -> str:
    """Comparing letters is slow, so only the paths that share the most parts are compared."""
    parts = set(path.split("."))
    shortlist = nlargest(200, paths, key=lambda other: len(parts.intersection(other.split("."))))
    return nearest(path, shortlist)
