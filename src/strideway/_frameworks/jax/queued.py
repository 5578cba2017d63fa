"""Waits for the work that JAX has queued."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable

import jax

from ..._process.signals import tolerating


def finish_reading(is_borrowed: Callable[[], bool]) -> None:
    """JAX does not say which computations read a buffer, so this waits for all that can matter."""
    gc.collect(0)  # it lets go of the memory that it is done with when a collection begins
    if is_borrowed() and not _is_on_its_thread():
        wait_for_results()


def wait_for_results(platform: str | None = None) -> None:
    platforms = {platform} if platform else {"cpu", jax.default_backend()}
    for array in (array for each in platforms for array in jax.live_arrays(each)):
        with tolerating(RuntimeError):  # it failed, or was deleted, and nobody asked for it
            array.block_until_ready()


def _is_on_its_thread() -> bool:
    """A callback would wait for its own computation. The earlier ones have already finished."""
    frame = sys._getframe()
    while frame.f_back:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith(("jax.", "strideway._autograd."))
