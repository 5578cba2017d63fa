"""A tree without its tensors, which can be kept, compared and filled again.

The `Structure` that `flatten` gives cannot serve: it has no hash, and holds the tree's containers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._tree import Structure, flatten
from .._tree.nodes import RegisteredNode
from .constants import Constant
from .node_defs import ContainerDef, RegisteredDef

Path = tuple[Any, ...]


class Placeholder:
    """Stands for a leaf that was taken out."""

    __slots__ = ()


TENSOR = Placeholder()  # it crosses between the frameworks
NATIVE = Placeholder()  # the inner framework's own tensor, which need not


class Branch(NamedTuple):
    kind: Any  # tuple, list, dict, a ContainerDef or a RegisteredDef
    keys: tuple[Any, ...]
    children: tuple[Any, ...]


Template = Branch | Constant | Placeholder
Take = Callable[[Any], Placeholder | None]


def template_of(tree: Any, take: Take) -> Template:
    """`take` sees each leaf, and may give a placeholder for it."""
    # In a tuple, since a wrapper such as `nnx.Param` is a leaf when it is the root.
    return fold(*flatten((tree,)), take).children[0]  # type: ignore[no-any-return]


def fold(leaves: list[Any], structure: Structure, take: Take) -> Branch:
    return structure.fold(_branch, [take(x) or Constant(x) for x in leaves])  # type: ignore[no-any-return]


def split(tree: Any, types: Any) -> tuple[Template, list[Any]]:
    """Takes out the leaves of these types."""
    leaves, structure = flatten((tree,))
    template = fold(leaves, structure, lambda x: TENSOR if isinstance(x, types) else None)
    return template.children[0], [x for x in leaves if isinstance(x, types)]


def _branch(kind: Any, keys: tuple[Any, ...], children: tuple[Any, ...]) -> Branch:
    if isinstance(kind, RegisteredNode):
        kind = RegisteredDef(kind, has_crossing_tensors=any(map(has_tensors, children)))
    elif not isinstance(kind, type):
        kind = ContainerDef(kind, children)
    return Branch(kind, keys, children)


def filled(
    template: Template,
    tensors: Iterator[Any],
    native: Iterator[Any],
    copies: list[Any] | None = None,
    rebuilt: list[Any] | None = None,
) -> Any:
    """An object with no crossing tensors, such as a model, is given back itself.

    With `copies`, it is built anew like any other node, and the copy is added to that list.
    `rebuilt` receives the registered nodes that have crossing tensors.
    """
    if isinstance(template, Placeholder):
        return next(tensors if template is TENSOR else native)
    if isinstance(template, Constant):
        return template.value
    kind, keys, children = template
    values = [filled(child, tensors, native, copies, rebuilt) for child in children]
    if kind is dict:
        return dict(zip(keys, values, strict=True))
    if not getattr(kind, "may_stay_itself", False):
        node = kind(values)
        if rebuilt is not None and isinstance(kind, RegisteredDef) and has_tensors(template):
            rebuilt.append(node)
        return node
    if copies is None:
        return kind(values) if (source := kind.source) is None else source
    copies.append(kind(values))
    return copies[-1]


def leaves(template: Template, path: Path = ()) -> Iterator[tuple[Path, Constant | Placeholder]]:
    if isinstance(template, Branch):
        for key, child in zip(template.keys, template.children, strict=True):
            yield from leaves(child, (*path, key))
    else:
        yield path, template


def has_tensors(template: Template) -> bool:
    if isinstance(template, Branch):
        return any(map(has_tensors, template.children))
    return template is TENSOR


def is_stable(template: Template) -> bool:
    """Whether nothing in it can change without making it another template."""
    if not isinstance(template, Branch):
        return getattr(template, "is_stable", True)
    is_plain = isinstance(template.kind, type) or template.kind.is_stable
    return is_plain and all(map(is_stable, template.children))


def tensor_paths(template: Template) -> list[Path]:
    return [path for path, leaf in leaves(template) if leaf is TENSOR]
