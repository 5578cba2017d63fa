"""Writes docs/api.md from the docstrings of the public names. Run by `make docs`.

The page is kept in the repository, so that it can be read there too. It is made from the imported
package, since some docstrings are in C.
"""

import inspect
import re
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path

import strideway as sw
import strideway.conformance
import strideway.transport.dask

PAGE = Path(__file__).parents[1] / "docs/api.md"
INTRODUCTION = """\
# API

<!-- Written by `make docs`. Edit the docstrings, not this page. -->

These are all the public names. A module whose name starts with an underscore is private. The
examples take these imports as given:

```python
import jax
import jax.numpy as jnp
import numpy as np
import torch
import warp as wp

import strideway as sw
from strideway.conformance import CHECKS, Producer, parametrize, run
```"""
# A section's title, the page that says more, and its names.
SECTIONS = [
    ("Converting", "converting.md", "convert view Tensor may_share_memory synchronize"),
    ("Filling and stacking", "filling.md", "copy_into restore stack"),
    ("Weight maps", "weight-maps.md", "WeightMap"),
    ("Finding copies", "avoiding-copies.md", "explain Plan Report watch"),
    ("Allocating", "avoiding-copies.md", "empty zeros aligned config"),
    ("Checkpoints", "checkpoints.md", "load load_metadata save"),
    ("Gradients", "gradients.md", "wrap"),
    ("Processes", "processes.md", "to_shared_memory transport.dask.register"),
    ("Other frameworks", "adding-a-framework.md", "register Framework"),
    (
        "Errors and warnings",
        "errors.md",
        "ConversionError CopyRequiredError PrecisionWarning UnconvertedWarning",
    ),
    (
        "Testing DLPack",
        "conformance.md",
        "conformance.run conformance.parametrize conformance.Producer conformance.Check "
        "conformance.Result",
    ),
]
# The classes that users call.
CONSTRUCTED = ("WeightMap", "aligned", "watch", "conformance.Producer")
FIELD = re.compile(r"^(\w+) {2,}(.*(?:\n +.*)*)", re.MULTILINE)  # a name, a gap and its meaning


def as_markdown(docstring: str) -> Iterator[str]:
    for paragraph in docstring.split("\n\n"):
        if paragraph.startswith(">>>"):
            yield f"```pycon\n{paragraph}\n```"
        elif FIELD.match(paragraph):
            fields = FIELD.findall(paragraph)
            yield "\n".join(f"- `{name}`: {' '.join(text.split())}" for name, text in fields)
        else:
            yield paragraph


def call_of(name: str, function: object) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return name + str(inspect.Signature(bare)).replace("'", '"')


def members_of(cls: type) -> Iterator[str]:
    for name, member in vars(cls).items():
        is_function = inspect.isfunction(member)
        if name[0] != "_" and (is_function or inspect.isdatadescriptor(member)) and member.__doc__:
            first, *rest = as_markdown(inspect.getdoc(member))
            yield f"**`{call_of(name, member) if is_function else name}`**: {first}"
            yield from rest


def entry(name: str) -> Iterator[str]:
    value = attrgetter(name)(sw)
    docstring = inspect.getdoc(value)
    if ">>>" not in docstring:
        raise ValueError(f"the docstring of {name} has no example")
    yield f"### `{name}`"
    if inspect.isroutine(value) or name in CONSTRUCTED:
        called = name.rpartition(".")[2] if "." in name else f"sw.{name}"
        yield f"```python sketch\n{call_of(called, value)}\n```"
    yield from as_markdown(docstring)
    if not inspect.isroutine(value) and not issubclass(cls := class_of(value), tuple):
        yield from members_of(cls)


def class_of(value: object) -> type:
    return value if inspect.isclass(value) else type(value)


def page() -> str:
    listed = {name for *_, names in SECTIONS for name in names.split()}
    # CHECKS is a plain tuple, which the entry of Check describes.
    kit = {f"conformance.{name}" for name in sw.conformance.__all__ if name != "CHECKS"}
    if missing := {*sw.__all__, *kit} - listed:
        raise ValueError(f"no section has {sorted(missing)}")
    parts = [INTRODUCTION]
    for title, more, names in SECTIONS:
        parts += [f"## {title}", f"The manual has [the rules in full]({more})."]
        parts += [part for name in names.split() for part in entry(name)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    if PAGE.read_text() != (text := page()):
        PAGE.write_text(text)
