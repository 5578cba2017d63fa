"""What PyTorch needs beyond the copy. It is asked only if the program has imported it."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from functools import cache
from math import prod
from typing import Any

from .._model.dtypes import DType
from .._model.views import Shape
from .._process.signals import tolerating


def note_writes(destinations: Iterable[object]) -> None:
    """Tells autograd, so that a backward pass which saved the old values raises."""
    tensor_class = getattr(sys.modules.get("torch"), "Tensor", ())
    for each in destinations:
        if isinstance(each, tensor_class):
            sys.modules["torch"].autograd.graph.increment_version(each)


def is_in_worker() -> bool:
    """Whether this process is a worker of a `DataLoader`."""
    worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return worker_info is not None and worker_info() is not None


def sendable_batch(shape: Shape, dtype: DType) -> Any:
    """A tensor in shared memory, or None. PyTorch copies any other there in order to send it."""
    nbytes = prod(shape) * dtype.size
    return _shared_tensor(shape, dtype.name, nbytes) if nbytes and _can_share() else None


def _shared_tensor(shape: Shape, dtype: str, nbytes: int) -> Any:
    import torch

    # The public way, share_memory_(), copies the tensor's uninitialised bytes.
    storage = torch.UntypedStorage._new_shared(nbytes)  # type: ignore[no-untyped-call, unused-ignore]
    return torch.empty(0, dtype=getattr(torch, dtype), device="cpu").set_(storage, 0, shape)


@cache
def _can_share() -> bool:
    with tolerating(Exception):  # a private entry point can change in any way
        sample = _shared_tensor((2, 3), "int16", 12)
        return bool(sample.is_shared()) and sample.stride() == (3, 1)
    return False
