"""One run of a Warp function under a tape, kept for its backward passes."""

from __future__ import annotations

import gc
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from ... import _core
from ..._core import convert
from ..._fill import copy_into
from ..._model import dtypes
from ..._model.devices import CUDA
from .. import clones
from ..errors import unsupported
from ..graphs import Graph
from ..specs import spec_of
from ..steps import Derivative
from ..views import on_host, reshaped
from .warp_adjoints import Memory
from .warp_patches import watched
from .warp_tape import TO_HOST, TO_LAUNCH, Tape, add

_BYTE = dtypes.BY_NAME["uint8"].number
_SMALL = 1 << 16  # bytes


class WarpGraph(Graph):
    def __init__(self, name: str, invoke: Callable[[list[Any]], list[Any]], inputs: list[Any]):
        """The list of inputs becomes its own."""
        self._name, self._inputs, self._tape = name, inputs, Tape()
        adjoints = self._tape.adjoints
        try:
            with watched(self._tape, adjoints):
                for index in range(len(inputs)):  # a name for the array would count as a holder
                    if memory := adjoints.allocate(inputs[index]) or adjoints.meet(inputs[index]):
                        memory.is_input = True
                with self._tape:
                    self.results = invoke(inputs)
                self._outputs = list(map(adjoints.memory_of, self.results))
            self._find_shared()
        finally:
            adjoints.attach(attached=False)
        self._saved, self._has_run = self._save_shared(), False

    @property
    def launches(self) -> int:
        return len(self._tape.launches)

    @property
    def has_written_input(self) -> bool:
        return any(x.is_input and x.has_changed for x in self._tape.adjoints.memories)

    def _find_shared(self) -> None:
        """By the references to each array, less the tape's own, as the garbage collector does."""
        memories = self._tape.adjoints.memories
        arrays = [x for memory in memories for x in memory.arrays]
        # `arrays` counts twice: for itself, and for the lists that it was made from.
        holders = self._inputs, self.results, arrays, arrays, *self._tape.holders
        ours = Counter(map(id, gc.get_referents(*holders, [x._ref for x in arrays])))
        (passing,) = map(sys.getrefcount, [object()])  # one is the list's
        counts = zip(map(id, arrays), list(map(sys.getrefcount, arrays)), strict=True)
        known = self._tape.adjoints.by_array
        shared = {known[key] for key, count in counts if count - passing + 1 != ours[key]}
        for memory in memories:
            memory.is_private = memory not in shared

    def _save_shared(self) -> list[tuple[Any, Any]]:
        """The function's buffers, which a later call may write before the backward pass.

        An array that it only reads is saved if that takes no more than the inputs did.
        """
        memories = self._tape.adjoints.memories
        limit = max(_SMALL, sum(x.end - x.start for x in memories if x.is_input))
        shared = [x for x in memories if x.is_read and not (x.is_private and _owns(x))]
        chosen = [x for x in shared if x.has_changed or x.end - x.start <= limit]
        if chosen:
            clones.record(clones.SAVED, sum(x.end - x.start for x in chosen))
        return [(view, convert(view, "strideway", copy=True)) for view in map(_bytes_of, chosen)]

    def backward(self, step: Derivative, seeds: Sequence[Any]) -> list[Any]:
        tape = self._tape
        if tape.overwrite:  # not an error, since the gradient is right if the use was linear
            message = (
                f"the gradient of {self._name} may be wrong: {tape.overwrite} after it was read, "
                "and Warp's tape needs the old values.\n  fix: write each step to a new array"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        with ExitStack() as undo:
            for memory in tape.adjoints.memories:
                if memory.adjoint is not None and (self._has_run or not memory.is_private):
                    memory.adjoint.zero_()
            self._has_run = True
            for view, values in self._saved:  # which may be read-only, if they are the same
                if view.device != "cpu" or on_host(view).data != on_host(values).data:
                    undo.callback(copy_into, view, convert(view, "strideway", copy=True))
                    copy_into(view, values)
            for rebuild in tape.rebuilds.values():
                rebuild()
            undo.callback(tape.adjoints.attach, attached=False)
            tape.adjoints.attach(attached=True)
            self._seed(step, seeds)
            tape.backward()
            self._refuse_unseen_steps(step)
            gradients = [self._inputs[i].grad or self._inputs[i] for i in step.wrt]
        return [convert(x, "strideway", copy=True) for x in gradients]

    def _seed(self, step: Derivative, seeds: Sequence[Any]) -> None:
        seeded = set()
        for index, seed in zip(step.of, seeds, strict=True):
            result, memory = self.results[index], self._outputs[index]
            if any(
                n > 1 and not stride for n, stride in zip(result.shape, result.strides, strict=True)
            ):
                message = f"{self._name} returned an array that is broadcast by its strides"
                raise unsupported(message, "fill a new array from it, by a kernel")
            if memory in seeded:  # results may share memory
                add(result.grad, seed)
            elif memory:
                copy_into(result.grad, reshaped(seed, spec_of(result).shape))
                seeded.add(memory)

    def _refuse_unseen_steps(self, step: Derivative) -> None:
        """The gradient must not end at values that came from the inputs behind the tape's back."""
        outputs = [self._outputs[index] for index in step.of]
        for memory in self._tape.adjoints.memories:
            is_seen = memory.is_written or memory.may_be_written or memory.is_filled
            if memory.adjoint is None or memory.is_input or is_seen:
                continue
            if memory.arrays[0] in self._tape.constants and memory.escapes != TO_LAUNCH:
                continue
            is_new = memory.is_private and (_owns(memory) or memory.escapes == TO_HOST)
            is_suspect = is_new or memory.escapes == TO_LAUNCH or memory in outputs
            if is_suspect and _has_values(memory) and _has_values(memory, memory.shift):
                raise unsupported(
                    f"{self._name} uses an array that was made by nothing on Warp's tape, so no "
                    "gradient passes through it: the tape sees wp.launch and wp.copy, but not "
                    "NumPy, wp.utils, a recorded command or a graph",
                    "compute it by wp.launch; if it is a constant, make it outside the function",
                )


def _owns(memory: Memory) -> bool:
    return memory.is_input or memory.arrays[0].deleter is not None


def _bytes_of(memory: Memory, shift: int = 0) -> Any:
    """Which serves any dtype, such as a struct."""
    array, size = memory.arrays[0], memory.end - memory.start
    place: dict[str, Any] = {"base": array}
    if not array.device.is_cpu:
        place |= {
            "device": (CUDA, array.device.ordinal),
            "stream": array.device.stream.cuda_stream or 0,
        }
    return _core.describe(memory.start + shift, (size,), None, _BYTE, **place)


def _has_values(memory: Memory, shift: int = 0) -> bool:
    return bool(np.count_nonzero(on_host(_bytes_of(memory, shift))))
