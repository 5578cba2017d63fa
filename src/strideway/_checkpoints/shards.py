"""Replaces the checkpoint in a folder, so that at every moment the folder holds one that is whole.

New shards need the names that the old ones have, and only one name can change at a time. So they
are written under hidden names, and an interim index that names those replaces the old index. The
usual names are then free to be linked to the new shards, and the final index names them.

`model.safetensors` counts before an interim index, for `load` as for transformers. So where it is
the old checkpoint, removing it changes over, and where it is the new one, naming it does.
"""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .._errors import ConversionError, refusal
from .._process.signals import tolerating
from .contents import Contents
from .files import DRAFT_PREFIX, draft_name, drafting, opened, replacing, sync_file, sync_folder
from .folders import INDEX_NAME, SINGLE_NAME
from .index import encode_index, read_index

_SHARD = re.compile(r"model(\.safetensors)?-\d+-of-\d+\.safetensors")
_DRAFT = re.compile(re.escape(DRAFT_PREFIX) + r"[0-9a-f]+\.(safetensors|part)")
_MOST_UNNAMED = 64

_locked_by_thread = threading.local()


def write_folder(folder: Path, shards: Sequence[Contents]) -> None:
    count = len(shards)
    names = [f"model-{n + 1:05}-of-{count:05}.safetensors" for n in range(count)]
    names = names if count > 1 else [SINGLE_NAME]
    hidden = [draft_name(".safetensors") for _ in shards]
    interim, final = _index_of(shards, hidden), _index_of(shards, names)
    give_name: Callable[[Path, Path], None] = os.replace
    _make_folder(folder)
    with _locked(folder):
        _remove_unused_drafts(folder)
        try:
            old = sorted(filter(_is_replaced, os.listdir(folder)))
            like = folder / (SINGLE_NAME if SINGLE_NAME in old or not old else old[0])
            _write_drafts(shards, [folder / name for name in hidden], like)
            # Where there is no checkpoint to keep whole, nothing needs two names.
            if any(".safetensors" in name for name in {*os.listdir(folder)} - {*hidden}):
                sync_folder(folder)
                _write_index(folder, interim, like)
                _remove_old(folder, old, keeps_single=count == 1)
                give_name = _link if count > 1 else os.replace
            for draft, name in zip(hidden, names, strict=True):
                give_name(folder / draft, folder / name)
            sync_folder(folder)
            if count > 1:
                _write_index(folder, final, folder / names[0])
            else:
                (folder / INDEX_NAME).unlink(missing_ok=True)
        finally:
            _remove_unused_drafts(folder)
        sync_folder(folder)


def _is_replaced(name: str) -> bool:
    return name in (SINGLE_NAME, INDEX_NAME) or bool(_SHARD.fullmatch(name))


def _remove_old(folder: Path, names: list[str], keeps_single: bool) -> None:
    """Before any new shard is named: mlx-lm reads no index, and must not find old and new mixed."""
    if SINGLE_NAME in names and not keeps_single:
        (folder / SINGLE_NAME).unlink()
    for name in filter(_SHARD.fullmatch, names):
        (folder / name).unlink()
    sync_folder(folder)


def _index_of(shards: Sequence[Contents], names: list[str]) -> bytes:
    # A file with only plain values is listed under those, or the index would not lead to it.
    weight_map = {
        path: name
        for shard, name in zip(shards, names, strict=True)
        for path in shard.tensors or shard.values
    }
    sizes = [leaf.item.nbytes for shard in shards for leaf in shard.tensors.values()]
    return encode_index(weight_map, sum(sizes))


def _write_index(folder: Path, text: bytes, like: Path) -> None:
    with replacing(folder / INDEX_NAME, len(text), like, ".part") as file:
        file.write(text)


def _write_drafts(shards: Sequence[Contents], paths: list[Path], like: Path) -> None:
    """They get their names together at the end, as far as there are descriptors for that."""
    with ExitStack() as at_the_end:
        for number, (shard, path) in enumerate(zip(shards, paths, strict=True)):
            with ExitStack() as at_once:
                stack = at_the_end if number < _MOST_UNNAMED else at_once
                file = stack.enter_context(drafting(path, shard.size, like))
                shard.write_to(file)
                sync_file(file)
    for path in paths:
        path.stat()  # the lock may not reach another machine, whose save would remove them


def _link(draft: Path, path: Path) -> None:
    with tolerating(OSError):  # FAT and most buckets have no hard links
        os.link(draft, path)
        return
    with draft.open("rb") as source, replacing(path, draft.stat().st_size, draft, ".part") as copy:
        shutil.copyfileobj(source, copy, 1 << 20)


def _remove_unused_drafts(folder: Path) -> None:
    """Also those that a killed save left. The ones that the index names are the checkpoint."""
    if drafts := set(filter(_DRAFT.fullmatch, os.listdir(folder))):
        with tolerating(FileNotFoundError, ConversionError):
            drafts -= set(read_index(folder / INDEX_NAME).values())
    for name in drafts:
        (folder / name).unlink(missing_ok=True)


def _make_folder(folder: Path) -> None:
    if not folder.exists():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Makes saves into one folder take turns."""
    held: set[Path] = vars(_locked_by_thread).setdefault("folders", set())
    if (key := folder.resolve()) in held:
        message = "a signal's handler or a lazy array began a save inside one into the same folder"
        raise refusal("busy", message, "save into another folder")
    with opened(folder, os.O_RDONLY) as descriptor:
        try:
            held.add(key)
            with tolerating(OSError):  # some network file systems have no locks
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            held.discard(key)
            with tolerating(OSError):  # closing is not enough if the process has forked meanwhile
                fcntl.flock(descriptor, fcntl.LOCK_UN)
