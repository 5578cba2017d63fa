"""`copy_into`: pairs the leaves of two trees, and refuses whatever no write could carry over."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from .. import _core
from .._adapter.adapter import EXTRA_STATE
from .._convert.options import find_flag
from .._convert.registry import cached_adapter_of, module_adapter_of
from .._cuda.streams import find_stream
from .._errors import ConversionError, refusal
from .._model.devices import AnyStream
from .._plan.paths import located
from .._tree import open_node, warn_unconverted
from . import modules
from .matching import Misfit, Pairing, holding_others, mismatch, pair
from .reading import Side, read_destination, read_source
from .values import check_same_value, is_plain_number, is_value, tensor_of_number, unwrapped
from .writing import Write, carry_out, identity_of


def fill(destination: Any, source: Any, partial: Any, stream: Any) -> None:
    stream = None if stream is None else find_stream(stream)
    partial = partial is not False and partial is not None and find_flag("partial", partial)
    if stream is None and cached_adapter_of(type(destination)) and cached_adapter_of(type(source)):
        # Two tensors have no paths to match.
        write = _core.read_raw(destination), _core.read_raw(source), 0
        carry_out([write], [destination], None, None)
        return
    adapter = module_adapter_of(destination.__class__)
    if adapter and not open_node(destination):  # one that is a container too is filled as that
        modules.fill(adapter, destination, source, partial, stream, fill_tree)
    else:
        fill_tree(destination, source, partial, stream)


def fill_tree(
    destination: Any,
    source: Any,
    partial: bool,
    stream: AnyStream | None,
    optional: Collection[str] = (),
) -> None:
    """The source may lack the paths in `optional`."""
    into, offered = read_destination(destination, stream), read_source(source, stream)
    paths = into.structure.paths
    pairing = pair(paths, offered.structure.paths)
    if EXTRA_STATE in "\n".join(paths):
        _refuse_extra_state(paths)
    if stream is not None and into.structure.is_leaf:
        _check_has_streams(into, offered)
    if pairing.is_complete and None not in into.tensors and None not in offered.tensors:
        sources = map(offered.tensors.__getitem__, pairing.sources)  # type: ignore[arg-type]
        writes = list(zip(into.tensors, sources, range(len(paths)), strict=True))
        written = into.leaves
    else:
        writes, written = _pair_up(into, offered, pairing, partial, optional)
    if into.structure.skipped or offered.structure.skipped:
        warn_unconverted(into.structure.skipped | offered.structure.skipped)
    try:
        carry_out(writes, written, into.structure, stream)
    except ConversionError as error:
        if error.code != "shape" or not (misfits := _misfits(writes, paths)):
            raise
        raise mismatch([], [], misfits) from None


def _misfits(writes: list[Write], paths: tuple[str, ...]) -> list[Misfit]:
    return [Misfit(paths[leaf], a.shape, b.shape) for a, b, leaf in writes if a.shape != b.shape]


def _pair_up(
    into: Side, offered: Side, pairing: Pairing, partial: bool, optional: Collection[str]
) -> tuple[list[Write], list[Any]]:
    """The writes, and the leaves that they change, where not every leaf is a tensor with a pair."""
    paths, source_paths = into.structure.paths, offered.structure.paths
    writes, lacking, wrong = [], [], []  # a wrong path has something else in the source
    unexpected = [source_paths[at] for at in pairing.unused if offered.tensors[at] is not None]
    for leaf, (to, at) in enumerate(zip(into.tensors, pairing.sources, strict=True)):
        if at is None:
            lacking += [leaf] * (to is not None)
            continue
        source, value = offered.tensors[at], unwrapped(offered.leaves[at])
        held = unwrapped(into.leaves[leaf])
        if to is not None and source is None and is_plain_number(value):
            source = tensor_of_number(value)
        if to is not None and source is not None:
            writes.append((to, source, leaf))
        elif to is not None:
            lacking.append(leaf)
            wrong += [paths[leaf]] * (value is not None)
        elif is_value(held) or (source is None and is_value(value)):
            check_same_value(held, value, paths[leaf])
        elif source is not None:
            unexpected.append(source_paths[at])

    filled = {identity_of(to) for to, _, _ in writes} if lacking else set()
    tied = [leaf for leaf in lacking if identity_of(into.tensors[leaf]) in filled]
    missing = [paths[leaf] for leaf in sorted({*lacking} - {*tied}) if paths[leaf] not in optional]
    if partial and missing and not unexpected:
        wrong += holding_others(missing, [source_paths[at] for at in pairing.unused])
    if partial and wrong:
        raise mismatch(wrong, [], [], fix="make what it has there an array, or leave that out")
    if unexpected or (missing and not partial):
        raise mismatch(
            [] if partial and not unexpected else missing, unexpected, _misfits(writes, paths)
        )
    return writes, [into.leaves[leaf] for leaf in (*(each[2] for each in writes), *tied)]


def _refuse_extra_state(paths: tuple[str, ...]) -> None:
    for path in paths:
        if EXTRA_STATE in path.replace("[", ".").split("."):
            message = (
                "a state dict has only a copy of a module's extra state, so a write would be lost"
            )
            fix = "sw.copy_into(module, source)  # the module itself, and not its state_dict()"
            raise located(refusal("destination-copy", message, fix), path)


def _check_has_streams(into: Side, offered: Side) -> None:
    if all(each is None or each.device == "cpu" for each in (*into.tensors, *offered.tensors)):
        raise refusal(
            "stream", "both tensors are on 'cpu', which has no CUDA streams", "stream=None"
        )
