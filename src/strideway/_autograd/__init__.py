"""Gradients across frameworks. This module is only the front: the rest loads at first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def wrap(
    fn: Callable[..., Any] | None = None, *, inner: Any, outer: Any = None, out_like: Any = None
) -> Callable[..., Any]:
    """Makes a function written in `inner` callable, and differentiable, from another framework.

    `inner` is JAX, PyTorch, Warp, or NumPy, which has no gradients. Each call gives its results
    in the framework of its tensor arguments, with gradients if that is PyTorch or JAX. `outer`
    fixes the caller as one of those two. Arguments and results may be trees. Without `fn`, this
    is a decorator.

    `out_like` gives the results' shapes and dtypes where they cannot be inferred: a tree like the
    result, or a function of the arguments that returns one.

    >>> import jax.numpy as jnp, numpy as np, torch
    >>> @sw.wrap(inner="jax")
    ... def energy(x):
    ...     return jnp.sum(x**2)
    >>> energy(np.ones(3, "float32"))
    array(3., dtype=float32)
    >>> x = torch.ones(3, requires_grad=True)
    >>> energy(x).backward()
    >>> x.grad
    tensor([2., 2., 2.])
    """
    from .dispatch import decorator_for

    decorate = decorator_for(inner, outer, out_like)
    return decorate if fn is None else decorate(fn)
