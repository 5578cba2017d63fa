"""Carries the graph of a forward pass to its derivatives, so that the function runs only once.

Only tensors can pass through the outer framework's loops and compiled programs. So a *token*, a
small tensor, stands for the graph there, and the graph lives for as long as its token does.
"""

from __future__ import annotations

import itertools
import math
import os
import struct
from functools import partial
from typing import Any
from weakref import ref

import numpy as np

from .._errors import refusal
from .specs import Spec

# Two 64-bit numbers: the graph's, and that of a row in it. Every framework takes this dtype.
TOKEN = Spec((8,), "uint16")

# Entries are removed by `dict.pop` itself, since Python code there could swallow a Ctrl-C.
_alive: dict[int, ref[Graph]] = {}
_tied: dict[int, tuple[ref[Any], list[Graph]]] = {}
_serials = itertools.count(int.from_bytes(os.urandom(7), "little"))  # unlike a user's numbers


class Graph:
    """What one run left for its derivatives. It may hold the rows of a batch of some `shape`."""

    shape: tuple[int, ...] = ()
    record: object = None  # the step that asked for it
    is_used = False

    def tokens(self, record: object, kept: list[Graph]) -> Any:
        """One for each row. The graph is added to `kept`, which is all that holds it."""
        serial = next(_serials)
        _alive[serial] = ref(self, partial(_alive.pop, serial))
        self.record = record
        kept.append(self)
        rows = [struct.pack("qq", serial, row) for row in range(math.prod(self.shape))]
        return np.ndarray(self.shape + TOKEN.shape, TOKEN.dtype, bytearray().join(rows))


def may_be_tokens(x: Any) -> bool:
    return bool(x.shape[-1:] == TOKEN.shape and x.dtype == TOKEN.dtype)


def read(tokens: Any) -> list[tuple[int, int]]:
    """The serial number and the row of each, from a NumPy array."""
    return list(struct.iter_unpack("qq", tokens.tobytes()))


def _get(serial: int) -> Graph | None:
    return reference() if (reference := _alive.get(serial)) else None


def find(name: str, serial: int) -> Any:
    if (graph := _get(serial)) is None:
        raise refusal(
            "not-repeatable",
            f"the graph of {name}'s forward pass has been freed: what was saved for the backward "
            "pass was copied, and the original was dropped",
            "keep the pullback that jax.vjp gave you, and do not offload what PyTorch saves",
        )
    graph.is_used = True
    return graph


def named_by(tokens: Any) -> list[Graph]:
    return [graph for serial in dict(read(tokens)) if (graph := _get(serial))]


def tie(graphs: list[Graph], holder: object) -> None:
    """Keeps them for as long as `holder` lives."""
    key = next(_serials)
    _tied[key] = ref(holder, partial(_tied.pop, key)), graphs
