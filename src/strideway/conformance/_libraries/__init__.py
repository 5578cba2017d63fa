"""Drives each known framework by its own means, with no help from Strideway's adapters.

A module here defines `VERSION`, `consume(x, **keywords)` and `produce(values)`. It may replace
`read`, `compute` and `address` of `generic`. Bug reports quote these functions.
"""

from ..._frameworks import KNOWN, NAMES

_DRIVEN = (
    "numpy",
    "torch",
    "jax",
    "warp",
    "tensorflow",
    "paddle",
    "mlx",
    "pyarrow",
    "tvm_ffi",
    "strideway",
)
PACKAGES = {name: KNOWN[name].packages for name in _DRIVEN}  # whose classes are its tensors
BY_PACKAGE = {package: name for name, packages in PACKAGES.items() for package in packages}
ALIASES = {alias: name for alias, name in NAMES.items() if name in _DRIVEN and alias != name}
