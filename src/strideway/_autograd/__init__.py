"""Gradients across frameworks. This module is only the front: the rest loads at first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def wrap(
    fn: Callable[..., Any] | None = None, *, inner: Any, outer: Any, out_like: Any = None
) -> Callable[..., Any]:
    """Makes a function written in `inner` callable, and differentiable, from `outer`.

    >>> @sw.wrap(inner="jax", outer="torch")
    ... def energy(x):
    ...     return jnp.sum(jnp.sin(x) ** 2)
    >>> energy(torch.ones(3, requires_grad=True)).backward()

    `outer` is PyTorch or JAX. `inner` is the other one, Warp, or NumPy, which has no gradients.
    `out_like` gives the results' shapes and dtypes where they cannot be inferred: a tree like the
    result, or a function of the arguments that returns one.
    """
    from .dispatch import decorator_for

    decorate = decorator_for(inner, outer, out_like)
    return decorate if fn is None else decorate(fn)
