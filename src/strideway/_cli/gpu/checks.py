"""Every check, with the most telling first, and the frameworks that each applies to."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import permutations
from typing import Any, Literal, NamedTuple

from . import engine, races, timings, values, wrap
from .frameworks import GpuFramework

_RUNS = 3  # of a race. The first may be spoilt by loading kernels, which waits for the GPU.

Verdict = Literal["pass", "fail", "timed", "fault shown", "fault not shown", "not run"]


class Check(NamedTuple):
    function: Callable[..., Any]
    kind: Literal["values", "race", "control", "timing"]
    applies: Callable[..., bool] = lambda *frameworks: True
    frameworks: Literal[1, 2] = 2
    spoils_process: bool = False

    @property
    def name(self) -> str:
        return self.function.__name__.replace("_", " ") + " (control)" * (self.kind == "control")

    def groups(self, frameworks: Sequence[GpuFramework]) -> Iterator[tuple[GpuFramework, ...]]:
        return (each for each in permutations(frameworks, self.frameworks) if self.applies(*each))

    def run(self, *frameworks: GpuFramework) -> tuple[Verdict, str]:
        if self.kind == "timing":
            return "timed", self.function(*frameworks)
        if self.kind == "values":
            return "pass", self.function(*frameworks) or ""
        is_guarded = self.kind == "race"
        wrong = sum(not self.function(*frameworks, is_guarded) for _ in range(_RUNS))
        detail = f"wrong in {wrong} of {_RUNS} runs" if wrong else ""
        if is_guarded:
            return "fail" if wrong else "pass", detail
        return "fault shown" if wrong else "fault not shown", detail


def _race(function: Callable[..., bool], applies: Callable[..., bool]) -> list[Check]:
    return [Check(function, "race", applies), Check(function, "control", applies)]


def _beside_torch(function: Callable[..., str]) -> Check:
    return Check(function, "timing", lambda each: each.name == "torch", frameworks=1)


CHECKS = [
    Check(values.memory_is_shared, "values"),
    *_race(races.source_outlives_queued_work, lambda producer, consumer: True),
    *_race(races.consumer_waits_for_producer, lambda producer, consumer: True),
    Check(values.to_the_gpu_and_back, "values", frameworks=1),
    *_race(races.donation_after_synchronize, lambda producer, _: not producer.is_mutable),
    Check(values.loop_is_flat, "values"),
    *_race(races.later_write_misses_a_copy, lambda producer, _: producer.is_mutable),
    Check(values.pinned_source_may_be_refilled, "values", lambda producer, _: producer.is_mutable),
    Check(races.conversion_in_a_capture, "race", lambda _, consumer: consumer.is_mutable),
    Check(engine.kernels_agree_with_the_host, "values", frameworks=1),
    Check(engine.uploads_agree_with_the_host, "values", frameworks=1),
    Check(engine.downloads_agree_with_the_host, "values", frameworks=1),
    Check(engine.large_transfers_keep_their_values, "values", frameworks=1),
    Check(timings.one_call, "timing"),
    Check(values.views_keep_their_values, "values"),
    Check(values.cast_is_checked, "values"),
    Check(values.copy_into_and_stack, "values"),
    Check(values.bare_capsule_is_waited_for, "values"),
    Check(values.any_thread_may_drop_a_result, "values"),
    Check(values.lazy_negation_is_applied, "values", lambda producer, _: producer.name == "torch"),
    Check(values.managed_memory_is_shared, "values", lambda producer, _: producer.name == "cupy"),
    Check(wrap.gradient_stays_on_the_gpu, "values", wrap.is_bridged),
    Check(wrap.wrapped_call_waits_for_xla, "values", wrap.is_under_jit),
    Check(wrap.xla_waits_for_wrapped_call, "values", wrap.is_under_jit),
    Check(wrap.wrapped_call_sees_new_weights, "values", wrap.is_under_jit),
    Check(wrap.dropout_has_one_mask, "values", wrap.is_torch_under_jit),
    Check(wrap.gradient_of_a_layer, "timing", wrap.is_torch_under_jit),
    _beside_torch(timings.transpose),
    _beside_torch(timings.channels_first),
    _beside_torch(timings.checked_cast),
    _beside_torch(timings.transposed_weights),
    _beside_torch(timings.share_of_the_link),
    Check(timings.pageable_upload, "timing", frameworks=1),
    Check(timings.pinned_upload, "timing", lambda each: each.is_mutable, frameworks=1),
    Check(timings.small_uploads, "timing", frameworks=1),
    Check(timings.stacked_upload, "timing", frameworks=1),
    Check(timings.load, "timing", frameworks=1),
    Check(timings.download, "timing", frameworks=1),
    Check(
        races.conversion_in_a_capture,
        "control",
        lambda producer, consumer: consumer.is_mutable and not producer.is_mutable,
        spoils_process=True,  # a framework does not recover from a broken capture
    ),
]
