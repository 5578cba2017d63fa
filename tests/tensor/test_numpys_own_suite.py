"""NumPy's installed DLPack tests, with a `Tensor` between the producer and the consumer."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

PLUGIN = """
import numpy as np
import strideway as sw

consume = np.from_dlpack
passed_through = []

class Between:
    def __init__(self, producer):
        self.producer = producer

    def __dlpack_device__(self):
        return self.producer.__dlpack_device__()

    def __dlpack__(self, **keywords):
        capsule = sw.view(self.producer.__dlpack__(**keywords)).__dlpack__(**keywords)
        passed_through.append(True)
        return capsule

np.from_dlpack = lambda x, **keywords: consume(Between(x), **keywords)

def pytest_unconfigure():
    print("through Tensor:", len(passed_through))
"""


def test_numpys_dlpack_tests_pass(tmp_path):
    found = sorted(Path(np.__file__).parent.glob("*core/tests/test_dlpack.py"))
    if not found:
        pytest.skip("this NumPy was installed without its tests")
    (tmp_path / "between.py").write_text(PLUGIN)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "between",
        "-p",
        "no:cacheprovider",
        "--noconftest",
    ]
    (tmp_path / "pytest.ini").touch()
    done = subprocess.run(
        [*command, "-c", "pytest.ini", found[0]], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:]
    assert int(done.stdout.rpartition("through Tensor:")[2]) > 15
