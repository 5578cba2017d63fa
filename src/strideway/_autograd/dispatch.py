"""Checks the arguments of `wrap`, and joins the two frameworks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, update_wrapper
from importlib import import_module
from types import ModuleType
from typing import Any

from .._convert.options import find_target
from .._errors import refusal, type_name
from .arguments import DIFFERENTIATING
from .outer import any_caller

_INNERS = ("jax", "torch", "warp", "numpy")


def _name_of(role: str, framework: Any) -> str:
    if not isinstance(framework, str | ModuleType):
        message = f"{role} must be a framework's name or module, not {type_name(type(framework))}"
        raise refusal("option", message, 'call it as in sw.wrap(fn, inner="jax", outer="torch")')
    return find_target(framework).adapter.name


def _either(role: str, names: Any) -> str:
    return " or ".join(f'{role}="{name}"' for name in names)


def decorator_for(inner: Any, outer: Any, out_like: Any) -> Callable[..., Any]:
    inside = _name_of("inner", inner)
    outside = None if outer is None else _name_of("outer", outer)
    if outside and outside not in DIFFERENTIATING:
        message = f'outer is "{outside}", but only PyTorch and JAX can call it with gradients'
        raise refusal("option", message, f"leave outer out, or {_either('outer', DIFFERENTIATING)}")
    if inside not in _INNERS or inside == outside:
        pair = f'inner="{inside}"' + (f' with outer="{outside}"' if outside else "")
        others = [name for name in _INNERS if name != outside]
        raise refusal("option", f"there is no bridge for {pair}", _either("inner", others))
    inner_class = import_module(f".inner.{inside}", __package__).INNER

    def decorate(fn: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(fn):
            message = f"fn has the type {type_name(type(fn))}, which cannot be called"
            raise refusal("option", message, "pass a function")
        make_inner = partial(inner_class, fn, out_like=out_like)
        if outside is None:
            wrapped = any_caller.bridge(make_inner, inside)
        else:
            wrapped = import_module(f".outer.{outside}", __package__).bridge(make_inner(outside))
        # Not its attributes: a module's are its parameters, and a jitted function's are its own.
        return update_wrapper(wrapped, fn, updated=())

    return decorate
