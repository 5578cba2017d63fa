"""What a TensorDict holds beside its tensors."""

from __future__ import annotations

import sys
from typing import Any


def payload_data(payload: Any) -> Any:
    """The Python object in a payload: nested lists, if it has one for each sample of a batch."""
    is_stack = isinstance(payload, sys.modules["tensordict"].NonTensorStack)
    return payload.tolist() if is_stack else payload.data


def payload_like(payload: Any, data: Any) -> Any:
    tensordict = sys.modules["tensordict"]
    if isinstance(payload, tensordict.NonTensorStack):
        return tensordict.NonTensorStack.from_list(data)
    return type(payload)(data=data, batch_size=payload.batch_size)
