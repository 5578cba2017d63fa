"""Passes a segment's file descriptor to the process that presents its ticket.

A message can carry only bytes, so the sender keeps the segment until the receiver asks for it over
a local socket. `multiprocessing.resource_sharer` does the like, but leaves a directory behind when
it is killed, and does not wait for the receiver of a process's last message.

    receiver   the ticket's secret
    sender     the descriptor
    receiver   "mapped". Until then the sender keeps the segment, whose pages would otherwise be
               freed, and the descriptor, which macOS can lose if it is closed on its way
    sender     "mapped" too, which proves that it lived and kept them until now
"""

from __future__ import annotations

import errno
import multiprocessing
import os
import socket
import sys
import threading
import time
from multiprocessing import util
from multiprocessing.connection import wait
from typing import Any, NamedTuple

from .. import _core
from .._process.forks import fork_safe_lock
from .._process.signals import tolerating
from . import _segments, _system
from ._segments import Place, Segment

PATIENCE_SECONDS = 5.0  # with a receiver that has gone quiet, or with a lack of descriptors
_PAUSE_SECONDS = 0.005
_SECRET_BYTES = 16
_CLAIM, _DECLINE, _MAPPED = b"+", b"-", b"="


class Ticket(NamedTuple):
    sender: int
    address: str
    secret: bytes


class _Lender:
    """One for each process that has lent something."""

    def __init__(self) -> None:
        self._loans: dict[bytes, Segment] = {}
        self._listener, self.address = _system.listen()
        # Those who have called, each with the loan whose descriptor it has been sent, if any.
        self._callers: dict[socket.socket, tuple[bytes, Segment] | None] = {}
        self._spare: socket.socket | None = None
        self._has_started = False
        self._threads: list[int] = []
        self._stuck_since: float | None = None
        self.is_open = True
        self._keep_a_spare()

    def lend(self, segment: Segment) -> Ticket:
        if not self._has_started:
            threading.Thread(target=self._serve, name="strideway-handles", daemon=True).start()
            self._has_started = True
        secret = os.urandom(_SECRET_BYTES)
        self._loans[secret] = segment
        return Ticket(os.getpid(), self.address, secret)

    def _keep_a_spare(self) -> None:
        """The program may use up the descriptors, and it takes one to end a loan."""
        with tolerating(OSError):
            self._spare = self._spare or socket.socket(socket.AF_UNIX)

    def _serve(self) -> None:
        self._threads.append(threading.get_ident())
        if self._threads[0] != threading.get_ident():  # an interrupted start was tried again
            return
        try:
            while (
                self._stuck_since is None or time.monotonic() < self._stuck_since + PATIENCE_SECONDS
            ):
                ready: list[Any] = wait([self._listener, *self._callers])
                for each in ready:
                    if each is self._listener:
                        self._accept()
                    else:
                        self._answer(each)
        finally:  # so that receivers get an error, and do not wait for ever
            self.close()
            _system.remove_address(self.address)

    def _accept(self) -> None:
        connection = None
        with tolerating(OSError):
            connection, _ = self._listener.accept()
            self._stuck_since = None
            if connection.gettimeout():  # from socket.setdefaulttimeout
                connection.settimeout(None)
            _system.require_same_user(connection)
            self._callers[connection] = None
        if connection and connection in self._callers:
            self._answer(connection)
        elif connection:
            connection.close()
        elif not wait([self._listener], 0):  # the caller has gone
            self._stuck_since = None
        elif self._spare:
            self._spare.close()
            self._spare = None
        else:
            self._stuck_since = self._stuck_since or time.monotonic()
            time.sleep(_PAUSE_SECONDS)

    def _answer(self, connection: socket.socket) -> None:
        """Goes as far as it can: in a busy process, a system call gives up the GIL for 5 ms."""
        loan = self._callers[connection]
        secret = loan[0] if loan else b""
        with tolerating(OSError):  # the receiver may have died
            try:
                if not loan:
                    request = connection.recv(1 + _SECRET_BYTES, socket.MSG_DONTWAIT)
                    wish, secret = request[:1], request[1:]
                    if wish == _CLAIM and (segment := self._loans.get(secret)) and segment.file:
                        _system.send(connection, _CLAIM, segment.file.descriptor)
                        loan = self._callers[connection] = secret, segment
                if loan and connection.recv(1, socket.MSG_DONTWAIT) == _MAPPED:
                    _system.send(connection, _MAPPED)
            except BlockingIOError:
                return
        del self._callers[connection]
        connection.close()
        self._keep_a_spare()
        self._loans.pop(secret, None)  # only now may the process end

    def finish(self) -> None:
        """Waits while loans are being claimed, since a child often ends with its last `put`."""
        parent, left, deadline = multiprocessing.parent_process(), 0, 0.0
        while self._loans and parent and parent.is_alive() and not _is_loader_worker():
            if left != len(self._loans):
                left, deadline = len(self._loans), time.monotonic() + PATIENCE_SECONDS
            if time.monotonic() > deadline:
                break
            time.sleep(_PAUSE_SECONDS)
        _system.remove_address(self.address)

    def close(self) -> None:
        self.is_open = False
        for each in filter(None, [self._listener, *self._callers, self._spare]):
            each.close()
        self._callers, self._spare, self._loans = {}, None, {}


def _is_loader_worker() -> bool:
    """PyTorch ends one only when the batches that it has fetched ahead are not wanted."""
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None


def lend(segment: Segment) -> Ticket:
    global _lender
    with _lock:
        if _lender is None or not _lender.is_open:
            _lender = _Lender()
        return _lender.lend(segment)


def _present(ticket: Ticket, wish: bytes, connection: socket.socket) -> None:
    connection.settimeout(None)  # whatever socket.setdefaulttimeout says
    connection.connect(ticket.address)
    _system.require_same_user(connection)
    _system.send(connection, wish + ticket.secret)


def claim(ticket: Ticket, place: Place) -> Segment:
    with socket.socket(socket.AF_UNIX) as connection:
        _present(ticket, _CLAIM, connection)
        segment = _segments.attach(_core.receive_descriptor(connection), place)
        _system.send(connection, _MAPPED)
        if connection.recv(1) != _MAPPED:
            raise ConnectionResetError(errno.ECONNRESET, "the sender has ended")
    return _segments.record(segment)


def decline(ticket: Ticket) -> None:
    """Tells the sender, if it still lives, that this process has the segment already."""
    with tolerating(OSError), socket.socket(socket.AF_UNIX) as connection:
        _present(ticket, _DECLINE, connection)
        if not _system.LINUX:  # where a full backlog refuses callers, none may pile up
            connection.settimeout(PATIENCE_SECONDS)
            connection.recv(1)


def _start_afresh() -> None:
    """A forked child that kept the socket would leave a dead sender's receivers waiting."""
    global _lender
    if _lender:
        _lender.close()
    _lender = None


def _finish() -> None:
    if _lender:
        _lender.finish()


def _finish_at_exit(_: object = None) -> None:
    # A child of multiprocessing skips atexit. This runs after its queues have been flushed, at -5.
    util.Finalize(None, _finish, exitpriority=-10)


_lock = fork_safe_lock()
_lender: _Lender | None = None
os.register_at_fork(after_in_child=_start_afresh)
_finish_at_exit()
util.register_after_fork(_Lender, _finish_at_exit)  # a new child's finalizers are cleared
