"""Arrow, by its C data interface or its buffers, and not by DLPack.

Its DLPack export of a tensor array ignores the child's offset and turns nulls into numbers. Its
import reads gaps as if there were none, and crashes on rank 0 and on no rows.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from .. import _core
from .._adapter.adapter import Adapter, require_version, unique_columns
from .._adapter.backend import NOWHERE, Backend, Constructor, Exporter, FixedBackend
from .._adapter.guards import Guard, Item
from .._adapter.memo import memoise
from .._errors import ConversionError, has_nulls, refusal, unexchangeable
from .._model import dtypes
from .._model.devices import HOST, Device
from .._model.dtypes import STANDARD, DType
from .._model.facts import Access, Capabilities, Mark, Trait
from .._model.pieces import Piece, end_to_end
from .._model.views import Shape, StridedView, row_major_strides
from .._process.signals import tolerating
from .numpy import read_scalar

require_version("PyArrow", pa.__version__, "18")

_TYPES = {name: pa.from_numpy_dtype(np.dtype(name)) for name in STANDARD if "complex" not in name}
_DTYPES = {own: dtypes.BY_NAME[name] for name, own in _TYPES.items()}
_CAPABILITIES = Capabilities(
    frozenset(_TYPES),
    min_rank=1,
    max_rank=32,
    copied_layouts=Trait.STRIDED,
    copied_dtypes=frozenset({"bool"}),
    is_immutable=True,
    takes_loose_booleans=True,
    storage_dtypes=frozenset({"float16"}),
)
_FILL = "x = x.fill_null(value)  # or drop_null(); for nulls inside lists, on x.flatten()"


def _unexchangeable(own: Any) -> ConversionError:
    if pa.types.is_list(own) or pa.types.is_large_list(own):
        fix = "x = x.cast(pa.list_(x.type.value_type, n))  # if every list has n items"
    elif pa.types.is_dictionary(own):
        fix = "x = x.cast(x.type.value_type)"
    elif pa.types.is_temporal(own) and not pa.types.is_interval(own):
        fix = f'x = x.cast("int{own.bit_width}")'
    else:
        fix = "cast it to numbers, or leave the column out"
    return unexchangeable(own, fix)


def _row_of(own: Any) -> tuple[DType, Shape, Shape]:
    """The scalar type, and the shape of one row with its strides in items."""
    if isinstance(own, pa.FixedShapeTensorType):
        dtype, shape, steps = _row_of(own.value_type)
        stored = row_major_strides(tuple(own.shape), prod(shape))
        order = own.permutation or range(len(stored))
        outer_shape, outer_steps = [own.shape[i] for i in order], [stored[i] for i in order]
        return dtype, (*outer_shape, *shape), (*outer_steps, *steps)
    if pa.types.is_fixed_size_list(own):
        dtype, shape, steps = _row_of(own.value_type)
        return dtype, (own.list_size, *shape), (prod(shape), *steps)
    if isinstance(own, pa.Bool8Type):
        return dtypes.BY_NAME["bool"], (), ()
    if isinstance(own, pa.BaseExtensionType) or own not in _DTYPES:
        raise _unexchangeable(own)
    return _DTYPES[own], (), ()


def _items_of(array: Any) -> Any:
    """The flat array of scalars. `flatten` heeds every offset, and copies only around nulls."""
    if not array.is_cpu:
        raise refusal("device", "its buffers are on a GPU", "copy it to the CPU with Arrow first")
    if array.null_count:
        raise has_nulls(array.null_count, _FILL)
    if isinstance(array, pa.ExtensionArray):
        return _items_of(array.storage)
    return _items_of(array.flatten()) if pa.types.is_fixed_size_list(array.type) else array


def _piece_of(array: Any, dtype: DType, row: Shape, steps: Shape) -> Piece:
    items, shape = _items_of(array), (len(array), *row)
    strides = tuple(step * dtype.size for step in (prod(row), *steps))
    if not len(items):
        return Piece((), StridedView(0, shape, strides, dtype))
    data = _core.read_buffer(items.buffers()[1])
    is_bool8 = _DTYPES[items.type] != dtype
    marks = Mark.LOOSE_BOOLEANS if is_bool8 else Mark.NONE
    view = StridedView(data.ptr, shape, strides, dtype, marks, data)
    if pa.types.is_boolean(items.type):
        skipped, first_bit = divmod(items.offset, 8)
        return Piece((), view._replace(address=data.ptr + skipped), first_bit)
    return Piece((), view._replace(address=data.ptr + items.offset * dtype.size))


def read_column(x: Any) -> _core.Tensor:
    dtype, row, steps = _row_of(x.type)
    if x.null_count:
        raise has_nulls(x.null_count, _FILL)
    chunks = x.chunks if isinstance(x, pa.ChunkedArray) else [x]
    pieces = [_piece_of(chunk, dtype, row, steps) for chunk in chunks]
    return end_to_end(pieces, (len(x), *row), dtype)


def _as_one_row(x: Any) -> Any:
    """An array of one element. A list's items stay where they are."""
    if isinstance(x, pa.ExtensionScalar):
        return pa.ExtensionArray.from_storage(x.type, _as_one_row(x.value))
    if isinstance(x, pa.FixedSizeListScalar):
        return pa.Array.from_buffers(x.type, 1, [None], children=[x.values])
    return pa.repeat(x, 1)


