"""`copy_into` and `stack`. `import strideway` imports this front, and the rest on first use."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar, overload

from .. import _core

_Destination = TypeVar("_Destination")


def copy_into(destination: _Destination, source: Any, *, stream: Any = None) -> _Destination:
    """Write a tensor, or a tree of them, into memory that exists, and return `destination`.

    The two may be of any frameworks and strides. Leaves are matched by path, and their shapes must
    be equal. Values are cast to the destination's dtype, and must fit it. If the two overlap, the
    result is as if the source had been read first. `stream` is the CUDA stream to write on.

    Raises ConversionError, with nothing written, unless everything can be written.

    >>> import numpy as np
    >>> import strideway as sw
    >>> layer = {"dense": {"kernel": np.zeros((2, 2), "float32")}}
    >>> sw.copy_into(layer, {"dense.kernel": np.arange(4).reshape(2, 2).T})
    {'dense': {'kernel': array([[0., 2.],
           [1., 3.]], dtype=float32)}}
    """
    _core.fill(destination, source, stream)
    return destination


@overload
def stack(
    items: Iterable[Any], to: Any = None, *, dtype: Any = None, device: Any = None, out: None = None
) -> Any: ...
@overload
def stack(
    items: Iterable[Any], to: Any = None, *, dtype: Any = None, out: _Destination
) -> _Destination: ...
def stack(
    items: Iterable[Any], to: Any = None, *, dtype: Any = None, device: Any = None, out: Any = None
) -> Any:
    """Join tensors, or trees of one structure, along a new first axis, in one copy.

    Items may differ in framework and strides, but not in shape, nor in dtype unless `dtype` or
    `out` is given. Python numbers become bool, int64 or float64, and other leaves are gathered
    into lists, so it serves as the `collate_fn` of a `DataLoader`.

    to      The framework of the result, as for `convert`. None is that of the items.
    dtype   As for `convert`: in a tree it casts the leaves of its kind, or those that a dict names.
    device  Where the result goes. None keeps the device.
    out     A batch that exists, which is filled as `copy_into` would fill it, and returned.

    >>> import numpy as np
    >>> import strideway as sw
    >>> sw.stack([(np.ones(2), 3, "cat"), (np.zeros(2), 4, "dog")])
    (array([[1., 1.],
           [0., 0.]]), array([3, 4]), ['cat', 'dog'])
    """
    return _core.stack(items, to, dtype, device, out)
