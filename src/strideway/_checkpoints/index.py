"""Sharded models: the index of one, and which file a folder stands for."""

from __future__ import annotations

import json
import re
from pathlib import Path, PurePosixPath

from .._errors import ConversionError, refusal
from .._process.signals import reraise_interrupt
from .errors import damaged, listed, prefixed, quoted
from .header import MAX_HEADER_BYTES, without_repeats

# As transformers and diffusers name them. A variant, such as "fp16", follows "index".
_USUAL_NAMES = ("model.safetensors", "model.safetensors.index.json")
_INDEX = re.compile(r".*(?<!\.bin)(?<!\.h5)(?<!\.msgpack)\.index(\.\w+)?\.json")
_SHARD = re.compile(r".*-\d+-of-\d+(\.\w+)?\.safetensors")


def read_index(path: Path) -> dict[str, str]:
    """For each tensor's name, the name of its shard, which is a file beside the index."""
    if (size := path.stat().st_size) > MAX_HEADER_BYTES:
        message = f"the index is too large: {size:,} bytes, past the limit of {MAX_HEADER_BYTES:,}"
        raise damaged("bad-index", message)
    try:
        index = json.loads(path.read_bytes(), object_pairs_hook=without_repeats)
    except ConversionError:
        raise
    except (ValueError, RecursionError) as error:
        reraise_interrupt(error)
        raise damaged("bad-index", f"the index is not valid JSON ({error})") from None
    weight_map = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(weight_map, dict):
        message = 'it is not the index of a sharded model: it has no "weight_map" object'
        raise refusal("bad-index", message, "pass the model's .index.json, or its folder")
    shards = {name: _shard_name(name, shard) for name, shard in weight_map.items()}
    present = {each.name for each in path.parent.iterdir() if each.exists()}
    if missing := sorted(set(shards.values()) - present):
        message = f"the index names shards that are missing from its folder: {listed(missing)}"
        raise refusal("missing-shard", message, "download them into that folder")
    return shards


def _shard_name(tensor: str, shard: object) -> str:
    parts = PurePosixPath(shard).parts if isinstance(shard, str) else ()
    if len(parts) != 1 or parts[0] in ("..", "/", "//"):
        raise refusal(
            "bad-index",
            f"the index puts {quoted(tensor)} in {quoted(shard)}, which is not a file in its own "
            "folder",
            "put each shard, or a symbolic link to it, beside the index, and name it with no path",
        )
    return parts[0]


def checkpoint_in(folder: Path) -> Path:
    """The one file or index that the folder holds. It never chooses between two models."""
    names = sorted(each.name for each in folder.iterdir() if not each.name.startswith("."))
    found = [name for name in names if name in _USUAL_NAMES]
    if not found:
        found = [name for name in names if _INDEX.fullmatch(name)]
        files = {name for name in names if name.endswith(".safetensors")}
        for index in found:
            with prefixed(quoted(index)):
                files -= set(read_index(folder / index).values())
        if not found and (shards := sorted(filter(_SHARD.fullmatch, files))):
            message = f"the folder holds shards, such as {quoted(shards[0])}, but not their index"
            raise refusal("no-checkpoint", message, "download the model's .index.json into it")
        found += sorted(files)
    if len(found) > 1:
        message = f"the folder holds several checkpoints: {listed(found)}"
        raise refusal("several-checkpoints", message, "pass the path of the one that you want")
    if not found:
        holds = f"it holds {listed(names)}" if names else "it is empty"
        message = f"the folder has no .safetensors file and no index of one: {holds}"
        raise refusal("no-checkpoint", message, "download the model's safetensors files into it")
    return folder / found[0]
