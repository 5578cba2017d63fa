"""Keeps JAX from computing while the process exits.

JAX stops its CPU threads when the last array, device and sharding of their client is freed. If one
outlives the interpreter, they run on while `exit` unloads oneDNN and OpenBLAS, and the process
crashes or hangs. So the caches that hold such objects for the CPU are cleared by `at_exit`.
"""

from __future__ import annotations

from ... import _core
from ..._adapter.adapter import Adapter
from ..._process.shutdown import at_exit
from ..._process.signals import tolerating
from . import queued


def install() -> None:
    at_exit(_core.forget_lookups)
    at_exit(Adapter.backend.cache_clear)
    at_exit(_wait_for_results)


def _wait_for_results() -> None:
    """An array that is still shared over DLPack is never freed, whatever the caches do."""
    with tolerating(Exception):  # a private entry point can change in any way
        from jax._src.xla_bridge import backends_are_initialized

        if backends_are_initialized():
            queued.finish_on_the_cpu()
