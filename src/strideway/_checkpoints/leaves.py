"""The leaves of a tree that is to be saved: whether each can be, and its bytes in small blocks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import product
from math import prod
from typing import Any, NamedTuple

from .. import _core
from .._adapter.arrays import describe_loaded
from .._convert.trees import flatten, is_array, is_tensor, is_tree, open_node
from .._errors import ConversionError, CopyRequiredError, error_from, refusal, type_name
from .._model.devices import HOST
from .._model.dtypes import BY_NAME
from .._model.facts import Mark
from .._model.views import StridedView
from .._plan.paths import path_name
from .._report import Plan
from .errors import prefixed, quoted
from .header import METADATA_KEY, PAIRED
from .layout import TAGS, Item

BLOCK_BYTES = 8 << 20
_AS_STORED: dict[str, Any] = {"device": "cpu", "contiguous": True}
_UINT8 = BY_NAME["uint8"].number
# The reasons for a copy that can be made one block at a time.
_MARKS = {
    "byte-order": Mark.BYTE_SWAPPED,
    "lazy-negation": Mark.NEGATED,
    "lazy-conjugation": Mark.CONJUGATED,
}


class Leaf(NamedTuple):
    item: Item
    source: Any  # a Tensor, or an array that is yet to be read
    marks: Mark | None  # what is yet to be applied to its memory; None if it can only be read whole

    def blocks(self) -> Iterator[memoryview]:
        """Its bytes in row-major order. Memory that is already so is not copied."""
        if not self.item.nbytes:
            return
        if self.marks is None:
            with prefixed(f"at {quoted(self.item.name)}"):
                yield _bytes_of(self._read_whole())
            return
        parts: Iterable[_core.Tensor] = [self.source]
        if self.item.nbytes > BLOCK_BYTES:
            whole = StridedView.of(self.source, self.marks)
            parts = (part.tensor(marked=True) for part in _split(whole))
        # Without copy=True a Tensor is returned as it is, with its marks unapplied.
        copy = True if self.marks else None
        for part in parts:
            yield _bytes_of(_core.convert(part, "strideway", copy=copy, **_AS_STORED))

    def _read_whole(self) -> _core.Tensor:
        tensor: _core.Tensor = _core.convert(self.source, "strideway", copy=True, **_AS_STORED)
        if (tensor.dtype, tensor.shape) != (self.item.dtype.name, self.item.shape):
            message = (
                f"it says that it is {self.item.dtype.name} of shape {self.item.shape}, and gives "
                f"{tensor.dtype} of shape {tensor.shape}"
            )
            raise refusal("unreadable", message, "x = np.asarray(x)")
        return tensor


def leaves_of(tree: Any) -> dict[str, Leaf]:
    """By name. Raises unless the file would hold every value in the tree."""
    if not is_tree(tree):
        message = f"sw.save takes a tree, whose paths name the tensors, and not {_a(tree)}"
        fix = "sw.save(x.state_dict(), path)" if hasattr(tree, "state_dict") else None
        raise refusal("tree", message, fix or 'sw.save({"name": tensor}, path)')
    flat = flatten(tree)
    for path, reason in flat.skipped.items():
        raise error_from(ConversionError, [reason], f"at {quoted(path)}: it cannot be saved: ")
    _check_for_plain_values(tree, ())

    leaves: dict[str, Leaf] = {}
    for name, x in zip(flat.paths, flat.leaves, strict=True):
        if name in leaves:
            message = f"the name {quoted(name)} is given twice, by two paths of the tree"
            raise refusal("duplicate-name", message, "rename one of the keys")
        if name == METADATA_KEY:
            raise refusal("bad-name", f"the format keeps the name {name} for itself", "rename it")
        with prefixed(f"at {quoted(name)}"):
            leaves[name] = _leaf(name, x)
    return leaves


def _a(value: object) -> str:
    return f"a value of type {type_name(type(value))}"


def _check_for_plain_values(x: Any, keys: tuple[Any, ...]) -> None:
    """`convert` passes them through, but a file would lose them. None and functions are no data."""
    if x is None or is_tensor(x) or is_array(x):
        return
    if node := open_node(x):
        for key, child in zip(node.keys, node.children, strict=True):
            _check_for_plain_values(child, (*keys, key))
    elif not callable(x):
        raise refusal(
            "not-a-tensor",
            f"at {quoted(path_name(keys))}: {_a(x)} is no tensor, and cannot be saved",
            "wrap a number in np.asarray, pass text in metadata=, or put None in its place",
        )


def _leaf(name: str, x: Any) -> Leaf:
    marks: Mark | None = Mark.NONE
    try:
        source = tensor = (
            _core.convert(x, "strideway", copy=False) if is_array(x) else _core.view(x)
        )
    except CopyRequiredError as error:
        _check_can_be_read(x)
        if not is_array(x):
            source = tensor = _core.read_raw(x)
            codes = {reason.code for reason in error._reasons}
            marks = Mark(sum(_MARKS[code] for code in codes)) if codes <= _MARKS.keys() else None
        elif (tensor := describe_loaded(x)).nbytes:
            source, marks = x, None
        else:  # it does not say its shape or its dtype
            source = tensor = _core.convert(x, "strideway")
    if tensor.__dlpack_device__()[0] != HOST:
        _check_can_be_read(tensor)
        if not StridedView.of(tensor).is_row_major:
            marks = None  # each block might bring the whole span to the host

    dtype = BY_NAME[tensor.dtype]
    if dtype not in TAGS:
        wider = "complex64" if dtype.kind == "c" else "float32" if dtype.kind == "f" else "int8"
        raise refusal("dtype", f"safetensors has no dtype {dtype.name}", f"cast it to {wider}")
    if dtype is PAIRED and not tensor.shape:
        message = f"safetensors has no {dtype.name} tensor of rank 0"
        raise refusal("sub-byte", message, "x = x.reshape(1)")
    return Leaf(Item.of(name, dtype, tensor.shape), source, marks)


def _check_can_be_read(x: Any) -> None:
    plan = _core.explain(x, "strideway", **_AS_STORED)
    if isinstance(plan, Plan) and plan.action == "refuse":
        raise error_from(ConversionError, plan.reasons)


def _split(view: StridedView) -> Iterator[StridedView]:
    """Parts of at most BLOCK_BYTES that follow each other in row-major order."""
    shape = view.shape
    slice_bytes = [prod(shape[axis + 1 :]) * view.dtype.size for axis in range(len(shape))]
    axis = next(axis for axis, size in enumerate(slice_bytes) if size <= BLOCK_BYTES)
    step = BLOCK_BYTES // slice_bytes[axis]
    for start in product(*map(range, shape[:axis]), range(0, shape[axis], step)):
        count = min(step, shape[axis] - start[-1])
        yield view.part(start, (1,) * axis + (count, *shape[axis + 1 :]))


def _bytes_of(packed: _core.Tensor) -> memoryview:
    flat: Any = _core.describe(packed.ptr, (packed.nbytes,), None, _UINT8, base=packed)
    return memoryview(flat)
