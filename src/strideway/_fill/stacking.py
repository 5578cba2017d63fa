"""`stack`: the core reads the items into columns, and each column is converted like any tensor."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sized
from functools import lru_cache
from typing import Any

from .. import _core
from .._adapter.adapter import Adapter
from .._convert import options, registry
from .._convert.by_path import dtypes_by_path
from .._core import Structure, Tensor
from .._errors import Reason, UnconvertedWarning, caller, refusal, type_name
from .._inspect import copies
from .._model import dtypes
from .._model.devices import SEVERAL
from .._model.facts import WantedDType
from .._plan.paths import dotted, located
from .._process.signals import tolerating
from .._tree import flatten, is_tensor, warn_unconverted
from .._tree.left_behind import has_numbers
from . import items as item_nodes
from .matching import mismatch, pair
from .overlaps import staged
from .padding import Padding
from .reading import Side, read_destination
from .values import is_value
from .writing import carry_out

_NeedingDType = list[tuple[int, int, tuple[int, int] | None]]
_plain_padding = lru_cache(maxsize=16)(Padding)  # which notes nothing about a batch
_FROM_ITERATOR = Reason(
    "iterator",
    "an iterator may reuse the memory of an item, so each is copied as it comes",
    "pass a list",
)


def stack_items(
    items: Any, to: Any, dtype: Any, device: Any, out: Any, pad: Any, multiple: Any, side: Any
) -> Any:
    padding = None
    if pad is not None or multiple != 1 or side != "right":
        is_plain = type(pad) is type(multiple) is int and type(side) is str and out is None
        padding = (_plain_padding if is_plain else Padding)(pad, multiple, side)
        if out is not None:
            padding.shapes = _shapes_in(out)
    if type(items) is not list:
        items = _as_items(items, padding)
    columns, structure, adapters, needing_dtype, requires_grad = _core.read_columns(
        items, item_nodes.open_first, item_nodes.align, padding
    )
    if copies.observers and type(items) not in (list, tuple):
        copies.record(_FROM_ITERATOR, sum(x.nbytes for x in columns if type(x) is Tensor))
    if padding:
        padding.check_all_used(structure.paths, columns)
    is_one_tensor = structure.is_leaf and type(columns[0]) is Tensor
    has_no_place = device is None and (to is None or type(to) is str)  # an example may be sharded
    if (
        is_one_tensor
        and has_no_place
        and dtype is out is None
        and not (needing_dtype or requires_grad)
    ):
        return _core.convert(columns[0], _framework_among(adapters) if to is None else to)
    if list in map(type, columns):
        _settle_gathered(columns, structure)
    if structure.skipped:
        warn_unconverted(structure.skipped)
    wanted = [None] * len(columns) if dtype is None else _wanted_dtypes(dtype, columns, structure)
    if out is not None:
        return _stack_into(out, columns, structure, to, device, wanted, requires_grad)

    target = _core.target_for(_framework_among(adapters) if to is None else to, device)
    if needing_dtype:
        _check_dtypes(needing_dtype, columns, structure, wanted)
    if requires_grad:
        target.adapter.check_may_detach()
    # A batch is made whole before it is sharded, so that the shards can share its rows.
    is_sharded = target.device is not None and target.device.kind == SEVERAL
    first = _core.target_for(target.adapter.name, None) if is_sharded else target
    batches = _core.convert_each(
        [
            (x, first, each, True, None, None, False) if type(x) is Tensor else None
            for x, each in zip(columns, wanted, strict=False)
        ],
        structure,
    )
    if is_sharded:
        parts = [None if x is None else (x, target, None, None, None, None, False) for x in batches]
        batches = _core.convert_each(parts, structure)
    if structure.is_leaf and batches[0] is not None:
        return batches[0]
    return structure.unflatten(
        [x if y is None else y for x, y in zip(columns, batches, strict=True)]
    )


def _as_items(items: Any, padding: Padding | None) -> Iterable[Any]:
    """The core takes anything but a list or a tuple for an iterator, which may reuse its items."""
    if type(items) is tuple or is_tensor(items):
        return tuple(items)
    if isinstance(items, Mapping) and padding:  # as a tokenizer gives for several texts
        lists = {key: items[key] for key in items}
        has_text = any(isinstance(x, str | bytes) for x in lists.values())
        if len({len(x) for x in lists.values() if isinstance(x, Sized)}) == 1 and not has_text:
            with tolerating(TypeError):
                return [
                    dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)
                ]
    is_iterable = hasattr(items, "__iter__") or hasattr(items, "__getitem__")
    if (
        not is_iterable
        or isinstance(items, Mapping | str | bytes)
        or registry.find_columns(type(items))
    ):
        message = f"stack takes a sequence of items, not a {type_name(type(items))}"
        fix = "pass a list, as in sw.stack([a, b]), or a mapping of lists with pad="
        raise refusal("option", message, fix)
    return items  # type: ignore[no-any-return]


def snapshot(tensor: Tensor, x: Any) -> Tensor:
    """A copy of an iterator's leaf, for the core."""
    return staged(tensor, tensor.dtype, [x])


