"""Turns many trees of one structure into one tree of columns, each with a leaf of every item."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from .._convert import trees
from .._convert.trees import Node, kinds, left_behind, open_node, path_name
from .._convert.trees.nodes import RegisteredNode
from .._errors import ConversionError, Reason, error_from, refusal, type_name
from .._process.signals import tolerating
from .write import located

_MAX_DEPTH = 200
_NO_STEP = object()  # the key of a wrapper's one tensor, which adds nothing to a path
_ANY_TARGET = "strideway"  # a TensorDict is opened as a dict, since its batch size will not hold
_PLAIN_CONTAINERS = (dict, list, tuple)

Rebuild = Callable[[Iterator[Any]], Any]  # from a result for each column, in their order


class Kind(Enum):
    TENSOR = "a tensor"
    NUMBER = "a number"
    CONTAINER = "a container"
    OTHER = "neither a tensor nor a number"


class Column(NamedTuple):
    path: str
    values: tuple[Any, ...]
    types: set[type]
    kind: Kind  # TENSOR if there are both tensors and numbers
    in_tree: bool


_KNOWN_KINDS: dict[type, Kind] = {
    **dict.fromkeys((bool, int, float, complex), Kind.NUMBER),
    **dict.fromkeys((str, bytes, type(None)), Kind.OTHER),
    **dict.fromkeys(_PLAIN_CONTAINERS, Kind.CONTAINER),
}


def _kind_of(x: object, in_tree: bool) -> Kind:
    cls: Any = type(x)
    if kind := _KNOWN_KINDS.get(cls):
        return kind
    is_tensor = trees.is_tensor(x) or trees.is_array(x)
    may_be_node = kinds.kind_of(cls) is not kinds.Kind.SPARSE and (in_tree or not is_tensor)
    if may_be_node and open_node(x) is not None:
        return Kind.CONTAINER
    if is_tensor:
        return Kind.TENSOR if left_behind.has_numbers(x) or not _why_left_behind(x) else Kind.OTHER
    return Kind.NUMBER if isinstance(x, int | float | complex) else Kind.OTHER


def split(items: tuple[Any, ...]) -> tuple[list[Column], Rebuild]:
    columns: list[Column] = []
    rebuild = _split(items, (), columns)
    gathered = (column for column in columns if column.kind is Kind.OTHER)
    skipped = {each.path: reason for each in gathered if (reason := _why_not_stacked(each))}
    if skipped and not columns[0].in_tree:
        raise error_from(ConversionError, [skipped[""]._replace(code="not-a-tensor")])
    trees.warn_unconverted(skipped)
    return columns, rebuild


def _why_not_stacked(column: Column) -> Reason | None:
    """None for plain values. An array of text, or an object that holds tensors, is worth a word."""
    x = next((each for each in column.values if each is not None), None)
    return None if type(x) in _KNOWN_KINDS else _why_left_behind(x)


def _why_left_behind(x: object) -> Reason | None:
    return next(iter(trees.flatten([x]).skipped.values()), None)


def _split(values: tuple[Any, ...], keys: tuple[Any, ...], columns: list[Column]) -> Rebuild:
    types = set(map(type, values))
    kind = _kind_of(values[0], bool(keys)) if len(types) == 1 else _common_kind(values, keys)
    if kind is not Kind.CONTAINER:
        columns.append(Column(_path_of(keys), values, types, kind, bool(keys)))
        return next
    if len(keys) == _MAX_DEPTH:
        message = f"the item contains itself, or its depth passes the limit of {_MAX_DEPTH}"
        raise located(refusal("tree", message, "flatten it"), "", 0)

    own_keys, children, rebuild = _open_plain(values, types) or _open_each(values, keys)
    parts = [
        _split(child, (*keys, key), columns) for key, child in zip(own_keys, children, strict=True)
    ]
    return lambda results: rebuild([part(results) for part in parts])


def _common_kind(values: tuple[Any, ...], keys: tuple[Any, ...]) -> Kind:
    examples = dict(zip(map(type, values), values, strict=True))
    found = {cls: _kind_of(example, bool(keys)) for cls, example in examples.items()}
    first = found[type(values[0])]
    fitting = {Kind.TENSOR, Kind.NUMBER} if first in (Kind.TENSOR, Kind.NUMBER) else {first}
    if fitting.issuperset(found.values()):
        return Kind.TENSOR if Kind.TENSOR in found.values() else first
    item, odd = next((i, type(x)) for i, x in enumerate(values) if found[type(x)] not in fitting)
    problem = f"the {type_name(odd)} is {found[odd].value}, and item 0 has {first.value} there"
    raise _unlike(problem, keys, item)


_Opened = tuple[Sequence[Any], list[tuple[Any, ...]], Callable[[list[Any]], Any]]


def _open_plain(values: tuple[Any, ...], types: set[type]) -> _Opened | None:
    """Runs no Python code for each item. None unless all are the same plain container."""
    first = values[0]
    if len(types) > 1 or type(first) not in _PLAIN_CONTAINERS or len(set(map(len, values))) > 1:
        return None
    if type(first) is not dict:
        return range(len(first)), list(zip(*values, strict=True)), type(first)
    keys = list(first)
    try:
        children = [tuple(map(itemgetter(key), values)) for key in keys]
    except KeyError:
        return None
    return keys, children, partial(_dict_of, keys)


def _dict_of(keys: list[Any], values: list[Any]) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


def _open_each(values: tuple[Any, ...], keys: tuple[Any, ...]) -> _Opened:
    first, *others = nodes = [node for x in values if (node := open_node(x, _ANY_TARGET))]
    assert len(nodes) == len(values)
    rows = [first.children]
    for item, node in enumerate(others, 1):
        rows.append(node.children if node.keys == first.keys else _like(first, node, keys, item))
        if _differ_beside_children(first, node):
            problem = f"the {type_name(type(node.source))} differs from item 0's in a static field"
            raise _unlike(problem, keys, item)
    own_keys = (_NO_STEP,) if first.is_wrapper else first.keys
    return own_keys, list(zip(*rows, strict=True)), partial(_rebuild, first, keys)


def _differ_beside_children(first: Node, node: Node) -> bool:
    """The batch has one value of each static field, so that must be every item's."""
    if isinstance(first, RegisteredNode) and isinstance(node, RegisteredNode):
        with tolerating(Exception):  # a field may refuse to be compared, as an array does
            return not first.is_mapping and bool(first.flattened.static != node.flattened.static)
    return False


