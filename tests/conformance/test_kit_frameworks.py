"""The kit against the real frameworks, and its findings against the adapters."""

import functools
import json
import subprocess
import sys

import pytest
import record_results
from packaging.version import Version

from strideway import _core, _frameworks, conformance
from strideway._cli import registry, survey
from strideway.conformance import _recorded
from strideway.conformance._repro import script
from strideway.conformance._subject import subject_of

pytestmark = pytest.mark.slow

INSTALLED = record_results.INSTALLED
ADAPTED = [name for name in INSTALLED if name in registry.adapters() and name != "strideway"]
TIMEOUT = 60  # a busy machine is no hang


@functools.cache
def alone(name):
    if name not in INSTALLED:
        pytest.skip(f"{name} is not installed")
    return record_results.check(name, TIMEOUT)


def verdicts(results):
    return {id: result.verdict for id, result in results.items()}


# The verdict in each span of versions. Versions between the spans have not been tried.
@pytest.mark.parametrize(
    ("name", "id", "spans"),
    [
        ("jax", "bool", [("0.4.23", "0.4.23", "refuse"), ("0.4.35", "99", "pass")]),
        ("jax", "export-bool", [("0.4.23", "0.4.23", "wrong"), ("0.4.35", "99", "pass")]),
        (
            "jax",
            "unit-strides",
            [("0.4.23", "0.4.23", "pass"), ("0.4.35", "0.4.35", "wrong"), ("0.5.1", "99", "pass")],
        ),
        ("jax", "alignment", [("0.4.23", "0.4.35", "pass"), ("0.5.1", "0.10.2", "copy")]),
        ("jax", "bare-capsule", [("0.4.23", "0.5.1", "pass"), ("0.10", "0.10.2", "refuse")]),
        ("jax", "loose-bool", [("0.4.35", "0.10.2", "wrong")]),
        ("numpy", "loose-bool", [("1.26", "99", "pass")]),
        ("warp", "byte-offset", [("1.6", "1.20.1", "wrong")]),
        ("warp", "bool", [("1.6", "1.6", "refuse"), ("1.20", "99", "pass")]),
        ("torch", "byte-offset", [("2.5", "2.5.1", "wrong"), ("2.13", "99", "pass")]),
        ("torch", "negative-strides", [("2.5", "2.13", "crash")]),
        ("tensorflow", "alignment", [("2.22", "2.22", "crash")]),
    ],
)
def test_a_known_fault_is_found_where_it_exists_and_nowhere_else(name, id, spans):
    version, results = alone(name)
    for first, last, verdict in spans:
        if Version(first) <= Version(version) <= Version(last):
            assert results[id].verdict == verdict, results[id].detail
            assert verdict != "crash" or results[id].detail.startswith("SIGABRT")
            return
    pytest.skip(f"{name} {version} has not been tried")


def test_a_capsule_of_onnx_runtime_owns_nothing():
    if Version(pytest.importorskip("onnxruntime").__version__) > Version("1.32.0"):
        pytest.skip("this version has not been tried")
    producer = "onnxruntime:OrtValue.ortvalue_from_numpy"
    results = conformance.run(producer=producer, only="export-ownership")
    assert results["export-ownership"].failed


def test_strideway_passes_as_consumer_and_as_producer():
    _, results = alone("strideway")
    assert {id: each for id, each in verdicts(results).items() if each not in ("pass", "skip")} == {
        "complex-alignment": "copy",  # most frameworks crash on it
        "float4-e2m1fn": "refuse",  # packed
    }
    skipped = [id for id, result in results.items() if result.verdict == "skip"]
    assert [id for id in skipped if "ml_dtypes" not in results[id].detail] == [
        "deleter-view",
        "loose-bool",
    ]