def _settle_gathered(columns: list[Any], structure: Structure) -> None:
    """Checks the leaves that were gathered into lists, and leaves a model's own as they are."""
    spans = [range(first, end) for node, first, end in structure.nodes if node.is_model]
    in_models = {leaf for span in spans for leaf in span}
    for leaf, values in enumerate(columns):
        if type(values) is not list:
            continue
        first = values[0]
        if len(types := set(map(type, values))) > 1 or is_tensor(first):
            for item, x in enumerate(values):
                kind = item_nodes.kind_of_leaf(x) if item else ""
                if kind in ("a number", "a container") or (kind == "a tensor" and has_numbers(x)):
                    error = item_nodes.unlike_leaves(x, "neither a tensor nor a number")
                    raise located(error, structure.paths[leaf], item)
        is_structure = leaf in in_models and len(types) == 1 and (first is None or callable(first))
        if is_structure and all(item_nodes.is_equal(first, x) for x in values):
            columns[leaf] = first


@lru_cache(maxsize=64)
def _framework_among(adapters: tuple[Adapter, ...]) -> str:
    """The one that a batch of their tensors should have. NumPy gives way to any other."""
    names = sorted({each.name for each in adapters if each.is_target} - {"numpy"})
    if len(names) > 1:
        message = f"the items hold tensors of {' and '.join(names)}, and `to` does not choose one"
        raise refusal("target", message, f'to="{names[0]}"')
    return names[0] if names else "numpy"


def _wanted_dtypes(dtype: Any, columns: list[Any], structure: Structure) -> list[Any]:
    """`dtype=` as it holds for each column."""
    if isinstance(dtype, dict):
        by_path, paths = dtypes_by_path(dtype), structure.paths
        found = [by_path.of(paths[i]) if type(x) is Tensor else None for i, x in enumerate(columns)]
        by_path.check_all_used(paths)
        return found
    wanted = _core.dtype_for(dtype)
    if structure.is_leaf:
        return [wanted]
    family = wanted.scalar.family
    fits = [type(x) is Tensor and dtypes.BY_NAME[x.dtype].family == family for x in columns]
    if not any(fits) and Tensor in map(type, columns):
        largest = max(range(len(columns)), key=lambda leaf: getattr(columns[leaf], "nbytes", -1))
        name, path = wanted.scalar.name, structure.paths[largest]
        warnings.warn(
            f"dtype={name} casts only the leaves of its own kind, and the batch has none.\n"
            f'  fix: dtype={{"{path}": "{name}"}}',
            UnconvertedWarning,
            stacklevel=caller()[1],
        )
    for_leaf = options.for_one_leaf(*wanted)
    return [for_leaf if each else None for each in fits]


def _check_dtypes(
    needing_dtype: _NeedingDType, columns: list[Any], structure: Structure, wanted: list[Any]
) -> None:
    for leaf, item, numbers in needing_dtype:
        if wanted[leaf]:
            continue
        path = structure.paths[leaf]
        name = columns[leaf].dtype if numbers else "int64"
        spelled = f'"{name}"' if structure.is_leaf else f'{{"{path}": "{name}"}}'
        if numbers:
            own, first = (dtypes.ALL[number].name for number in numbers)
            message = f"the dtype is {own}, and that of item 0 is {first}"
            fix = f"dtype={spelled}  # or a narrower one that the target has"
        else:
            message = "the integer would change as a float, which other items are"
            fix = f'dtype={spelled}  # or "float64", to accept that'
        raise located(refusal("dtype", message, fix), path, item)


