"""A run of a PyTorch function that must leave nothing behind.

There are two: the run on made-up values that finds the shapes of the results, and the attempt to
run a whole batch at once.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeVar

import torch
from torch.nn.modules import module as modules
from torch.nn.parameter import is_lazy
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_T = TypeVar("_T")
_ABSENT = object()


def name_of(func: Any) -> str:
    """Of a function, or of the property that it gets or sets."""
    name: str = getattr(func, "__name__", "")
    return getattr(func.__self__, "__name__", "") if name in ("__get__", "__set__") else name


def watching(mode: Any, function: Callable[[], _T]) -> _T:
    """Calls it in a PyTorch mode, whose `before` and `after` see each module of this thread."""
    thread, handles = threading.get_ident(), []

    def hook(see: Callable[[Any], None]) -> Callable[..., None]:
        return lambda module, *_: see(module) if threading.get_ident() == thread else None

    try:
        handles.append(modules.register_module_forward_pre_hook(hook(mode.before)))
        handles.append(modules.register_module_forward_hook(hook(mode.after), always_call=True))
        with mode:
            return function()
    finally:
        # Ctrl-C can land where it leaves a mode or a hook in place. They must then do nothing.
        mode.is_over, thread = True, 0
        for handle in handles:
            handle.remove()


@cache
def _signature(operator: Any) -> tuple[list[str], set[str]]:
    """The names of its arguments, and of those that it may write."""
    arguments = operator._schema.arguments
    written = {each.name for each in arguments if each.alias_info and each.alias_info.is_write}
    return [each.name for each in arguments], written | {"running_mean", "running_var"}


def _memory_of(tree: Any) -> Iterator[tuple[int, Any]]:
    for x in tree_leaves(tree):
        is_plain = type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout is torch.strided
        if is_plain and not x.is_nested:
            yield x.untyped_storage()._cdata, x


def _items(container: Any) -> dict[Any, Any]:
    return dict(container if isinstance(container, dict) else enumerate(container))


def _undo(container: Any, before: dict[Any, Any], after: dict[Any, Any]) -> bool:
    """Whether there was a change. What `functional_call` has swapped back since is left alone."""
    changed = [k for k in before | after if before.get(k, _ABSENT) is not after.get(k, _ABSENT)]
    if changed and isinstance(container, list):
        container[:] = before.values()
    for key in changed if isinstance(container, dict) else ():
        if container.get(key, _ABSENT) is after.get(key, _ABSENT):
            if key in before:
                container[key] = before[key]
            else:
                del container[key]
    return bool(changed)


class Trial(TorchDispatchMode):  # type: ignore[misc]
    """Puts back the tensors and the modules' attributes that were there before it.

    If it `is_dry`, no generator is touched either: to rewind one would make other threads draw the
    same numbers twice.
    """

    supports_higher_order_operators = True
    is_over = False

    def __init__(self, function: Any, own: list[Any], *, is_dry: bool) -> None:
        super().__init__()
        self.has_met_state = False  # a module, a generator, or a tensor that is no input
        self.has_changed_state = False
        self._is_dry, self._lazy_modules = is_dry, set[int]()
        self._own = {key for key, _ in _memory_of(own)}
        self._tensors: dict[Any, tuple[Any, Any, Any]] = {}  # each, its view, and its values
        self._attributes: dict[int, list[Any]] = {}  # a container, its items before, and after
        self._grads: dict[int, tuple[Any, Any]] = {}  # each leaf, and the gradient that it had
        self._owner = getattr(function, "__self__", None)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch would import its compiler, which takes seconds

    def __enter__(self) -> Trial:
        if isinstance(self._owner, torch.nn.Module):  # no hook shows a call of its other methods
            self.before(self._owner)
        super().__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        if isinstance(self._owner, torch.nn.Module):
            self.after(self._owner)
        for x, view, values in reversed(self._tensors.values()):
            if values is not None and not torch.equal(view, values):
                self.has_changed_state = True
                view.copy_(values)
            if not x.is_set_to(view) and x.numel() + view.numel():
                self.has_changed_state, x.data = True, view
        for x, gradient in self._grads.values():
            if x.grad is not gradient:
                self.has_changed_state, x.grad = True, gradient
        for container, before, after in self._attributes.values():
            self.has_changed_state |= _undo(container, before, after)

    def before(self, module: Any) -> None:
        self.has_met_state = True
        tensors = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
        if any(map(is_lazy, tensors)):  # its weights are made now, for good
            self._lazy_modules.add(id(module))
            return
        for each in (vars(module), *vars(module).values()):
            if isinstance(each, dict | list) and id(each) not in self._attributes:
                self._attributes[id(each)] = [each, *[_items(each)] * 2]
        if self._is_dry:  # no operator shows an assignment to `data`
            for key, x in _memory_of(tensors):
                if key not in self._own:
                    self._tensors.setdefault(id(x), (x, x.data, None))

    def after(self, module: Any) -> None:
        self._lazy_modules.discard(id(module))
        for each in (vars(module), *vars(module).values()):
            if id(each) in self._attributes:
                self._attributes[id(each)][2] = _items(each)

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.is_over or not hasattr(func, "_schema"):  # as torch.cond has none
            self.has_met_state = True
            return func(*args, **kwargs)
        names, written = _signature(func)
        given = dict(zip(names, args, strict=False)) | kwargs
        outside = set()
        for name, value in given.items() if func is not torch.ops.aten.lift_fresh.default else ():
            for key, x in _memory_of(value):
                if key not in self._own:
                    outside.add(key)
                    if x.requires_grad and x.is_leaf:
                        self._grads.setdefault(id(x), (x, x.grad))
                    place = key, x.storage_offset(), x.shape, x.stride()
                    if name in written and place not in self._tensors:
                        self._tensors[place] = x, x.detach(), x.clone()
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        self.has_met_state |= is_random or bool(outside)
        if is_random and self._is_dry and not self._lazy_modules:
            results = _without_drawing(func, given, has_generator="generator" in names)
        else:
            results = func(*args, **kwargs)
        self._own.update(key for key, _ in _memory_of(results) if key not in outside)
        return results


def _without_drawing(func: Any, given: dict[str, Any], *, has_generator: bool) -> Any:
    devices = (x.device for x in tree_leaves(given) if isinstance(x, torch.Tensor))
    device = given.get("device") or next(devices, "cpu")
    if has_generator:
        return func(**given | {"generator": torch.Generator(device)})
    if given.get("dropout_p", given.get("dropout")) == 0:
        return func(**given)
    abstract = tree_map_only(torch.Tensor, lambda x: x.to("meta"), given)
    results = func(**abstract | ({"device": "meta"} if "device" in _signature(func)[0] else {}))
    return tree_map_only(torch.Tensor, lambda x: torch.full_like(x, 0.5, device=device), results)
