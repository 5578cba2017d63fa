"""Dask sends PyTorch, JAX, Warp and NumPy tensors as raw frames, which arrive aligned.

Importing this module teaches the present process. `register` teaches a cluster's workers too.
"""

from __future__ import annotations

import sys
from functools import cache, partial
from typing import Any

try:
    import distributed
    from dask.base import normalize_token
    from dask.hashing import hash_buffer_hex
    from dask.sizeof import sizeof
    from distributed.protocol import dask_deserialize, dask_serialize, register_serialization_family
    from distributed.protocol.serialize import dask_dumps, dask_loads
except ImportError as error:
    raise ImportError(f'{error}.\n  fix: pip install "strideway[dask]"', name=error.name) from error

from .. import _core
from .._model import dtypes
from .._process.signals import reraise_interrupt
from .._tensor.pickling import alignment
from . import _frames, _reducers

__all__ = ["register"]

_SMALLEST_RECEIVED_ALIGNED = 64 << 10  # below this, the copy that aligns a tensor is cheap


def register(client: Any = None) -> Any:
    """Makes a Dask cluster send tensors as raw bytes, which arrive aligned.

    It covers the workers of `client`, or of the current client, and those that join or restart
    later. For an asynchronous client, await the result.

    >>> from distributed import Client
    >>> from strideway.transport.dask import register
    >>> local = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    >>> scheduler = {"dashboard_address": "127.0.0.1:0"}
    >>> with Client(**local, dashboard_address=None, scheduler_kwargs=scheduler) as client:
    ...     _ = register(client)
    ...     client.scatter(torch.ones(2)).result()
    tensor([1., 1.])
    """
    return (client or distributed.get_client()).register_plugin(_Plugin())


class _Plugin(distributed.WorkerPlugin):  # type: ignore[misc]
    """A worker imports this module to unpickle the plugin, and there is no more to do."""

    name = "strideway"
    idempotent = True


class _Parcel:
    """Stands for the tensor in Dask's table of types, whose own entries stay as they are.

    A message names this class, so a receiver imports this module even if it was never told to.
    """

    def __init__(self, frames: list[memoryview]) -> None:
        self.frames = frames

    def pack(self) -> tuple[dict[str, Any], list[memoryview]]:
        return {"writable": [not frame.readonly for frame in self.frames]}, self.frames

    @staticmethod
    def unpack(header: dict[str, Any], frames: list[Any]) -> Any:
        return _frames.load(frames, header["writable"])


def _dumps(x: Any, context: dict[str, Any] | None = None) -> Any:
    frames = _frames.of_tensor(x)
    if frames is None:
        try:
            return dask_dumps(x, context=context)
        except NotImplementedError:
            if (frames := _frames.of_container(x)) is None:
                raise
    header, frames = dask_dumps(_Parcel(frames), context=context)
    if _is_plain_socket(context or {}):  # or a large frame is cut up, and joined again by a copy
        header["compression"] = [False] * len(frames)
    return header, frames


def _is_plain_socket(context: dict[str, Any]) -> bool:
    address = str(context.get("recipient", {}).get("address"))
    return address.startswith(("tcp://", "tls://")) and not context.get("compression")


def _receive_aligned() -> None:
    """Dask has no public say in where it reads to. Without this, loading makes one copy."""
    tcp: Any = sys.modules.get("distributed.comm.tcp")
    try:
        standard = tcp.host_array
        sample = standard(3)
        if (type(sample), sample.shape, sample.format) != (memoryview, (3,), "B"):
            return
    except Exception as error:  # a private entry point can change in any way
        reraise_interrupt(error)
        return

    def host_array(n: int) -> Any:
        if n < _SMALLEST_RECEIVED_ALIGNED:
            return standard(n)
        memory: Any = _core.allocate((n,), dtypes.BY_NAME["uint8"].number, alignment())
        return memoryview(memory)

    tcp.host_array = host_array


def _size_of(x: Any) -> int:
    """Dask moves and spills by size, and takes a tensor that it does not know for a few bytes."""
    return max(sys.getsizeof(x), _reducers.nbytes_of(x))


def _token_of(x: Any) -> Any:
    """For `scatter` and `submit`, which name data by its hash, and would pickle it repeatedly."""
    frames = _frames.of_tensor(x)
    if frames is None:
        return normalize_token.dispatch(object)(x)
    strides = x.stride() if hasattr(x, "stride") else getattr(x, "strides", None)
    return "strideway", strides, [hash_buffer_hex(frame) for frame in frames]


@cache
def _introduce(package: str) -> None:
    classes = _reducers.classes_of(package)
    sizeof.register(classes, _size_of)
    normalize_token.register(classes, _token_of)
    if package == "warp":  # a task's arguments are only ever pickled, and Warp's arrays cannot be
        _frames.teach_cloudpickle(*classes)


def _install() -> None:
    dask_serialize.register(_Parcel, _Parcel.pack)
    dask_deserialize.register(_Parcel, _Parcel.unpack)
    register_serialization_family("dask", _dumps, dask_loads)
    _receive_aligned()
    for package in ("strideway", "torch", "jax", "warp"):
        if sys.modules.get(package):
            _introduce(package)
            continue
        for table in (sizeof, normalize_token, *([dask_serialize] if package == "warp" else [])):
            table.register_lazy(package.replace("jax", "jaxlib"), partial(_introduce, package))


_install()
