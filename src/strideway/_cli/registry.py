"""All that the doctor asks of Strideway's private parts."""

from __future__ import annotations

from .. import _core, _frameworks
from .._convert import registry
from .._cuda import driver_summary


def adapters() -> dict[str, str]:
    """The name of each framework that Strideway converts, and its package."""
    return {name: entry.packages[0] for name, entry in _frameworks.KNOWN.items()}


def plugins() -> dict[str, str]:
    """The same for those that entry points add. Asking imports them."""
    registry.load_plugins()
    added = registry.added.items()
    return {name: each.types[0].__module__.partition(".")[0] for name, each in added if each.types}


def forgo_plugins() -> None:
    registry._plugins_are_loaded = True


def alignment_of(target: str) -> int | None:
    """The alignment at which it shares; None if it shares at none."""
    adapter = registry.named(target)
    assert adapter is not None
    capabilities = adapter.capabilities()
    return capabilities.alignment if capabilities.shares else None


def copy_kernel() -> str:
    return _core.kernels()[0]


def cuda_driver() -> str:
    return driver_summary()
