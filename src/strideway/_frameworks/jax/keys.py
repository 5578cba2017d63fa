"""JAX's typed random keys, which no protocol carries, as plain data and a name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from ..._errors import refusal, summary_of
from ..._process.signals import reraise_interrupt


def is_key(x: Any) -> bool:
    """An abstract key, such as `jax.eval_shape` gives, counts too."""
    return isinstance(x, jax.Array | jax.ShapeDtypeStruct) and bool(
        jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
    )


def key_data(x: Any) -> tuple[Any, str]:
    """The key's uint32 array, and the name of its implementation."""
    implementation = jax.random.key_impl(x)
    # Old versions give an object, whose text is a short tag that `wrap_key_data` does not take.
    name = implementation if isinstance(implementation, str) else implementation._impl.name
    return jax.random.key_data(x), name


def describe(x: Any) -> tuple[Any, Callable[[Any], Any]]:
    """For a key that may be abstract: its data's shape and dtype, and what makes a key of such."""
    implementations = []

    def data_of(key: Any) -> Any:
        implementations.append(jax.random.key_impl(key))
        return jax.random.key_data(key)

    data = jax.eval_shape(data_of, jax.ShapeDtypeStruct(x.shape, x.dtype))
    return data, partial(jax.random.wrap_key_data, impl=implementations[0])


def wrap_key(data: Any, implementation: str) -> Any:
    try:
        return jax.random.wrap_key_data(data, impl=implementation)
    except (TypeError, ValueError) as error:
        reraise_interrupt(error)
        raise refusal(
            "random-key",
            f"JAX cannot make a random key of this data ({summary_of(error)})",
            'load it with to="strideway", and pass its data to jax.random.wrap_key_data',
        ) from None
