import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import FRAMEWORKS, in_child, needs

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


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


@pytest.mark.skipif(len(FRAMEWORKS) < 4, reason="needs every framework")
def test_the_code_in_the_docs_runs():
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    programs = [
        "".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)) for page in pages
    ]
    assert programs[0]
    in_child(f"for program in {programs!r}: exec(program, {{}})", prelude="")
