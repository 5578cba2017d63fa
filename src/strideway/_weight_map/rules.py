"""Checks a map's rules and sizes against each other, and turns each rule both ways."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

from .._errors import ConversionError, printable, refusal, type_name
from .notation import ELLIPSIS, Mistake, Placeholder, Side, parse
from .patterns import Pattern

Size = int | tuple[int, ...]

_MOST_PLACEHOLDERS = 64


class Rule(NamedTuple):
    """One direction of what the user wrote."""

    number: int
    text: str
    source: Side
    pattern: Pattern
    target: Side | None = None  # None drops what it fits
    target_pattern: Pattern | None = None
    joins: tuple[str, ...] = ()  # the source's placeholders that are axes of the target
    splits: tuple[str, ...] = ()  # the source's axes that are placeholders of the target
    varying: Mapping[
        str, str
    ] = {}  # each axis that may differ by part, and that part's placeholder
    sizes: Mapping[str, Size] = {}  # the given ones, and the number of each placeholder's words

    @property
    def needs_tensors(self) -> bool:
        return self.target is not None and not self.source.axes == self.target.axes == (ELLIPSIS,)

    def refuse(self, code: str, problem: str, fix: str) -> ConversionError:
        return refusal(code, f"in the rule {self.text}, {problem}", fix)


def both_ways(written: Any, given: dict[str, Any]) -> tuple[list[Rule], list[Rule]]:
    if not isinstance(written, Mapping):
        message = f"the rules must be a dict, and not a {type_name(type(written))}"
        raise refusal("rule", message, 'sw.WeightMap({"norm.weight": "norm.scale"})')
    sizes = {name: _checked_size(name, size) for name, size in given.items()}
    forward, backward = [], []
    for number, (left_text, right_text) in enumerate(written.items()):
        text = f"{left_text!r}: {right_text!r}"
        if not isinstance(left_text, str) or not isinstance(right_text, str | None):
            fix = "write a string on the left, and a string or None on the right"
            raise refusal("rule", f"in the rule {text}, a side is no string", fix)
        try:
            left = _parse(left_text)
            if right_text is None:
                forward.append(Rule(number, text, left, Pattern(left.path)))
                continue
            right = _parse(right_text)
            _check_against(left, right)
            _check_against(right, left)
        except Mistake as mistake:
            raise _shown(mistake, text) from None
        left, right = _with_words_of(left, right), _with_words_of(right, left)
        forward.append(_directed(number, text, left, right, sizes))
        backward.append(_directed(number, text, right, left, sizes))
    for name, size in sizes.items():
        if not any(rule.sizes.get(name) == size for rule in forward):
            raise _unused_size(name, size, forward)
    return forward, backward


def _parse(text: str) -> Side:
    side = parse(text)
    if sum(isinstance(each, Placeholder) for each in side.path) > _MOST_PLACEHOLDERS:
        problem = f"a path can have at most {_MOST_PLACEHOLDERS} placeholders"
        raise Mistake(text, 0, problem, "let one {*rest} stand for several")
    return side


def _shown(mistake: Mistake, rule: str) -> ConversionError:
    error = refusal("rule", f"in the rule {rule}, {mistake.problem}", mistake.fix)
    problem, fix = str(error).split("\n")
    caret = " " * len(printable(mistake.text[: mistake.column])) + "^"
    error.args = (f"{problem}\n    {printable(mistake.text)}\n    {caret}\n{fix}",)
    return error


def _check_against(side: Side, other: Side) -> None:
    """Whatever one side names, the other must name too, or there would be no way back."""
    for name in (*side.placeholders, *side.axis_names):
        own, match = side.placeholders.get(name), other.placeholders.get(name)
        if not match and name not in other.axis_names:
            if name == ELLIPSIS and ELLIPSIS not in side.text[side.columns[name] :]:
                problem, fix = "only the other side has axes", "add a colon and the axes here too"
            else:
                problem = f"'{name}' is on this side only"
                fix = "name it on the other side too, as an axis or as a placeholder"
        elif own and own.is_rest and not (match and match.is_rest):
            problem = f"{{*{name}}} can only become {{*{name}}}"
            fix = f"write {{*{name}}} in the other path too"
        elif own and match and own.words and match.words and len(own.words) != len(match.words):
            problem = f"{{{name}}} has {len(own.words)} words here, and {len(match.words)} there"
            fix = f"list one word for each, or write just {{{name}}} on one side"
        else:
            continue
        raise Mistake(side.text, side.columns[name], problem, fix)


def _with_words_of(side: Side, other: Side) -> Side:
    """`{p}` stands for the words that the other side lists."""
    placeholders = {
        name: own if own.words else other.placeholders.get(name, own)
        for name, own in side.placeholders.items()
    }
    path = tuple(each if isinstance(each, str) else placeholders[each.name] for each in side.path)
    return side._replace(path=path, placeholders=placeholders)


def _directed(number: int, text: str, source: Side, target: Side, given: dict[str, Size]) -> Rule:
    joins = tuple(name for name in source.placeholders if name in target.axis_names)
    splits = tuple(name for name in target.placeholders if name in source.axis_names)
    in_source, in_target = _followers(source, splits), _followers(target, joins)
    varying = {
        name: placeholder
        for name, placeholder in (in_source | in_target).items()
        if not (name in in_source and name in in_target)
    }
    placeholders = source.placeholders | target.placeholders
    counts = {name: len(placeholders[name].words) for name in joins + splits}
    sizes: dict[str, Size] = {name: count for name, count in counts.items() if count}
    patterns = Pattern(source.path), Pattern(target.path)
    rule = Rule(
        number, text, source, patterns[0], target, patterns[1], joins, splits, varying, sizes
    )
    for name in (*source.axis_names, *joins):
        if isinstance(size := given.get(name), int):
            if sizes.get(name, size) != size:
                problem = f"{{{name}}} has {sizes[name]} words, and {name}={size}"
                raise rule.refuse("rule", problem, "leave that size out")
            sizes[name] = size
    # Rules share names such as `out`, so a tuple serves only those that have a part for each entry.
    for name in varying:
        parts = given.get(name)
        if isinstance(parts, tuple) and sizes.setdefault(varying[name], len(parts)) == len(parts):
            sizes[name] = parts
    return rule


def _followers(side: Side, placeholders: tuple[str, ...]) -> dict[str, str]:
    """Each axis that comes after a placeholder within parentheses, and the nearest such one."""
    found = {}
    for group in side.axes:
        leader = None
        for name in () if isinstance(group, str) else group:
            if name in placeholders:
                leader = name
            elif leader and name != ELLIPSIS:
                found[name] = leader
    return found


def _checked_size(name: str, size: Any) -> Size:
    is_tuple = isinstance(size, tuple | list)
    entries = size if is_tuple else [size]
    if entries and all(not isinstance(n, bool) and isinstance(n, Integral) for n in entries):
        extents = tuple(map(int, entries))
        if all(0 <= extent < 2**63 for extent in extents):
            return extents if is_tuple else extents[0]
    message = f"{name}={size!r:.60} is no extent of an axis"
    raise refusal("rule", message, f"{name}=12  # or a tuple, with an extent for each part")


def _unused_size(name: str, size: Size, rules: list[Rule]) -> ConversionError:
    names = {
        each for rule in rules if rule.target for each in (*rule.source.axis_names, *rule.joins)
    }
    if name not in names:
        known = ", ".join(sorted(names - {ELLIPSIS})) or "none"
        return refusal("rule", f"no rule has an axis '{name}'", f"name one of their axes: {known}")
    assert isinstance(size, tuple)
    message = f"{name}={size} is for {len(size)} parts, and no rule joins that many along '{name}'"
    fix = f"give one extent for each part, in a rule with a placeholder before the axis: (p {name})"
    return refusal("rule", message, fix)
