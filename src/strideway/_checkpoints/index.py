"""The index of a sharded model, which says for each tensor which file beside it holds it."""

from __future__ import annotations

import json
import os
from pathlib import Path, PurePosixPath

from .._errors import refusal
from .._process.signals import tolerating
from . import json_text
from .errors import damaged, quoted
from .files import open_regular


def is_index(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read_index(path: Path) -> dict[str, str]:
    with open_regular(path) as file:
        text = file.read(min(os.fstat(file.fileno()).st_size, json_text.MAX_BYTES) + 1)
    if len(text) <= json_text.MAX_BYTES:
        with tolerating(UnicodeError):  # which parsing it then reports
            text = text.decode(json.detect_encoding(text)).encode()
    if excess := json_text.excess(text):
        raise damaged("bad-index", f"the index is too large: it has {excess}")
    index = json_text.parse(text, "the index", "bad-index")
    weight_map = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(weight_map, dict):
        message = 'it is not the index of a sharded model: it has no "weight_map" object'
        raise refusal("bad-index", message, "pass the model's .index.json, or its folder")
    checked: dict[str, str] = {}  # there are many tensors to a shard
    for name, shard in weight_map.items():
        if not isinstance(shard, str) or shard not in checked:
            checked[shard] = _shard_name(name, shard)
    return {name: checked[shard] for name, shard in weight_map.items()}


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


def encode_index(weight_map: dict[str, str], total_size: int) -> bytes:
    index = {"metadata": {"total_size": total_size}, "weight_map": weight_map}
    text = f"{json.dumps(index, indent=2)}\n".encode()
    if excess := json_text.excess(text):
        raise refusal("header-too-large", f"the index needs {excess}", "save fewer tensors")
    return text
