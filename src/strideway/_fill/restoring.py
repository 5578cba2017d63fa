"""`restore`: each leaf of the source is converted to what its place in another tree asks for."""

from __future__ import annotations

from typing import Any

from .. import _core
from .._adapter.adapter import Adapter, Like
from .._convert import registry
from .._convert.options import Conversion, find_flag, for_one_leaf
from .._core import Structure
from .._errors import ConversionError, Reason, error_from, refusal, type_name
from .._frameworks.pytrees import is_payload
from .._frameworks.tensordict import payload_like
from .._plan.paths import located
from .._tree import flatten, is_array, is_tensor, warn_unconverted, why_left_behind
from .._tree.left_behind import has_numbers
from .._tree.nodes import MAY_WRAP
from .matching import Misfit, holding_others, mismatch, pair
from .overlaps import check_same_values
from .reading import Side
from .values import is_plain_number, is_value, tensor_of_number, unwrapped, value_of

_SIDES = "`like`", "the source"
_NO_PLACE = Reason(
    "no-place", "the source has a value here, and `like` has no such path", "give `like` that path"
)


def rebuild(like: Any, source: Any, partial: Any, copy: Any) -> Any:
    partial = partial is not None and find_flag("partial", partial)
    copy = None if copy is None else find_flag("copy", copy)
    leaves, structure = flatten(like)
    paths = structure.paths
    likes = [_describe(x, path) for x, path in zip(leaves, paths, strict=True)]
    offered = _read_source(source)
    pairing, source_paths = pair(paths, offered.structure.paths), offered.structure.paths

    results, conversions = list(leaves), list[Any]([None] * len(leaves))
    lacking, misfits, wrong = [], [], []
    unused = {source_paths[at]: offered.leaves[at] for at in pairing.unused}
    unexpected = [source_paths[at] for at in pairing.unused if offered.tensors[at] is not None]
    for leaf, (wanted, at) in enumerate(zip(likes, pairing.sources, strict=True)):
        tensor, x = (None, None) if at is None else (offered.tensors[at], offered.leaves[at])
        if wanted is None:
            if tensor is not None and (tensor.shape or not is_plain_number(leaves[leaf])):
                unexpected.append(source_paths[at])  # type: ignore[index]
            elif tensor is not None:
                results[leaf] = value_of(tensor, leaves[leaf], paths[leaf])
            elif is_payload(type(leaves[leaf])):
                results[leaf] = _payload(leaves[leaf], paths[leaf], at, offered, unused)
            elif at is not None:
                results[leaf] = unwrapped(x)
            continue
        if tensor is None and is_plain_number(x):
            x = tensor = tensor_of_number(x)
        if tensor is None:
            lacking.append(leaf)
            wrong += [paths[leaf]] * (x is not None)
        elif tensor.shape != wanted[1].shape:
            misfits.append(Misfit(paths[leaf], wanted[1].shape, tensor.shape))
        else:
            # Another object may be readable only once, as a capsule is.
            own = x if registry.cached_adapter_of(type(x)) else tensor
            conversions[leaf] = _conversion(own, *wanted, copy)

    twins = _find_twins(likes, structure, conversions)
    missing = [paths[leaf] for leaf in lacking if leaf not in twins]
    if unexpected or misfits or (missing and not partial):
        raise mismatch(missing if unexpected or not partial else [], unexpected, misfits, _SIDES)
    if wrong := wrong + sorted(holding_others(missing, list(unused)) if missing else ()):
        raise mismatch(wrong, [], [], _SIDES, "make what it has there an array, or leave that out")
    unplaced = (path for path, x in unused.items() if is_value(unwrapped(x)))
    warn_unconverted(
        structure.skipped | offered.structure.skipped | dict.fromkeys(unplaced, _NO_PLACE)
    )
    _convert(conversions, twins, likes, structure, results)
    return structure.unflatten(results)


def _payload(like: Any, path: str, at: int | None, offered: Side, unused: dict[str, Any]) -> Any:
    """A TensorDict's other data. A checkpoint has one value, or one for each item of a list."""
    if at is not None:
        x = offered.leaves[at]
        return x if is_payload(type(x)) else payload_like(like, x)
    inner = {
        key: unused.pop(key) for key in list(unused) if key.startswith((f"{path}[", f"{path}."))
    }
    return (
        payload_like(like, rebuild({path: unwrapped(like)}, inner, False, True)[path])
        if inner
        else like
    )


def _describe(x: Any, path: str) -> tuple[Adapter, Like] | None:
    """None for a plain value."""
    try:
        if x is None or type(x) in (int, float, bool, str):
            return None
        for adapter in registry.related_to(type(x)):
            if adapter.is_target and (like := adapter.describe(x)):
                return adapter, like
        if (is_tensor(x) or is_array(x)) and has_numbers(x):
            message = f"Strideway cannot make a {type_name(type(x))}"
            raise refusal("target", message, "put a framework's tensor in its place in `like`")
        if reason := why_left_behind(x):
            if registry.module_adapter_of(x.__class__):
                reason = reason._replace(
                    fix="sw.copy_into(module, source)  # which fills it in place"
                )
            raise error_from(ConversionError, [reason._replace(code="not-a-tensor")])
    except ConversionError as error:
        if error.code != "dtype" or has_numbers(x):  # an array of text is a plain value
            raise located(error, path) from None
    return None


def _read_source(tree: Any) -> Side:
    leaves, structure = flatten(tree)
    for leaf, x in enumerate(leaves):
        if adapter := registry.cached_adapter_of(type(x)):
            leaves[leaf] = adapter.as_numbers(x)
    return Side(leaves, structure, _core.read_leaves(leaves, structure, True, None))


def _conversion(x: Any, adapter: Adapter, like: Like, copy: bool | None) -> Conversion:
    target = _core.target_for(adapter.name, like.device)
    return Conversion(x, target, for_one_leaf(*like.dtype, True), copy, None, None, False)


def _find_twins(
    likes: list[tuple[Adapter, Like] | None], structure: Structure, conversions: list[Any]
) -> dict[int, int]:
    """For each leaf that is tied to another, the one whose result it gets."""
    identities = [each and each[1].identity for each in likes]
    for node, first, end in structure.nodes:
        if node.flags & MAY_WRAP and end == first + 1 and likes[first]:
            identities[first] = identities[first] or id(node.source)  # a shared variable
    firsts: dict[object, int] = {}
    for leaf, identity in enumerate(identities):
        if identity is not None and conversions[leaf]:
            firsts.setdefault(identity, leaf)
    return {
        leaf: firsts[identity]
        for leaf, identity in enumerate(identities)
        if identity in firsts and firsts[identity] != leaf
    }


def _convert(
    conversions: list[Any],
    twins: dict[int, int],
    likes: list[tuple[Adapter, Like] | None],
    structure: Structure,
    results: list[Any],
) -> None:
    for leaf, first in twins.items():
        if conversions[leaf]:
            dtype = conversions[leaf].dtype.scalar.name
            a, b = (_core.read_raw(conversions[each].x) for each in (first, leaf))
            check_same_values(a, b, dtype, first, leaf, structure)
        conversions[leaf] = None
    for leaf, result in enumerate(_core.convert_each(conversions, structure)):
        if conversions[leaf] and (wanted := likes[leaf]):
            results[leaf] = wanted[1].finish(result) if wanted[1].finish else result
    for leaf, first in twins.items():
        results[leaf] = results[first]
