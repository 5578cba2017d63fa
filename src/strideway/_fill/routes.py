"""What the C core needs in order to plan a write."""

from __future__ import annotations

from .. import _core
from .._adapter.adapter import Adapter
from .._convert.options import target_of
from .._core import Purpose, Step
from .._frameworks.strideway import ADAPTER
from .._model import dtypes
from .._model.devices import MESH
from .._model.facts import Access, Element, Facts, Mark, Trait, WantedDType
from .._plan import writes

FILL_TARGET = target_of(ADAPTER)  # stands for memory that exists: it takes any dtype and layout
WANTED_DTYPES = tuple(map(WantedDType, dtypes.ALL))  # the cache knows them by identity


def find_write_route(
    *,
    purpose: int,
    target: Adapter,
    dtype: int,
    access: int,
    element: Element | None,
    marks: int,
    device_type: int,
    traits: int,
    wanted: WantedDType | None,
    destination: int,
    setting: int,
) -> _core.Route:
    moves = destination not in (0, MESH, device_type)  # a batch is sharded once it is whole
    facts = Facts(
        None,
        target,
        dtypes.ALL[dtype],
        Access(access),
        element=element,
        marks=Mark(marks),
        device_type=device_type,
        traits=Trait(traits),
        wanted=wanted,
        destination=destination if moves else 0,
        setting=setting,
        moves=moves,
    )
    backend = target.backend(destination if moves else device_type)
    decision = writes.decide(Purpose(purpose), facts, backend.capabilities(setting))
    return _core.Route(decision, Step.REFUSE if decision.action == "refuse" else Step.COPY)
