"""Plans, reports, their fixes, and `watch`."""

import ast
import contextlib
import threading

import numpy as np
import pytest

import strideway as sw
from strideway._plan import wording

from support import FRAMEWORKS, codes, frozen, jax, module, own, ramp, torch, wp, x64
from support.dlpack import Producer


def far_apart():
    return np.zeros(2**31 + 16, "uint8")[:: 2**31]


COPIES = [
    ("requested", lambda: (ramp(4), "numpy", {"copy": True})),
    ("cast", lambda: (ramp(4), "numpy", {"dtype": "int8"})),
    ("narrowing", lambda: (ramp(4, dtype="int64"), "jax", {})),
    ("alignment", lambda: (ramp(4, offset=4), "jax", {})),
    ("alignment", lambda: (memoryview(ramp(4, offset=1)), "torch", {})),
    ("alignment", lambda: (torch.ones(5)[1:], "jax", {})),
    ("alignment", lambda: (own("warp", ramp(5))[1:], "jax", {})),
    ("layout", lambda: (torch.ones(2, 3).T, "jax", {})),
    ("contiguous", lambda: (ramp(2, 3).T, "numpy", {"contiguous": True})),
    ("negative-strides", lambda: (ramp(4)[::-1], "torch", {})),
    ("split-stride", lambda: (np.zeros(3, "f4,u1")["f0"], "strideway", {})),
    ("wide-strides", lambda: (far_apart(), "warp", {})),
    ("vector-layout", lambda: (ramp(3, 5).T, "warp", {"dtype": wp.vec3})),
    ("overlap", lambda: (np.lib.stride_tricks.as_strided(ramp(5), (3, 3), (4, 4)), "torch", {})),
    ("read-only", lambda: (frozen(ramp(4)), "torch", {})),
    ("read-only", lambda: (b"abc", "numpy", {"writable": True})),
    ("immutable", lambda: (own("jax", ramp(4)), "numpy", {"writable": True})),
    ("lazy-negation", lambda: (torch.ones(2)._neg_view(), "numpy", {})),
    ("lazy-conjugation", lambda: (torch.tensor([1j]).conj(), "numpy", {})),
    ("byte-order", lambda: (ramp(4, dtype=">f4"), "strideway", {})),
    ("source-copies", lambda: (np.float32(1), "numpy", {})),
    ("source-copies", lambda: (Producer(ramp(4), flags=2), "numpy", {})),
]


@pytest.mark.parametrize("cpu_align", [64, 1])
@pytest.mark.parametrize(("code", "case"), COPIES)
def test_typing_the_fix_removes_the_copy(code, case, cpu_align, monkeypatch):
    x, target, options = case()
    if target != "strideway":
        module(target)
    monkeypatch.setattr(sw.config, "cpu_align", cpu_align)
    plan = sw.explain(x, target, **options)
    assert (plan.action, codes(plan)) == ("copy", [code])

    names, fix = {"x": x, "sw": sw, "jax": jax}, plan.reasons[0].fix
    with x64(False) if "jax" in FRAMEWORKS else contextlib.nullcontext():
        keyword, _, value = fix.partition("=")
        if keyword in ("copy", "dtype", "writable"):
            options[keyword] = ast.literal_eval(value)
        else:
            exec(fix, names)
        with sw.watch(strict=True):
            result = sw.convert(names["x"], target, **options)
    assert sw.may_share_memory(result, names["x"])


def test_every_reason_for_a_copy_has_such_a_case():
    reasons = list(wording._REASONS)
    assert {code for code, _ in COPIES} == set(reasons[: reasons.index("target-copies")])


def test_a_plan():
    plan = sw.explain(ramp(512, dtype="int32"), "numpy", dtype="int16")
    assert (plan.action, plan.nbytes, plan.hazards[0].code) == ("copy", 1024, "may-overflow")
    assert plan == sw.explain(ramp(512, dtype="int32"), "numpy", dtype="int16")
    assert str(plan).splitlines()[:3] == [
        "copy (1.0 KiB)",
        "cast: int32 is cast to int16",
        "  fix: dtype=None",
    ]
    assert "<code>dtype=None</code>" in plan._repr_html_()


def test_explain_reads_no_values():
    nowhere = Producer(ramp(4, dtype="int64"), data=4096)
    assert sw.explain(nowhere, "numpy", dtype="int8").action == "copy"


def test_a_report():
    tree = {
        "a.b": ramp(4),
        "a": {"b": ramp(2, dtype=">f4"), 3: [np.ma.masked_all(1)]},
        "name": "model",
    }
    report = sw.explain(tree, "strideway")
    assert {path: plan.action for path, plan in report.items()} == {
        "a.b": "share",
        "a.b'": "copy",
        "a[3][0]": "refuse",
    }
    assert (report.shared_bytes, report.copied_bytes) == (16, 8)
    lines = str(report).splitlines()
    assert lines[0] == "3 tensors: 16 B shared, 8 B copied, 1 refused"
    assert lines[5].split() == ["a.b'", "copy", "8", "B", "byte-order"]


def test_a_long_report_is_grouped_by_reason():
    tree = {f"w{i}": ramp(i + 1, dtype=">f4" if i % 4 else "f4") for i in range(200)}
    lines = str(sw.explain(tree, "strideway")).splitlines()
    assert len(lines) < 12 and lines[4].split()[:3] == ["copy", "byte-order", "150"]


@pytest.mark.parametrize("count", [1, 50])
def test_keys_are_escaped(count):
    report = sw.explain(
        {f"<script>\x1b[2J\n{i}": ramp(1, dtype=">f4") for i in range(count)}, "strideway"
    )
    assert "<script>" not in report._repr_html_() and "&lt;script&gt;" in report._repr_html_()
    assert "\x1b" not in str(report)


def test_watch_gathers_by_call_site_largest_first():
    with sw.watch() as outer:
        with sw.watch() as copies:
            for _ in range(3):
                sw.convert(ramp(2), "numpy", copy=True)
            sw.convert(
                {"a": (x := ramp(512, dtype=">f4")), "tied": x, "shared": ramp(9)}, "strideway"
            )
            sw.explain(x, "strideway")
        thread = threading.Thread(target=sw.view(x := ramp(1)).__dlpack__, kwargs={"copy": True})
        thread.start()
        thread.join()
    sw.convert(x, "numpy", copy=True)

    assert (copies.copied_bytes, outer.copied_bytes) == (2072, 2076)
    title, _, _, _, first, second, *notes = str(copies).splitlines()
    line = test_watch_gathers_by_call_site_largest_first.__code__.co_firstlineno
    assert title == "4 copies: 2.0 KiB" and "  fix: copy=None" in notes
    assert first.split()[0].endswith(f"test_explain.py:{line + 5}")
    assert first.split()[1:] == ["1", "2.0", "KiB", "byte-order"]
    assert second.split()[1:] == ["3", "24", "B", "requested"]


def test_a_strict_watch_raises_at_the_first_copy():
    x = ramp(2, dtype=">f4")
    with (
        pytest.raises(sw.CopyRequiredError, match=r"at 'w'.*strict.*byte order"),
        sw.watch(strict=True),
    ):
        sw.convert({"w": x}, "strideway")
    assert sw.convert(x, "strideway").nbytes == 8
