"""Move tensors among NumPy, PyTorch, JAX and Warp, sharing memory whenever that is safe.

>>> import strideway as sw
>>> params = sw.convert(model.state_dict(), "jax")
>>> print(sw.explain(model.state_dict(), "jax"))
"""

from . import _core, _hooks
from ._config import config
from ._core import Tensor, convert, view
from ._errors import ConversionError, CopyRequiredError, PrecisionWarning
from ._explain import explain
from ._overlap import may_share_memory
from ._report import Plan, Report

__version__ = "0.1.0"

__all__ = [
    "ConversionError",
    "CopyRequiredError",
    "Plan",
    "PrecisionWarning",
    "Report",
    "Tensor",
    "config",
    "convert",
    "explain",
    "may_share_memory",
    "view",
]

_core.install(_hooks)
