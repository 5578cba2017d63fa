"""The races that Strideway prevents on a GPU.

Each function runs one, and returns whether the outcome was right. With `guarded=False` it is its
own control: it does the same without Strideway's remedy, and should go wrong.
"""

from __future__ import annotations

import itertools
import time
from typing import Any

import strideway as sw

from ... import _core
from ..._model import dtypes
from ..._model.devices import CUDA
from .frameworks import DELAY_SECONDS, GpuFramework, side_streams

SIZE = 1 << 12
_fresh_values = itertools.count(1)  # so that what an earlier run left in a block is wrong too


class Unordered:
    """A vector's memory with no order and no fence, which is what a plain pointer gives."""

    def __init__(self, x: Any, address: int) -> None:
        float32 = dtypes.BY_NAME["float32"].number
        self.tensor = _core.describe(address, (SIZE,), None, float32, base=x, device=(CUDA, 0))

    def __dlpack__(self, **_: Any) -> Any:
        return self.tensor.__dlpack__(stream=-1)

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, 0


def _shared(producer: GpuFramework, consumer: GpuFramework, x: Any, guarded: bool) -> Any:
    if guarded:
        return sw.convert(x, consumer.name, copy=False)
    return consumer.from_dlpack(Unordered(x, producer.address(x)))


def _finished(producer: GpuFramework, value: float) -> Any:
    x = producer.full(SIZE, value)
    producer.finish()
    return x


def source_outlives_queued_work(
    producer: GpuFramework, consumer: GpuFramework, guarded: bool
) -> bool:
    source = _finished(producer, value := next(_fresh_values))
    with consumer.side_stream():
        result = _shared(producer, consumer, source, guarded)
        consumer.delay()
        copy = consumer.clone(result)
        del source, result
        time.sleep(DELAY_SECONDS / 10)  # for a release that does not wait
        reusers = [producer.full(SIZE, 0) for _ in range(8)]
        producer.finish()
        is_right = bool((consumer.get(copy) == value).all())
    del reusers
    return is_right


def consumer_waits_for_producer(
    producer: GpuFramework, consumer: GpuFramework, guarded: bool
) -> bool:
    value = next(_fresh_values)
    source = _finished(producer, 0)
    with side_streams(producer, consumer):
        producer.delay()
        if producer.is_mutable:
            producer.fill(source, value)
        else:
            source = producer.full(SIZE, value)
        read = consumer.get(consumer.clone(_shared(producer, consumer, source, guarded)))
        producer.finish()
    return bool((read == value).all())


def later_write_misses_a_copy(
    producer: GpuFramework, consumer: GpuFramework, guarded: bool
) -> bool:
    source = _finished(producer, value := next(_fresh_values))
    with consumer.side_stream():
        consumer.delay()
        if guarded:
            copy = sw.convert(source, consumer.name, copy=True)
        else:
            copy = consumer.clone(_shared(producer, consumer, source, guarded))
        producer.fill(source, 0)
        producer.finish()
        return bool((consumer.get(copy) == value).all())


def donation_after_synchronize(
    producer: GpuFramework, consumer: GpuFramework, guarded: bool
) -> bool:
    state = _finished(producer, value := next(_fresh_values))
    with consumer.side_stream():
        consumer.delay()
        copy = consumer.clone(sw.convert(state, consumer.name, copy=False))
        if guarded:
            sw.synchronize()
        return producer.donate(state) and bool((consumer.get(copy) == value).all())


def conversion_in_a_capture(producer: GpuFramework, consumer: GpuFramework, guarded: bool) -> bool:
    source = _finished(producer, value := next(_fresh_values))
    consumer.clone(sw.convert(source, consumer.name))  # loads the kernel before the capture
    sw.synchronize()

    def work() -> Any:
        return consumer.clone(
            sw.convert(source, consumer.name) if guarded else consumer.from_dlpack(source)
        )

    out = consumer.captured(work)
    return bool((consumer.get(out) == value).all())
