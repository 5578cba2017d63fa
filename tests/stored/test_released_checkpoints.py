"""What an earlier release saved opens whole. write_checkpoints.py made the samples."""

from pathlib import Path

import numpy as np
import pytest
from write_checkpoints import METADATA, TENSORS, VALUES

import strideway as sw

from support import assert_same, jax, needs

HERE = Path(__file__).parent


@pytest.mark.parametrize("name", ["c3f7a75", "values-1"])
def test_tensors_and_metadata(name):
    loaded = sw.load(path := HERE / f"{name}.safetensors")
    for key, expected in TENSORS.items():
        assert_same(loaded[key], expected)
    assert sw.load_metadata(path) == METADATA


def test_plain_values():
    loaded = sw.load(HERE / "values-1.safetensors")
    assert_same(loaded.pop("key"), np.uint32([0, 7]))
    assert repr({name: x for name, x in loaded.items() if name not in TENSORS}) == repr(VALUES)


@needs("jax")
def test_a_random_key():
    key = sw.load(HERE / "values-1.safetensors", "jax")["key"]
    assert key == jax.random.key(7, impl="threefry2x32")
