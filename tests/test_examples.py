import os
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from support import FRAMEWORKS, needs

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
needs_the_test_environment = pytest.mark.skipif(
    len(FRAMEWORKS) < 4 or not find_spec("distributed"), reason="needs what `make test` installs"
)


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    ("name", "says"),
    [
        pytest.param("demo", "logits differ", marks=needs("torch", "jax")),
        pytest.param("warp_sim_to_jax", "no copy", marks=needs("warp", "jax")),
    ],
)
def test_example(name, says):
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / f"{name}.py"], capture_output=True, text=True
    )
    assert done.returncode == 0 and says in done.stdout, done.stderr


def test_something_runs_every_example():
    runners = "".join(path.read_text() for path in [ROOT / "Makefile", *ROOT.glob("tests/**/*.py")])
    assert [path.name for path in ROOT.glob("examples/*.py") if path.stem not in runners] == []


@needs_the_test_environment
def test_the_examples_in_the_docs_print_what_is_shown():
    assert not any(blocks_of(page, "py") for page in PAGES)
    # A reader's JAX has one CPU device, and the other tests' has two.
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    command = [sys.executable, ROOT / "tools/check_examples.py"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr


@needs_the_test_environment
def test_the_gpu_guide_runs_on_the_cpu(tmp_path, monkeypatch):
    code = "".join(blocks_of(ROOT / "docs/guides/gpu.md", "python gpu"))
    assert code.count('"cuda"') == 1
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code.replace('"cuda"', '"cpu"'), names)
    assert names["run"]["step"] == 1 and names["batch"]["ids"].tolist() == [[5, 6, 7], [8, 0, 0]]


@needs_the_test_environment
def test_the_api_reference_matches_the_docstrings():
    import api_reference

    assert api_reference.PAGE.read_text() == api_reference.page(), "run `make docs`"


@needs_the_test_environment
def test_the_commands_in_the_docs_run(tmp_path):
    (tmp_path / "mylib.py").write_text("from numpy import asarray, from_dlpack")
    lines = [
        line for page in PAGES for block in blocks_of(page, "sh") for line in block.splitlines()
    ]
    for line in lines:
        command, *arguments = shlex.split(line.partition(">")[0], comments=True)
        if command == "make":  # CI runs these
            assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
            continue
        if command == "pip":  # as `make test-install` does
            continue
        done = subprocess.run(
            [sys.executable, "-m", command, *arguments],
            capture_output=True,
            text=True,
            cwd=tmp_path,
        )
        assert done.stdout and done.returncode in (0, 1), line  # 1 is a fault found


def test_the_docs_explain_every_code():
    from strideway._plan import failures, wording

    sources = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    codes = {
        *re.findall(r'\b(?:refusal|Reason|fault)\(\s*"([a-z-]+)",', sources),
        *(code for code, *_ in failures._CORE_ERRORS.values()),
        *wording._REASONS,
        *wording._HAZARDS,
    }
    pages = ["errors", "trees", "filling", "checkpoints", "weight-maps", "sharding"]
    text = "".join((ROOT / f"docs/{page}.md").read_text() for page in pages)
    assert len(codes) > 100 and sorted(code for code in codes if f"`{code}`" not in text) == []
