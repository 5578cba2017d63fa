"""PyTorch's DTensor, whose own export describes the whole shape over no memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor import Shard as Split

from ... import _core
from ..._adapter.sharding import (
    Layout,
    Shard,
    Sharding,
    block_of,
    not_addressable,
    partial_values,
    read_shards,
    unmatched,
)
from ..._model.devices import SEVERAL, Device
from ..._model.facts import Mark
from ..._model.pieces import MeshLayout, Piece
from ..._model.views import Shape, StridedView, row_major_strides
from .host import marks_of, read_plain

# Making a mesh may make process groups, which every rank must do together. So each is made once,
# and one that came from the program is given back to it.
_meshes: dict[tuple[object, ...], Any] = {}


def _key_of(mesh_layout: MeshLayout) -> tuple[object, ...]:
    return dist.group.WORLD, mesh_layout._replace(axes=())


def _mesh_layout_of(mesh: Any, placements: Any, ndim: int) -> MeshLayout:
    for placement in placements:
        if placement.is_partial():
            raise partial_values("x = x.redistribute(placements=[Replicate(), ...])")
        if type(placement) not in (Split, Replicate):
            raise unmatched(f"its placement {placement} is neither Shard nor Replicate")
        if type(placement) is Split and not -ndim <= placement.dim < ndim:
            raise unmatched(f"its placement {placement} does not fit a tensor of rank {ndim}")
    axes = tuple(each.dim % ndim if type(each) is Split else None for each in placements)
    names = tuple(mesh.mesh_dim_names or (f"dim{axis}" for axis in range(mesh.ndim)))
    ranks = tuple(mesh.mesh.flatten().tolist())
    mesh_layout = MeshLayout(
        mesh.device_type, tuple(mesh.shape), ranks, names, axes, dist.get_rank()
    )
    _meshes[_key_of(mesh_layout)] = mesh
    return mesh_layout


def _own_block(mesh: Any, mesh_layout: MeshLayout, shape: Shape) -> tuple[Shape, Shape]:
    position = mesh.get_coordinate()
    if position is None:
        raise not_addressable(f"rank {mesh_layout.own_rank} is not in its mesh")
    return block_of(mesh_layout, shape, position)


def read(x: Any) -> _core.Tensor:
    shape = tuple(x.shape)
    mesh_layout = _mesh_layout_of(x.device_mesh, x.placements, len(shape))
    start, _ = _own_block(x.device_mesh, mesh_layout, shape)
    marks = Mark.DISTRIBUTED
    if x.grad_fn is not None and torch.is_grad_enabled():
        marks |= Mark.IN_GRAPH
    with torch.no_grad():
        local = x.to_local()
        local = (local.wait() if hasattr(local, "wait") else local).detach()  # after a collective
    is_plain = not (local.is_neg() or local.is_conj())
    view = StridedView.of(_core.view(local) if is_plain else read_plain(local))  # which pins it
    view = view._replace(marks=Mark(marks_of(local, view.dtype)))
    return read_shards([Piece(start, view, own=local)], shape, marks, lambda: mesh_layout)


def _mesh_of(mesh_layout: MeshLayout) -> Any:
    if not dist.is_initialized() or dist.get_rank() != mesh_layout.own_rank:
        raise unmatched(
            f"it is spread over processes, and this one is not torch's rank {mesh_layout.own_rank}",
            "call torch.distributed.init_process_group with rank=jax.process_index()",
        )
    if (key := _key_of(mesh_layout)) not in _meshes:
        ranks = torch.tensor(mesh_layout.ranks).reshape(mesh_layout.mesh_shape)
        _meshes[key] = DeviceMesh(mesh_layout.kind, ranks, mesh_dim_names=mesh_layout.names)
    return _meshes[key]


def _placements_of(mesh_layout: MeshLayout) -> list[Any]:
    return [Replicate() if axis is None else Split(axis) for axis in mesh_layout.axes]


class TorchSharding(Sharding):
    def layout(
        self, shape: Shape, asked: Device | None, mesh_layout: Callable[[], MeshLayout] | None
    ) -> Layout:
        mesh, placements = None, None
        if asked and asked.kind == SEVERAL:
            if not isinstance(asked.native, tuple):
                raise unmatched("the device is another framework's sharding", "pass a DeviceMesh")
            mesh, placements = asked.native
        if placements is None and mesh_layout is not None:
            source = mesh_layout()
            mesh, placements = _mesh_of(source) if mesh is None else mesh, _placements_of(source)
            if tuple(mesh.shape) != source.mesh_shape:
                raise unmatched(f"its mesh has shape {source.mesh_shape}, not {tuple(mesh.shape)}")
        assert mesh is not None
        placements = placements or [Replicate()] * mesh.ndim
        block = _own_block(mesh, _mesh_layout_of(mesh, placements, len(shape)), shape)

        def assemble(local: list[Any]) -> Any:
            whole = {"shape": torch.Size(shape), "stride": row_major_strides(shape, 1)}
            return DTensor.from_local(local[0], mesh, placements, run_check=False, **whole)

        return Layout([Shard(Device(mesh.device_type), *block)], assemble)
