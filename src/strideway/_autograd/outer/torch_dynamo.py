"""Puts a call into the graph of torch.compile, whose front end traces this file's Python.

A call that a graph cannot hold is a graph break, and runs as it does outside.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..arguments import begin
from ..calls import INNERS, Op
from ..constants import Constant
from ..errors import NeedsValues
from ..templates import Branch, Template, has_tensors
from .torch_function import apply, call_eagerly

_PLAIN_VALUES = (type(None), bool, int, float, str, torch.dtype)
_SYMBOLS = {torch.SymBool: bool, torch.SymInt: int, torch.SymFloat: float}

_latest = threading.local()
_graph_breaks: set[str] = set()


def _is_plain(tree: Any) -> bool:
    if isinstance(tree, torch.Tensor):
        return True
    if type(tree) is dict:
        return _is_plain(list(tree.keys())) and _is_plain(list(tree.values()))
    if type(tree) is tuple or type(tree) is list:
        return all([_is_plain(child) for child in tree])  # noqa: C419 (2.5 traces no generator)
    return isinstance(tree, _PLAIN_VALUES)


def _concrete(tree: Any) -> Any:
    """The compiler has its own lists and dicts, and symbols for numbers that it has seen vary."""
    if isinstance(tree, dict):
        return {key: _concrete(child) for key, child in tree.items()}
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(map(_concrete, tree))
    return _SYMBOLS[type(tree)](tree) if type(tree) in _SYMBOLS else tree


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _node(key: str, args: Any, kwargs: Any) -> Any:
    _latest.template = None
    call, tensors = begin(INNERS[key], torch.Tensor, _concrete(args), _concrete(kwargs))
    assert isinstance(call.arguments, Branch)
    if any(map(has_tensors, call.arguments.children[2:])):  # a model's, which the graph cannot see
        return ()
    try:
        results = apply(Op(call), tensors) if tensors else ()
    except NeedsValues:
        return ()
    _latest.template = call.result if results else None
    return results


def _as_literal(template: Template) -> Any:
    """The tree in plain values, or None if it has others."""
    if isinstance(template, Constant):
        return ("constant", template.value) if type(template.value) in _PLAIN_VALUES else None
    if not isinstance(template, Branch):
        return ("tensor",)
    kind, keys, children = template
    literals = tuple(map(_as_literal, children))
    is_plain = isinstance(kind, type) and None not in literals and _is_plain(keys)
    return (kind.__name__, keys, literals) if is_plain else None


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _latest_literal(key: str) -> Any:
    """A node gives only tensors, but the front end has just run it, so their tree is known."""
    literal = _latest.template and _as_literal(_latest.template)
    if literal is None:
        _graph_breaks.add(key)
    return literal


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _breaks_graph(key: str) -> bool:
    return key in _graph_breaks


def _rebuild(literal: Any, tensors: list[Any]) -> Any:
    kind = literal[0]
    if kind == "tensor":
        return tensors.pop(0)
    if kind == "constant":
        return literal[1]
    children = [_rebuild(child, tensors) for child in literal[2]]
    if kind == "dict":
        return {literal[1][index]: child for index, child in enumerate(children)}
    return tuple(children) if kind == "tuple" else children


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _call_outside_graph(key: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return call_eagerly(INNERS[key], args, kwargs)


def call_in_graph(key: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if _is_plain((args, kwargs)) and not _breaks_graph(key):
        tensors = _node(key, args, kwargs)
        literal = _latest_literal(key)
        if literal is not None:
            return _rebuild(literal, list(tensors))
    return _call_outside_graph(key, args, kwargs)


def _leaves(tree: Any) -> list[Any]:
    if isinstance(tree, dict):
        return _leaves(list(tree.values()))
    if isinstance(tree, (list, tuple)):  # 2.5 traces no union
        return [leaf for child in tree for leaf in _leaves(child)]
    return [tree]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _dispatch_outside_graph(dispatch: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return dispatch(args, kwargs)


def dispatch_in_graph(
    key: str, native: Callable[..., Any] | None, dispatch: Any, args: Any, kwargs: Any
) -> Any:
    """For a function with no fixed caller. `native` is that function if it is PyTorch's own."""
    leaves = _leaves((args, kwargs))
    if any([isinstance(x, torch.Tensor) for x in leaves]):  # noqa: C419
        if native is None and _is_plain((args, kwargs)):
            return call_in_graph(key, args, kwargs)
        if native is not None and not any([isinstance(x, np.ndarray) for x in leaves]):  # noqa: C419
            return native(*args, **kwargs)
    return _dispatch_outside_graph(dispatch, args, kwargs)
