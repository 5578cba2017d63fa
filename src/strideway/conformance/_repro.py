"""Writes one check as a script for a bug report, which needs NumPy and the library alone.

The judge and the calls of the framework are quoted from their source, so the script cannot drift
from the check. The builder and the plumbing have shorter stand-ins, which the tests compare.
"""

from __future__ import annotations

import ast
import ctypes
import sys
import textwrap
from pathlib import Path

from .._errors import printable
from ._builder import FILLER, Producer
from ._catalogue import Probe
from ._excerpts import PACKAGE, Scope, excerpt, names_in, scope_of
from ._runner import Result
from ._subject import Subject
from ._verdicts import Skip
from ._worker import PROBES

_STAND_INS = """
import numpy as np
from ._capsules import export_of, opened

Refuse = Exception

def ask(x, **keywords):
    return opened(x.__dlpack__(**keywords)) if keywords else export_of(x)

def read(y):
    if hasattr(y, "__dlpack__") and not hasattr(y, "__array__"):
        return np.asarray(y) if hasattr(y, "__array_interface__") else np.from_dlpack(y)
    return np.asarray(y)

def compute(y):
    return y + y

def address(y):
    return read(y).ctypes.data

def shares(y, source):
    return address(y) == source.address

def takes(values):
    return True

def disagrees(x, values):
    return False

def is_writable(x):
    return hasattr(x, "__array__") and np.asarray(x).flags.writeable
"""

# Enough for the dtypes that NumPy has.
_PLAIN_STAND_INS = """
import ctypes
import numpy as np

def difference(found, expected):
    return "" if np.array_equal(found, expected) else f"{found} for {expected}"

def values_of(export):
    memory = (ctypes.c_char * 4096).from_address(export.address - 1024)
    strides = export.strides and [4 * step for step in export.strides]
    return np.ndarray(export.shape, "float32", memory, 1024, strides).copy()

def examine_twice(x, expected):
    first, second = np.from_dlpack(x), np.from_dlpack(x)
    np.testing.assert_array_equal(first, expected, strict=True)
    return ("pass" if first.ctypes.data == second.ctypes.data else "copy"), ""
"""


def _examine(seen: Result) -> str:
    """A stand-in for the consumer's judge, with only the steps that bear on what was seen."""
    fails_in_reading = seen.verdict == "wrong" and "y + y" not in seen.detail
    lines = [
        "import numpy as np",
        "def examine(y, source):",
        f"    np.testing.assert_array_equal(read(y), source.values, strict={fails_in_reading})",
    ]
    if "y + y" in seen.detail or "computing" in seen.detail:
        lines.append("    doubled = source.values + source.values")
        lines.append("    np.testing.assert_array_equal(read(compute(y)), doubled)")
    if seen.verdict == "copy":
        lines.append('    return ("pass" if address(y) == source.address else "copy"), ""')
    else:
        lines.append('    return "pass", ""')
    return "\n".join(lines)


def _library(subject: Subject) -> tuple[Scope, list[str]]:
    """Its functions, and the statements that start it."""
    if subject.framework:
        path = PACKAGE / "_libraries" / f"{subject.framework}.py"
        statements = ast.parse(path.read_text(encoding="utf-8")).body
        calls = [ast.unparse(each) for each in statements if isinstance(each, ast.Expr)]
        return scope_of(path), calls
    text = ""
    for name, spec in (("consume", subject.consumer), ("produce", subject.producer)):
        if spec:
            module, _, function = spec.rpartition(":")
            if all(map(str.isidentifier, module.split("."))):
                # Under a name of its own, which none of the script's can hide.
                text += f"import {module} as {name}r\n{name} = {name}r.{function}\n"
            else:
                text += (
                    f"import importlib\n{name} = importlib.import_module({module!r}).{function}\n"
                )
    return scope_of(text), []


