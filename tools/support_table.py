"""Writes the table in docs/frameworks.md from the adapters' capabilities. Run by `make tables`."""

import re
from importlib.metadata import version
from pathlib import Path

from strideway import _frameworks
from strideway._model import dtypes
from strideway._model.facts import Trait

PAGE = Path(__file__).parents[1] / "docs/frameworks.md"
HEADER = ["| Framework | `to` | Versions tested | Dtypes | Copies when |", "|---|---|---|---|---|"]

# By the distribution's name. A row describes the last version.
TESTED = {
    "numpy": ("numpy", "1.26.4, 2.4.6"),
    "torch": ("torch", "2.5.1, 2.13.0"),
    "jax": ("jax", "0.4.23, 0.4.35, 0.5.1, 0.10.2"),
    "warp": ("warp-lang", "1.6.0, 1.20.1"),
    "tensorflow": ("tensorflow-cpu", "2.22.0"),
    "paddle": ("paddlepaddle", "3.3.1"),
    "mlx": ("mlx", "0.32.5"),
    "pyarrow": ("pyarrow", "27.0.0"),
    "pandas": ("pandas", "3.1.2"),
    "polars": ("polars", "2.2.0"),
    "tvm_ffi": ("apache-tvm-ffi", "0.1.16"),
}


def is_described(name):
    distribution, versions = TESTED[name]
    return version(distribution).partition("+")[0] == versions.split(", ")[-1]


def dtypes_of(limits):
    standard = [each.name for each in dtypes.ALL if each.is_standard]
    missing = [name for name in standard if name not in limits.dtypes]
    extra = [
        each.name for each in dtypes.ALL if each.name in limits.dtypes and not each.is_standard
    ]
    small = [name for name in extra if name.startswith("float8")]
    words = [name for name in extra if name not in small] + [f"{len(small)} float8"] * bool(small)
    return "; ".join(
        ["Standard" + f", less {' and '.join(missing)}" * bool(missing), ", ".join(words)][
            : 1 + bool(words)
        ]
    )


def copies_of(limits):
    if not limits.shares:
        return "Always"
    layouts = limits.copied_layouts
    causes = {
        f"not aligned to {limits.alignment} bytes": limits.alignment > 1,
        "not aligned to its items": limits.alignment == 1 and not limits.takes_split_items,
        "not row-major": Trait.STRIDED in layouts,
        "reversed": Trait.REVERSED in layouts,
        "overlapping": Trait.OVERLAPPING in layouts,
        "strides pass 32 bits": limits.has_32_bit_indices,
        "read-only": not (limits.says_read_only or limits.is_immutable),
        "64-bit, in 32-bit mode": limits.narrowed,
        ", ".join(sorted(limits.copied_dtypes)): limits.copied_dtypes,
    }
    text = "; ".join(cause for cause, holds in causes.items() if holds)
    return text[:1].upper() + text[1:] or "Never, for its own sake"


def row_of(name):
    framework = _frameworks.load(name)
    limits = framework.capabilities()
    cells = (f'`"{name}"`', TESTED[name][1], dtypes_of(limits), copies_of(limits))
    if not framework.is_target:
        cells = ("Source only", TESTED[name][1], "Booleans and numbers", "")
    return "| " + " | ".join((framework.title, *cells)) + " |"


if __name__ == "__main__":
    table = "\n".join([*HEADER, *map(row_of, TESTED)]) + "\n"
    PAGE.write_text(
        re.sub(
            r"\| Framework \| `to`.*?\n\n", table + "\n", PAGE.read_text(), count=1, flags=re.DOTALL
        )
    )
