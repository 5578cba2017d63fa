"""The kit against a library whose faults are deliberate."""

import gc
import subprocess
import sys
import sysconfig

import numpy as np
import pytest
from kit_marks import not_on_old_frameworks

from strideway import conformance
from strideway.conformance._library import Library
from strideway.conformance._repro import script
from strideway.conformance._runner import Result
from strideway.conformance._subject import subject_of
from strideway.conformance._worker import PROBES, judge

pytestmark = pytest.mark.slow
needs_numpy_2 = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="the toy producer needs NumPy's keywords"
)

CONSUMER_FAULTS = [
    ("refuses_everything", "contiguous", "wrong"),
    ("always_copies", "contiguous", "copy"),
    ("rounds_addresses", "alignment", "wrong"),
    ("rounds_addresses", "item-alignment", "wrong"),
    ("ignores_byte_offset", "byte-offset", "wrong"),
    ("ignores_strides", "permuted-strides", "wrong"),
    ("ignores_strides", "gapped-strides", "wrong"),
    ("ignores_strides", "overlapping-strides", "wrong"),
    ("computes_in_memory_order", "permuted-strides", "wrong"),
    ("cannot_compute_on_strides", "permuted-strides", "wrong"),
    ("drops_signs", "negative-strides", "wrong"),
    ("fills_zeros", "zero-strides", "wrong"),
    ("has_no_rank_0", "zero-d", "wrong"),
    ("flattens_empty", "empty", "wrong"),
    ("takes_bool_for_uint8", "bool", "wrong"),
    ("adds_raw_bytes", "loose-bool", "wrong"),
    ("narrows", "float64", "wrong"),
    ("ignores_lanes", "lanes", "wrong"),
    ("guesses_dtypes", "bfloat16", "wrong"),
    ("guesses_dtypes", "unknown-dtype", "wrong"),
    ("ignores_device", "unknown-device", "wrong"),
    ("never_falls_back", "legacy-producer", "refuse"),
    ("ignores_major_version", "major-version", "wrong"),
    ("drops_read_only", "read-only", "wrong"),
    ("passes_a_stream", "stream", "wrong"),
    ("ignores_copy", "copy-true", "wrong"),
    ("always_copies", "copy-false", "wrong"),
    ("never_renames", "capsule-renamed", "wrong"),
    ("takes_used_capsules", "capsule-reused", "wrong"),
    ("deletes_twice", "deleter-once", "wrong"),
    ("leaks", "deleter-once", "wrong"),
    ("deletes_early", "deleter-early", "wrong"),
    ("never_renames", "deleter-early", "wrong"),
    ("views_hold_nothing", "deleter-view", "wrong"),
    ("leaks_on_threads", "deleter-thread", "wrong"),
    ("leaks_when_refusing", "deleter-refused", "wrong"),
]
PRODUCER_FAULTS = [
    ("returns_no_capsule", "export-contiguous", "wrong"),
    ("misnames_capsule", "export-contiguous", "wrong"),
    ("gives_null_data", "export-dl-device", "wrong"),
    ("adds_offset", "export-contiguous", "wrong"),
    ("always_copies", "export-contiguous", "copy"),
    ("drops_offset", "export-offset", "wrong"),
    ("drops_strides", "export-permuted-strides", "wrong"),
    ("drops_strides", "export-gapped-strides", "wrong"),
    ("gives_null_strides", "export-null-strides", "wrong"),
    ("gives_bool_as_uint8", "export-bool", "wrong"),
    ("drops_flags", "export-read-only", "wrong"),
    ("misnames_device", "export-device", "wrong"),
    ("is_always_versioned", "export-legacy-capsule", "wrong"),
    ("is_always_versioned", "export-older-version", "refuse"),
    ("rejects_stream", "export-stream", "wrong"),
    ("ignores_dl_device", "export-unknown-device", "wrong"),
    ("ignores_copy", "export-copy-true", "wrong"),
    ("always_copies", "export-copy-false", "wrong"),
    ("drops_flags", "export-copied-flag", "wrong"),
    ("flags_everything_as_copied", "export-copied-flag", "wrong"),
    ("holds_nothing", "export-lifetime", "wrong"),
    ("holds_nothing", "export-ownership", "wrong"),
    ("slices_hold_nothing", "export-ownership", "wrong"),
    ("ignores_renaming", "export-capsule-renamed", "wrong"),
    ("reuses_capsule", "export-twice", "wrong"),
    ("has_no_destructor", "export-capsule-unused", "wrong"),
    ("has_an_idle_deleter", "export-deleter", "wrong"),
    ("has_a_python_destructor", "export-pending-exception", "wrong"),
]


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    """The checks collect often, and wait for a late deleter, which the toy never has."""
    monkeypatch.setattr("strideway.conformance._consumer_checks.PATIENCE", 0)
    gc.freeze()
    yield
    gc.unfreeze()


def toy(fault):
    return subject_of(None, f"toy_dlpack:consumer.{fault}", f"toy_dlpack:producer.{fault}")