def _producer(probe: Probe, script: str) -> str:
    """A stand-in for the builder, with this tensor's numbers and only what `script` uses."""
    source: Producer = probe.arguments()[0]
    values, (_, bits, lanes) = source.values, source.dtype
    if bits < 8:
        packed = list(ctypes.string_at(source.address, -(-values.size * bits // 8)))
        place = f"self.memory[start : start + {len(packed)}] = {packed}  # packed"
    else:
        steps = (*(step * lanes for step in source.strides), 1)[: values.ndim]
        layout = f"self.memory, start, {tuple(step * values.itemsize for step in steps)}"
        place = f"np.ndarray({values.shape}, self.values.dtype, {layout})[...] = self.values"
    data = f"address - {source.byte_offset}" if source.byte_offset else "address"
    shape, strides = "extents.ctypes.data", f"extents.ctypes.data + {8 * len(source.shape)}"
    fields = (
        data if values.size else 0,
        *source.device,
        len(source.shape),
        *source.dtype,
        shape if source.shape else 0,
        strides if source.shape and not source.null_strides else 0,
        source.byte_offset,
    )
    deleter = "ctypes.cast(self.deleter, ctypes.c_void_p).value" if source.has_deleter else "0"
    major, minor = source.version or (0, 0)
    counts, copies = ".deleted" in script, "copy=True" in script
    flags = "2 if copy else 0" if copies else source.flags

    # Each part is left out unless its condition holds.
    parts = (
        (True, f"""\
class Producer:
    def __init__(self):
        self.values = {probe.values}
        self.memory, self.kept, self.calls = np.full(4096, {FILLER}, "uint8"), [], []
        start = 1024 + ({source.alignment} - self.memory.ctypes.data) % {2 * source.alignment}
        {place}
        self.address = self.memory.ctypes.data + start  # aligned to {source.alignment} bytes"""),
        (source.has_deleter, """\
        self.deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.calls.append)"""),
        (".requests" in script, "        self.requests = []"),
        ("source.dtype" in script, f"""\
        self.dtype, self.device = {source.dtype}, {source.device}"""),
        (counts, """
    exported = property(lambda self: len(self.kept))

    @property
    def deleted(self):  # an unused capsule would call the deleter as it is dropped
        return len(self.calls) + sum('"dltensor' in repr(each[0]) for each in self.kept)"""),
        (True, f"""
    def __dlpack_device__(self):
        return {source.device}

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        address, extents = self.address, np.array({[*source.shape, *source.strides]}, "int64")"""),
        (".requests" in script, """\
        self.requests.append({"stream": stream, "max_version": max_version})"""),
        (copies, "        address = self.values.ctypes.data if copy else address"),
        (True, f"""\
        # DLTensor: data, device type and id, ndim, code, bits, lanes, shape, strides, byte_offset
        fields = {", ".join(map(str, fields))}
        tensor = struct.pack("PiiiBBHPPQ", *fields)
        deleter = {deleter}
        name, managed = b"dltensor", tensor + struct.pack("PP", 0, deleter)"""),
        (source.version, f"""\
        if max_version and max_version[0] >= 1:  # version, manager_ctx, deleter, flags
            header = struct.pack("IIPPQ", {major}, {minor}, 0, deleter, {flags})
            name, managed = b"dltensor_versioned", header + tensor"""),
        (source.flags & Producer.READ_ONLY, """\
        else:
            raise BufferError("a legacy capsule cannot say that it is read-only")"""),
        (True, """\
        new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p)
        capsule = new(("PyCapsule_New", ctypes.pythonapi))(managed, name, None)
        self.kept.append((capsule, managed, extents))
        return capsule"""),
    )  # fmt: skip
    return "\n".join(text for is_needed, text in parts if is_needed)


def _quoted(subject: Subject, probe: Probe, seen: Result) -> tuple[set[str], list[str]]:
    checks = scope_of(Path(sys.modules[probe.judge.__module__].__file__ or ""))
    library, start = _library(subject)
    overrides = {**scope_of(_STAND_INS), **library}
    if "ml_dtypes" not in probe.values and "NULL data" not in seen.detail:
        overrides |= scope_of(_PLAIN_STAND_INS)
    if probe.check.role == "consumer":
        overrides |= scope_of(_examine(seen))
    names = [probe.judge.__name__, *names_in(ast.parse(probe.values)), "np"]
    values = scope_of(PACKAGE / "_values.py")
    imports, definitions = excerpt(names, {**values, **checks}, overrides)
    imports |= {"import ml_dtypes"} if "ml_dtypes" in probe.values else set()
    return imports, [*start, *definitions]


def script(subject: Subject, seen: Result, version: str | None = None) -> str:
    """It exits with 0 once what was `seen` is mended."""
    probe = PROBES[seen.id]
    try:
        probe.arguments()
    except Skip as error:
        raise ValueError(f"there is no script for {seen.id}: {error}") from None
    imports, definitions = _quoted(subject, probe, seen)
    arguments = f"{probe.values}, lambda x: {probe.view}" if probe.view else probe.values
    if probe.check.role == "consumer":
        imports |= {"import ctypes", "import struct"}
        definitions.append(_producer(probe, "".join(definitions)))
        arguments = "source := Producer()"  # the name keeps the memory alive to the end
    ending = (
        f"verdict, detail = {probe.judge.__name__}({arguments})\n"
        "print(verdict, detail)\n"
        'raise SystemExit(verdict != "pass")\n'
    )
    title = f"{subject.title} {version}" if version else subject.title
    about = (
        f"DLPack, for a {seen.role} ({seen.level}): {seen.rule}",
        f"Seen with {title}: {seen.verdict}: {seen.detail}".removesuffix(": "),
    )
    head = [
        textwrap.fill(printable(x), 100, initial_indent="# ", subsequent_indent="#   ")
        for x in about
    ]
    return "\n\n".join(["\n".join([*head, *sorted(imports)]), *definitions, ending])
