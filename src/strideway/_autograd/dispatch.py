"""Checks the arguments of `wrap`, and joins the two frameworks."""

from __future__ import annotations

from collections.abc import Callable
from functools import update_wrapper
from importlib import import_module
from types import ModuleType
from typing import Any

from .._convert.options import find_target
from .._errors import refusal, type_name

_INNERS_OF = {"torch": ("jax", "warp", "numpy"), "jax": ("torch", "warp", "numpy")}


def _name_of(role: str, framework: Any) -> str:
    if not isinstance(framework, str | ModuleType):
        message = f"{role} must be a framework's name or module, not {type_name(type(framework))}"
        raise refusal("option", message, 'call it as in sw.wrap(fn, inner="jax", outer="torch")')
    return find_target(framework).adapter.name


def _either(role: str, names: Any) -> str:
    return " or ".join(f'{role}="{name}"' for name in names)


def decorator_for(inner: Any, outer: Any, out_like: Any) -> Callable[..., Any]:
    inside, outside = _name_of("inner", inner), _name_of("outer", outer)
    if outside not in _INNERS_OF:
        message = f'outer is "{outside}", but only PyTorch and JAX can call a wrapped function'
        raise refusal("option", message, _either("outer", _INNERS_OF))
    if inside not in _INNERS_OF[outside]:
        message = f'there is no bridge for inner="{inside}" with outer="{outside}"'
        raise refusal("option", message, _either("inner", _INNERS_OF[outside]))
    make_inner = import_module(f".inner.{inside}", __package__).INNER
    bridge = import_module(f".outer.{outside}", __package__).bridge

    def decorate(fn: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(fn):
            message = f"fn has the type {type_name(type(fn))}, which cannot be called"
            raise refusal("option", message, "pass a function")
        # Not its attributes: a module's are its parameters, and a jitted function's are its own.
        return update_wrapper(bridge(make_inner(fn, outside, out_like)), fn, updated=())

    return decorate
