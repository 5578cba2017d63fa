"""The public way to describe a framework."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from .. import _core
from .._model.dtypes import ALL


class Framework:
    """Describes an array library to Strideway. Subclass it, and pass it to `register`.

    name       What `to` calls it, in lower case.
    types      Its tensor classes.
    dtypes     The names of the dtypes that it takes, or a mapping from each to its own object.
    alignment  The number of bytes that an address must be a multiple of.
    strides    The layouts that it can compute on: "row-major", "positive" or "any".
    max_rank   The most axes that it takes.
    immutable  Whether its tensors are never written.

    >>> class Clip:
    ...     samples = np.zeros(2, "float32")
    >>> @sw.register
    ... class Clips(sw.Framework):
    ...     name, types = "clip", (Clip,)
    ...     def expose(self, clip):
    ...         return clip.samples
    >>> sw.convert(Clip(), "torch")
    tensor([0., 0.])
    """

    __module__ = "strideway"

    name: str
    types: tuple[type, ...] = ()
    dtypes: Collection[str] = tuple(dtype.name for dtype in ALL if dtype.is_standard)
    alignment = 64
    strides = "row-major"
    max_rank = 32
    immutable = False

    def adopt(self, tensor: _core.Tensor) -> Any:
        """Returns its own tensor over the memory of `tensor`, which it must keep alive.

        It is given only what the attributes allow. Without this method it is a source only.
        """
        raise NotImplementedError

    def expose(self, x: Any) -> Any:
        """Returns anything convertible that has the memory of `x`, or raises if it has none."""
        return x
