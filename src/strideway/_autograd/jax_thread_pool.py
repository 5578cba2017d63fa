"""Up to JAX 0.5 a callback holds a thread of the pool that runs programs, which may be its last."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any

import jax

from .errors import unsupported

_is_in_callback = ContextVar("is_in_callback", default=False)


def occupying(function: Callable[[], Any]) -> Any:
    (context := copy_context()).run(_is_in_callback.set, True)
    return context.run(function)


def require_a_thread(name: str) -> None:
    if _is_in_callback.get():
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        if cores == len(jax.devices("cpu")) == 1:
            message = f"{name} is inside a callback of JAX, and on one core would wait forever"
            raise unsupported(message, "upgrade to JAX 0.6.1 or later")