def result_here(subject, id):
    """In this process, since starting one for each fault would take ten times as long."""
    verdict, detail = judge(PROBES[id], Library(subject, lambda step: None))
    return Result(**vars(PROBES[id].check), verdict=verdict, detail=detail)


def repro_passes(subject, result):
    text = script(subject, result).replace("PATIENCE = 2", "PATIENCE = 0")
    assert "strideway" not in text.lower()
    try:
        exec(text, {})
    except SystemExit as stop:
        return not stop.code
    except Exception as error:
        assert not isinstance(error, NameError), text
        return False


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("fault", "id", "verdict"),
    CONSUMER_FAULTS + [pytest.param(*each, marks=needs_numpy_2) for each in PRODUCER_FAULTS],
)
def test_each_fault_is_caught_and_its_script_shows_it_until_it_is_mended(fault, id, verdict):
    if fault == "leaks_on_threads" and sysconfig.get_config_var("Py_GIL_DISABLED"):
        pytest.skip("without the GIL, the thread that made an object is the one to finalise it")
    result = result_here(toy(fault), id)
    assert result.verdict == verdict, result.detail
    assert not repro_passes(toy(fault), result)
    assert repro_passes(toy("sound"), result) == (result_here(toy("sound"), id).verdict == "pass")


@pytest.mark.parametrize(
    ("habit", "id", "verdict"),
    [
        ("falls_back_to_legacy", "major-version", "pass"),
        ("always_copies", "deleter-early", "pass"),
        ("always_copies", "copy-true", "pass"),
        pytest.param("is_on_a_gpu", "export-contiguous", "skip", marks=needs_numpy_2),
    ],
)
def test_what_the_specification_allows_is_no_failure(habit, id, verdict):
    assert result_here(toy(habit), id).verdict == verdict


@needs_numpy_2
@not_on_old_frameworks
def test_the_sound_toy_has_no_failure():
    results = conformance.run(
        consumer="toy_dlpack:consumer.sound", producer="toy_dlpack:producer.sound"
    )
    assert list(results) == [check.id for check in conformance.CHECKS]
    assert not [result for result in results.values() if result.failed or result.verdict == "copy"]


def test_every_script_agrees_with_its_check_on_numpy():
    subject = subject_of("numpy", None, None)
    for id in PROBES:
        if (result := result_here(subject, id)).verdict != "skip":
            assert repro_passes(subject, result) == (result.verdict == "pass"), id


@pytest.mark.parametrize(
    ("role", "fault", "id", "says"),
    [
        ("consumer", "follows_null_strides", "null-strides", "SIGSEGV while importing"),
        ("consumer", "calls_null_deleter", "null-deleter", "SIGABRT while using or releasing"),
        pytest.param(
            "producer",
            "needs_its_own_thread",
            "export-deleter-thread",
            "SIGABRT while exporting",
            marks=needs_numpy_2,
        ),
    ],
)
@not_on_old_frameworks
def test_a_crash_is_the_verdict_of_its_own_check_alone(role, fault, id, says):
    ids = list(PROBES)
    around = [ids[ids.index(id) - 1], id, "export-exchange-api"]
    function = {role: f"toy_dlpack:{role}.{fault}"}
    results = conformance.run(**{"producer": "numpy:asarray", **function}, only=around)
    assert list(results) == around
    assert [each.id for each in results.values() if each.failed] == [id]
    assert results[id].verdict == "crash" and says in results[id].detail


@not_on_old_frameworks
def test_a_hang_is_a_verdict_and_the_run_goes_on():
    results = conformance.run(
        consumer="toy_dlpack:consumer.hangs_on_rank_0", only=["zero-d", "empty"], timeout=1
    )
    assert [each.verdict for each in results.values()] == ["crash", "pass"]
    assert results["zero-d"].detail == "hangs for over 1 s while importing"


@not_on_old_frameworks
def test_a_library_that_always_hangs_is_waited_for_once():
    first, *rest = conformance.run(consumer="toy_dlpack:consumer.hangs", timeout=0.3).values()
    assert first.verdict == "crash" and {each.verdict for each in rest} == {"skip"}


@not_on_old_frameworks
def test_what_a_library_prints_is_no_verdict():
    results = conformance.run(consumer="toy_dlpack:consumer.chatters", only=["bool", "int8"])
    assert [each.verdict for each in results.values()] == ["pass", "pass"]


@not_on_old_frameworks
def test_a_few_lines_of_pytest(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        f"""
import sys; sys.path += {sys.path!r}
from strideway import conformance

@conformance.parametrize(
    consumer="toy_dlpack:consumer.drops_signs", expected_failures=["negative-strides"]
)
def test_listed(check):
    check()

@conformance.parametrize(consumer="toy_dlpack:consumer.narrows", expected_failures={{"bool": ""}})
def test_stale(check):
    check()
"""
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-rfx", "--tb=no", "--disable-plugin-autoload"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    told = [line.split()[:2] for line in done.stdout.splitlines() if "::" in line]
    assert told == [
        ["FAILED", "test_mine.py::test_stale[bool]"],
        ["FAILED", "test_mine.py::test_stale[float64]"],
        ["XFAIL", "test_mine.py::test_listed[negative-strides]"],
    ], done.stdout + done.stderr
