"""Makes a second run draw the same random numbers as the first."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from ..._core import convert
from ..errors import unsupported
from ..specs import Spec

# A replay state is a graph's serial number, whether the run drew, and the generator's state.
_SERIAL, _DREW, _STATE = slice(0, 7), 7, slice(8, None)


def state() -> bytes:
    return convert(torch.default_generator.get_state(), "numpy").tobytes()  # type: ignore[no-any-return]


REPLAY_STATE = Spec((_STATE.start + len(state()),), "uint8")


def replay_state(serial: int, before: bytes, may_draw: bool) -> Any:
    """For a run that has just ended, and began in the state `before`."""
    has_drawn = state() != before
    if has_drawn and not may_draw:
        message = "this JAX's jax.checkpoint could give a random function two different runs"
        raise unsupported(message, "turn off jax_remat3, or pass the random numbers as an argument")
    header = serial.to_bytes(_SERIAL.stop, "little") + bytes([has_drawn])
    return np.frombuffer(header + before, "uint8")


def serial_of(replay_state: Any) -> int:
    return int.from_bytes(replay_state[_SERIAL].tobytes(), "little")


def drew(replay_states: Any) -> bool:
    return bool(replay_states[..., _DREW].any())


@contextmanager
def replaying(replay_state: Any) -> Iterator[None]:
    """Leaves the generator alone if it can, since another thread may be drawing from it."""
    if replay_state is None or not drew(replay_state):
        yield
        return
    now = torch.get_rng_state()
    torch.set_rng_state(convert(replay_state[_STATE], "torch", copy=True))
    try:
        yield
    finally:
        torch.set_rng_state(now)
