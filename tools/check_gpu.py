"""Builds Strideway with what this Python has, downloading nothing, and checks it on the GPU.

    python3 tools/check_gpu.py [--output FILE] [--only NAME]... [--seconds N]

It needs a C compiler, Python's headers, NumPy and packaging. A machine that is offline may lack
CMake and the build backend, so this calls the compiler itself, on the sources of CMakeLists.txt.
"""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NATIVE = ROOT / "native"
COMPILER = os.environ.get("CC", "cc")
KERNEL_FLAGS = {
    "isa_portable": [],
    **{"x86_64": {"isa_avx2": ["-mavx2", "-mf16c"]}, "aarch64": {"isa_neon": []}}.get(
        platform.machine(), {}
    ),
}


def what_is_missing():
    headers = Path(sysconfig.get_path("include"), "Python.h")
    needs = {
        "Python 3.10 or newer": sys.version_info >= (3, 10),
        f"a C compiler ({COMPILER})": shutil.which(COMPILER),
        f"Python's headers ({headers})": headers.exists(),
        "NumPy": find_spec("numpy"),
        "packaging": find_spec("packaging"),
    }
    return [name for name, found in needs.items() if not found]


def compile_one(source, folder):
    import numpy

    output = folder / f"{'_'.join(source.parts[-3:])}.o"
    flags = ["-std=gnu11", "-O3", "-DNDEBUG", "-fPIC", "-fvisibility=hidden"]
    if source.stem in KERNEL_FLAGS:
        flags += ["-fno-trapping-math", *KERNEL_FLAGS[source.stem]]
    includes = [f"-I{each}" for each in (sysconfig.get_path("include"), numpy.get_include())]
    subprocess.run([COMPILER, *flags, *includes, "-c", source, "-o", output], check=True)
    return output


def build(folder):
    package = folder / "strideway"
    shutil.copytree(ROOT / "src/strideway", package, ignore=shutil.ignore_patterns("*.so"))
    core = [*NATIVE.glob("core/**/*.c"), *NATIVE.glob("python/**/*.c")]
    modules = {
        "_core": [each for each in core if each.stem in KERNEL_FLAGS or each.stem[:4] != "isa_"],
        "conformance/_native": [NATIVE / "conformance.c"],
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for name, sources in modules.items():
            objects = pool.map(lambda source: compile_one(source, folder), sources)
            output = package / (name + sysconfig.get_config_var("EXT_SUFFIX"))
            link = [COMPILER, "-shared", "-pthread", *objects, "-ldl", "-lm", "-o", output]
            subprocess.run(link, check=True)


def main():
    if missing := what_is_missing():
        sys.exit(f"FAILED: Strideway cannot be built here without {', '.join(missing)}")
    with tempfile.TemporaryDirectory() as folder:
        print("Building Strideway", flush=True)
        try:
            build(Path(folder))
        except subprocess.CalledProcessError:
            sys.exit("FAILED: Strideway did not compile; the compiler's messages are above")
        path = os.pathsep.join(filter(None, (folder, os.environ.get("PYTHONPATH"))))
        command = [sys.executable, "-m", "strideway", "check-gpu", *sys.argv[1:]]
        return subprocess.run(command, env={**os.environ, "PYTHONPATH": path}).returncode


if __name__ == "__main__":
    sys.exit(main())
