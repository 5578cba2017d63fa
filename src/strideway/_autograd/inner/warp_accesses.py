"""Finds, in a kernel's source, which of its arrays it reads and writes."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import warp as wp

from ..._process.signals import reraise_interrupt

Name = tuple[str, ...]  # a kernel's parameter, then any fields of a struct


class Accesses(NamedTuple):
    parameters: list[str]
    reads: set[Name]  # by index, in the kernel's own source
    writes: set[Name]
    may_write: set[Name]  # also by way of a view, a tile or a function that it calls


def _name_of(node: ast.expr) -> Name:
    if isinstance(node, ast.Attribute):
        return (*_name_of(node.value), node.attr)
    return (node.id if isinstance(node, ast.Name) else "",)


def _base_of(node: ast.expr) -> Name:
    """The array that `node` may be a view of."""
    return _base_of(node.value) if isinstance(node, ast.Subscript) else _name_of(node)


@lru_cache(maxsize=1024)
def accesses(function: Callable[..., Any]) -> Accesses:
    found = Accesses(list(inspect.signature(function).parameters), set(), set(), set())
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    except (OSError, SyntaxError, TypeError) as error:
        reraise_interrupt(error)
        return found._replace(may_write={(name,) for name in found.parameters})
    for node in nodes:
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
            found.reads.add(_name_of(node.value))
        elif isinstance(node, ast.Subscript):
            found.writes.add(_name_of(node.value))
            found.may_write.add(_base_of(node))
        elif isinstance(node, ast.AugAssign) and not isinstance(node.op, ast.Add | ast.Sub):
            found.reads.add(_name_of(getattr(node.target, "value", node.target)))  # y[i] *= x[i]
        elif isinstance(node, ast.Call):
            if _name_of(node.func)[-1].startswith("atomic_"):
                found.writes.update(map(_name_of, node.args[:1]))
            found.may_write.update(_written_by(node, function))
    for node in reversed(nodes):  # as in `row = grid[i]`, followed by `row[j] = 0`
        if isinstance(node, ast.Assign):
            alias = _name_of(node.targets[0])
            fields = [name[len(alias) :] for name in found.may_write if name[: len(alias)] == alias]
            found.may_write.update((*_base_of(node.value), *each) for each in fields)
    return found


def _written_by(call: ast.Call, caller: Any) -> Iterator[Name]:
    first, *rest = name = _name_of(call.func)
    if "atomic_" in name[-1] or "store" in name[-1]:
        yield from map(_base_of, call.args[:1])
    scope = {**caller.__globals__, **inspect.getclosurevars(caller).nonlocals}
    callee = getattr(_field(scope.get(first), rest), "func", None)
    if inspect.isfunction(callee) and callee is not caller:
        parameters, _, _, may_write = accesses(callee)
        passed = dict(zip(parameters, call.args, strict=False))
        passed |= {each.arg: each.value for each in call.keywords if each.arg}
        for parameter, *fields in may_write:
            if parameter in passed:
                yield (*_base_of(passed[parameter]), *fields)


def _field(x: Any, fields: list[str]) -> Any:
    return reduce(lambda x, field: getattr(x, field, None), fields, x)


def arrays_named(names: set[Name], arguments: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for first, *fields in names:
        found = _field(arguments.get(first), fields)
        if isinstance(found, wp.array) and found.size:
            yield ".".join([first, *fields]), found
