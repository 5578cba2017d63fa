"""Sharded models and folders."""

import json
import os

import pytest
from handmade import assert_raises, write

import strideway as sw
from strideway._checkpoints import json_text

from support import assert_same, ramp

ARRAYS = {"c": ramp(3), "a": ramp(2, 2), "b": ramp(5, dtype="int8")}
FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))
WEIGHT_MAP = {"c": FIRST, "a": SECOND, "b": FIRST}


def write_index(index, weight_map, **options):
    index.write_text(json.dumps({"metadata": {}, "weight_map": weight_map}), **options)


@pytest.fixture
def index(tmp_path):
    (folder := tmp_path / "model").mkdir()
    write(folder / FIRST, {name: ARRAYS[name] for name in "bc"})
    write(folder / SECOND, {"a": ARRAYS["a"]})
    (folder / "config.json").write_text("{}")
    write_index(index := folder / "model.safetensors.index.json", WEIGHT_MAP)
    return index


def assert_whole(path):
    loaded = sw.load(path, copy=None)
    assert list(loaded) == list(ARRAYS)
    for name, array in ARRAYS.items():
        assert_same(loaded[name], array)


def test_by_the_index_or_the_folder(index, monkeypatch):
    assert_whole(index)
    assert_whole(index.parent)
    monkeypatch.chdir(index.parent)
    assert_whole(index.name)
    assert_whole(".")


def test_every_file_may_be_a_link_to_a_blob_as_in_the_hugging_face_cache(index, tmp_path):
    for number, file in enumerate(list(index.parent.iterdir())):
        file.rename(tmp_path / f"blob{number}")
        file.symlink_to(f"../blob{number}")
    assert_whole(index)
    assert_whole(index.parent)
    (index.parent / SECOND).resolve().unlink()
    assert_raises("missing-shard", SECOND, sw.load, index)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_index_that_an_editor_saved(index, encoding):
    write_index(index, WEIGHT_MAP | {"a": f"./{SECOND}"}, encoding=encoding)
    assert_whole(index)


@pytest.mark.parametrize("shard", ["../outside", "{root}/outside", "sub/x", "..", "/", "", 3, None])
def test_an_index_names_only_files_in_its_own_folder(index, tmp_path, shard):
    write(tmp_path / "outside", {"a": ARRAYS["a"]})
    shard = shard.format(root=tmp_path) if isinstance(shard, str) else shard
    write_index(index, WEIGHT_MAP | {"a": shard})
    assert_raises("bad-index", "'a' in .* not a file in its own folder", sw.load, index)


@pytest.mark.parametrize(
    ("text", "code", "says"),
    [
        ("", "bad-index", "not valid JSON"),
        ("[" * 200_000, "bad-index", "not valid JSON"),
        ('{"weight_map": []}', "bad-index", "weight_map"),
        ("[]", "bad-index", "weight_map"),
        ('{"weight_map": {"a": "x", "a": "y"}}', "duplicate-name", "'a' is given twice"),
        ('{"weight_map": {"a": "x\\u0000"}}', "missing-shard", "x"),
    ],
    ids=range(6),
)
def test_a_bad_index(index, text, code, says):
    index.write_text(text)
    assert_raises(code, says, sw.load, index)


def test_what_is_missing_or_damaged_is_named(index):
    write_index(index, WEIGHT_MAP | {"b": SECOND, "d": SECOND})
    assert_raises("missing-tensor", f"missing from '{SECOND}': 'b', 'd'", sw.load, index)
    (index.parent / SECOND).write_bytes(b"")
    assert_raises("empty-file", SECOND, sw.load, index)
    (index.parent / SECOND).unlink()
    assert_raises("missing-shard", SECOND, sw.load, index)


def test_a_tensor_that_the_index_omits_is_loaded_unless_it_is_in_two_shards(index):
    write_index(index, {"c": FIRST, "a": SECOND})
    assert_whole(index)
    write(index.parent / SECOND, {"a": ARRAYS["a"], "b": ARRAYS["a"]})
    assert_raises("duplicate-name", f"{SECOND}.*'b' is given twice.*{FIRST}", sw.load, index)
    write_index(index, WEIGHT_MAP)  # now it chooses
    assert_whole(index)


def test_an_index_whose_name_is_in_capitals(index):
    index = index.rename(index.with_suffix(".JSON"))
    assert_whole(index)
    assert_whole(index.parent)


