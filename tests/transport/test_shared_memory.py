"""Within one process. Handles go through the same socket as they do between two."""

import collections
import dataclasses
import errno
import gc
import mmap
import os
import pickle
import socket
import stat
import weakref
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shared_scenarios import eventually

import strideway as sw
from strideway import _core
from strideway._model import dtypes
from strideway.transport import _files, _loans, _segments, _system

from support import address, assert_same, each, frozen, needs, own, ramp, torch, values

on_linux = pytest.mark.skipif(not _system.LINUX, reason="needs Linux")


@pytest.fixture(autouse=True, scope="module", params=["native", "posix"])
def _system_in_use(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "posix":
            patch.setattr(_system, "LINUX", False)
        patch.setattr(_segments, "_allocator", _files.Allocator())
        patch.setattr(_loans, "_lender", lender := _loans._Lender())
        yield
        lender.finish()


def segment_of(tensor):
    return weakref.ref(_segments.holding(tensor))


def sent(x):
    """As another process would get it: in a mapping of its own."""
    message = ForkingPickler.dumps(x)
    _segments._mapped.by_place.clear()
    return pickle.loads(message)


@each("source")
@each("target")
def test_one_copy_in_and_none_out(source, target):
    x = own(source, ramp(3, 5))
    shared = sw.to_shared_memory(x)
    assert type(shared) is sw.Tensor and not shared.readonly
    assert not sw.may_share_memory(x, shared)
    received = sent(shared)
    result = sw.convert(received, target, copy=False)
    assert address(result) == received.ptr != shared.ptr
    assert_same(result, ramp(3, 5))


@each("framework", "numpy", "torch", "warp")
def test_the_sender_refills_through_a_view(framework):
    shared = sw.to_shared_memory(ramp(100))
    received, view = sent(shared), sw.convert(shared, framework)
    view.fill(7) if framework == "numpy" else view.fill_(7)
    assert_same(np.asarray(received), np.full(100, 7, "float32"))


def test_every_dtype():
    tree = {name: sw.empty((3, 2), name, to="strideway") for name in dtypes.BY_NAME}
    for name, received in sent(sw.to_shared_memory(tree)).items():
        assert pickle.dumps(received) == pickle.dumps(tree[name])


@given(st.data(), st.sampled_from(["uint8", ">i2", "float32", "complex128"]))
def test_any_layout_in_and_any_view_across(data, dtype):
    def any_view(x):
        x = x[(*(data.draw(st.slices(extent)) for extent in x.shape), ...)]
        return x.transpose(data.draw(st.permutations(range(x.ndim))))

    x = any_view(ramp(*data.draw(st.lists(st.integers(0, 9), max_size=3))).astype(dtype))
    shared = sw.convert(sw.to_shared_memory(x), "numpy")
    assert shared.flags.c_contiguous
    assert_same(shared, x.astype(x.dtype.newbyteorder("=")))
    view = any_view(shared)
    received = np.asarray(sent(sw.view(view)))
    assert_same(received, view)
    view[...] = 99
    assert (received == 99).all()


@needs("torch")
def test_lazy_flags_are_resolved_and_a_graph_is_refused():
    z = torch.tensor([1 + 2j, 3 - 4j])
    assert np.asarray(sw.to_shared_memory(z.conj())).tolist() == [1 - 2j, 3 + 4j]
    with pytest.raises(sw.ConversionError, match=r"(?s)at 'loss'.*detach"):
        sw.to_shared_memory({"loss": torch.ones(2, requires_grad=True) * 2})


def test_what_is_no_tensor_is_refused():
    with pytest.raises(sw.ConversionError):
        sw.to_shared_memory("text")


@dataclasses.dataclass
class Batch:
    images: object
    extras: object


def test_a_tree_keeps_its_form_and_takes_one_segment():
    extras = collections.OrderedDict(step=3, ids=[ramp(3, dtype="int8"), ramp(0, 2), np.float32(2)])
    shared = sw.to_shared_memory(Batch(ramp(5, 7).T, extras))
    for tree in shared, sent(shared):
        assert type(tree.extras) is collections.OrderedDict and tree.extras["step"] == 3
        leaves = [tree.images, *tree.extras["ids"]]
        for leaf, expected in zip(leaves, [ramp(5, 7).T, *extras["ids"]], strict=True):
            assert_same(np.asarray(leaf), expected)
        assert {leaf.ptr % 64 for leaf in leaves} == {0}
        assert len({_segments.holding(leaf) for leaf in leaves if leaf.nbytes}) == 1


def test_what_is_left_behind_is_told_once():
    names = np.array(["a", "b"])
    with pytest.warns(sw.UnconvertedWarning, match="names") as caught:
        shared = sw.to_shared_memory({"names": names, "x": ramp(3)})
    assert len(caught) == 1 and shared["names"] is names and _segments.holding(shared["x"])


@needs("jax")
@pytest.mark.filterwarnings("ignore::strideway.UnconvertedWarning")
def test_registered_nodes():
    pytest.importorskip("scipy")
    from jax.experimental.sparse import BCOO
    from jax.tree_util import Partial

    sparse = BCOO.fromdense(np.eye(2, dtype="float32"))
    bound, kept = sw.to_shared_memory([Partial(print, own("jax", ramp(3))), sparse])
    assert type(bound) is Partial and _segments.holding(bound.args[0])
    assert_same(np.asarray(bound.args[0]), ramp(3))
    assert kept is sparse


def test_trees_without_elements():
    assert sw.to_shared_memory({"name": "a"}) == {"name": "a"}
    empty = sent(sw.to_shared_memory(frozen(ramp(0, 3))))
    assert empty.shape == (0, 3) and not empty.readonly


def test_tied_leaves_stay_tied_unless_they_were_read_only():
    weight, zeros = ramp(4), frozen(ramp(4))
    a, b, c, d = sent(sw.to_shared_memory([weight, weight[:], zeros, zeros]))
    assert a is b and not sw.may_share_memory(c, d) and not c.readonly
    assert_same(np.asarray(d), zeros)


def test_a_handle_is_small_and_keeps_a_view_read_only():
    shared = sw.to_shared_memory(ramp(1 << 16))
    message = ForkingPickler.dumps(sw.convert(shared, "strideway", writable=False))
    assert len(message) < 600
    received = pickle.loads(message)
    assert received.readonly and received.ptr == shared.ptr  # the one mapping serves


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_plain_pickle_stores_the_values(protocol):
    shared = sw.to_shared_memory(ramp(1000))
    stored = pickle.dumps(shared, protocol)
    assert stored == pickle.dumps(sw.view(ramp(1000)), protocol)


def test_other_tensors_cross_by_value():
    shared = sw.to_shared_memory(ramp(10))
    received = sent([sw.view(ramp(10)), shared])
    assert [bool(_segments.holding(each)) for each in received] == [False, True]
    assert_same(np.asarray(received[0]), ramp(10))


@each("framework")
def test_the_mapping_lasts_as_long_as_a_view_and_no_longer(framework):
    received = sent(sw.to_shared_memory(ramp(5000)))
    segment, view = segment_of(received), sw.convert(received, framework)
    del received
    gc.collect(0)
    assert segment() is not None
    assert values(view).sum() == ramp(5000).sum()
    del view
    eventually(lambda: segment() is None)


def held_by(file):
    return os.fstat(file.descriptor.fileno()).st_blocks * 512


def test_small_tensors_share_a_file_and_each_is_freed_by_its_last_user():
    if not (_system.LINUX and _files.can_count_users()):
        pytest.skip("the pages stay as long as the file")
    _segments._allocator.forget()
    size = 16 * mmap.PAGESIZE
    shared = [sw.to_shared_memory(np.full(size, value, "uint8")) for value in (1, 2, 3)]
    (file,) = {_segments.holding(each).file for each in shared}
    received, senders = sent(shared[1]), segment_of(shared[1])
    del shared[1]
    eventually(lambda: senders() is None)
    assert held_by(file) == 3 * size and set(bytes(received)) == {2}
    del received
    assert held_by(file) == 2 * size
    assert [set(bytes(each)) for each in shared] == [{1}, {3}]


def test_a_file_is_bounded_and_a_large_tensor_has_its_own(monkeypatch):
    for name in "COUNTED_CAPACITY", "UNCOUNTED_CAPACITY":
        monkeypatch.setattr(_files, name, 8 * mmap.PAGESIZE)
    _segments._allocator.forget()
    small = [sw.to_shared_memory(ramp(3)) for _ in range(17)]
    assert len({_segments.holding(each).file for each in small}) == 3
    large = sw.to_shared_memory(ramp(mmap.PAGESIZE))
    file = weakref.ref(_segments.holding(large).file)
    del large
    assert file() is None


def test_the_sender_keeps_a_loan_until_it_is_acknowledged():
    shared = sw.to_shared_memory(ramp(10))
    segment, ticket = segment_of(shared), _loans.lend(_segments.holding(shared))
    del shared
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(ticket.address)
        connection.sendall(b"+" + ticket.secret)
        _core.receive_descriptor(connection)
        sent(sw.to_shared_memory(ramp(3)))  # the sender has gone on to others
        assert segment() is not None
        connection.sendall(b"=")
        assert connection.recv(1) == b"="
    eventually(lambda: segment() is None)


def test_a_sender_that_goes_before_it_confirms_is_an_error(monkeypatch):
    def send(connection, data, *rest, send=_system.send):
        if data != b"=" or connection not in _loans._lender._callers:
            send(connection, data, *rest)

    monkeypatch.setattr(_system, "send", send)
    with pytest.raises(sw.ConversionError, match="has ended"):
        sent(sw.to_shared_memory(ramp(3)))


def test_a_message_holds_the_memory_until_it_is_opened():
    shared = sw.to_shared_memory(ramp(10))
    segment, message = segment_of(shared), ForkingPickler.dumps(shared)
    del shared
    assert_same(np.asarray(pickle.loads(message)), ramp(10))
    eventually(lambda: segment() is None)
    with pytest.raises(sw.ConversionError, match="opened before"):
        pickle.loads(message)


def test_a_large_alignment_holds_on_both_sides(monkeypatch):
    monkeypatch.setattr(sw.config, "cpu_align", 1 << 22)
    shared = sw.to_shared_memory([ramp(3), ramp(2000)])
    for first, second in shared, sent(shared):
        assert first.ptr % (1 << 22) == second.ptr % (1 << 22) == 0
        assert_same(np.asarray(second), ramp(2000))


def test_threads_send_at_once():
    def round_trip(size):
        return np.asarray(sent(sw.to_shared_memory(ramp(size)))).tolist() == ramp(size).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(round_trip, range(1, 100)))


