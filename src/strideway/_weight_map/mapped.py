"""The values of a mapped tree."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, SupportsIndex

from .. import _core
from .._errors import printable
from .._model.blocks import BlockMap, Composite
from .._model.views import Shape
from .._plan.paths import summary_of_paths


@dataclass(frozen=True, slots=True)
class Recipe:
    """All that a mapped tensor is, but for its sources. Every use of a map shares it."""

    block_map: BlockMap
    dtype: str
    paths: tuple[str, ...]  # one for each source

    def __hash__(self) -> int:
        return hash(self.block_map.table)  # which, unlike the paths, remembers its hash


class MappedTensor(Composite):
    """Says which parts of other tensors make a new one. It keeps them alive, and copies nothing."""

    __slots__ = ("recipe",)

    def __init__(self, recipe: Recipe, sources: tuple[Any, ...]) -> None:
        self.recipe, self.sources = recipe, sources
        self.block_map = block_map = recipe.block_map
        self.table = block_map.table

    @property
    def shape(self) -> Shape:
        return self.block_map.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> str:
        return self.recipe.dtype

    @property
    def paths(self) -> tuple[str, ...]:
        """Those of its sources, in the tree that was mapped."""
        return tuple(dict.fromkeys(self.recipe.paths))

    def __repr__(self) -> str:
        sources = printable(summary_of_paths(self.paths))
        return f"<{self.dtype} {self.shape} from {sources}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = _core.convert(self, "numpy", copy=copy)
        return array if dtype is None else array.astype(dtype, copy=False)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """It is stored as the Tensor that it describes."""
        return _core.convert(self, "strideway").__reduce_ex__(protocol)
