"""The exception of a signal handler comes through as itself, wherever it strikes."""

import collections
import contextlib
import dataclasses
import functools
import gc
import inspect
import itertools
import os
import pickle
import signal
import sys
import time
import types
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

import strideway as sw
from strideway._process.signals import is_interrupt, tolerating

from support import each, in_child, own, ramp

SIGNAL = signal.SIGUSR1


@contextlib.contextmanager
def handled_by(handler):
    before = signal.signal(SIGNAL, handler)
    try:
        yield
    finally:
        signal.signal(SIGNAL, before)


def plain(number, frame):
    raise TimeoutError


def deletes_its_arguments(number, frame):
    del number, frame
    raise ValueError


def removes_itself(*_):
    signal.signal(SIGNAL, signal.SIG_IGN)
    raise RuntimeError


def calls_another(kind, number, frame):
    del number, frame
    (lambda: int(kind))()


class Deadline:
    def __call__(self, *arguments):
        del arguments
        raise BufferError

    def expire(self, number, frame):
        signal.signal(SIGNAL, signal.SIG_IGN)
        raise OSError


class Interrupted:
    """A producer that is at work when the signal comes."""

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **_):
        signal.raise_signal(SIGNAL)


@pytest.mark.parametrize(
    ("handler", "kind"),
    [
        (plain, TimeoutError),
        (deletes_its_arguments, ValueError),
        (removes_itself, RuntimeError),
        (functools.partial(calls_another, "x"), ValueError),
        (Deadline(), BufferError),
        (Deadline().expire, OSError),
        (signal.default_int_handler, KeyboardInterrupt),
    ],
)
@pytest.mark.parametrize("function", [sw.convert, sw.explain])
def test_every_kind_of_handler_is_recognised(handler, kind, function):
    for x in Interrupted(), {"in a tree": [Interrupted()]}:
        with handled_by(handler), pytest.raises(kind) as caught:
            function(x, "numpy")
        assert type(caught.value) is kind


def test_a_producers_own_timeout_is_still_its_failure_even_inside_a_handler():
    class Slow(Interrupted):
        def __dlpack__(self, **_):
            raise TimeoutError

    def handler(*_):
        with pytest.raises(sw.ConversionError, match="TimeoutError") as caught:
            sw.convert(Slow(), "numpy")
        with tolerating(Exception):
            raise TimeoutError
        seen.append(is_interrupt(caught.value.__cause__))

    seen = []
    with handled_by(handler):
        signal.raise_signal(SIGNAL)
    assert seen == [False]


def assert_interruptible(call):
    """Sends the signal at each place in turn where Python would run a handler."""

    def strike(frame, event, function):
        nonlocal left, where
        if getattr(function, "__name__", "") == "__enter__":  # `with` does not stop here
            return
        resumes = frame.f_code.co_flags & inspect.CO_GENERATOR  # as it does to be closed
        is_ours = frame.f_globals.get("__name__", "").startswith("strideway")
        if is_ours and (event == "c_return" or (event == "call" and not resumes)):
            left -= 1
            if left < 0:
                where = f"{frame.f_code.co_filename}:{frame.f_lineno}"
                signal.raise_signal(SIGNAL)

    call()
    gc.collect(0)
    descriptors = len(os.listdir("/dev/fd"))
    with handled_by(plain):
        for place in itertools.count():
            left, where, outcome = place, None, None
            try:
                sys.setprofile(strike)
                call()
            except Exception as error:
                outcome = type(error)
            finally:
                sys.setprofile(None)
            if where is None:
                break
            assert outcome is TimeoutError, where
    assert place > 0 and outcome is None
    deadline = time.monotonic() + 10  # a sender closes its end on another thread
    while len(os.listdir("/dev/fd")) > descriptors:
        assert time.monotonic() < deadline, "a descriptor has leaked"
        time.sleep(0.002)


@dataclasses.dataclass
class Batch:
    images: object
    note: object


class Forwarding:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def odd_tree():
    x = ramp(2, 3)
    described = types.SimpleNamespace(__array_interface__=x.__array_interface__, keeps=x)
    return collections.OrderedDict(a=Batch(x.T, object()), b=[Forwarding(x), described])


def sent(x):
    from strideway.transport import _segments

    message = ForkingPickler.dumps(x)
    _segments._mapped.by_place.clear()  # as in another process
    return pickle.loads(message)


def refused():
    with contextlib.suppress(sw.ConversionError):
        sw.convert({"a": np.array(["text"]).view(np.ma.MaskedArray)}, "strideway")


CALLS = {
    "tree": lambda: sw.convert(odd_tree(), "numpy", dtype="float16"),
    "explain": lambda: str(sw.explain(odd_tree(), "numpy", copy=False)),
    "refused": refused,
    "pickle": lambda: pickle.loads(pickle.dumps(sw.view(ramp(2, 3).T))),
    "copy_into": lambda: sw.copy_into({"a": ramp(3, 2)}, {"a": Forwarding(ramp(2, 3).T)}),
    "stack": lambda: sw.stack([{"a": ramp(2), "n": 1}, {"a": Forwarding(ramp(2)), "n": 2}]),
    "share": lambda: sw.to_shared_memory([ramp(2, 3).T, np.zeros(1 << 20, "uint8")]),
    "send": lambda: sent(sw.to_shared_memory(ramp(3))),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CALLS)
def test_at_every_place(name):
    assert_interruptible(CALLS[name])


def test_at_every_place_of_saving_and_loading(tmp_path):
    path = tmp_path / "weights.safetensors"
    assert_interruptible(lambda: sw.save({"a": ramp(2, 3).T}, path))
    assert_interruptible(lambda: sw.load(path))
    assert os.listdir(tmp_path) == [path.name]


@each("target")
def test_at_every_place_of_planning(target):
    x = own(target, ramp(2, 3))

    def plan_afresh():
        sw._core.forget_lookups()
        sw.convert(sw.convert(x, "strideway"), target, copy=True)

    assert_interruptible(plan_afresh)


@pytest.mark.slow
def test_an_interrupted_first_use_spoils_no_later_one():
    code = """
        import random, signal
        from multiprocessing.reduction import ForkingPickler
        import ml_dtypes, importlib.metadata, pickle, resource, tempfile, multiprocessing.connection

        def handler(*_):
            raise TimeoutError

        def first_use():
            tree = sw.to_shared_memory({"a": np.arange(6.0)[::2], "b": bytearray(b"12")})
            return sw.convert(pickle.loads(ForkingPickler.dumps(tree)), "numpy")["a"].tolist()

        def strike(frame, event, _):
            global left
            if event == "c_return" and frame.f_globals["__name__"].startswith("strideway"):
                if (left := left - 1) < 0:
                    signal.raise_signal(signal.SIGUSR1)

        signal.signal(signal.SIGUSR1, handler)
        for place in range(0, 10_000, 7):
            left = place
            try:
                sys.setprofile(strike)
                first_use()
                break
            except TimeoutError:
                pass
        sys.setprofile(None)
        assert place > 50 and first_use() == [0, 2, 4]
    """
    in_child(code, timeout=60)
