"""`copy_into` a module, with the effect of its `load_state_dict`."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping
from itertools import accumulate
from typing import Any

from .. import _core
from .._adapter.adapter import EXTRA_STATE, Adapter
from .._errors import refusal
from .._model.devices import AnyStream
from .._plan.paths import dotted
from .._tree import flatten, is_array, is_tensor
from .matching import Misfit, mismatch
from .restoring import rebuild
from .writing import wait_for_readers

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
    extra_names = dict.fromkeys(
        name
        for name, x in state.items()
        if name.rpartition(".")[2] == EXTRA_STATE or not is_tensor(x)
    )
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
    flattened: dict[str, dict[str, Any]] = {name: {} for name in own}  # as a checkpoint has them
    for path in list(values) if own else ():
        starts = accumulate(path.split("."), "{}.{}".format)
        if owner := next((start for start in starts if start in own), None):
            flattened[owner][path] = values.pop(path)
    extras = {}
    for name, like in own.items():
        found = flattened[name]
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
    own = {name: x for name, x in loader.state.items() if loader.has_values(x)}
    shapes = {
        name: tuple(x.shape) for name, x in tensors.items() if name in own and hasattr(x, "shape")
    }
    misfits = [
        Misfit(name, tuple(own[name].shape), x)
        for name, x in shapes.items()
        if x != own[name].shape
    ]
    fitting = {name: own[name] for name, x in shapes.items() if x == own[name].shape}
    # Its casts are checked, and the framework's are not.
    given = rebuild(fitting, {name: tensors[name] for name in fitting}, False, None)
    given |= _core.convert(
        {name: x for name, x in tensors.items() if name not in fitting}, adapter.name
    )

    # An entry that is given under another name may go to any tensor.
    changed = own if given.keys() - own.keys() else {name: own[name] for name in given}
    given |= _core.convert(_overlapping(given, own, loader), adapter.name, copy=True)
    before = _core.convert(changed, adapter.name, copy=True)
    wait_for_readers([_core.read_raw(x) for x in changed.values()])
    try:
        missing, unexpected = loader.load(given | extras, versions)
        if unexpected or (missing and not partial):
            raise mismatch(missing, unexpected, [])
    except BaseException as error:
        loader.roll_back(before)
        if misfits and getattr(error, "code", None) == "shape":
            error.args = mismatch([], [], misfits).args
        raise


def _overlapping(given: dict[str, Any], own: dict[str, Any], loader: Any) -> dict[str, Any]:
    """The sources that a write might reach before they have been read."""
    spans = sorted(_core.span(x)[1:3] for x in own.values())
    lows, highest = [low for low, _ in spans], [0, *accumulate((high for _, high in spans), max)]
    sources = {name: _core.span(x)[1:3] for name, x in given.items() if loader.has_values(x)}
    return {
        name: given[name]
        for name, (low, high) in sources.items()
        if highest[bisect_left(lows, high)] > low
    }
