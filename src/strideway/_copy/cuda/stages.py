"""Plans a copy that starts or ends on a GPU as a list of stages. Nothing here touches memory.

Each stage writes a new buffer. The last is the result, and the others are staging buffers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..._adapter.gpu import CudaBackend
from ..._core import PlannedTensor
from ..._errors import Reason
from ..._model import dtypes
from ..._model.devices import HOST
from ..._model.dtypes import DType
from ..._model.facts import Facts, Mark
from ..._model.views import StridedView
from .passes import Pass, backends_of, find_passes

# Up to this, downloading the gaps too is cheaper than a pass on the device.
_MOST_DOWNLOADED_PER_BYTE = 2


class Stage(NamedTuple):
    # A download keeps the layout. A transfer goes to the result's GPU, from the host or another.
    kind: Literal["device pass", "host pass", "download", "transfer"]
    nbytes: int
    device_pass: Pass | None = None


def is_plain(view: StridedView, dtype: DType) -> bool:
    return view.is_row_major and not view.marks and view.dtype == dtype


def find_stages(
    view: StridedView, dtype: DType, facts: Facts, backends: Sequence[CudaBackend]
) -> list[Stage] | None:
    """`backends` are those on the source's GPU. None if they cannot make the copy."""
    nbytes = view.packed(dtype=dtype).nbytes
    transfer = Stage("transfer", nbytes)
    if facts.device_type == HOST:
        return [transfer] if is_plain(view, dtype) else [Stage("host pass", nbytes), transfer]
    if facts.result_device == HOST:
        return _to_host(view, dtype, backends)
    if facts.moves and is_plain(view, dtype):
        return [transfer]
    if (passes := find_passes(view, dtype, backends)) is not None:
        return [_on_device(view, each) for each in passes] + [transfer] * facts.moves
    if dtypes.may_overflow(view.dtype, dtype):  # the host waits for the check anyway
        return [*_to_host(view, dtype, backends), transfer]
    return None


def _on_device(view: StridedView, step: Pass) -> Stage:
    return Stage("device pass", view.packed(dtype=step.dtype).nbytes, step)


def _to_host(view: StridedView, dtype: DType, backends: Sequence[CudaBackend]) -> list[Stage]:
    stages = []
    if view.span().nbytes > _MOST_DOWNLOADED_PER_BYTE * view.nbytes:
        unmarked = view._replace(marks=view.marks & Mark.BYTE_SWAPPED)
        if packing := find_passes(unmarked, view.dtype, backends):
            stages.append(_on_device(view, packing[0]))
            view = view.packed()._replace(marks=view.marks & ~Mark.BYTE_SWAPPED)
    stages.append(Stage("download", view.span().nbytes))
    if not is_plain(view, dtype):
        stages.append(Stage("host pass", view.packed(dtype=dtype).nbytes))
    return stages


def staging_of(planned: PlannedTensor) -> tuple[Reason, int] | None:
    """What the copy writes besides its result, in words and in bytes."""
    decision, facts = planned.decision, planned.decision.facts
    marks = facts.marks & Mark.UNAPPLIED
    view = StridedView(planned.address, planned.shape, planned.strides, facts.dtype, marks)
    if not view.nbytes:
        return None
    stages, dtype = [], decision.dtype
    if facts.marks & Mark.IN_PIECES:  # which are joined first
        on_host = facts.device_type == HOST
        if not on_host and not facts.moves and dtype == facts.dtype:
            return None
        view = view.packed(dtype=dtype if on_host else facts.dtype)
        stages.append(Stage("host pass" if on_host else "device pass", view.nbytes))
    if decision.capabilities.allocates:  # it is downloaded as it is, and then fills the target's
        stages += [*_to_host(view, view.dtype, backends_of(facts)), Stage("host pass", 0)]
    else:
        stages += find_stages(view, dtype, facts, backends_of(facts)) or ()
    if not (staged := stages[:-1]):
        return None
    nbytes = sum(stage.nbytes for stage in staged)
    places = dict.fromkeys("GPU" if each.kind == "device pass" else "host" for each in staged)
    return staging_reason(nbytes, f"on the {' and the '.join(places)}"), nbytes


def staging_reason(nbytes: int, where: str) -> Reason:
    message = (
        f"the values pass through {nbytes:,} more bytes {where}, as the copy takes several steps"
    )
    fix = "make it row-major, and of the result's dtype, in its own framework first"
    return Reason("staging", message, fix)