def _read_scalar(x: Any) -> _core.Tensor:
    """A scalar gives a copy, as NumPy's do. For a list, that is the planner's one copy."""
    dtype, row, steps = _row_of(x.type)
    if not x.is_valid:
        raise has_nulls(1, _FILL)
    if not row:
        return read_scalar(np.array(x.as_py(), dtype.name))
    piece = _piece_of(_as_one_row(x), dtype, row, steps)
    items = piece.view._replace(shape=row, strides=piece.view.strides[1:])
    return end_to_end([piece._replace(view=items)], row, dtype, Mark.COPIED)


def _flat_array(tensor: _core.Tensor) -> Any:
    count = prod(tensor.shape)
    if tensor.dtype == "bool":  # its compute functions know only packed booleans
        data = pa.py_buffer(np.packbits(np.asarray(tensor), axis=None, bitorder="little"))
    else:
        data = pa.foreign_buffer(tensor.ptr, tensor.nbytes, tensor) if count else pa.py_buffer(b"")
    return pa.Array.from_buffers(_TYPES[tensor.dtype], count, [None, data])


def _read(x: Any) -> _core.Tensor:
    if isinstance(x, pa.Tensor):
        return StridedView.of(_core.view(x.to_numpy())).tensor(access=Access.READ_ONLY)
    return _read_scalar(x) if isinstance(x, pa.Scalar) else read_column(x)


def _adopt(tensor: _core.Tensor, device: Device | None) -> Any:
    items, (rows, *row) = _flat_array(tensor), tensor.shape
    if not row:
        return items
    own = pa.fixed_shape_tensor(items.type, row)
    storage = pa.Array.from_buffers(own.storage_type, rows, [None], children=[items])
    return pa.ExtensionArray.from_storage(own, storage)


@cache
def _has_c_interface() -> bool:
    """The methods that take a struct's address are documented, but their names are private."""
    with tolerating(Exception):
        struct, sample = _core.allocate((16,), _DTYPES[pa.int64()].number, 8), pa.array([1, 2])
        sample._export_to_c_device(struct.ptr)  # which starts with the plain struct
        return bool(pa.Array._import_from_c(struct.ptr, sample.type).equals(sample))
    return False


def _spec(x: Any) -> _core.ReadSpec | None:
    """For numbers, and for fixed-size lists or tensors of them."""
    own = x.type
    is_nested = isinstance(own, pa.FixedShapeTensorType | pa.FixedSizeListType)
    scalar = own.value_type if is_nested else own
    is_number = pa.types.is_integer(scalar) or pa.types.is_floating(scalar)
    if not is_number or not _has_c_interface():
        return None
    dtype, row, steps = _row_of(own)
    item = Item(dtype.number, row, tuple(step * dtype.size for step in steps))
    spec = partial(
        _core.ReadSpec, _core.Protocol.ARROW, export=pa.Array._export_to_c_device, item=item
    )
    if isinstance(x, pa.ChunkedArray):
        return spec(guards=(Guard("num_chunks", 1),), via=_core.Call(pa.ChunkedArray.chunk, ..., 0))
    return spec()


def _spec_by_id(x: Any) -> _core.ReadSpec | _core.Memo[_core.ReadSpec | None] | None:
    """A whole type is slow to hash, and a number's id says as much."""
    is_nested = isinstance(x.type, pa.BaseExtensionType | pa.FixedSizeListType)
    return memoise(_spec, "type") if is_nested else _spec(x)


def _importer(tensor: _core.Tensor, device: Device | None) -> Constructor | None:
    if not tensor.nbytes or not _has_c_interface():
        return None
    scalar, row = _TYPES[tensor.dtype], tensor.shape[1:]
    own = pa.fixed_shape_tensor(scalar, row) if row else scalar
    return _core.Call(pa.Array._import_from_c, ..., own)


_EXPORTER = Exporter(_core.Protocol.ARROW, _adopt, constructor_for=_importer)


class Arrow(Adapter):
    name = "pyarrow"
    title = "Arrow"
    tables = (pa.Table, pa.RecordBatch)
    native_dtypes = _TYPES

    def reader(self, cls: type) -> _core.Reader | None:
        if issubclass(cls, (pa.Array, pa.ChunkedArray)):
            return _core.Reader(self, memoise(_spec_by_id, ("type", "id")), fallback=_read)
        return (
            _core.Reader(self, fallback=_read) if issubclass(cls, (pa.Tensor, pa.Scalar)) else None
        )

    def new_backend(self, device_type: int) -> Backend:
        return (
            FixedBackend(_CAPABILITIES, lambda dtype: _EXPORTER) if device_type == HOST else NOWHERE
        )

    def columns(self, table: Any) -> Iterable[tuple[Any, Any]]:
        return unique_columns(table.column_names, table.columns)

    def dtype_and_access(self, x: Any) -> tuple[DType, Access]:
        known = self.dtype_from(x.type)
        return known.scalar if known else dtypes.foreign(str(x.type)), Access.READ_ONLY

    def device_of(self, x: Any) -> Device | None:
        return Device("cpu")

    def placement(self, x: Any) -> tuple[()]:
        return ()


ADAPTER = Arrow()
