"""Compiles the CUDA kernels to the PTX that a build embeds, or checks that it is current.

Run it with `make kernels` or `make test-kernels`, which install the compilers. NVRTC 12.0 writes
the PTX, because a driver refuses any that is newer than itself.
"""

import argparse
import ctypes as c
import importlib.util
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

KERNELS = Path(__file__).parents[1] / "native/core/cuda/kernels"
EMBEDDED = KERNELS / "ptx.inc"
HEADING = "// Made from kernels.cu by `make kernels`.\n// clang-format off\n"
# NVRTC has no standard headers.
STDINT = "".join(
    f"typedef signed {name} int{bits}_t; typedef unsigned {name} uint{bits}_t;\n"
    for name, bits in [("char", 8), ("short", 16), ("int", 32), ("long long", 64)]
)
OPTIONS = [
    "--gpu-architecture=compute_75",
    "--std=c++17",
    "--device-as-default-execution-space",
    "--define-macro=__builtin_clz=__clz",
    f"--include-path={KERNELS}",
]
OLD_PTXAS, NEW_PTXAS = "cuda_nvcc/bin/ptxas", "cu13/bin/ptxas"


def installed(name: str) -> Path:
    spec = importlib.util.find_spec("nvidia")
    if not spec or not spec.submodule_search_locations:
        sys.exit("The compilers are missing: run `make kernels`.")
    return Path(spec.submodule_search_locations[0], name)


def compile_kernels() -> str:
    c.CDLL(str(installed("cuda_nvrtc/lib/libnvrtc-builtins.so.12.0")))
    nvrtc = c.CDLL(str(installed("cuda_nvrtc/lib/libnvrtc.so.12")))
    program = c.c_void_p()

    def strings(*texts: str) -> "c.Array[c.c_char_p]":
        return (c.c_char_p * len(texts))(*(text.encode() for text in texts))

    def fetch(what: str) -> str:
        size = c.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, c.byref(size))
        text = c.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.value.decode()

    source = (KERNELS / "kernels.cu").read_bytes()
    nvrtc.nvrtcCreateProgram(
        c.byref(program), source, b"kernels.cu", 1, strings(STDINT), strings("stdint.h")
    )
    if nvrtc.nvrtcCompileProgram(program, len(OPTIONS), strings(*OPTIONS)) or fetch("ProgramLog"):
        sys.exit(fetch("ProgramLog"))
    lines = (" ".join(line.partition("//")[0].split()) for line in fetch("PTX").splitlines())
    # NVRTC adds constants of `nv::target` that nothing uses.
    return "".join(f"{line}\n" for line in lines if line and "2nv6target" not in line)


def embedded(ptx: str) -> str:
    escaped = ptx.replace('"', r"\"")
    return HEADING + "".join(f'"{line}\\n"\n' for line in escaped.splitlines())


def newest_architecture() -> str:
    usage = subprocess.check_output([installed(NEW_PTXAS), "--help"], text=True)
    return f"sm_{max(map(int, re.findall(r'sm_([0-9]+)', usage)))}"


def assemble(ptx: str, ptxas: str, architecture: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.ptx").write_text(ptx)
        strict = ["--warn-on-spills", "--warn-on-local-memory-usage", "--warning-as-error"]
        command = [installed(ptxas), "-v", *strict, f"--gpu-name={architecture}", "kernels.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    used = re.findall(r"entry function 'sw_(\w+)'.*?Used (\d+) registers", done.stderr, re.DOTALL)
    registers = ", ".join(f"{name} {count}" for name, count in sorted(used))
    print(f"{architecture}, by {ptxas}: no spills; registers: {registers}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and assemble the PTX")
    checks = parser.parse_args().check
    # The compiler takes a second, or else loops for ever: see values.h.
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    ptx = compile_kernels()
    if not checks:
        EMBEDDED.write_text(embedded(ptx))
        return
    if EMBEDDED.read_text() != embedded(ptx):
        sys.exit(f"{EMBEDDED} is out of date: run `make kernels`.")
    for architecture in ("sm_75", "sm_90"):
        assemble(ptx, OLD_PTXAS, architecture)
    for architecture in ("sm_90", newest_architecture()):
        assemble(ptx, NEW_PTXAS, architecture)


if __name__ == "__main__":
    main()
