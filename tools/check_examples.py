"""Runs the examples in the docs and the docstrings, and checks the output that they show.

The `python` blocks of a page are one program. What a block prints, warnings included, must be in a
`text` block directly below it. There `...` stands for any text, such as a timing, and one address
stands for any other. A block marked `python gpu` or `python sketch` is never run, and one marked
`python download` only with --download.
"""

import argparse
import contextlib
import contextvars
import doctest
import importlib.util
import io
import linecache
import os
import pkgutil
import re
import sys
import tempfile
import threading
import traceback
import types
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
import warp as wp

import strideway as sw
from strideway import conformance

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(
    r"^(?P<block>```python(?P<downloads> download)?\n(?P<code>.*?)^```\n)"
    r"(?:\n```text\n(?P<shown>.*?)^```\n)?",
    re.DOTALL | re.MULTILINE,
)
FILENAME = "example.py"  # as a call site in the output of `watch`


class AnyAddress(doctest.OutputChecker):
    def check_output(self, want: str, got: str, optionflags: int) -> bool:
        want, got = (re.sub(r"0x[0-9a-f]{6,}", "0x", text) for text in (want, got))
        return super().check_output(want, got, optionflags | doctest.ELLIPSIS)


def output_of(code: str, module: types.ModuleType) -> str:
    def show(message: object, category: type, *_: object) -> None:
        if category.__module__ == "strideway":
            print(f"{category.__name__}: {message}")

    # Warp reads the source of a kernel.
    linecache.cache[FILENAME] = len(code), None, code.splitlines(keepends=True), FILENAME
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = show
        exec(compile(code, FILENAME, "exec"), vars(module))
    return printed.getvalue()


def check_page(page: Path, update: bool, download: bool) -> bool:
    text, is_right = page.read_text(), True
    name = f"docs_{page.stem.replace('-', '_')}"
    module = sys.modules[name] = types.ModuleType(name)

    def run(example: re.Match[str]) -> str:
        nonlocal is_right
        if example["downloads"] and not download:
            return example[0]
        place = f"{page.relative_to(ROOT)}:{text.count(chr(10), 0, example.start()) + 1}"
        shown = example["shown"] or ""
        try:
            printed = output_of(example["code"], module)
        except Exception:
            print(f"{place} raised:\n{traceback.format_exc()}")
            is_right = False
            return example[0]
        if AnyAddress().check_output(shown, printed, 0):
            return example[0]
        print(f"{place} shows:\n{shown}but prints:\n{printed}")
        is_right = is_right and update
        return example["block"] + f"\n```text\n{printed}```\n" * bool(printed)

    updated = EXAMPLE.sub(run, text)
    if update and updated != text:
        page.write_text(updated)
    return is_right


def has_examples(module_name: str) -> bool:
    """Without importing the module, which may need a framework that is not installed."""
    origin = importlib.util.find_spec(module_name).origin
    return b">>> " in Path(origin).read_bytes()


def docstrings_of(module: types.ModuleType) -> Iterator[str]:
    """doctest's own finder would miss the classes that give "strideway" as their module."""
    for value in [module, *vars(module).values()]:
        if value is module or str(getattr(value, "__module__", "")).startswith("strideway"):
            members = vars(value).values() if isinstance(value, type) else ()
            for each in (value, *members):
                if isinstance(each.__doc__, str) and ">>> " in each.__doc__:
                    yield each.__doc__


def names_for(module_name: str) -> dict[str, object]:
    """What the API reference says that its examples take as imported."""
    names = {"sw": sw, "np": np, "torch": torch, "jax": jax, "jnp": jax.numpy, "wp": wp}
    if module_name.startswith("strideway.conformance"):
        names |= {name: getattr(conformance, name) for name in conformance.__all__}
    return {"__name__": "example", **names}


def check_docstrings() -> bool:
    runner, seen = doctest.DocTestRunner(AnyAddress(), verbose=False), set()
    names = (found.name for found in pkgutil.walk_packages(sw.__path__, "strideway."))
    for name in ["strideway", *filter(has_examples, names)]:
        for docstring in docstrings_of(importlib.import_module(name)):
            if docstring not in seen:
                seen.add(docstring)
                test = doctest.DocTestParser().get_doctest(
                    docstring, names_for(name), name, None, None
                )
                in_isolation(runner.run, test)
    return runner.failures == 0 and runner.tries > 0


def in_isolation(function: Callable[..., Any], *arguments: object) -> Any:
    """Runs in an empty folder, and undoes `sw.aligned().enable()`."""
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            return contextvars.copy_context().run(function, *arguments)
        finally:
            threading.setprofile(None)
            os.chdir(ROOT)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, help="all, and the docstrings, by default")
    parser.add_argument("--docstrings", action="store_true", help="check the docstrings alone")
    parser.add_argument(
        "--update", action="store_true", help="write the real output into the pages"
    )
    parser.add_argument("--download", action="store_true", help="run the blocks that download")
    options = parser.parse_args()
    wp.config.log_level = wp.LOG_WARNING
    pages = [] if options.docstrings else [page.resolve() for page in options.pages] or PAGES
    results = [in_isolation(check_page, page, options.update, options.download) for page in pages]
    if not options.pages:
        results.append(check_docstrings())
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
