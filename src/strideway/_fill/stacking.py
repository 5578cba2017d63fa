"""`stack`: each column of the items is one write, and all of them are one job."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from .._convert.trees import open_node, path_name
from .._errors import ConversionError, refusal, type_name
from . import batch, columns, options, packed, paths
from .adapters import adapter_of, framework_among, note_writes
from .columns import Column, Kind, Rebuild
from .job import carry_out
from .reading import destinations_in, read_destinations
from .rows import Rows
from .write import Write, located


def stack_items(items: Iterable[Any], to: Any, dtype: Any, device: Any, out: Any) -> Any:
    items = _as_tuple(items)
    if (stacked := packed.stack(items, to, dtype, device, out)) is not None:
        return stacked

    every, rebuild = columns.split(items)
    numeric = [column for column in every if column.kind is not Kind.OTHER]
    wanted = options.WantedDTypes(dtype)
    if out is None:
        if to is None:
            to = framework_among(adapter_of(cls) for column in numeric for cls in column.types)
        return _assemble(every, rebuild, _stack_into_new(numeric, to, device, wanted))

    into = destinations_in(out)
    leaves, names = into.leaves, into.paths
    order = paths.match(names, [column.path for column in numeric], "each item")
    options.check_beside_out(to, device, leaves)
    _stack_into([numeric[position] for position in order], leaves, names, wanted)
    if _refill_lists(out, [column for column in every if column.kind is Kind.OTHER]):
        return out
    return _assemble(
        every, rebuild, [leaves[at] for at in sorted(range(len(order)), key=order.__getitem__)]
    )


def _as_tuple(items: Any) -> tuple[Any, ...]:
    if type(items) is not list and not _is_a_sequence(items):
        message = f"stack takes a sequence of items, not a {type_name(type(items))}"
        raise refusal("option", message, "pass a list, as in sw.stack([a, b])")
    items = tuple(items)
    if not items:
        message = "there are no items, so the batch has no shape or dtype"
        raise refusal("no-items", message, "make an empty batch with sw.empty")
    return items  # type: ignore[no-any-return]


def _is_a_sequence(x: object) -> bool:
    is_iterable = hasattr(x, "__iter__") or hasattr(x, "__getitem__")
    return is_iterable and not isinstance(x, Mapping | str | bytes)


def _assemble(every: list[Column], rebuild: Rebuild, batches: list[Any]) -> Any:
    tensors = iter(batches)
    return rebuild(
        list(each.values) if each.kind is Kind.OTHER else next(tensors) for each in every
    )


def _stack_into_new(
    numeric: list[Column], to: Any, device: Any, wanted: options.WantedDTypes
) -> list[Any]:
    target = options.find_target(to, device)
    writes: list[Write] = []
    pending = []
    for column in numeric:
        rows = Rows(column)
        dtype = wanted.of(column, rows.dtypes)
        if dtype is None:
            rows.require_one_dtype()
        decisions = rows.plan(dtype and dtype.scalar, target)
        new = batch.allocate(rows.shape, rows.first, decisions[0], target, column.types)
        writes += rows.writes(new.memory, decisions)
        element = dtype.element if dtype else decisions[0].facts.element
        is_own = element and element.framework == target.adapter.name
        pending.append((column.path, new, element.native if element and is_own else None))
    wanted.check_all_used()
    carry_out(writes, None, is_new=True)

    results = []
    for path, new, element in pending:
        try:
            results.append(batch.hand_over(new, to, device, element))
        except ConversionError as error:
            located(error, path)
            raise
    return results


def _stack_into(
    numeric: list[Column], leaves: list[Any], names: list[str], wanted: options.WantedDTypes
) -> None:
    writes: list[Write] = []
    destinations = read_destinations(leaves, names, None)
    for column, destination, leaf in zip(numeric, destinations, leaves, strict=True):
        rows = Rows(column)
        dtype = wanted.beside_out(column, rows.dtypes, destination)
        if destination.shape != rows.shape:
            message = f"`out` has shape {destination.shape}, and the items make {rows.shape}"
            fix = f"pass that shape; for a short batch, slice each tensor with [:{rows.shape[0]}]"
            raise located(refusal("shape", message, fix), column.path)
        writes += rows.writes(destination, rows.plan(dtype), type(leaf))
    wanted.check_all_used()
    carry_out(writes, None)
    note_writes(leaves)


def _refill_lists(out: Any, gathered: list[Column]) -> bool:
    """An earlier batch has a list for each gathered column. False if `out` lacks any."""
    found: dict[str, list[Any]] = {}
    needed = {column.path for column in gathered}
    unvisited: list[tuple[tuple[Any, ...], Any]] = [((), out)] if needed else []
    while unvisited:
        keys, x = unvisited.pop()
        if type(x) is list and path_name(keys) in needed:
            found[path_name(keys)] = x
        elif node := open_node(x):
            unvisited += zip(((*keys, key) for key in node.keys), node.children, strict=True)
    if len(found) < len(needed):
        return False
    for column in gathered:
        found[column.path][:] = column.values
    return True
