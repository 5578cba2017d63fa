"""Batches that a `DataLoader`'s worker can send as they are.

PyTorch sends a tensor through shared memory, and first copies it there unless it lies there.
"""

from __future__ import annotations

from functools import cache
from math import prod
from typing import Any

import torch

from ... import _core
from ..._model import dtypes
from ..._model.dtypes import DType
from ..._model.views import Shape
from ..._process.signals import tolerating


def shared_tensor(shape: Shape, dtype: DType) -> Any:
    native = getattr(torch, dtype.name)
    if 0 in shape:
        return torch.empty(shape, dtype=native, device="cpu")
    # The public way, share_memory_(), would copy the uninitialised bytes.
    storages: Any = torch.UntypedStorage
    storage = storages._new_shared(prod(shape) * dtype.size)
    tensor = torch.empty(0, dtype=native, device="cpu").set_(storage, 0, shape)
    _core.populate(_core.read_raw(tensor))  # its pages are small, and each fault is costly
    return tensor


@cache
def can_share() -> bool:
    with tolerating(Exception):  # a private entry point can change in any way
        sample = shared_tensor((2, 3), dtypes.BY_NAME["int16"])
        return bool(sample.is_shared()) and sample.stride() == (3, 1)
    return False
