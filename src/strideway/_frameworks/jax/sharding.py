"""JAX arrays on several devices."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ... import _core
from ..._adapter.sharding import (
    Layout,
    Shard,
    Sharding,
    partial_values,
    read_shards,
    uneven,
    unmatched,
)
from ..._model.devices import SEVERAL, Device
from ..._model.facts import Mark
from ..._model.pieces import MeshLayout, Piece
from ..._model.views import Shape, StridedView
from ..._process.shutdown import at_exit
from .devices import device_from, sharding_on


def _block(index: tuple[slice, ...], shape: Shape) -> tuple[Shape, Shape]:
    ranges = [range(*each.indices(extent)) for each, extent in zip(index, shape, strict=True)]
    return tuple(each.start for each in ranges), tuple(map(len, ranges))


def read(x: Any) -> _core.Tensor:
    if getattr(getattr(x.sharding, "spec", None), "unreduced", None):
        raise partial_values("reshard it to a PartitionSpec without unreduced axes")
    shards = x.addressable_shards
    replicas = [
        Piece(_block(each.index, x.shape)[0], StridedView.of(_core.view(each.data)), own=each.data)
        for each in shards
    ]
    marks = Mark.NONE if x.is_fully_addressable else Mark.DISTRIBUTED
    mesh_layout = partial(_mesh_layout_of, x.sharding)
    return read_shards(replicas, x.shape, marks, mesh_layout)


@lru_cache(maxsize=256)
def _mesh_layout_of(sharding: Any) -> MeshLayout:
    if not isinstance(sharding, NamedSharding):
        raise unmatched(f"its {type(sharding).__name__} has no mesh")
    mesh = sharding.mesh
    ranks = tuple(device.process_index for device in mesh.devices.flat)
    if len(set(ranks)) < len(ranks):
        raise unmatched(
            "its mesh has several devices in one process, and a rank holds one shard",
            "build the mesh from one device of each process",
        )
    axes: list[int | None] = [None] * len(mesh.axis_names)
    for axis, entry in enumerate(sharding.spec):
        names = () if entry is None else entry if isinstance(entry, tuple) else (entry,)
        order = [mesh.axis_names.index(name) for name in names]
        if order != sorted(order):
            raise unmatched(f"its axis {axis} is split by {names}, not in the mesh's order")
        for each in order:
            axes[each] = axis
    kind = _device(mesh.devices.flat[0]).kind
    names = tuple(map(str, mesh.axis_names))
    return MeshLayout(kind, mesh.devices.shape, ranks, names, tuple(axes), jax.process_index())


def _device(native: Any) -> Device:
    device = device_from(native)
    assert device is not None
    return device


def _sharding_of(mesh_layout: MeshLayout) -> Any:
    return _sharding_beside(jax.local_devices()[0], mesh_layout)


@lru_cache(maxsize=256)
def _sharding_beside(first_device: Any, mesh_layout: MeshLayout) -> Any:
    """The device is in the key because `clear_backends` replaces them all."""
    by_process: dict[int, list[Any]] = {}
    for device in jax.devices("cpu" if mesh_layout.kind == "cpu" else "gpu"):
        by_process.setdefault(device.process_index, []).append(device)
    if mesh_layout.own_rank != jax.process_index() or not set(mesh_layout.ranks) <= set(by_process):
        raise unmatched(
            f"this is rank {mesh_layout.own_rank} in a mesh of {mesh_layout.ranks}, but "
            f"JAX's process {jax.process_index()} of {jax.process_count()}",
            "call jax.distributed.initialize with process_id equal to the rank",
        )
    if mesh_layout.kind != "cpu" and any(len(by_process[rank]) > 1 for rank in mesh_layout.ranks):
        raise unmatched(
            "a JAX process has several GPUs, so which holds its rank's shard is unknown",
            "pass device= a NamedSharding, or give jax.distributed.initialize one local_device_id",
        )
    devices = np.array([by_process[rank][0] for rank in mesh_layout.ranks]).reshape(
        mesh_layout.mesh_shape
    )
    last = max((axis for axis in mesh_layout.axes if axis is not None), default=-1)
    splitters = [
        tuple(
            name
            for name, each in zip(mesh_layout.names, mesh_layout.axes, strict=True)
            if each == axis
        )
        for axis in range(last + 1)
    ]
    entries = (names[0] if len(names) == 1 else names or None for names in splitters)
    return NamedSharding(Mesh(devices, mesh_layout.names), PartitionSpec(*entries))


at_exit(_mesh_layout_of.cache_clear)
at_exit(_sharding_beside.cache_clear)


class JaxSharding(Sharding):
    def layout(self, shape: Shape, asked: Device | None, mesh_layout: Any) -> Layout:
        sharding = asked.native if asked and asked.kind == SEVERAL else _sharding_of(mesh_layout())
        if not isinstance(sharding, jax.sharding.Sharding):
            raise unmatched(
                "the device is another framework's mesh", "pass a jax.sharding.Sharding"
            )
        if getattr(getattr(sharding, "spec", None), "unreduced", None):
            raise partial_values("use a PartitionSpec without unreduced axes")
        if type(getattr(sharding, "mesh", None)).__name__ == "AbstractMesh":
            raise unmatched("an AbstractMesh has no devices", "pass a sharding over a Mesh")
        usual = {sharding_on(each).memory_kind for each in sharding.addressable_devices}
        if usual - {sharding.memory_kind}:
            problem = f"the memory kind {sharding.memory_kind!r} is not the devices' usual one"
            raise unmatched(problem, "convert to the usual kind, then call jax.device_put")
        if len(getattr(sharding, "spec", ())) > len(shape):
            raise unmatched(f"{sharding.spec} has more axes than shape {shape}", "shorten the spec")
        try:
            sharding.shard_shape(shape)
        except ValueError as error:
            raise uneven(shape, getattr(sharding, "spec", sharding)) from error
        indices = sharding.addressable_devices_indices_map(shape)
        shards = [Shard(_device(each), *_block(index, shape)) for each, index in indices.items()]
        return Layout(shards, partial(jax.make_array_from_single_device_arrays, shape, sharding))
