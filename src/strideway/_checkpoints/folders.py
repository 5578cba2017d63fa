"""Which files a path stands for. A folder is read as its publishers' libraries read it.

transformers prefers `model.safetensors` to an index, diffusers prefers the index, and mlx-lm takes
every `model*.safetensors` and no index. So each lets stale files be published that it never reads.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from .._errors import ConversionError, refusal
from .errors import listed, prefixed, quoted
from .files import DRAFT_PREFIX
from .index import is_index, read_index

SINGLE_NAME = "model.safetensors"
INDEX_NAME = "model.safetensors.index.json"

_USUAL_MODELS = ("model", "diffusion_pytorch_model")
_INDEX = re.compile(r".*(?<!\.bin)(?<!\.h5)(?<!\.msgpack)\.index(\.\w+)?\.json", re.IGNORECASE)
_NUMBERING = re.compile(r"-(\d+)-of-(\d+)(?=\.)")
_EXTENSIONS = re.compile(r"\.(safetensors|index|json)\b")
_VARIANT = re.compile(r"\.((fp|bf)\d+\w*|(non_)?ema)$")


class Checkpoint(NamedTuple):
    path: Path  # the file, the index or the folder that errors name
    files: list[Path]
    weight_map: dict[str, str]  # from the index, if there is one


def find_checkpoint(path: Path) -> Checkpoint:
    if path.is_dir():
        with prefixed(f"in '{path}'"):
            return _in_folder(path)
    if not is_index(path):
        return Checkpoint(path, [path], {})
    with prefixed(f"in '{path}'"):
        indexed = _indexed(path)
        if missing := _missing(indexed):
            raise _missing_shards(missing)
    return indexed


def _indexed(index: Path) -> Checkpoint:
    weight_map = read_index(index)
    files = [index.parent / shard for shard in dict.fromkeys(weight_map.values())]
    return Checkpoint(index, files, weight_map)


def _missing(indexed: Checkpoint) -> list[str]:
    present = {each.name for each in indexed.path.parent.iterdir()}
    return [file.name for file in indexed.files if not (file.name in present and file.exists())]


def _missing_shards(names: list[str]) -> ConversionError:
    message = f"the index names shards that are missing from its folder: {listed(names)}"
    return refusal("missing-shard", message, "download them into that folder")


def _in_folder(folder: Path) -> Checkpoint:
    """It never chooses between two models."""
    everything = sorted(each.name for each in folder.iterdir() if not each.name.startswith("."))
    models = _by_model(everything)
    indexes = {model: list(_indexes_among(folder, names)) for model, names in models.items()}
    named = {file for each in chain(*indexes.values()) for file in each.files}
    found: list[Checkpoint] = []
    for model, names in models.items():
        files = [folder / name for name in names if not _INDEX.fullmatch(name)]
        found += _whole_ones(indexes[model], [file for file in files if file not in named])
    if len(found) > 1:
        names = sorted((each.files[0] if each.path == folder else each.path).name for each in found)
        message = f"the folder holds several checkpoints: {listed(names)}"
        raise refusal("several-checkpoints", message, "pass the path of the one that you want")
    if not found:
        holds = f"it holds {listed(everything)}" if everything else "it is empty"
        message = f"the folder has no .safetensors file and no index of one: {holds}"
        raise refusal("no-checkpoint", message, "download the model's safetensors files into it")
    return found[0]


def _by_model(names: list[str]) -> dict[str, list[str]]:
    """The files and indexes of each model that may be meant, under a name such as "unet.fp16"."""
    models: dict[str, list[str]] = {}
    for name in names:
        if name.lower().endswith(".safetensors") or _INDEX.fullmatch(name):
            models.setdefault(_EXTENSIONS.sub("", _NUMBERING.sub("", name.lower())), []).append(
                name
            )
    for usual in _USUAL_MODELS:
        if not all(map(_NUMBERING.search, models.get(usual, ()))):
            return {usual: models[usual]}
    return {
        model: names
        for model, names in models.items()
        if not (_VARIANT.search(model) and _VARIANT.sub("", model) in models)
    }


def _indexes_among(folder: Path, names: list[str]) -> Iterator[Checkpoint]:
    """Beside a whole file, neither its own index counts nor that of an unfinished save."""
    singles = [name for name in names if not (_INDEX.fullmatch(name) or _NUMBERING.search(name))]
    for name in filter(_INDEX.fullmatch, names):
        with prefixed(f"in {quoted(name)}"):
            indexed = _indexed(folder / name)
        shards = [file.name for file in indexed.files if not file.name.startswith(DRAFT_PREFIX)]
        if not singles or shards not in ([], singles):
            yield indexed


def _whole_ones(indexes: list[Checkpoint], files: list[Path]) -> list[Checkpoint]:
    """Among one model's indexes, and its files that no index names. Raises if only parts are."""
    shards = [file for file in files if _NUMBERING.search(file.name)]
    singles = [Checkpoint(file, [file], {}) for file in files if not _NUMBERING.search(file.name)]
    if found := singles + [each for each in indexes if not _missing(each)]:
        return found
    if _is_complete(shards):
        return [Checkpoint(shards[0].parent, shards, {})]
    if indexes:
        with prefixed(f"in {quoted(indexes[0].path.name)}"):
            raise _missing_shards(_missing(indexes[0]))
    if shards:
        message = f"the folder holds some shards, such as {quoted(shards[0].name)}, but not their "
        raise refusal(
            "no-checkpoint", f"{message}index", "download the model's other files into it"
        )
    return []


def _is_complete(shards: list[Path]) -> bool:
    """Whether they are numbered from 1 of n to n of n."""
    numbers = [tuple(map(int, _NUMBERING.findall(shard.name)[-1])) for shard in shards]
    return bool(shards) and sorted(numbers) == [(n + 1, len(shards)) for n in range(len(shards))]