def test_short_writes_are_continued(monkeypatch):
    monkeypatch.setattr(_system, "_LARGEST_WRITE", 1000)
    x = ramp(30, 101)
    for shared, expected in zip(sw.to_shared_memory([x, x.T]), [x, x.T], strict=True):
        assert_same(np.asarray(shared), expected)


def test_the_file_has_no_path_and_is_the_users_alone():
    received = sent(sw.to_shared_memory(ramp(10)))
    descriptor = _segments.holding(received).file.descriptor.fileno()
    status = os.fstat(descriptor)
    assert (status.st_nlink, stat.S_IMODE(status.st_mode)) == (0, 0o600)
    assert not os.get_inheritable(descriptor)
    if _system.LINUX:
        with pytest.raises(PermissionError):
            os.ftruncate(descriptor, 0)
    else:
        directory = os.path.dirname(_loans._lender.address)
        assert stat.S_IMODE(os.stat(directory).st_mode) == 0o700


def test_the_sender_answers_only_its_own_user(monkeypatch):
    if not _system.LINUX:
        pytest.skip("the directory's permissions do this")
    shared = sw.to_shared_memory(ramp(10))
    ticket, place = _loans.lend(_segments.holding(shared)), _segments.holding(shared).place
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda user=os.geteuid(): user + 1)  # noqa: B008
        with pytest.raises(PermissionError, match="belongs to user"):
            _loans.claim(ticket, place)
        with socket.socket(socket.AF_UNIX) as connection, pytest.raises(ConnectionError):
            connection.connect(ticket.address)
            connection.sendall(b"+" + ticket.secret)
            _core.receive_descriptor(connection)
    assert bytes(_loans.claim(ticket, place).memory()) == bytes(shared)


