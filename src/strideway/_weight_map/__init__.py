"""`WeightMap`. A rule is parsed, matched to paths, solved for shapes, and laid out as blocks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._plan.paths import shortened
from .mapper import Mapper
from .outlines import Joint, Outline
from .rules import both_ways


class WeightMap:
    """How two models' weights correspond, in both directions.

    Calling it on a tree returns a flat dict under the other model's names, and copies nothing.
    `convert`, `explain`, `copy_into`, `restore` and `save` take that dict, and make each result in
    one pass. `copy_into` also writes through it.

    rules  A dict from one model's paths to the other's, or to None, which drops a path. A path may
           have placeholders, `{i}`, `{p=a|b}` and `{*rest}`, and be followed by a colon and its
           axes, as in einops. A placeholder that the other side names as an axis becomes that axis.
    sizes  The extents that cannot be worked out. A tuple has one for each of several joined parts.

    >>> to_flax = sw.WeightMap({"layer.{i}.weight: out in": "blocks.kernel: i in out"})
    >>> weights = {"layer.0.weight": torch.ones(3, 2), "layer.1.weight": torch.zeros(3, 2)}
    >>> to_flax(weights)
    {'blocks.kernel': <float32 (2, 2, 3) from layer.{0..1}.weight>}
    >>> params = sw.convert(to_flax(weights), "jax")
    >>> to_flax.inverse(params)["layer.1.weight"]
    <float32 (3, 2) from blocks.kernel>
    """

    __module__ = "strideway"
    __slots__ = ("_mappers", "_rules", "_sizes", "_uneven")

    def __init__(self, /, rules: Mapping[str, str | None], **sizes: int | Sequence[int]) -> None:
        self.__setstate__((rules, sizes))

    def __call__(self, tree: Any) -> dict[str, Any]:
        return self._apply(tree, 0)

    def inverse(self, tree: Any) -> dict[str, Any]:
        """Applies each rule from right to left, and passes over those that drop a path."""
        return self._apply(tree, 1)

    def _apply(self, tree: Any, way: int) -> dict[str, Any]:
        mapped, outline = self._mappers[way](tree)
        if outline.uneven:
            self._uneven[way].update(outline.uneven)
        if self._uneven[1 - way]:
            self._check_splits(outline, self._uneven[1 - way])
        return mapped

    @staticmethod
    def _check_splits(outline: Outline, uneven: dict[Joint, dict[str, tuple[int, ...]]]) -> None:
        """Parts of 8, 2 and 2 rows would come back as three of 4, with no error from anyone."""
        for joint in uneven.keys() & outline.split.keys():
            rule, path = outline.split[joint]
            sizes = ", ".join(f"{name}={x}" for name, x in uneven[joint].items())
            problem = f"{shortened(path)!r} was joined from unequal parts, and needs their sizes"
            raise rule.refuse("shape", problem, f"sw.WeightMap(rules, {sizes})")

    def __getstate__(self) -> tuple[dict[str, str | None], dict[str, Any]]:
        return self._rules, self._sizes

    def __setstate__(self, state: tuple[Mapping[str, str | None], dict[str, Any]]) -> None:
        self._mappers = tuple(map(Mapper, both_ways(*state)))
        self._rules, self._sizes = dict(state[0]), state[1]
        self._uneven: tuple[dict[Joint, dict[str, tuple[int, ...]]], ...] = {}, {}

    def __repr__(self) -> str:
        sizes = "".join(f", {name}={size}" for name, size in self._sizes.items())
        return f"WeightMap({self._rules}{sizes})"