def _rebuild(node: Node, keys: tuple[Any, ...], children: list[Any]) -> Any:
    try:
        return node.rebuild(children)
    except TypeError:
        if not isinstance(node.source, tuple):
            raise
        return tuple(children)  # for one that holds only numbers, such as torch.Size
    except trees.CannotHold as cause:
        error = error_from(ConversionError, [left_behind.cannot_hold(node.source, cause)])
        raise located(error, _path_of(keys)) from None


def _path_of(keys: tuple[Any, ...]) -> str:
    return path_name([key for key in keys if key is not _NO_STEP])


def _like(first: Node, node: Node, keys: tuple[Any, ...], item: int) -> list[Any]:
    """The node's children, in the order of the first item's."""
    children, expected = dict(zip(node.keys, node.children, strict=True)), set(first.keys)
    if children.keys() == expected:
        return [children[key] for key in first.keys]
    problems = [
        f"{lead} {', '.join(repr(_path_of((*keys, key))) for key in odd)}, which item 0 {verb}"
        for lead, odd, verb in (
            ("it lacks", [key for key in first.keys if key not in children], "has"),
            ("it has", [key for key in children if key not in expected], "lacks"),
        )
        if odd
    ]
    hint = "; pad lists of numbers to one length, and make them arrays"
    raise _unlike(", and ".join(problems), (), item, hint if type(node.source) is list else "")


def _unlike(problem: str, keys: tuple[Any, ...], item: int, hint: str = "") -> ConversionError:
    error = refusal("structure", problem, f"give every item the same structure{hint}")
    return located(error, _path_of(keys), item)
