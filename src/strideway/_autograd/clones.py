"""Tells `sw.watch` about the copies that `wrap` makes without `convert`."""

from __future__ import annotations

from .._errors import Reason
from .._inspect.copies import record

__all__ = ["CALLBACK", "CONSTANT", "INPUT", "RESULT", "SAVED", "STACKED", "record"]

INPUT = Reason(
    "wrap-input",
    "a wrapped function gets its own copy of each input and gradient, which it may change or keep",
    "close over tensors that need no gradient, instead of passing them",
)
RESULT = Reason(
    "wrap-result",
    "a result of a wrapped function shares memory with another tensor, or has a layout or dtype "
    "that the compiled graph does not expect",
    "return a new, contiguous tensor for each result",
)
SAVED = Reason(
    "wrap-saved",
    "the buffers or the results of a wrapped function are saved for its backward pass",
    "call it under torch.no_grad() where no gradient is needed",
)
CALLBACK = Reason(
    "wrap-callback",
    "a wrapped function's values are copied to or from memory that XLA owns",
    "return only the results that are needed, and keep the arguments on one device",
)
STACKED = Reason(
    "wrap-stacked",
    "vmap called a wrapped function once for each row, and the results were stacked",
    "write the function for a whole batch, and call it without vmap",
)
CONSTANT = Reason(
    "wrap-constant",
    "a NumPy array that a wrapped JAX function closes over is copied when the function is traced",
    "close over a JAX array instead",
)
