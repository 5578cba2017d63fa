"""Tells what PyTorch is doing around a call."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

_PLAIN = (torch.Tensor, torch.nn.Parameter)


def _private(path: str, cautious: object) -> Callable[[], Any]:
    """A question with no public form. If it has gone, the `cautious` answer costs only time."""
    try:
        question: Any = torch
        for name in path.split("."):
            question = getattr(question, name)
        question()
    except (AttributeError, TypeError):
        return lambda: cautious
    return question  # type: ignore[no-any-return]


is_in_torch_func = _private("_C._are_functorch_transforms_active", True)
_dispatch_modes = _private("_C._len_torch_dispatch_stack", 1)
_function_modes = _private("_C._len_torch_function_stack", 1)
_frame_tracer = _private("_C._dynamo.eval_frame.get_eval_frame_callback", True)
_FORWARD_AD = vars(forward_ad)

_untraced: dict[Callable[..., Any], Any] = {}


def is_ordinary(tensors: Sequence[Any]) -> bool:
    """Whether these are plain tensors, and nothing but reverse-mode autograd is watching them."""
    for x in tensors:
        if type(x) not in _PLAIN:
            return False
    is_watched = is_in_torch_func() or _dispatch_modes() or _function_modes()
    return not is_watched and _FORWARD_AD.get("_current_level") == -1


def is_being_traced(tensors: Sequence[Any]) -> bool:
    """Whether the tensors have no values, or are being recorded into a graph."""
    if any(x.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for x in tensors):
        return True
    recorder = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return recorder is not None and recorder.get_proxy_mode() is not None


def untraced(function: Callable[..., Any]) -> Any:
    """torch.compile traces every frame that it meets, even after a graph break."""
    may_be_traced = torch.compiler.is_dynamo_compiling() or _frame_tracer() is not None
    if not may_be_traced or "torch._dynamo" not in sys.modules:
        return function
    if function not in _untraced:
        _untraced[function] = torch.compiler.disable(function)
    return _untraced[function]