def test_an_index_that_is_a_pipe_or_a_device(index):
    for make in os.mkfifo, lambda path: path.symlink_to(os.devnull):
        index.unlink()
        make(index)
        assert_raises("not-a-file", index.name, sw.load, index)
        assert_raises("not-a-file", index.name, sw.load, index.parent)


def test_an_index_of_too_many_values(index, monkeypatch):
    monkeypatch.setattr(json_text, "MAX_VALUES", 20)
    write_index(index, {str(n): FIRST for n in range(20)}, encoding="utf-16")
    assert_raises("bad-index", "more than 20 values", sw.load, index)


def shards(stem, count, tail=""):
    return [f"{stem}-{n + 1:05}-of-{count:05}{tail}.safetensors" for n in range(count)]


MODEL, UNET = "model.safetensors", "diffusion_pytorch_model.safetensors"
INDEX, HALF = f"{MODEL}.index.json", "diffusion_pytorch_model.fp16.safetensors"
TWO, HALVES = shards("model", 2), shards("unet.fp16", 2)
# The files, the indexes with the files that they name, and the files to read or the error's code.
FOLDERS = {
    "a file with its own index": ([MODEL], {INDEX: [MODEL]}, [MODEL]),
    "an index whose shards are gone": ([MODEL], {INDEX: TWO}, [MODEL]),
    "an index of a file and more": ([MODEL, "x.safetensors"], {INDEX: ...}, ...),
    "an index of a file and more that is gone": ([MODEL], {INDEX: [MODEL, "x"]}, "missing-shard"),
    "a stale index and other shards": (TWO, {INDEX: shards("model", 3)}, ...),
    "all shards and no index": (TWO, {}, ...),
    "some shards and no index": (TWO[1:], {}, "no-checkpoint"),
    "two sets of shards": (TWO + shards("model", 1), {}, "no-checkpoint"),
    "a file and shards that no index names": ([MODEL, *TWO], {}, [MODEL]),
    "a file and an index with its shards": ([MODEL, *TWO], {INDEX: TWO}, "several-checkpoints"),
    "a variant": ([UNET, HALF], {}, [UNET]),
    "a variant alone": ([HALF], {}, ...),
    "two variants": ([HALF, HALF.replace("fp", "bf")], {}, "several-checkpoints"),
    "a sharded variant": (
        ["unet.safetensors", *HALVES],
        {"unet.safetensors.index.fp16.json": HALVES},
        ["unet.safetensors"],
    ),
    "versions are no variants": (["v1.safetensors", "v1.5.safetensors"], {}, "several-checkpoints"),
    "a stale index of any name": (["unet.safetensors"], {"unet.safetensors.index.json": TWO}, ...),
    "a stale index and another model": (
        ["vae.safetensors"],
        {"u.index.json": TWO},
        "missing-shard",
    ),
    "shards of any name": (["a.safetensors", "b.safetensors"], {"c.index.json": ...}, ...),
}


@pytest.mark.parametrize("kind", FOLDERS)
def test_folders_as_they_are_published(tmp_path, kind):
    files, indexes, expected = FOLDERS[kind]  # `...` stands for all the files
    for name in files:
        write(tmp_path / name, {name: ramp(1)})
    for name, named in indexes.items():
        write_index(tmp_path / name, {each: each for each in (files if named is ... else named)})
    if isinstance(expected, str):
        assert_raises(expected, None, sw.load, tmp_path)
    else:
        assert list(sw.load(tmp_path)) == (files if expected is ... else expected)


def test_which_checkpoint_a_folder_stands_for(index):
    folder = index.parent
    for name in "._weights.safetensors", "pytorch_model.bin.index.json":
        (folder / name).write_text("not ours")
    other = write(folder / "consolidated.safetensors", {"other": ramp(1)})
    assert_whole(folder)  # the usual name wins

    single = other.rename(folder / "model.safetensors")
    assert_raises("several-checkpoints", f"{single.name}', '{index.name}", sw.load, folder)
    single.unlink()
    index = index.rename(folder / "unet.safetensors.index.fp16.json")
    assert_whole(folder)
    write(other, {"other": ramp(1)})
    assert_raises("several-checkpoints", other.name, sw.load, folder)

    for file in index, other, folder / SECOND:
        file.unlink()
    assert_raises("no-checkpoint", "not their index", sw.load, folder)  # and not half of a model
    (folder / FIRST).rename(other)
    assert list(sw.load(folder)) == ["b", "c"]
    other.unlink()
    assert_raises("no-checkpoint", "config.json", sw.load, folder)