def _shapes_in(out: Any) -> dict[str, tuple[int, ...]]:
    leaves, structure = flatten(out)
    tensors = _core.read_leaves(leaves, structure, False, None)
    return {dotted(path): x.shape for path, x in zip(structure.paths, tensors, strict=True) if x}


def _stack_into(
    out: Any,
    columns: list[Any],
    structure: Structure,
    to: Any,
    device: Any,
    wanted: list[WantedDType | None],
    requires_grad: bool,
) -> Any:
    paths = structure.paths
    gathered = {paths[leaf] for leaf, x in enumerate(columns) if type(x) is list}
    into = read_destination(out, None, (lambda path, x: path in gathered) if gathered else None)
    places = _places_in(into, columns, paths)
    writes = []
    for leaf, column in enumerate(columns):
        if type(column) is Tensor:
            destination, each = into.tensors[places[leaf]], wanted[leaf]
            _check_beside_out(into.leaves[places[leaf]], to, device, requires_grad)
            if destination.shape != column.shape:
                message = f"`out` has shape {destination.shape}, and the items make {column.shape}"
                fix = f"for a short batch, slice each tensor with [:{column.shape[0]}]"
                raise located(refusal("shape", message, fix), paths[leaf])
            if each and each.scalar.name != destination.dtype:
                message = (
                    f"`dtype` asks for {each.scalar.name}, and `out` holds {destination.dtype}"
                )
                raise located(refusal("option", message, "dtype=None"), paths[leaf])
            writes.append((destination, column, leaf))
    carry_out(writes, [into.leaves[places[leaf]] for _, _, leaf in writes], structure, None)

    # An earlier batch has a list for each gathered column. If `out` lacks any, or has other
    # data that is not this batch's, the tree is new.
    lists = {leaf: into.leaves[at] for leaf, at in places.items() if type(columns[leaf]) is list}
    has_lists = len(lists) == len(gathered) and all(type(each) is list for each in lists.values())
    has_more = any(
        map(is_value, (into.leaves[at] for at in {*range(len(into.leaves))} - {*places.values()}))
    )
    if not has_lists or has_more or not item_nodes.has_same_other_data(structure, into.structure):
        own = [into.leaves[places[i]] if type(x) is Tensor else x for i, x in enumerate(columns)]
        return structure.unflatten(own)
    for leaf, each in lists.items():
        each[:] = columns[leaf]
    return out


def _places_in(into: Side, columns: list[Any], paths: tuple[str, ...]) -> dict[int, int]:
    """For each column, the leaf of `out` that has its path."""
    own_paths = into.structure.paths
    found = pair(own_paths, paths).sources
    places = {leaf: at for at, leaf in enumerate(found) if leaf is not None}
    missing = [
        own_paths[at]
        for at, leaf in enumerate(found)
        if into.tensors[at] is not None and (leaf is None or type(columns[leaf]) is not Tensor)
    ]
    unexpected = [
        paths[leaf]
        for leaf, x in enumerate(columns)
        if type(x) is Tensor and (leaf not in places or into.tensors[places[leaf]] is None)
    ]
    if missing or unexpected:
        raise mismatch(
            missing, unexpected, [], ("the destination", "each item"), "give them the same paths"
        )
    return places


def _check_beside_out(leaf: Any, to: Any, device: Any, requires_grad: bool) -> None:
    """`out` settles the framework and the device, so an option may only repeat them."""
    own = registry.cached_adapter_of(type(leaf))
    if requires_grad and own:
        own.check_may_detach()
    if to is None and device is None:
        return
    target = _core.target_for(leaf if to is None else to, device)
    if own is not target.adapter:
        message = f"`to` names {target.adapter.title}, and `out` holds another's tensor"
        raise refusal("option", message, "to=None")
    if device is not None and options.place(leaf, target.adapter, target.device)[1]:
        raise refusal("option", f"`out` is not on the device {device!r}", "device=None")
