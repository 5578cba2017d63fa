"""Keeps a storage from freeing memory that a result shares. pin.h says how."""

from __future__ import annotations

from typing import Any

import torch

from ..._adapter.guards import Storage

_SWAP = getattr(torch.UntypedStorage, "_swap_data_ptr_", None)
_CPU = torch.device("cpu")


def _spare_for(storage: Any) -> Any:
    # The allocators of GPU and pinned memory order reuse by stream, and know a block by its owner.
    if storage.device != _CPU or not storage.nbytes():
        return None
    if (
        _SWAP
        and not storage.is_shared()
        and not (torch.cuda.is_initialized() and storage.is_pinned())
    ):
        return torch._C._construct_storage_from_data_pointer(
            storage.data_ptr(), _CPU, storage.nbytes()
        )
    if storage.resizable():
        torch.empty(0, dtype=torch.uint8, device=_CPU).set_(storage).numpy()  # now it is not
    return None


STORAGE = Storage(
    torch.Tensor.untyped_storage,
    torch.UntypedStorage.data_ptr,
    torch.UntypedStorage.nbytes,
    _spare_for,
    _SWAP,
    ("_cdata", getattr(torch._C, "_storage_Use_Count", None)),
)
