"""The `strideway` command."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest
from kit_marks import not_on_old_frameworks

import strideway as sw
from strideway import conformance
from strideway._cli import advice, main, registry
from strideway.conformance import _recorded
from strideway.conformance._subject import subject_of

pytestmark = pytest.mark.slow


@pytest.fixture
def command(capsys):
    def run(*arguments):
        try:
            status = main(arguments)
        except SystemExit as stop:  # argparse's way
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_the_module_runs_and_tells_its_version():
    done = subprocess.run(
        [sys.executable, "-m", "strideway", "--version"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, f"strideway {sw.__version__}\n")


def test_a_refusal_is_shown_and_is_no_failure(command):
    status, out, err = command("check", "NumPy", "--only", "bool,lanes", "--only", "export-bool")
    rows = [line.split()[:3] for line in out.splitlines()]
    assert (status, err) == (0, "")
    assert ["lanes", "optional", "refuse"] in rows and ["export-bool", "optional", "pass"] in rows
    assert out.endswith("2 pass, 1 refuse\n")


def test_every_check_has_advice():
    assert set(advice.ADVICE) == {check.id for check in conformance.CHECKS}


@not_on_old_frameworks
def test_failures_come_first_and_passes_on_request(command):
    arguments = "check", "--consumer", "toy_dlpack:consumer.ignores_strides"
    status, out, _ = command(*arguments)
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 1 and "fails 5 of" in lines[0] and len(lines) < 40
    assert lines[2:5] == [
        "wrong permuted-strides",
        "Meaning If you import a transposed tensor, you can get wrong values.",
        "Way around Import a new, contiguous copy, such as x.copy() or x.clone().",
    ]
    assert "byte-offset" not in out and "strideway.convert" not in out
    status, everything, _ = command(*arguments, "--all")
    assert status == 1 and everything.startswith(out[: out.index("Seen")])
    assert ["byte-offset", "required", "pass"] in map(str.split, everything.splitlines())


@not_on_old_frameworks
def test_a_librarys_control_characters_are_spelled_out(command, tmp_path, monkeypatch):
    (tmp_path / "loud.py").write_text("def take(x): raise ValueError('\\x1b[2J')")
    monkeypatch.chdir(tmp_path)
    for how in "--only", "--repro":
        _, out, _ = command("check", "--consumer", "loud:take", how, "contiguous")
        assert "\x1b" not in out and "\\x1b[2J" in out


@not_on_old_frameworks
def test_a_failure_gives_1_and_the_way_to_a_script(command):
    consumer = "toy_dlpack:consumer.ignores_byte_offset"
    status, out, _ = command("check", "--consumer", consumer, "--only", "byte-offset")
    assert status == 1 and "Element zero is at data + byte_offset" in out
    status, out, _ = command(*out.splitlines()[-1].partition(": strideway ")[2].split())
    assert status == 0 and "toy_dlpack" in out
    with pytest.raises(AssertionError, match="Arrays are not equal"):
        exec(out, {})


@not_on_old_frameworks
def test_json_from_a_file_in_the_working_directory(command, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "import os, numpy\nprint('[bold]hello')\n"
        "def take(x): return y.tolist() if (y := numpy.from_dlpack(x)).ndim else os._exit(0)\n"
    )
    monkeypatch.chdir(tmp_path)
    only = "contiguous,zero-d,empty,export-contiguous"
    status, out, _ = command(
        "check",
        "--consumer",
        "mine:take",
        "--producer",
        "mine.py:numpy.copy",
        "--only",
        only,
        "--json",
    )
    checks = json.loads(out)["checks"]
    assert status == 1 and [each["id"] for each in checks] == only.split(",")
    assert [each["verdict"] for each in checks] == ["copy", "crash", "pass", "pass"]
    assert checks[1]["detail"] == "exit status 0 while importing"
    assert set(checks[0]) == {"id", "role", "level", "rule", "verdict", "detail"}


@not_on_old_frameworks
def test_a_result_that_cannot_be_read_does_not_pass(command):
    status, out, _ = command("check", "--consumer", "builtins:repr", "--only", "contiguous")
    assert status == 1 and "has no __array__" in out


def test_the_list_has_every_check(command):
    status, out, _ = command("check", "--list")
    assert status == 0
    assert {each.id for each in conformance.CHECKS} <= {x.split(" ")[0] for x in out.splitlines()}


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("", "required: command"),
        ("check", "give either"),
        ("check numpy --consumer numpy:from_dlpack", "give either"),
        ("check trch", "Did you mean 'torch'?"),
        ("check --consumer numpy.from_dlpack", "not module:function"),
        ("check --consumer missing.py:take", "no file"),
        ("check --consumer no_such_module:take", "No module named 'no_such_module'"),
        ("check --consumer numpy:pi", "must be a function"),
        ("check --producer os:getcwd", "one argument"),
        ("check numpy --only byte-ofset", "Did you mean 'byte-offset'?"),
        ("check numpy --repro nothing", "no check 'nothing'"),
        ("check --producer numpy:copy --only bool", "bool checks a consumer"),
        ("check numpy --timeout 0", "positive"),
        ("check numpy --json --repro bool", "not allowed"),
    ],
)
@not_on_old_frameworks
def test_misuse_gives_2(command, arguments, says):
    status, out, err = command(*arguments.split())
    assert (status, out) == (2, "") and says in err


@not_on_old_frameworks
def test_functions_may_be_given_as_they_are_if_a_child_can_import_them():
    import toy_dlpack

    assert conformance.run(consumer=toy_dlpack.from_dlpack, only="bool")["bool"].verdict == "pass"
    with pytest.raises(ValueError, match="top level"):
        conformance.run(consumer=lambda x: x)
    with pytest.raises(ValueError, match="top level"):
        conformance.run(consumer=toy_dlpack.consumer.__getattr__)
    with pytest.raises(TypeError, match="consumer="):
        conformance.run(toy_dlpack.from_dlpack)


@pytest.fixture
def only(monkeypatch):
    def keep(*names):
        adapters = {name: registry.adapters()[name] for name in names}
        monkeypatch.setattr(registry, "adapters", lambda: adapters)

    return keep


def test_the_doctor_agrees_with_convert(command, monkeypatch):
    verdicts_of = _recorded.verdicts_of  # other tests check the versions that are not recorded
    monkeypatch.setattr(_recorded, "verdicts_of", lambda *key: verdicts_of(*key) or {})
    status, out, _ = command("doctor", "--json")
    report = json.loads(out)
    rows, sharing = report["frameworks"], report["sharing"]
    assert status == 0 and report["machine"]["threads"] == sw.config.threads
    for name, package in registry.adapters().items():
        assert (rows[name]["status"] == "not installed") == (find_spec(package) is None)
        assert rows[name]["status"] in ("ok", "not installed") or name == "cupy", rows[name]
        for fault in rows[name].get("faults", ()):
            assert fault["remedy"], (name, fault)
    assert sharing["numpy"]["strideway"] == {"action": "share", "reasons": []}
    if "jax" in sharing:
        assert sharing["numpy"]["jax"]["action"] == "copy"
    if "torch" in sharing:
        remedies = {fault["id"]: fault["remedy"] for fault in rows["torch"]["faults"]}
        assert remedies.get("negative-strides", "copies").startswith("copies")


@not_on_old_frameworks
def test_a_framework_that_does_not_import_is_a_row(command, only, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise OSError('libcudart.so: [cannot] open')")
    (tmp_path / "jax.py").write_text("import os; os.abort()")
    (tmp_path / "warp.py").write_text("__version__ = '0.1'")
    monkeypatch.syspath_prepend(tmp_path)
    only("numpy", "torch", "jax", "warp", "strideway")
    monkeypatch.setattr(_recorded, "load", dict)  # so NumPy is checked now
    status, out, err = command("doctor", "--all")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert (status, err) == (0, "")
    assert lines[0] == f"Strideway {sw.__version__} finds 3 problems on this machine."
    assert lines[2:4] == ["torch", "Meaning You cannot convert to or from torch."]
    assert "torch fails to import: OSError: libcudart.so: [cannot] open" in lines
    assert "jax crashes: SIGABRT" in lines
    assert any(line.startswith("warp 0.1 unusable") for line in lines)
    assert any(line.startswith("numpy refuse shares") for line in lines)
    assert {"numpy - share", f"Copy kernel {registry.copy_kernel()}"} <= set(lines)
    assert any(line.startswith("CUDA driver") for line in lines)
    assert command("check", "jax")[::2] == (
        2,
        "strideway check: error: jax could not be loaded: SIGABRT\n",
    )


def test_the_doctor_leads_with_faults_and_keeps_the_tables_back(command, only, monkeypatch):
    only("numpy", "strideway")
    verdicts = {"contiguous": "pass", "copy-true": "wrong", "negative-strides": "crash"}
    monkeypatch.setattr(_recorded, "verdicts_of", lambda *_: verdicts)
    status, out, _ = command("doctor")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0 and "finds no problem" in lines[0]
    assert lines.index("crash in numpy: negative-strides") < lines.index(
        "wrong in numpy: copy-true"
    )
    assert "Use sw.convert, or leave the keyword out" in out
    assert "Copy kernel" not in out and "--all" in out


PLUGIN = """
import numpy as np, strideway as sw
__version__ = "7"
class Grid:
    def __init__(self, array): self.array = array
