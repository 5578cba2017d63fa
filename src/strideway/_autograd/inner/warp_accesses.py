"""Finds, in a kernel's source, which rows of its arrays it reads and writes."""

from __future__ import annotations

import ast
import inspect
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from numbers import Integral
from typing import Any, NamedTuple

import warp as wp

Name = tuple[str, ...]  # a kernel's parameter, then any fields of a struct


class Access(NamedTuple):
    name: Name
    writes: bool  # or else it reads
    row: ast.expr | None = None  # the first index
    place: int = 0  # of the parameter
    is_opaque: bool = False  # a read by code that cannot be seen, which may also write

    def array_among(self, arguments: Sequence[Any]) -> Any:
        """None if it is to something else, or to no elements."""
        x = arguments[self.place] if self.place < len(arguments) else None
        x = _field(x, self.name[1:]) if len(self.name) > 1 else x
        return x if isinstance(x, wp.array) and x.size else None


class Accesses(NamedTuple):
    parameters: list[str]
    found: list[Access]  # the reads come first
    values: dict[str, ast.expr | int]  # of variables that are assigned once; or an axis of `tid`

    def rows(self, access: Access, arguments: Sequence[Any], dim: Any) -> range | None:
        """Those that it may touch in one launch, or None if that takes more than arithmetic."""
        named = zip(self.parameters, arguments, strict=False)
        scalars = {name: int(x) for name, x in named if isinstance(x, Integral)}
        dim = dim if isinstance(dim, Sequence) else [dim]

        def bounds(node: ast.expr | int | None) -> list[int]:
            match node:
                case int(axis):
                    return [0, int(dim[axis]) - 1]
                case ast.Constant(int(number)):
                    return [number]
                case ast.Name(name):
                    return bounds(self.values[name]) if name in self.values else [scalars[name]]
                case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() as operator, right):
                    apply = _OPERATORS[type(operator)]
                    ends = [apply(a, b) for a in bounds(left) for b in bounds(right)]
                    return [min(ends), max(ends)]
            raise LookupError

        try:
            ends = bounds(access.row)
        except (LookupError, RecursionError):
            return None
        return range(ends[0], ends[-1] + 1)


_OPERATORS = {ast.Add: int.__add__, ast.Sub: int.__sub__, ast.Mult: int.__mul__}


def _name_of(node: ast.expr) -> Name:
    if isinstance(node, ast.Attribute):
        return (*_name_of(node.value), node.attr)
    return (node.id if isinstance(node, ast.Name) else "",)


def _access(node: ast.expr, writes: bool) -> Access:
    """To the array that `node` is, or is a part of."""
    if isinstance(node, ast.Subscript) and not isinstance(node.value, ast.Subscript):
        index = node.slice.elts[0] if isinstance(node.slice, ast.Tuple) else node.slice
        if (name := _name_of(node.value))[0]:
            return Access(name, writes, index)
    if isinstance(node, ast.Subscript | ast.Attribute) and not _name_of(node)[0]:
        return _access(node.value, writes)
    return Access(_name_of(node), writes)


def _field(x: Any, fields: Sequence[str]) -> Any:
    return reduce(lambda x, field: getattr(x, field, None), fields, x)


@lru_cache(maxsize=1024)
def accesses(kernel: Any) -> Accesses:
    """Also of a `wp.func`. The source is Warp's own copy, since the file may have changed."""
    parameters = [each.label for each in kernel.adj.args]
    nodes = list(ast.walk(ast.parse(kernel.adj.source)))
    found: list[Access] = []
    targets: set[ast.AST] = set()  # the walk comes to these after the write that they are part of
    for node in nodes:
        if isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
            found.append(_access(node, True))
            targets.update(_chain(node))
        elif isinstance(node, ast.Subscript) and node not in targets:
            found.append(_access(node, False))
        elif isinstance(node, ast.AugAssign) and not isinstance(node.op, ast.Add | ast.Sub):
            found.append(_access(node.target, False))  # y[i] *= x[i]
        elif isinstance(node, ast.Call):
            for argument, access in _passed(node, kernel):
                found.append(access)
                targets.update(_chain(argument) if access.writes else ())

    stores = (node for node in nodes if isinstance(node, ast.Name) and type(node.ctx) is ast.Store)
    counts = Counter(node.id for node in stores)
    values: dict[str, Any] = dict.fromkeys(counts)
    for node in reversed(nodes):
        if isinstance(node, ast.Assign):
            names = [_name_of(x) for x in getattr(node.targets[0], "elts", node.targets)]
            is_tid = isinstance(node.value, ast.Call) and _name_of(node.value.func)[-1] == "tid"
            for axis, name in enumerate(names):
                if counts[name[0]] == 1 and name[0] not in parameters:
                    values[name[0]] = axis if is_tid else node.value
            # As in `row = grid[i]`, followed by `row[j] = 0`.
            through = [each for each in found if each.name[: len(names[0])] == names[0]]
            for each in through if names[0][0] else ():
                base = _access(node.value, each.writes)
                found.append(base._replace(name=base.name + each.name[len(names[0]) :]))
    found = [
        x._replace(place=parameters.index(x.name[0])) for x in found if x.name[0] in parameters
    ]
    distinct = {(each[:2], each.is_opaque, each.row and ast.dump(each.row)): each for each in found}
    return Accesses(parameters, sorted(distinct.values(), key=lambda each: each.writes), values)


def _chain(node: ast.expr) -> Iterator[ast.expr]:
    while isinstance(node, ast.Subscript | ast.Attribute):
        yield node
        node = node.value


def _passed(call: ast.Call, caller: Any) -> Iterator[tuple[ast.expr, Access]]:
    """What a built-in or a `wp.func` does to its arguments."""
    first, *rest = name = _name_of(call.func)
    function = caller.adj.func
    scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    callee = _field(scope.get(first), rest)
    is_users = isinstance(callee, wp.Function) and not callee.is_builtin()
    if is_users and not callee.native_snippet and callee is not caller:
        inside = accesses(callee)
        passed = dict(zip(inside.parameters, call.args, strict=False))
        passed |= {each.arg: each.value for each in call.keywords if each.arg}
        for each in inside.found:
            if (argument := passed.get(each.name[0])) is not None:
                access = _access(argument, each.writes)._replace(is_opaque=each.is_opaque)
                yield argument, access._replace(name=access.name + each.name[1:])
    elif call.args and ("atomic_" in name[-1] or "store" in name[-1]):
        access = _access(call.args[0], True)
        is_indexed = name[-1].startswith("atomic_") and access.row is None and len(call.args) > 1
        yield call.args[0], access._replace(row=call.args[1]) if is_indexed else access
    elif name[-1] != "len":
        for argument in call.args:
            is_opaque = (is_users or not first) and not isinstance(argument, ast.Subscript)
            yield argument, _access(argument, False)._replace(is_opaque=is_opaque)
