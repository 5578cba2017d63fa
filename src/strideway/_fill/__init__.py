"""`copy_into`, `restore` and `stack`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar, overload

from .._core import enter
from .copying import fill
from .restoring import rebuild
from .stacking import stack_items

_Tree = TypeVar("_Tree")


def copy_into(
    destination: _Tree, source: Any, *, partial: bool = False, stream: Any = None
) -> _Tree:
    """Write a tensor, or a tree of them, into memory that exists, and return `destination`.

    The two may be of any frameworks and strides, and `destination` may be a `torch.nn.Module`.
    Leaves are matched by path, and their shapes must be equal. Values are cast to the
    destination's dtype: they must fit it, and no fraction or imaginary part may be lost. If the
    two overlap, the result is as if the source had been read first.

    partial  True lets the destination have tensors that the source lacks. They keep their values.
    stream   The CUDA stream to write on. None is the destination's current one.

    Raises ConversionError, with nothing written, unless everything can be written.

    >>> import numpy as np
    >>> import strideway as sw
    >>> layer = {"dense": {"kernel": np.zeros((2, 2), "float32")}}
    >>> sw.copy_into(layer, {"dense.kernel": np.arange(4).reshape(2, 2).T})
    {'dense': {'kernel': array([[0., 2.],
           [1., 3.]], dtype=float32)}}
    """
    enter(fill, destination, source, partial, stream)
    return destination


def restore(like: _Tree, source: Any, *, partial: bool = False, copy: bool | None = True) -> _Tree:
    """A new tree with the structure of `like` and the values of `source`.

    It is `copy_into` for trees that cannot be written, such as JAX's. Leaves are matched and
    checked in the same way. Each result has the framework, dtype, device and sharding of its leaf
    in `like`, which may be abstract: a `jax.ShapeDtypeStruct`, or a PyTorch meta tensor. Numbers,
    strings and JAX's random keys are restored too.

    partial  True lets `like` have tensors that the source lacks. They stay as they are.
    copy     None shares the source's memory wherever that is possible.

    >>> import jax
    >>> like = {"weight": jax.ShapeDtypeStruct((2,), "bfloat16"), "step": 0}
    >>> sw.restore(like, {"weight": torch.ones(2), "step": 70})
    {'weight': Array([1, 1], dtype=bfloat16), 'step': 70}
    """
    restored: _Tree = enter(rebuild, like, source, partial, copy)
    return restored


@overload
def stack(
    items: Iterable[Any],
    to: Any = None,
    *,
    dtype: Any = None,
    device: Any = None,
    out: None = None,
    pad: Any = None,
    pad_multiple: int | Mapping[Any, int] = 1,
    pad_side: Literal["left", "right"] = "right",
) -> Any: ...
@overload
def stack(
    items: Iterable[Any],
    to: Any = None,
    *,
    dtype: Any = None,
    out: _Tree,
    pad: Any = None,
    pad_multiple: int | Mapping[Any, int] = 1,
    pad_side: Literal["left", "right"] = "right",
) -> _Tree: ...
def stack(
    items: Iterable[Any],
    to: Any = None,
    *,
    dtype: Any = None,
    device: Any = None,
    out: Any = None,
    pad: Any = None,
    pad_multiple: int | Mapping[Any, int] = 1,
    pad_side: Literal["left", "right"] = "right",
) -> Any:
    """Join tensors, or trees of one structure, along a new first axis, in one copy.

    Items may differ in framework and strides. They may differ in shape if `pad` is given, and in
    dtype if `dtype` or `out` is. Python numbers become bool, int64 or float64, and other leaves are
    gathered into lists, so it serves as the `collate_fn` of a `DataLoader`.

    to            The framework of the result, as for `convert`. None is that of the items.
    dtype         As for `convert`: in a tree it casts the leaves of its kind, or those that a dict
                  names.
    device        Where the result goes. None keeps the device.
    out           A batch that exists, which is filled as `copy_into` would fill it, and returned.
    pad           The value that fills each axis up to the longest item, or a dict from paths to
                  such values. Wherever it applies, a list of numbers is one tensor.
    pad_multiple  The items' first axis is rounded up to a multiple of this. It may be a dict too.
    pad_side      "left" pads before the values.

    >>> import numpy as np
    >>> import strideway as sw
    >>> sw.stack([(np.ones(2), 3, "cat"), (np.zeros(2), 4, "dog")])
    (array([[1., 1.],
           [0., 0.]]), array([3, 4]), ['cat', 'dog'])
    >>> sw.stack([[5, 6, 7], [8]], pad=0)
    array([[5, 6, 7],
           [8, 0, 0]])
    """
    return enter(stack_items, items, to, dtype, device, out, pad, pad_multiple, pad_side)