class Grids(sw.Framework):
    name, types, dtypes = "grid", (Grid,), ("float32",)
    def adopt(self, tensor): return Grid(np.asarray(tensor))
    def expose(self, x): return x.array
"""


@pytest.mark.parametrize(
    ("source", "name", "status"),
    [
        (PLUGIN, "grid", "ok"),
        ("1 / 0", "(plugins)", "fails to import"),
        ("import os; os.abort()", "(plugins)", "crashes"),
    ],
    ids=["sound", "raising", "crashing"],
)
@not_on_old_frameworks
def test_the_doctor_shows_plugins(command, only, tmp_path, monkeypatch, source, name, status):
    (tmp_path / "grids.py").write_text(source)
    (info := tmp_path / "grids-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: grids\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[strideway.frameworks]\ngrid = grids:Grids\n")
    monkeypatch.syspath_prepend(tmp_path)
    only("strideway")
    report = json.loads(command("doctor", "--json")[1])
    assert report["frameworks"][name]["status"] == status, report
    assert list(report["sharing"]) == ["strideway", *["grid"] * (status == "ok")]


def test_a_framework_has_the_names_that_convert_gives_it():
    spelled = ["pt", "jnp", "mx", "pa", "warp_lang", "NP"]
    names = [subject_of(each, None, None).framework for each in spelled]
    assert names == ["torch", "jax", "mlx", "pyarrow", "warp", "numpy"]
