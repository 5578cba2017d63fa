"""The checks for a real GPU, rehearsed on the simulated driver."""

import json
import subprocess
import sys
from pathlib import Path

import gpus
import pytest
import stand_ins

import strideway as sw
from strideway._cli import terminal
from strideway._cli.gpu import engine, report, runner, section, timings
from strideway._cli.gpu.checks import CHECKS
from strideway._cli.gpu.runner import START, Result


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setattr(engine, "SECONDS", 0)
    monkeypatch.setattr(engine, "LARGE", 300)
    monkeypatch.setattr(timings, "SIDE", 64)


@pytest.fixture(params=["beta", "xla"])
def frameworks(request, driver):
    if request.param == "beta":
        yield gpus.Alpha(), gpus.Beta()
    else:
        pytest.importorskip("jax")
        with stand_ins.xla() as client:
            yield gpus.Alpha(), gpus.Xla(client)
    driver.pin(0, 0, 0)


@pytest.mark.parametrize(
    "check", [each for each in CHECKS if each.kind != "timing"], ids=lambda check: check.name
)
def test_each_check_passes_and_each_control_shows_its_fault(driver, frameworks, check):
    for group in check.groups(frameworks):
        verdict, detail = runner.outcome(check, group)
        assert verdict == ("fault shown" if check.kind == "control" else "pass"), (group, detail)
        if check.kind == "control":
            assert ("capture was invalidated" if check.spoils_process else "wrong in") in detail


@pytest.mark.parametrize(
    "check",
    [each for each in CHECKS if each.function.__module__ == timings.__name__],
    ids=lambda check: check.name,
)
def test_each_timing_runs(driver, check):
    groups = [*check.groups([gpus.Alpha(), gpus.Beta()])]
    if not groups:
        pytest.importorskip("torch")
        groups = [(gpus.TorchOnTheHost(),)]
    if check.name == "one call":  # the simulated libraries have no from_dlpack for each other
        pytest.importorskip("torch")
        groups = [(gpus.TorchOnTheHost(),) * 2]
    verdict, detail = runner.outcome(check, groups[0])
    driver.pin(0, 0, 0)
    assert verdict == "timed" and "times as fast as" in detail, detail


@pytest.mark.parametrize("kernel", range(4))
def test_the_comparison_finds_a_kernel_that_does_nothing(driver, kernel):
    driver.variable("spoiled_kernel").value = kernel
    try:
        with pytest.raises(engine.Wrong):
            for seed in range(300):
                engine._compare(seed, gpus.Alpha(), gpus.Alpha())
    finally:
        driver.variable("spoiled_kernel").value = -1


@pytest.mark.parametrize(
    ("fault", "name"),
    [
        ("ignores_waits", "consumer waits for producer"),
        ("ignores_waits", "later write misses a copy"),
        ("events_are_always_done", "source outlives queued work"),
    ],
)
def test_a_check_fails_without_the_wait_or_the_fence(driver, fault, name):
    (check,) = [each for each in CHECKS if each.name == name]
    driver.variable(fault).value = 1
    try:
        assert any(check.run(gpus.Alpha(), gpus.Beta())[0] == "fail" for _ in range(50))
    finally:
        driver.variable(fault).value = 0


@pytest.mark.parametrize("options", [{"copy": True}, {"dtype": "float16"}], ids=str)
@pytest.mark.parametrize("disguise", [lambda x: x, sw.view, lambda x: sw.convert([x], "sw")[0]])
def test_copies_and_views_wait_for_the_producer_too(driver, alpha, beta, disguise, options):
    with alpha.cuda.Stream(), beta.cuda.Stream():
        (source := alpha.empty(4, "float32")).fill(5)
        assert sw.convert(disguise(source), "beta", **options).get().tolist() == [5] * 4


@pytest.mark.slow
def test_a_run_reports_a_framework_that_fails_and_goes_on_after_a_crash():
    paths = {"alpha": "gpus:alpha", "torch": "gpus:broken", "beta": "gpus:crashing_beta"}
    results = []
    for result in runner.run(paths, 120):
        results.append(result)
        if result.check == "conversion in a capture":
            break
    assert [problem.partition(": ")[::2] for problem in report.problems_in(results)] == [
        (f"{START}, torch", "RuntimeError: Torch not compiled with CUDA enabled"),
        ("pinned source may be refilled, beta to alpha", "it died: SIGABRT"),
    ]
    assert len({each[:2] for each in results}) == len(results) and results[-1].verdict == "pass"
    assert report.summary_of(results)[0] == "Pairs tried: alpha to beta, beta to alpha."


@pytest.mark.slow
def test_the_doctor_prints_a_result_to_paste(monkeypatch, capsys):
    paths = {"alpha": "gpus:alpha", "beta": "gpus:Beta", "torch": "gpus:broken"}
    monkeypatch.setattr(runner, "installed", lambda: paths)
    monkeypatch.setattr(report, "has_gpu", lambda: True)
    monkeypatch.setattr(section, "_SECONDS", 0.5)
    found = json.loads(json.dumps(section.gpu_report()))
    assert {each["verdict"] for each in found["results"]} == {"pass", "fail"}
    terminal.show(section.gpu_section(found))
    printed = capsys.readouterr().out
    assert "alpha 14.0.0, beta 14.0.0" in printed and "Pairs tried: alpha to beta" in printed
    assert "torch: RuntimeError: Torch not compiled with CUDA enabled" in printed


def test_a_run_that_tried_nothing_has_failed():
    started = [Result(START, "jax", "pass"), Result("the remaining checks", "", "not run")]
    assert "no check ran" in report.problems_in(started)[0]


@pytest.mark.slow
@pytest.mark.skipif(Path("/proc/driver/nvidia").exists(), reason="needs a machine with no GPU")
def test_the_command_fails_clearly_without_a_gpu(tmp_path):
    command = [sys.executable, "-m", "strideway", "check-gpu", "--output", tmp_path / "gpu.txt"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and done.stdout == (tmp_path / "gpu.txt").read_text()
    assert done.stdout.endswith(
        "FAILED: there is no usable NVIDIA GPU here, so nothing was checked\n"
    )
