"""Waits for the work that JAX has queued."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp

from ..._process.signals import tolerating


def finish_reading(is_borrowed: Callable[[], bool]) -> None:
    """JAX does not say which computations read a buffer, so this waits for all that can matter."""
    gc.collect(0)  # it lets go of the memory that it is done with when a collection begins
    if is_borrowed() and not _is_on_its_thread():
        for platform in {"cpu", jax.default_backend()}:
            _wait_for(jax.live_arrays(platform))
        with tolerating(RuntimeError):  # a callback has failed, which is its caller's to see
            jax.effects_barrier()


def finish_on_the_cpu() -> None:
    """A device runs its programs in order, so a new one ends after those whose results are gone."""
    live = jax.live_arrays("cpu")
    _wait_for(live)
    for device in {each for array in live for each in array.sharding.addressable_devices}:
        jax.jit(jnp.negative)(jax.device_put(0, device)).block_until_ready()


def _wait_for(arrays: list[jax.Array]) -> None:
    for array in [each for each in arrays if not (each.is_deleted() or each.is_ready())]:
        with tolerating(RuntimeError):  # it failed, or was deleted, and nobody asked for it
            array.block_until_ready()


def _is_on_its_thread() -> bool:
    """A callback would wait for its own computation. The earlier ones have already finished."""
    frame = sys._getframe()
    while frame.f_back:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith(("jax.", "strideway._autograd."))
