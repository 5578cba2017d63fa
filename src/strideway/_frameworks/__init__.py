"""The built-in adapters, and the one table of their names.

An adapter is a module or package here, which imports its framework and defines `ADAPTER`. It is
loaded when its framework is named as a target, or when one of that framework's objects turns up.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from typing import NamedTuple

from .._adapter.adapter import Adapter
from .._errors import refusal, summary_of


class _Entry(NamedTuple):
    aliases: tuple[str, ...]
    packages: tuple[str, ...]  # whose classes may be its tensors, dtypes or devices
    distribution: str
    hooks_allocator: bool = False  # sw.aligned() needs its adapter as soon as it is imported
    allocates: bool = False  # GPU memory for others too, since starting it reserves none
    immutable: bool = False  # its tensors are never written, even when a wrapper exports them


KNOWN = {
    "numpy": _Entry(("np",), ("numpy", "ml_dtypes"), "numpy"),
    "torch": _Entry(("pytorch", "pt"), ("torch",), "torch", allocates=True),
    "jax": _Entry(("jnp",), ("jax", "jaxlib"), "jax", immutable=True),
    "warp": _Entry(("wp", "warp-lang", "warp_lang"), ("warp",), "warp-lang", hooks_allocator=True),
    "cupy": _Entry(("cp",), ("cupy",), "cupy-cuda12x", allocates=True),
    "tensorflow": _Entry(("tf",), ("tensorflow",), "tensorflow", immutable=True),
    "paddle": _Entry(("paddlepaddle",), ("paddle",), "paddlepaddle"),
    "mlx": _Entry(("mx",), ("mlx",), "mlx", immutable=True),
    "pyarrow": _Entry(("arrow", "pa"), ("pyarrow",), "pyarrow"),
    "pandas": _Entry(("pd",), ("pandas",), "pandas"),
    "polars": _Entry(("pl",), ("polars",), "polars"),
    "tvm_ffi": _Entry(("tvm-ffi", "tvm"), ("tvm_ffi",), "apache-tvm-ffi"),
    "strideway": _Entry(("sw",), ("strideway",), "strideway"),
}
NAMES = {alias: name for name, entry in KNOWN.items() for alias in (name, *entry.aliases)}
BY_PACKAGE = {package: name for name, entry in KNOWN.items() for package in entry.packages}


def load(name: str) -> Adapter:
    try:
        adapter: Adapter = import_module(f".{name}", __name__).ADAPTER
    except ImportError as error:
        message = f"{name} could not be imported ({summary_of(error)})"
        fix = f"pip install {KNOWN[name].distribution}"
        raise refusal("not-installed", message, fix, error) from error
    return adapter


def loaded_allocators() -> list[Adapter]:
    return [
        load(name) for name, entry in KNOWN.items() if entry.allocates and sys.modules.get(name)
    ]


def loaded_asynchronous() -> list[Adapter]:
    """Those that may still read memory which they were given."""
    return [load("jax")] if f"{__name__}.jax" in sys.modules else []


def is_immutable_library(path: str) -> bool:
    """Whether a compiled library is part of a framework whose tensors are never written."""
    packages = (name for entry in KNOWN.values() if entry.immutable for name in entry.packages)
    homes = (home for name in packages for home in getattr(sys.modules.get(name), "__path__", ()))
    library = os.path.realpath(path)
    return any(library.startswith(os.path.realpath(home) + os.sep) for home in homes)
