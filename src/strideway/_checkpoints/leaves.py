"""The leaves of a tree that is to be saved: whether each can be, and its bytes in small blocks."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from itertools import product
from math import prod
from typing import Any, BinaryIO, NamedTuple

from .. import _core
from .._adapter.arrays import describe_loaded, own_memory
from .._adapter.composites import Sources
from .._core import Tensor
from .._errors import ConversionError, Reason, error_from, refusal, type_name
from .._frameworks.pytrees import is_payload
from .._frameworks.tensordict import payload_data
from .._model.dtypes import BY_NAME
from .._model.facts import Mark
from .._model.views import Shape, StridedView
from .._plan.paths import located
from .._report import Plan
from .._tree import flatten, is_array, is_tensor
from .._tree.left_behind import has_numbers, not_numbers, why_left_behind, with_own_fix
from .errors import quoted
from .header import METADATA_KEY, PAIRED
from .layout import TAGS, Item
from .origins import random_key_of
from .values import RandomKey, Value, is_plain

BLOCK_BYTES = 8 << 20
# As plain integers, whose operators are many times faster than an enum's.
_NOT_PLAIN = int(Mark.UNAPPLIED | Mark.IN_PIECES | Mark.ON_SEVERAL)
_MAY_BE_REFUSED = int(_NOT_PLAIN | Mark.IN_GRAPH)


class Leaf(NamedTuple):
    item: Item
    source: Any  # a Tensor with its marks, or an array that is yet to be loaded

    def write_to(self, file: BinaryIO) -> None:
        """In row-major order. Host memory that is already so is not copied."""
        source = self.source if type(self.source) is Tensor else self._load()
        if not source.nbytes:
            return
        is_plain = source.device == "cpu" and not _core.marks_of(source) & _NOT_PLAIN
        if is_plain and source.nbytes <= BLOCK_BYTES:
            row_major: Any = _core.convert(source, "strideway", contiguous=True)
            file.write(row_major)
            return
        for block in _blocks_of(source):
            options: dict[str, Any] = {"contiguous": True} if is_plain else {"copy": True}
            file.write(_core.convert(block, "strideway", device="cpu", **options))

    def _load(self) -> Tensor:
        tensor: Tensor = _core.convert(self.source, "strideway")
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
    leaves, structure = flatten(tree)
    if structure.is_leaf:
        message = f"sw.save takes a tree, whose paths name the tensors, and not {_a(tree)}"
        fix = "sw.save(x.state_dict(), path)" if hasattr(tree, "state_dict") else None
        raise refusal("tree", message, fix or 'sw.save({"name": tensor}, path)')
    tensors: dict[str, Leaf] = {}
    values: dict[str, Value] = {}
    for name, x in _data_in(leaves, structure):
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
            raise located(with_own_fix(x, error), name) from error.__cause__
    return tensors, values


def _data_in(leaves: list[Any], structure: _core.Structure) -> Iterator[tuple[str, Any]]:
    """Every leaf that is data, with its path. None and functions are no data."""
    for path, reason in structure.skipped.items():
        raise _cannot_be_saved(path, reason)
    for path, x in zip(structure.paths, leaves, strict=True):
        if is_tensor(x) or is_plain(x):
            yield path, x
        elif is_payload(type(x)):
            yield from _data_in(*flatten({path: payload_data(x)}))
        elif is_array(x) and not has_numbers(x):
            raise _cannot_be_saved(path, not_numbers(x))
        elif not is_array(x) and (held := why_left_behind(x)):
            raise _cannot_be_saved(path, held)
        elif not (x is None or callable(x)):
            yield path, x


def _cannot_be_saved(path: str, reason: Reason) -> ConversionError:
    return error_from(ConversionError, [reason], f"at {quoted(path)}: it cannot be saved: ")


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
    if not is_array(x):
        source = tensor = _core.read_raw(x)
    elif own := own_memory(x):
        source = tensor = own
    elif (tensor := describe_loaded(x)).nbytes:
        source = x
    else:  # it does not say its shape or its dtype
        source = tensor = _core.convert(x, "strideway")
    if tensor.device != "cpu" or _core.marks_of(tensor) & _MAY_BE_REFUSED:
        plan = _core.explain(tensor, "strideway", device="cpu", copy=True)
        if isinstance(plan, Plan) and plan.action == "refuse":
            raise error_from(ConversionError, plan.reasons)

    dtype = BY_NAME[tensor.dtype]
    if dtype.name not in TAGS:
        wider = "complex64" if dtype.kind == "c" else "float32" if dtype.kind == "f" else "int8"
        raise refusal("dtype", f"safetensors has no dtype {dtype.name}", f"cast it to {wider}")
    if dtype is PAIRED and not tensor.shape:
        message = f"safetensors has no {dtype.name} tensor of rank 0"
        raise refusal("sub-byte", message, "x = x.reshape(1)")
    return Leaf(Item(name, dtype, tensor.shape, tensor.nbytes), source)


def _blocks_of(tensor: Tensor) -> Iterator[Any]:
    """Parts of at most BLOCK_BYTES that follow each other in row-major order."""
    shape, marks = tensor.shape, Mark(_core.marks_of(tensor))
    if tensor.nbytes <= BLOCK_BYTES or Mark.BIT_PACKED in marks:
        yield tensor
        return
    view, pieces = StridedView.of(tensor, marks), Sources(tensor)
    for start, extents in _boxes(shape, view.dtype.size):
        if marks & Mark.IN_PIECES:
            yield pieces.crop(start, extents)
        else:
            yield view.part(start, extents).tensor(marked=True)


def _boxes(shape: Shape, item_size: int) -> Iterator[tuple[Shape, Shape]]:
    slice_bytes = [prod(shape[axis + 1 :]) * item_size for axis in range(len(shape))]
    axis = next(axis for axis, size in enumerate(slice_bytes) if size <= BLOCK_BYTES)
    step, rest = BLOCK_BYTES // slice_bytes[axis], shape[axis + 1 :]
    for start in product(*map(range, shape[:axis]), range(0, shape[axis], step)):
        count = min(step, shape[axis] - start[-1])
        yield (*start, *[0] * len(rest)), (*[1] * axis, count, *rest)