@pytest.mark.parametrize(
    ("name", "id", "says"),
    [
        ("warp", "byte-offset", "Arrays are not equal"),
        ("jax", "unit-strides", "Unexpected XLA layout override"),
        ("jax", "alignment", "copy"),
        ("torch", "negative-strides", "Storage size calculation overflowed"),
    ],
)
def test_a_script_shows_the_fault_without_strideway(name, id, says, tmp_path):
    version, results = alone(name)
    if results[id].verdict == "pass":
        pytest.skip(f"{name} {version} does not have the fault")
    text = script(subject_of(name, None, None), results[id], version)
    assert "strideway" not in text.lower() and text.count("\n") < 70
    (tmp_path / "report.py").write_text(text)
    done = subprocess.run(
        [sys.executable, "report.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode != 0 and says in done.stdout + done.stderr, done.stderr


def comparable(verdicts):
    """Whether a bad access crashes depends on the processor, and on what lies beside the tensor."""
    alike = {id: verdict.replace("crash", "wrong") for id, verdict in verdicts.items()}
    return {**alike, "complex-alignment": alike["complex-alignment"].replace("wrong", "pass")}


@pytest.mark.parametrize("name", INSTALLED)
def test_the_recorded_results_are_up_to_date(name):
    version, results = alone(name)
    if (recorded := _recorded.verdicts_of(name, version)) is None:
        pytest.skip(f"{name} {version} is not in the table")
    assert comparable(verdicts(results)) == comparable(recorded), "run record_results.py"


def test_the_page_is_made_from_the_recorded_results():
    page = record_results.page(json.loads(record_results.RECORDS.read_text()))
    assert record_results.PAGE.read_text() == page, "run record_results.py"


# What shared memory keeps, however it is described and by whichever route it is handed over.
OF_THE_MEMORY = {
    "contiguous", "alignment", "item-alignment", "complex-alignment", "permuted-strides",
    "gapped-strides", "negative-strides", "zero-strides", "overlapping-strides",
}  # fmt: skip
RESTRICTIONS = {"alignment", "layout", "negative-strides", "target-copies"}
EXPLAINED = {
    # The adapter makes arrays, which have rows; the kit drives pyarrow.Tensor.
    "pyarrow": ["zero-d is refused, and the framework takes it"],
}
PACKED = {"float4-e2m1fn"}  # refused as a source, whatever the target can do


def contradictions(plans, found):
    """Between what an adapter's capabilities make the planner do, and what the kit has found."""
    for id, (action, _) in plans.items():
        if action == "share" and id in OF_THE_MEMORY and found[id] not in ("pass", "skip"):
            yield f"{id} is shared, and the framework's verdict is {found[id]}"
        if action == "refuse" and found[id] == "pass" and id not in PACKED:
            yield f"{id} is refused, and the framework takes it"
    for reason in sorted(RESTRICTIONS):
        # Every target gets whole items aligned, whatever its capabilities.
        ids = [id for id in plans if reason in plans[id][1] and id != "complex-alignment"]
        if ids and all(found[id] == "pass" for id in ids):
            yield f"{reason} causes a copy, and the framework needs none"


def plans_of(name):
    plans = survey.plans_for_checks(name)
    if all(action == "refuse" for action, _ in plans.values()):
        pytest.skip(f"{name} is no target for host memory")
    return plans


@pytest.mark.parametrize("name", ADAPTED)
def test_no_finding_contradicts_an_adapters_capabilities(name):
    version, results = alone(name)
    explained = EXPLAINED.get(name, [])
    if name == "jax" and Version(version) < Version("0.5"):
        # The adapter's route is device_put, which wants 16 bytes where DLPack wants none.
        explained = ["alignment causes a copy, and the framework needs none"]
    assert list(contradictions(plans_of(name), verdicts(results))) == explained


@pytest.mark.parametrize(
    ("name", "change", "says"),
    [
        ("numpy", {"alignment": 64}, "alignment causes a copy"),
        ("numpy", {"max_rank": 4}, "high-rank is refused"),
        ("torch", {"copied_layouts": 0}, "negative-strides is shared"),
        ("jax", {"copied_layouts": 0}, "gapped-strides is shared"),
    ],
)
def test_a_false_capability_would_be_noticed(name, change, says, monkeypatch):
    found = verdicts(alone(name)[1])
    backend = _frameworks.load(name).backend(1)
    true = backend.capabilities
    false = lambda setting: true(setting)._replace(  # noqa: E731
        **{key: type(getattr(true(setting), key))(value) for key, value in change.items()}
    )
    _core.forget_routes()
    try:
        with monkeypatch.context() as patch:
            patch.setattr(backend, "capabilities", false)
            assert any(says in each for each in contradictions(plans_of(name), found))
    finally:
        _core.forget_routes()


@pytest.mark.parametrize("name", ADAPTED)
def test_through_strideway_every_tensor_arrives_as_planned(name):
    plans = plans_of(name)
    results = conformance.run(consumer=f"through_strideway:{name}", timeout=TIMEOUT)
    # The contract's two changes of a tensor: 64 bits for JAX, and rank 0 for Warp.
    changed = {id for id, (_, reasons) in plans.items() if "narrowing" in reasons}
    changed |= {"zero-d"} if name == "warp" else set()
    assert [each for each in results.values() if each.failed and each.id not in changed] == []
    for id in plans.keys() - changed:
        planned = plans[id][0].replace("share", "pass")
        assert results[id].verdict in (planned, "skip"), results[id]
