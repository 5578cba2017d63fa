"""The leaves of a tree that is to be saved: whether each can be, and its bytes in small blocks."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from itertools import product
from math import prod
from typing import Any, BinaryIO, NamedTuple

from .. import _core
from .._adapter.arrays import describe_loaded
from .._convert.trees import flatten, is_array, is_tensor, is_tree, open_node
from .._errors import ConversionError, CopyRequiredError, error_from, refusal, type_name
from .._frameworks.pytrees import is_payload
from .._frameworks.tensordict import payload_data
from .._model.dtypes import BY_NAME
from .._model.facts import Mark
from .._model.views import StridedView
from .._plan.paths import at_path, path_name
from .._report import Plan
from .errors import quoted
from .header import METADATA_KEY, PAIRED
from .layout import TAGS, Item
from .origins import random_key_of
from .values import RandomKey, Value, is_plain

BLOCK_BYTES = 8 << 20
_UNMARKED: Mark | None = Mark.NONE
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
    device: str | None  # what `convert` needs to bring it to the host

    def write_to(self, file: BinaryIO) -> None:
        """In row-major order. Host memory that is already so is not copied."""
        if self.marks is None:
            file.write(self._read_whole())
        elif self.item.nbytes <= BLOCK_BYTES:
            file.write(self._packed(self.source))
        else:
            for part in _split(StridedView.of(self.source, self.marks)):
                file.write(self._packed(part.tensor(marked=True)))

    def _packed(self, part: _core.Tensor) -> Any:
        # Without copy=True a Tensor is returned as it is, with its marks unapplied.
        copy = None if self.marks is _UNMARKED else True
        return _core.convert(part, "strideway", copy=copy, device=self.device, contiguous=True)

    def _read_whole(self) -> Any:
        tensor = _core.convert(self.source, "strideway", copy=True, device=self.device)
        if (tensor.dtype, tensor.shape) != (self.item.dtype.name, self.item.shape):
            message = (
                f"it says that it is {self.item.dtype.name} of shape {self.item.shape}, and gives "
                f"{tensor.dtype} of shape {tensor.shape}"
            )
            raise refusal("unreadable", message, "x = np.asarray(x)")
        return tensor


def leaves_of(tree: Any) -> tuple[dict[str, Leaf], dict[str, Value]]:
    """Tensors and plain values by name; a random key is among both.

    Raises unless the file would hold every value in the tree.
    """
    if not is_tree(tree):
        message = f"sw.save takes a tree, whose paths name the tensors, and not {_a(tree)}"
        fix = "sw.save(x.state_dict(), path)" if hasattr(tree, "state_dict") else None
        raise refusal("tree", message, fix or 'sw.save({"name": tensor}, path)')
    tensors: dict[str, Leaf] = {}
    values: dict[str, Value] = {}
    for name, x in _flatten(tree):
        if name in tensors or name in values:
            message = f"the name {quoted(name)} is given twice, by two paths of the tree"
            raise refusal("duplicate-name", message, "rename one of the keys")
        if name == METADATA_KEY:
            raise refusal("bad-name", f"the format keeps the name {name} for itself", "rename it")
        try:
            if _is_key(x):
                from .._frameworks.jax.keys import key_data

                x, implementation = key_data(x)
                values[name] = RandomKey(implementation)
            if is_tensor(x) or is_array(x):
                tensors[name] = leaf = _leaf(name, x)
                if leaf.item.dtype.name == "uint32" and (key := random_key_of(leaf.source)):
                    values.setdefault(name, key)
            elif is_plain(x):
                values[name] = x
            else:
                raise _unsavable(x)
        except ConversionError as error:
            at_path(name, error)
            raise
    return tensors, values


def _flatten(tree: Any) -> list[tuple[str, Any]]:
    """Every leaf that is data, with its path. None and functions are no data."""
    flat = flatten(tree)
    leaves, skipped = list(zip(flat.paths, flat.leaves, strict=True)), dict(flat.skipped)
    for path, x in _other_leaves(tree, ()):
        if is_payload(type(x)) or _is_key(x):
            skipped.pop(path, None)
        leaves += _flatten({path: payload_data(x)}) if is_payload(type(x)) else [(path, x)]
    for path, reason in skipped.items():
        raise error_from(ConversionError, [reason], f"at {quoted(path)}: it cannot be saved: ")
    return leaves


def _other_leaves(x: Any, keys: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """Those that `flatten` does not list."""
    if node := open_node(x):
        for key, child in zip(node.keys, node.children, strict=True):
            if not is_tensor(child) or _is_key(child) or open_node(child):
                yield from _other_leaves(child, keys if node.is_wrapper else (*keys, key))
    elif is_payload(type(x)) or not (x is None or is_array(x) or callable(x)):
        yield path_name(keys), x


def _is_key(x: Any) -> bool:
    if not type(x).__module__.startswith("jax") or not is_tensor(x):
        return False
    from .._frameworks.jax.keys import is_key

    return is_key(x)


def _a(value: object) -> str:
    return f"a value of type {type_name(type(value))}"


def _unsavable(x: Any) -> ConversionError:
    message = f"{_a(x)} is not a tensor, a number or a string, and cannot be saved"
    fix = "make it one of those, or put None in its place"
    return refusal("not-a-tensor", message, "x = x.value" if isinstance(x, Enum) else fix)


def _leaf(name: str, x: Any) -> Leaf:
    try:
        tensor = _core.convert(x, "strideway", copy=False) if is_array(x) else _core.view(x)
        source, marks = tensor, _UNMARKED
    except CopyRequiredError as error:
        tensor, source, marks = _for_copying(x, {reason.code for reason in error._reasons})
    device = None if tensor.device == "cpu" else "cpu"
    if device:
        _check_can_be_read(tensor)
        if not StridedView.of(tensor).is_row_major:
            marks = None  # each block might bring the whole span to the host

    dtype = BY_NAME[tensor.dtype]
    if dtype.name not in TAGS:
        wider = "complex64" if dtype.kind == "c" else "float32" if dtype.kind == "f" else "int8"
        raise refusal("dtype", f"safetensors has no dtype {dtype.name}", f"cast it to {wider}")
    if dtype is PAIRED and not tensor.shape:
        message = f"safetensors has no {dtype.name} tensor of rank 0"
        raise refusal("sub-byte", message, "x = x.reshape(1)")
    return Leaf(Item(name, dtype, tensor.shape, tensor.nbytes), source, marks, device)


def _for_copying(x: Any, reasons: set[str]) -> tuple[_core.Tensor, Any, Mark | None]:
    """For what has no plain memory: its description, and the source and marks of its `Leaf`."""
    _check_can_be_read(x)
    if not is_array(x):
        raw = _core.read_raw(x)
        marks = Mark(sum(_MARKS[code] for code in reasons)) if reasons <= _MARKS.keys() else None
        return raw, raw, marks
    if (described := describe_loaded(x)).nbytes:
        return described, x, None
    loaded = _core.convert(x, "strideway")  # it does not say its shape or its dtype
    return loaded, loaded, _UNMARKED


def _check_can_be_read(x: Any) -> None:
    plan = _core.explain(x, "strideway", device="cpu", contiguous=True)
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
