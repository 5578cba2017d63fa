"""Orders the tensors of a file so that nearly every byte is aligned for every framework.

The format allows no padding between tensors, only spaces after the header. So a tensor whose size
is no multiple of the alignment, a ragged one, pushes the next one off it, and order is all that
there is to choose.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._errors import refusal
from .._model.dtypes import DType
from . import json_text
from .header import DTYPES, LENGTH_BYTES, MANY_TENSORS, METADATA_KEY, PAIRED

ALIGNMENT = 64  # JAX's and TensorFlow's, which is the most that any framework needs
_WIDEST_ITEM = max(dtype.size for dtype in DTYPES.values())
TAGS = {dtype.name: tag for tag, dtype in DTYPES.items()}
_COMPACT = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))
_MOST_SEARCHED = 64  # ragged tensors, at each end of the range of sizes
_SMALLEST_SEARCHED = 16 << 10  # bytes; below this a copy costs less than the search


class Item(NamedTuple):
    name: str
    dtype: DType
    shape: tuple[int, ...]
    nbytes: int


def lay_out(items: Sequence[Item], metadata: dict[str, str]) -> tuple[bytes, list[Item]]:
    """All that comes before the tensors' bytes, and the order in which those follow."""
    lead, rest = _order(items)
    order = lead + rest
    offsets, reached = {}, 0
    for item in order:
        offsets[item.name] = reached, reached + item.nbytes
        reached += item.nbytes

    fields: dict[str, Any] = {METADATA_KEY: metadata}
    for name, dtype, shape, _ in items:  # in the tree's order, which `load` then keeps
        extents = (*shape[:-1], 2 * shape[-1]) if dtype is PAIRED else shape
        fields[name] = {"dtype": TAGS[dtype.name], "shape": extents, "data_offsets": offsets[name]}
    try:
        header = _COMPACT.encode(fields).encode()
    except UnicodeEncodeError as error:
        text = error.object[max(error.start - 20, 0) : error.end + 20]
        message = f"a name, a string or the metadata is not valid Unicode, near {text!r}"
        raise refusal("bad-name", message, "remove the lone surrogate") from None
    header += b" " * (-(LENGTH_BYTES + len(header) + _size(lead)) % ALIGNMENT)
    if excess := json_text.excess(header, counts_values=len(items) <= MANY_TENSORS):
        message = f"the header needs {excess}"
        raise refusal("header-too-large", message, "pass shard_size=, or save less metadata")
    return len(header).to_bytes(LENGTH_BYTES, "little") + header, order


def _order(items: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    """The items before an aligned address, and those from it on.

    Each starts at a multiple of its item size, both in the file and within the data: those that
    follow a multiple of 8 go from wide items to narrow ones, and fillers the other way.
    """
    order = [item for item in items if item.nbytes % ALIGNMENT == 0]
    ragged = sorted((item for item in items if item.nbytes % ALIGNMENT), key=lambda i: i.nbytes)
    if not ragged:
        return [], order
    largest = ragged.pop()  # comes last of the aligned ones, and so needs nothing to round it off
    small, placed = ragged[:_MOST_SEARCHED], set[str]()
    for large in reversed(ragged[-_MOST_SEARCHED:]):
        if large.nbytes < _SMALLEST_SEARCHED or large.name in placed:
            continue
        if fillers := _fillers(large, [item for item in small if item.name not in placed]):
            order += [large, *sorted(fillers, key=_item_size)]
            placed |= {item.name for item in (large, *fillers)}
    ragged = [item for item in ragged if item.name not in placed]
    lead = [item for item in ragged if largest.nbytes % item.dtype.size]
    tail = [item for item in ragged if largest.nbytes % item.dtype.size == 0]
    if _size(lead) % _WIDEST_ITEM:  # the data would start off a multiple of it
        return [], order + sorted([largest, *reversed(ragged)], key=_item_size, reverse=True)
    order += [largest, *sorted(tail, key=_item_size, reverse=True)]
    return sorted(lead, key=_item_size, reverse=True), order


def _fillers(large: Item, small: list[Item]) -> tuple[Item, ...]:
    """The fewest bytes of smaller items that bring the end of `large` to an aligned address."""
    cheapest: dict[int, tuple[int, tuple[Item, ...]]] = {large.nbytes % ALIGNMENT: (0, ())}
    for item in small:
        if item is large:
            break
        for remainder, (cost, chosen) in list(cheapest.items()):
            after = (remainder + item.nbytes) % ALIGNMENT
            if after not in cheapest or cost + item.nbytes < cheapest[after][0]:
                cheapest[after] = cost + item.nbytes, (*chosen, item)
    return cheapest[0][1] if 0 in cheapest else ()


def _item_size(item: Item) -> int:
    return item.dtype.size


def _size(items: list[Item]) -> int:
    return sum(item.nbytes for item in items)
