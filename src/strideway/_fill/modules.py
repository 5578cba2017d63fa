"""`copy_into` a module, with the effect of its `load_state_dict`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from .. import _core
from .._adapter.adapter import EXTRA_STATE, Adapter
from .._errors import refusal
from .._model.devices import AnyStream
from .._plan.paths import dotted
from .._tree import flatten, is_array, is_tensor
from .matching import mismatch
from .restoring import rebuild

FillTree = Callable[[Any, Any, bool, AnyStream | None, Collection[str]], None]


def fill(
    adapter: Adapter,
    module: Any,
    source: Any,
    partial: bool,
    stream: AnyStream | None,
    write: FillTree,
) -> None:
    loader = adapter.module_loader(module)
    state = loader.state
    extra_names = [
        name
        for name, x in state.items()
        if name.rpartition(".")[2] == EXTRA_STATE or not is_tensor(x)
    ]
    tensors = {name: x for name, x in state.items() if name not in extra_names}
    if not extra_names and not loader.rewrites_state:
        write(tensors, source, partial, stream, loader.optional)
        loader.notify({})
        return

    values, extras = _split_extras(source, {name: state[name] for name in extra_names}, adapter)
    if loader.rewrites_state:
        _load_through_hooks(
            adapter, loader, values, extras, partial, getattr(source, "_metadata", None)
        )
        return
    if (missing := [name for name in extra_names if name not in extras]) and not partial:
        raise mismatch(missing, [], [])
    write(tensors, values, partial, stream, loader.optional)
    loader.notify(extras)


def _split_extras(
    source: Any, own: dict[str, Any], adapter: Adapter
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The source's other leaves by name, and each extra state as the module would have it."""
    given = {name: source[name] for name in own if isinstance(source, Mapping) and name in source}
    rest = {key: source[key] for key in source if key not in given} if given else source
    leaves, structure = flatten(rest)
    values = dict(zip(map(dotted, structure.paths), leaves, strict=True))
    if len(values) < len(leaves):
        raise refusal("paths", "two leaves of the source have one path", "rename a key")
    extras = {}
    for name, like in own.items():
        inner = [path for path in values if path == name or path.startswith(f"{name}.")]
        found = {path: values.pop(path) for path in inner}  # as a checkpoint flattens it
        held, layout = flatten({name: like})
        paths = {dotted(path) for path, x in zip(layout.paths, held, strict=True) if x is not None}
        if name in given and not name.endswith(EXTRA_STATE):
            extras[name] = given[name]
        elif name in given:
            extras[name] = _core.convert([given[name]], adapter.name, copy=True)[0]
        elif paths == found.keys():  # which are none, if it has nothing that a file could hold
            extras[name] = rebuild({name: like}, found, False, True)[name]
        elif found:
            nested = _nested({path[len(name) :]: x for path, x in found.items()})
            extras[name] = _core.convert([nested], adapter.name, copy=True)[0]
    return values, extras


def _nested(leaves: dict[str, Any]) -> Any:
    """The dicts and lists that have these paths, each of which starts with a dot."""
    if "" in leaves:
        return leaves[""]
    children: dict[str, dict[str, Any]] = {}
    for path, x in leaves.items():
        key, dot, rest = path[1:].partition(".")
        children.setdefault(key, {})[dot + rest] = x
    positions = list(map(str, range(len(children))))
    if children.keys() == set(positions):
        return [_nested(children[key]) for key in positions]
    return {key: _nested(inner) for key, inner in children.items()}


def _load_through_hooks(
    adapter: Adapter,
    loader: Any,
    values: dict[str, Any],
    extras: dict[str, Any],
    partial: bool,
    versions: Any,
) -> None:
    """A hook may rename or change any entry, so the framework itself must make the writes."""
    tensors = {name: x for name, x in values.items() if is_tensor(x) or is_array(x)}
    fitting = {
        name: own
        for name, own in loader.state.items()
        if name in tensors
        and loader.has_values(own)
        and own.shape == getattr(tensors[name], "shape", None)
    }
    # Its casts are checked, and the framework's are not.
    given = rebuild(fitting, {name: tensors[name] for name in fitting}, False, None)
    others = {name: x for name, x in tensors.items() if name not in fitting}
    given |= _core.convert(others, adapter.name) | extras
    before = _core.convert(
        {k: x for k, x in loader.state.items() if loader.has_values(x)}, adapter.name, copy=True
    )
    try:
        missing, unexpected = loader.load(given, versions)
        if unexpected or (missing and not partial):
            raise mismatch(missing, unexpected, [])
    except Exception:
        loader.roll_back(before)
        raise
