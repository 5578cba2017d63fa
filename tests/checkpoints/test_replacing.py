"""Saving over an older checkpoint: what is kept, and what a failure or a kill leaves behind."""

import errno
import itertools
import json
import os
import shutil
import signal
import stat
import struct
import sys
import threading

import numpy as np
import pytest
from handmade import assert_raises

import strideway as sw
from strideway._checkpoints import files, reader, shards

from support import assert_same, in_child, ramp

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs to give files away")


@pytest.fixture
def path(tmp_path):
    return tmp_path / SINGLE


def save(folder, version, count):
    """Six tensors and a value that all say `version`, in `count` files."""
    tree = {f"w{n}": np.full(16, version, "float32") for n in range(6)}
    sw.save(tree | {"step": version}, folder, shard_size=6 * 64 // count)


def version_in(loaded):
    assert list(loaded) == [*(f"w{n}" for n in range(6)), "step"]
    assert all((np.asarray(x) == loaded["step"]).all() for x in loaded.values())
    return loaded["step"]


def usual_names(count):
    numbered = {f"model-{n + 1:05}-of-{count:05}.safetensors" for n in range(count)}
    return {SINGLE} if count == 1 else {INDEX, *numbered}


def read_all(paths):
    return {name: x for path in paths for name, x in sw.load(path).items()}


def as_transformers_reads(folder):
    if (folder / SINGLE).exists():
        return sw.load(folder / SINGLE)
    weight_map = json.loads((folder / INDEX).read_text())["weight_map"]
    loaded = read_all(folder / name for name in set(weight_map.values()))
    return {name: loaded[name] for name in [*weight_map, "step"]}


def test_shards_are_cut_in_the_trees_order(tmp_path):
    sizes = {"a": 10, "b": 6, "c": 40, "d": 1, "e": 0}
    folder = tmp_path / "runs" / "first"
    sw.save({name: ramp(n) for name, n in sizes.items()}, f"{folder}/", shard_size=64)
    first, second, third = sorted(usual_names(3) - {INDEX})
    assert json.loads((folder / INDEX).read_text()) == {
        "metadata": {"total_size": 228},
        "weight_map": {"a": first, "b": first, "c": second, "d": third, "e": third},
    }
    assert {*os.listdir(folder)} == usual_names(3)
    assert {name: len(x) for name, x in sw.load(folder).items()} == sizes


def before_each_change(monkeypatch, look):
    def watched(call):
        return lambda *arguments, **options: (look(), call(*arguments, **options))[1]

    for name in "link", "replace", "unlink", "fsync":
        monkeypatch.setattr(os, name, watched(getattr(os, name)))
    if sys.version_info < (3, 11):  # pathlib holds references of its own
        monkeypatch.setattr(shards.Path, "unlink", watched(shards.Path.unlink))


def without_links(monkeypatch):
    def link(*_, **__):
        raise OSError(errno.EPERM, "no hard links here")

    monkeypatch.setattr(files, "_UNNAMED", 0)
    monkeypatch.setattr(os, "link", link)


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize(("old", "new"), [(3, 3), (3, 2), (1, 3), (3, 1), (1, 1)])
def test_the_folder_is_whole_at_every_step(tmp_path, monkeypatch, old, new, has_links):
    save(folder := tmp_path / "model", 1, old)
    others = {"config.json", "model.fp16.safetensors", "optimizer.safetensors"}
    for name in others:
        (folder / name).write_text(name)
    states = []
    with monkeypatch.context() as patch:
        if not has_links:
            without_links(patch)
        before_each_change(
            patch, lambda: states.append({p.name: p.read_bytes() for p in folder.iterdir()})
        )
        save(folder, 2, new)
    assert {*os.listdir(folder)} == usual_names(new) | others

    versions = []
    for state, _ in itertools.groupby(states):  # each is what a kill would have left
        shutil.rmtree(folder)
        folder.mkdir()
        for name, content in state.items():
            (folder / name).write_bytes(content)
        versions.append(version_in(sw.load(folder)))
        assert version_in(as_transformers_reads(folder)) == versions[-1]
        as_mlx_reads = [
            sw.load(p) for p in folder.glob("model*.safetensors") if p.name not in others
        ]
        assert len({float(np.max(x)) for part in as_mlx_reads for x in part.values()}) <= 1
        save(folder, 3, 2)
        assert version_in(sw.load(folder)) == 3
        assert {*os.listdir(folder)} == usual_names(2) | others
    assert versions == sorted(versions) and (versions[0], versions[-1]) == (1, 2)


@pytest.mark.parametrize("new", [1, 3])
def test_a_failure_at_any_step_leaves_one_checkpoint_and_no_other_draft(tmp_path, monkeypatch, new):
    def fail_in_turn():
        if next(steps) == failing:
            raise OSError(errno.EIO, "Input/output error")

    for failing in itertools.count():
        save(tmp_path, 1, 3)
        steps = itertools.count()
        with monkeypatch.context() as patch:
            before_each_change(patch, fail_in_turn)
            try:
                save(tmp_path, 2, new)
            except OSError as error:
                assert error.filename == str(tmp_path)
        if next(steps) <= failing:
            break
        if version_in(sw.load(tmp_path)) == 1:
            assert {*os.listdir(tmp_path)} == usual_names(3)
    assert failing > 8


def test_a_tree_of_plain_values_replaces_shards(tmp_path, monkeypatch):
    save(tmp_path, 1, 3)
    steps = set()
    before_each_change(monkeypatch, lambda: steps.add(sw.load(tmp_path)["step"]))
    sw.save({"step": 2}, tmp_path, shard_size=100)
    assert steps == {1, 2} and os.listdir(tmp_path) == [SINGLE]


def test_a_load_that_a_save_overtakes_gives_no_mixture(tmp_path, monkeypatch):
    save(tmp_path, 1, 3)
    map_file, calls = reader._map_file, itertools.count()

    def overtaken(*arguments):
        if next(calls) == 1:
            save(tmp_path, 2, 3)
        return map_file(*arguments)

    monkeypatch.setattr(reader, "_map_file", overtaken)
    assert version_in(sw.load(tmp_path)) == 2


def test_saves_into_one_folder_take_turns(tmp_path):
    def keep_saving(count):
        for _ in range(10):
            save(tmp_path, count, count)
        finished.append(count)

    finished = []
    save(tmp_path, 1, 1)
    threads = [threading.Thread(target=keep_saving, args=[count]) for count in (1, 2, 3)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        version_in(sw.load(tmp_path))
    assert len(finished) == 3
    assert {*os.listdir(tmp_path)} == usual_names(version_in(sw.load(tmp_path)))


def test_a_save_inside_a_save_is_refused_and_does_not_hang(tmp_path, monkeypatch):
    save(tmp_path, 1, 3)
    with monkeypatch.context() as patch:
        patch.setattr(shards, "sync_file", lambda _: save(tmp_path, 3, 3))
        assert_raises("busy", "same folder", save, tmp_path, 2, 3)
    assert version_in(sw.load(tmp_path)) == 1


def test_more_shards_than_descriptors(tmp_path):
    in_child(f"""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        sw.save(list(np.arange(120)), {str(tmp_path)!r}, shard_size=1)
        assert list(sw.load({str(tmp_path)!r}, copy=False).values()) == list(range(120))
    """)


def test_the_data_reaches_the_disk_before_its_name_and_the_name_before_save_returns(
    path, monkeypatch
):
    def sync(descriptor):
        status = os.fstat(descriptor)
        synced.append((stat.S_ISDIR(status.st_mode) or status.st_size, path.exists()))

    synced = []
    monkeypatch.setattr(files, "_sync", sync)
    sw.save({"x": ramp(4)}, path)
    assert synced == [(path.stat().st_size, False), (True, True)]


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("shard_size", [None, 100])
def test_a_write_that_fails_or_is_killed_leaves_only_the_old_file(path, is_killed, shard_size):
    sw.save({"x": ramp(4)}, path)
    target = str(path.parent if shard_size else path)
    done = in_child(
        f"""
        import resource, signal
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        if {is_killed}:
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        sw.save([np.ones(4), np.ones(1 << 20)], {target!r}, shard_size={shard_size})
        """,
        check=False,
    )
    assert_same(sw.load(path.parent)["x"], ramp(4))
    if not is_killed:
        assert done.stderr.endswith(f"File too large: {target!r}\n")
    else:
        assert done.returncode == -signal.SIGXFSZ
        try:
            os.close(os.open(path.parent, os.O_WRONLY | os.O_TMPFILE))
        except (AttributeError, OSError):
            pytest.skip("this file system has no files without names")
    assert os.listdir(path.parent) == [path.name]


def test_a_link_is_replaced_and_its_target_is_left_alone(path):
    sw.save({"x": ramp(1)}, blob := path.with_name("blob"))
    path.symlink_to(blob)
    sw.save({"x": ramp(2)}, path)
    assert_same(sw.load(blob)["x"], ramp(1))
    assert_same(sw.load(path)["x"], ramp(2))


def access_in(folder):
    return {(s.st_uid, s.st_gid, s.st_mode & 0o777) for s in map(os.stat, folder.iterdir())}


@as_root
def test_the_owner_the_group_and_the_permissions_are_kept(tmp_path, path):
    save(tmp_path, 1, 1)
    os.chown(path, 1234, 5678)
    path.chmod(0o640)
    sw.save({"x": ramp(1)}, path)
    for count in 3, 2, 1:
        assert access_in(tmp_path) == {(1234, 5678, 0o640)}
        save(tmp_path, 1, count)


@as_root
def test_a_group_that_cannot_be_kept_gives_its_access_to_no_other(tmp_path, path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    save(tmp_path, 1, 1)
    os.chown(path, -1, 5678)
    path.chmod(0o664)
    monkeypatch.setattr(os, "fchown", refuse)
    sw.save({"x": ramp(1)}, path)
    assert access_in(tmp_path) == {(0, os.getegid(), 0o644)}


def test_an_access_control_list_is_kept(path):
    sw.save({"x": ramp(1)}, path)
    # The owner, one more user, the group, the mask and the others.
    rules = (1, 6, -1), (2, 4, os.getuid()), (4, 0, -1), (16, 4, -1), (32, 0, -1)
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *rule) for rule in rules)
    try:
        os.setxattr(path, "system.posix_acl_access", acl)
    except (AttributeError, OSError):
        pytest.skip("this file system has no such lists")
    sw.save({"x": ramp(2)}, path)
    assert os.getxattr(path, "system.posix_acl_access") == acl
