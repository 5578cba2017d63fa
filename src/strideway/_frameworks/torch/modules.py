"""What `load_state_dict` does to a module, apart from the copies."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

import torch

from ..._adapter.adapter import EXTRA_STATE
from ..._errors import refusal
from ..._process.signals import reraise_interrupt

# Their own loaders only allow for the checkpoints of older versions.
_PLAIN_LOADERS = (
    "torch.nn.modules.module",
    "torch.nn.modules.batchnorm",
    "torch.nn.modules.instancenorm",
)


def _rewrites_state(module: Any) -> bool:
    cls = type(module)
    return bool(
        module._load_state_dict_pre_hooks
        or module._load_state_dict_post_hooks
        or module._state_dict_hooks
        or cls._load_from_state_dict.__module__ not in _PLAIN_LOADERS
        or cls._save_to_state_dict is not torch.nn.Module._save_to_state_dict
    )


class ModuleLoader:
    def __init__(self, module: Any) -> None:
        self._module, parts = module, list(module.modules())
        cls = type(module)
        self.state: dict[str, Any] = module.state_dict()
        # Whether the state dict may be other than the module's own tensors, under their own names.
        self.rewrites_state = (
            any(map(_rewrites_state, parts))
            or cls.state_dict is not torch.nn.Module.state_dict
            or cls.load_state_dict is not torch.nn.Module.load_state_dict
        )
        self.optional = {name for name in self.state if name.endswith("num_batches_tracked")}
        if any(getattr(x, "is_meta", False) for x in self.state.values()):
            restored = "sw.restore(module.state_dict(keep_vars=True), source)"
            fix = f"module.load_state_dict({restored}, assign=True)"
            raise refusal("no-storage", "the module is on the meta device, and has no memory", fix)

    def has_values(self, x: Any) -> bool:
        is_dense = isinstance(x, torch.Tensor) and x.layout is torch.strided
        return is_dense and not (torch.nn.parameter.is_lazy(x) or x.is_quantized)

    def notify(self, extras: dict[str, Any]) -> None:
        """Sets extra state, once the tensors hold their new values."""
        if extras:
            own = self._module.state_dict(keep_vars=True)  # to copy a tensor onto itself is free
            for name in [name for name in own if name.rpartition(".")[2] == EXTRA_STATE]:
                del own[name]
            own.update(extras)
            self._module.load_state_dict(own, strict=False)

    def load(self, given: dict[str, Any], versions: Any) -> tuple[list[str], list[str]]:
        """Returns the names that are missing, and those that are unexpected."""
        state: Any = OrderedDict(given)
        state._metadata = versions or getattr(self.state, "_metadata", None)
        try:
            missing, unexpected = self._module.load_state_dict(state, strict=False)
        except RuntimeError as error:
            reraise_interrupt(error)
            message = f"the module refused the state ({' '.join(str(error).split())[:400]})"
            raise refusal("shape", message, "see the cause", error) from error
        torch.clear_autocast_cache()
        filled = {_place(self.state[name]) for name in self.state.keys() - {*missing}}
        return [name for name in missing if _place(self.state.get(name)) not in filled], unexpected

    def roll_back(self, before: dict[str, Any]) -> None:
        with torch.no_grad():
            for name, values in before.items():
                self.state[name].copy_(values)


def _place(x: Any) -> object:
    """It is equal for tied weights."""
    is_plain = type(x) is torch.Tensor and x.layout is torch.strided and x.numel() > 0
    return (x.data_ptr(), x.shape, x.stride()) if is_plain else object()
