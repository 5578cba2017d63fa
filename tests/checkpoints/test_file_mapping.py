"""The list of live mappings, through which an address leads back to its file."""

import os
import random
import threading
from pathlib import Path

import pytest

from strideway import _core


def mapped(path, metadata=None):
    with path.open("rb") as file:
        return _core.FileMapping(file.fileno(), path.stat().st_size, bytes(path), metadata)


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "file").write_bytes(b"0123456789")
    return path


def test_an_address_finds_its_mapping_for_as_long_as_that_lives(path):
    mappings = [mapped(path, number) for number in range(3000)]
    random.Random(0).shuffle(mappings)
    gone = [mappings.pop().start for _ in range(1500)]
    assert not any(map(_core.file_mapping_at, gone))
    for mapping in mappings:
        assert _core.file_mapping_at(mapping.start) is mapping
        assert _core.file_mapping_at(mapping.start + 9) is mapping
        assert _core.file_mapping_at(mapping.start + mapping.size) is None
    assert len({mapping.metadata for mapping in mappings}) == 1500
    assert _core.file_mapping_at(0) is None


def test_a_lookup_may_race_with_the_last_release(path):
    starts, seen = [0], set()

    def churn():
        for _ in range(2000):
            starts[0] = mapped(path, "metadata").start

    thread = threading.Thread(target=churn)
    thread.start()
    while thread.is_alive():
        if mapping := _core.file_mapping_at(starts[0]):
            seen.add((mapping.metadata, mapping.size))
    assert seen <= {("metadata", 10)}


@pytest.mark.parametrize("put_in_its_place", [lambda path: None, os.mkfifo, os.mkdir, Path.touch])
def test_it_opens_only_the_file_that_was_mapped(path, put_in_its_place):
    mapping = mapped(path)
    with open(mapping.open(), "rb") as file:
        assert file.read() == b"0123456789"
    path.unlink()
    put_in_its_place(path)
    assert mapping.open() is None


def test_a_failed_mapping_raises(path):
    with path.open("ab") as file, pytest.raises(PermissionError):
        _core.FileMapping(file.fileno(), 10, bytes(path), None)
