"""Move tensors among NumPy, PyTorch, JAX and others, sharing memory whenever that is safe.

>>> import strideway as sw
>>> sw.convert({"weight": torch.ones(2)}, "jax")
{'weight': Array([1., 1.], dtype=float32)}
"""

import typing as _typing

from . import _process  # first, since it refuses a second interpreter

# isort: split
from . import _core, _hooks
from ._autograd import wrap
from ._config import config
from ._core import Tensor, convert, view
from ._errors import ConversionError, CopyRequiredError, PrecisionWarning, UnconvertedWarning
from .transport._shared import to_shared_memory

# Each of these is imported at its first use, which keeps `import strideway` quick.
if _typing.TYPE_CHECKING:
    from ._adapter.framework import Framework
    from ._checkpoints import load, load_metadata, save
    from ._convert.registry import register
    from ._fill import copy_into, restore, stack
    from ._inspect.explain import explain
    from ._inspect.overlap import may_share_memory
    from ._inspect.watch import watch
    from ._memory.aligned import aligned
    from ._memory.create import empty, zeros
    from ._memory.synchronize import synchronize
    from ._report import Plan, Report
    from ._weight_map import WeightMap
else:
    __getattr__ = _process.lazy_attributes(
        globals(),
        {
            "_adapter.framework": ("Framework",),
            "_checkpoints": ("load", "load_metadata", "save"),
            "_convert.registry": ("register",),
            "_fill": ("copy_into", "restore", "stack"),
            "_inspect.explain": ("explain",),
            "_inspect.overlap": ("may_share_memory",),
            "_inspect.watch": ("watch",),
            "_memory.aligned": ("aligned",),
            "_memory.create": ("empty", "zeros"),
            "_memory.synchronize": ("synchronize",),
            "_report": ("Plan", "Report"),
            "_weight_map": ("WeightMap",),
        },
    )

    def __dir__():
        return sorted({*globals(), *__all__})


__version__ = "0.1.0"

__all__ = [
    "ConversionError",
    "CopyRequiredError",
    "Framework",
    "Plan",
    "PrecisionWarning",
    "Report",
    "Tensor",
    "UnconvertedWarning",
    "WeightMap",
    "aligned",
    "config",
    "convert",
    "copy_into",
    "empty",
    "explain",
    "load",
    "load_metadata",
    "may_share_memory",
    "register",
    "restore",
    "save",
    "stack",
    "synchronize",
    "to_shared_memory",
    "view",
    "watch",
    "wrap",
    "zeros",
]

_core.install(_hooks)
