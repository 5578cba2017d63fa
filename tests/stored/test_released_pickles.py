"""What an earlier release pickled opens whole. write_samples.py made the samples."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import strideway as sw
from strideway import conformance

from support import codes

STORED = pickle.loads(Path(__file__).with_name("72c3e96.pickle").read_bytes())
X = np.arange(12, dtype="float32").reshape(3, 4)


def opened(name):
    return pickle.loads(STORED[name])


def test_a_tensor():
    assert np.array_equal(opened("tensor"), X.T)


@pytest.mark.parametrize("again", [False, True])
def test_a_report_and_its_parts(again):
    report = pickle.loads(pickle.dumps(opened("report"))) if again else opened("report")
    assert {path: codes(plan) for path, plan in report.items()} == {
        "a": ["layout"], "b[0]": ["narrowing", "alignment"], "c": ["layout"], "d": ["masked"],
    }  # fmt: skip
    assert (report.copied_bytes, report.shared_bytes) == (60, 0) and "tied" in repr(report)
    assert opened("plan") == report["b[0]"] and opened("reason") == report["a"].reasons[0]
    hazard = opened("hazard")
    assert hazard == hazard.code == "may-overflow" and "int32" in hazard.message and hazard.fix


@pytest.mark.parametrize(
    ("name", "base", "says"),
    [
        ("ConversionError", sw.ConversionError, "no known framework"),
        ("CopyRequiredError", sw.CopyRequiredError, "copy=False"),
        ("MemoryError", MemoryError, "not enough memory"),
        ("NotImplementedError", NotImplementedError, "gradient"),
        ("PrecisionWarning", sw.PrecisionWarning, "narrowed"),
    ],
)
def test_an_error(name, base, says):
    error = opened(name)
    assert isinstance(error, base) and says in str(error)


def test_settings():
    assert "cpu_align=64" in repr(opened("config")) and opened("framework").alignment == 64
    with opened("aligned"):
        assert np.empty(3).ctypes.data % 128 == 0


def test_the_conformance_kit():
    assert {check.id for check in opened("checks")} <= {check.id for check in conformance.CHECKS}
    assert [result.verdict for result in opened("results").values()] == ["pass"]
    assert np.array_equal(np.from_dlpack(opened("producer")), X)
