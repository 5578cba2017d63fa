"""Waits until dropped results have let go of their sources."""

from __future__ import annotations

import gc
import sys

from .. import _core


def synchronize() -> None:
    """Return once every result that has been dropped has let go of its source.

    A dropped CUDA result holds its source until the work that was queued on it is done, so this
    waits for that work, and for no other. Call it before you donate a JAX array that you have
    converted, since JAX does not donate an array that is still held. It needs no GPU.

    >>> frame = bytearray(4)
    >>> array = sw.convert(frame, "numpy")
    >>> del array
    >>> sw.synchronize()
    >>> frame.extend(b"more")  # which raises while anything holds the buffer
    >>> len(frame)
    8
    """
    if "jax" in sys.modules:
        gc.collect(0)  # JAX lets go of the host memory that it borrowed when a collection begins
    _core.finish_releases()