def test_a_stalled_receiver_holds_up_no_other():
    ticket = _loans.lend(_segments.holding(sw.to_shared_memory(ramp(10))))
    with socket.socket(socket.AF_UNIX) as stalled:
        stalled.connect(ticket.address)
        assert_same(np.asarray(sent(sw.to_shared_memory(ramp(3)))), ramp(3))
        stalled.sendall(b"+" + ticket.secret)
        assert _core.receive_descriptor(stalled).fileno() > 0


def test_more_than_the_machine_has_is_refused():
    with pytest.raises(sw.ConversionError, match=f"{2**50} bytes of shared memory") as caught:
        sw.to_shared_memory(np.broadcast_to(np.uint8(1), (2**50,)))
    assert isinstance(caught.value, MemoryError)


@pytest.mark.parametrize("strided", [False, True])
def test_a_full_file_system_is_an_error_that_holds_nothing(strided, monkeypatch):
    sw.to_shared_memory(ramp(1))  # past what is tried at first use
    _segments._allocator.forget()
    descriptors = []

    def refuse(descriptor, *_):
        descriptors.append(descriptor)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "pwrite", refuse)
    monkeypatch.setattr(os, "posix_fallocate", refuse, raising=False)
    with pytest.raises(sw.ConversionError, match="No space left") as caught:
        sw.to_shared_memory(ramp(4, 5).T if strided else ramp(4, 5))
    _segments._allocator.forget()
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(descriptors[0])
    assert caught.value.__cause__.errno == errno.ENOSPC


