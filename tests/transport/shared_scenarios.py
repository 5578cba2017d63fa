"""Programs for test_shared_processes.py. Their children import this, so it imports little."""

import contextlib
import gc
import multiprocessing
import os
import pickle
import resource
import signal
import socket
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.reduction import ForkingPickler

import strideway as sw
from strideway.transport import _loans, _segments, _system

if os.environ.get("FORCE_POSIX"):
    _system.LINUX = False


def eventually(condition, seconds=20):
    """Some frameworks let go at a collection or at Strideway's next call, and a sender later."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        gc.collect(0)
        sw.view(b"")
        time.sleep(0.002)


def filled(value, size=100_000):
    return sw.to_shared_memory(bytearray([value]) * size)


def holds(tensor, value):
    return bytes(tensor) == bytes([value]) * tensor.nbytes and _segments.holding(tensor)


def refusal(function, *arguments):
    try:
        function(*arguments)
    except sw.ConversionError as error:
        return str(error)
    raise AssertionError("it was not refused")


def nothing_is_mapped():
    return not any(segment() for _, segment in _segments._mapped.by_address)


def _echo(argument, inbox, outbox):
    memoryview(argument)[0] = 2
    tree = inbox.get()
    outbox.put(bool(holds(tree["x"], 3)))
    inbox.get()
    outbox.put(bool(holds(tree["x"], 4)))
    outbox.put(tree["x"])
    outbox.put(filled(5))  # and the process ends at once


def queues(method):
    context = multiprocessing.get_context(method)
    argument, inbox, outbox = filled(1), context.Queue(), context.Queue()
    child = context.Process(target=_echo, args=(argument, inbox, outbox), daemon=True)
    child.start()
    shared = filled(3)
    inbox.put({"x": shared})
    assert outbox.get(timeout=60) and memoryview(argument)[0] == 2
    memoryview(shared)[:] = bytes([4]) * shared.nbytes
    inbox.put("refilled")
    assert outbox.get() and outbox.get().ptr == shared.ptr
    child.join(0.2)
    assert child.is_alive()
    last = outbox.get()
    child.join()
    assert child.exitcode == 0 and holds(last, 5)


def _expect(queue):
    assert holds(queue.get(timeout=20), 6)


def parent_ends_first():
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    context.Process(target=_expect, args=(queue,)).start()
    queue.put(filled(6))


def _mark(tensor):
    value = memoryview(tensor)[1]
    memoryview(tensor)[0] = 200
    return filled(value + 1)


def pools(method):
    context = multiprocessing.get_context(method)
    # Each worker ends right after its result.
    for pool in context.Pool(2, maxtasksperchild=1), ProcessPoolExecutor(1, context):
        with pool:
            inputs = [filled(value) for value in range(2)]
            results = list(pool.map(_mark, inputs))
        assert [memoryview(each)[0] for each in inputs] == [200, 200]
        assert holds(results[0], 1) and holds(results[1], 2)


def _forward(inbox, outbox):
    while (tensor := inbox.recv()) is not None:
        outbox.send(tensor)


def no_leak():
    context = multiprocessing.get_context("fork")
    here, there = context.Pipe()
    child = context.Process(target=_forward, args=(there, there), daemon=True)
    child.start()
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    if _system.LINUX:
        resource.prlimit(child.pid, resource.RLIMIT_NOFILE, (64, 64))
    for value in range(200):
        here.send(filled(value))
        assert holds(here.recv(), value)
    here.send(None)
    child.join()
    eventually(nothing_is_mapped)


def _send_and_sleep(connection):
    connection.send(filled(1))
    connection.send(filled(2))
    if os.fork() == 0:  # an orphan must not keep the sender's socket open
        connection.send(None)
        connection.recv()
        os._exit(0)
    time.sleep(60)


def killed_sender():
    context = multiprocessing.get_context("fork")
    here, there = context.Pipe()
    child = context.Process(target=_send_and_sleep, args=(there,), daemon=True)
    child.start()
    try:
        received, unopened, _ = here.recv(), here.recv_bytes(), here.recv()
        child.kill()
        child.join()
        assert holds(received, 1)
        assert f"process {child.pid}, its sender, has ended" in refusal(pickle.loads, unopened)
    finally:
        here.send("the orphan may go")
    pickle.loads(ForkingPickler.dumps(received))  # a new sender clears away a dead one's socket
    assert not [name for name in os.listdir(tempfile.gettempdir()) if f"-{child.pid}-" in name]


def unclaimed():
    _loans.PATIENCE_SECONDS = 0.05
    context = multiprocessing.get_context("fork")
    queue = context.SimpleQueue()
    child = context.Process(target=lambda: queue.put(filled(1)))
    child.start()
    child.join()
    assert child.exitcode == 0 and "has ended" in refusal(queue.get)


def killed_with_a_loan():
    ForkingPickler.dumps(filled(1))
    os.kill(os.getpid(), signal.SIGKILL)


@contextlib.contextmanager
def no_descriptors_left():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    taken = []
    with contextlib.suppress(OSError):
        while True:
            taken.append(os.dup(2))
    try:
        yield taken
    finally:
        for each in taken:
            os.close(each)


def limits():
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, most))
    assert "File too large" in refusal(filled, 1, 2 << 20)
    assert all(holds(filled(value), value) for value in range(30))

    context = multiprocessing.get_context("fork")
    here, there = context.Pipe()
    socket.setdefaulttimeout(1e-6)  # which must reach neither end of the handle's socket
    child = context.Process(
        target=lambda: [there.send(filled(1)), there.send(filled(2)), there.recv()], daemon=True
    )
    child.start()
    message = here.recv_bytes()
    with no_descriptors_left():
        assert "ulimit -n" in refusal(filled, 1, 500_000)
        assert "ulimit -n" in refusal(pickle.loads, message)
    assert holds(here.recv(), 2) and holds(pickle.loads(message), 1)
    here.send(None)
    child.join()


def _send_and_run_out(connection):
    _loans.PATIENCE_SECONDS = 0.1
    for value in range(3):
        connection.send(filled(value, 10))
    with no_descriptors_left():
        connection.send(None)
        connection.recv()
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 64))  # now even its spare is of no use
        connection.send(None)
        connection.recv()
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    connection.send(filled(3, 10))
    connection.recv()


def sender_without_descriptors():
    context = multiprocessing.get_context("fork")
    here, there = context.Pipe()
    child = context.Process(target=_send_and_run_out, args=(there,), daemon=True)
    child.start()
    *first, last, _ = [here.recv_bytes() for _ in range(4)]
    assert all(holds(pickle.loads(each), value) for value, each in enumerate(first))
    here.send(None)
    here.recv()
    assert "no descriptor left" in refusal(pickle.loads, last)
    here.send(None)
    assert holds(here.recv(), 3)
    here.send(None)
    child.join()


def _small(value):
    return filled(value % 256, 3000 + value)


def _set_first_byte(tensor):
    memoryview(tensor)[0] = 255


def more_tensors_than_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        live = pool.map_async(_small, range(300), 1).get(60)
        live += map(_small, range(300, 600))
        assert all(holds(tensor, value % 256) for value, tensor in enumerate(live))
        pool.map_async(_set_first_byte, live).get(60)  # each still goes by handle
        pool.close()
        pool.join()
    assert {memoryview(tensor)[0] for tensor in live} == {255}


def more_senders_than_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    context, live = multiprocessing.get_context("fork"), []
    here, there = context.Pipe()
    for value in range(70):
        child = context.Process(target=lambda value: there.send(_small(value)), args=(value,))
        child.start()
        live.append(here.recv())
        child.join()
        child.close()
    assert all(holds(tensor, value) for value, tensor in enumerate(live))
    assert "cannot be sent on" in refusal(here.send, live[-1])
    here.send(live[0])
    assert there.recv().ptr == live[0].ptr


def a_pool_without_descriptors():
    filled(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        with no_descriptors_left():
            unopened = pool.apply_async(filled, (1,)).get(20)
        assert "ulimit -n" in repr(unopened) and "ulimit -n" in refusal(lambda: unopened.shape)
        assert "ulimit -n" in refusal(sw.view, unopened)
        assert holds(pool.apply_async(filled, (2,)).get(20), 2)
        assert "ulimit -n" in refusal(pool.apply_async(sw.view, (unopened,)).get, 20)


def a_queue_without_descriptors():
    queue, shared = multiprocessing.get_context("fork").Queue(), filled(1)
    with no_descriptors_left():
        queue.put(shared)
        assert "cannot be sent" in refusal(queue.get, True, 20)
    queue.put(shared)
    assert holds(queue.get(timeout=20), 1)


def a_program_that_closes_every_descriptor():
    old = filled(1)
    number = _segments.holding(old).file.descriptor.fileno()
    with tempfile.TemporaryFile(buffering=0) as own:
        own.write(b"x" * 10_000)
        os.dup2(own.fileno(), number)
        assert holds(filled(2), 2) and holds(old, 1)
        del old
        assert os.pread(number, 20_000, 0) == b"x" * 10_000


def a_child_keeps_what_it_inherited():
    context = multiprocessing.get_context("fork")
    here, there = context.Pipe()
    inherited = [filled(1)]

    def look():
        there.recv()
        own = filled(2)
        there.send(bool(holds(inherited[0], 1) and holds(own, 2)))

    child = context.Process(target=look, daemon=True)
    child.start()
    inherited.clear()
    later = filled(3)
    here.send(None)
    assert here.recv() and holds(later, 3)


def _collate(indices):
    import torch

    images = torch.tensor(indices, dtype=torch.bfloat16)[:, None].expand(-1, 1000)
    return sw.to_shared_memory({"images": images, "worker": os.getpid()})


def loader(method, workers):
    import torch

    batches = torch.utils.data.DataLoader(
        range(40), 4, num_workers=workers, collate_fn=_collate, multiprocessing_context=method
    )
    iterator = iter(batches)
    processes = iterator._workers
    received = [next(iterator) for _ in range(3)]
    del iterator  # with batches still on their way
    assert [process.exitcode for process in processes] == [0] * workers
    for index, batch in enumerate(received):
        images = sw.convert(batch["images"], "torch", copy=False)
        assert batch["worker"] != os.getpid() and _segments.holding(sw.view(images))
        assert images.float().mean(1).tolist() == [*range(4 * index, 4 * index + 4)]


def exit_with_jax_at_work():
    import jax.numpy as jnp

    array = sw.convert(sw.to_shared_memory(jnp.ones((500, 500))), "jax", copy=False)
    return [array @ array for _ in range(20)]
