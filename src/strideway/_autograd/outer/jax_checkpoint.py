"""Keeps `jax.checkpoint` from running a forward pass twice, which would draw two dropout masks.

The results are saved instead. PyTorch's graph is not, so the memory is spared all the same.
"""

from __future__ import annotations

from typing import Any

import jax
from jax.interpreters import partial_eval

from ..calls import Op

_RULES = getattr(partial_eval, "partial_eval_jaxpr_custom_rules", None)


def _split(_policy: Any, unknown: Any, instantiated: Any, equation: Any) -> Any:
    """The equation for the forward pass, the one for the backward pass, and what they pass on."""
    count = len(equation.outvars)
    if any(unknown):
        pairs = zip(equation.invars, instantiated, strict=True)
        needed = [variable for variable, is_there in pairs if not is_there]
        return None, equation, [True] * count, [True] * count, needed
    op = equation.params["op"]
    known = equation.replace(params={"op": Op(op.call, op.steps)})
    return known, None, [False] * count, [False] * count, []


def force_saving(primitive: Any) -> None:
    if _RULES is not None:
        _RULES[primitive] = _split


def can_force_saving() -> bool:
    """If not, random functions are refused. The checkpoint of `jax_remat3` ignores the rules."""
    return _RULES is not None and not getattr(jax.config, "jax_remat3", False)