@on_linux
def test_linux_without_its_own_calls(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(_core, "memory_file", refuse)
    monkeypatch.setattr(_segments, "_allocator", _files.Allocator())
    monkeypatch.setattr(os, "posix_fallocate", refuse)
    assert_same(np.asarray(sent(sw.to_shared_memory(ramp(4, 5).T))), ramp(4, 5).T)


@on_linux
@pytest.mark.parametrize(("limit", "free"), [("max", 3 << 20), (str(4 << 20), (2 << 20) + 30)])
def test_free_memory_is_the_machines_or_the_containers(limit, free, tmp_path, monkeypatch):
    files = {
        "meminfo": "MemTotal:  9000 kB\nMemAvailable:    2048 kB\nSwapFree: 1024 kB\n",
        "memory.max": f"{limit}\n",
        "memory.current": f"{2 << 20}\n",
        "memory.stat": "anon 5\ninactive_file 10\nactive_file 20\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(_system, "LINUX", True)
    monkeypatch.setattr(_system, "_MEMINFO", tmp_path / "meminfo")
    monkeypatch.setattr(_system, "_CGROUP", tmp_path)
    assert sw.to_shared_memory(np.ones(free, "uint8")).nbytes == free
    with pytest.raises(sw.ConversionError, match=f"{free} bytes of memory are free"):
        sw.to_shared_memory(np.ones(free + 1, "uint8"))
