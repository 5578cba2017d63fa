"""Lets JAX compute inside one of its own callbacks, on the versions where that would deadlock.

Up to JAX 0.5 a callback takes a thread of the CPU client's pool, and a program that it starts waits
for another. On one core there is no other. So such programs run on a second client.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import jax
import numpy as np

from .._process.signals import reraise_interrupt
from .errors import unsupported

_is_occupied = ContextVar("strideway.in_jax_callback", default=False)
is_occupied = _is_occupied.get


@contextmanager
def occupied() -> Iterator[None]:
    """Marks the body of a callback."""
    # A small program runs on the thread that called it. Python calls a foreign thread a dummy.
    token = _is_occupied.set(threading.current_thread().name.startswith("Dummy"))
    try:
        yield
    finally:
        _is_occupied.reset(token)


@cache
def _spare_device() -> Any:
    """That of a second client, which computes on the calling thread. None if there is none."""
    try:
        from jax._src.lib import xla_client

        device = xla_client.make_cpu_client(asynchronous=False).local_devices()[0]
        with jax.default_device(device):
            probe = jax.jit(lambda x: x + 1)(np.float32(1))
        return device if probe.devices() == {device} and np.asarray(probe) == 2 else None
    except Exception as error:  # a private entry point can change in any way
        reraise_interrupt(error)
        return None


def _by_way_of_numpy(x: Any) -> Any:
    """A transfer between two clients would wait for the pool too."""
    if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        data = np.asarray(jax.random.key_data(x))
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(x))
    return np.asarray(x)


def run_compiled(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a jitted function while the pool `is_occupied`."""
    if jax.default_backend() != "cpu":
        return function(*arguments)
    if (device := _spare_device()) is None:
        refuse_deadlock(name)
        return function(*arguments)
    with jax.default_device(device):
        return function(*jax.tree_util.tree_map(_by_way_of_numpy, arguments))


def refuse_deadlock(name: str) -> None:
    """For work that stays on JAX's own client, whose pool has a thread for each core or device."""
    if not _is_occupied.get() or jax.default_backend() != "cpu":
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if cores == 1 and jax.local_device_count() == 1:
        message = (
            f"{name} is a JAX function inside a callback of jax.jit, where JAX {jax.__version__} "
            "would wait forever for a second core"
        )
        raise unsupported(message, "upgrade JAX, give the process two cores, or leave out jax.jit")
