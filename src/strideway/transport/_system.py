"""The operating system's calls. Each that only Linux has stands beside what other systems get."""

from __future__ import annotations

import errno
import mmap
import os
import re
import socket
import struct
import sys
import tempfile
from pathlib import Path

from .. import _core
from .._process.signals import reraise_interrupt, tolerating

LINUX = sys.platform == "linux"  # tests clear it, to run the POSIX code
_MEMINFO = Path("/proc/meminfo")
_CGROUP = Path("/sys/fs/cgroup")
_LARGEST_WRITE = 1 << 30  # macOS refuses 2 GiB
_SO_NOSIGPIPE = 0x1022  # macOS's, which Python does not export


def create_file() -> _core.Descriptor:
    """An empty file that has no path, and is the user's alone."""
    if LINUX:
        with tolerating(OSError):  # limited only by the memory, unlike /dev/shm in a container
            descriptor = _core.memory_file()
            os.fchmod(descriptor.fileno(), 0o600)
            return descriptor
    directory = "/dev/shm" if LINUX and os.access("/dev/shm", os.W_OK) else tempfile.gettempdir()
    return _core.temporary_file(os.fsencode(os.path.join(directory, "strideway-")))


def _sum_of(path: Path, *names: str) -> int:
    figures = dict(re.findall(r"^(\w+):? +(\d+)", path.read_text(), re.MULTILINE))
    return sum(int(figures[name]) for name in names)


def free_memory() -> int:
    """The most that could be had, in bytes. Where that is not known, all that the machine has."""
    free = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    if LINUX:
        with tolerating(OSError, KeyError):
            free = _sum_of(_MEMINFO, "MemAvailable", "SwapFree") << 10
        with tolerating(OSError, KeyError, ValueError):  # no container, or "max" for no limit
            limit, used = (int((_CGROUP / f"memory.{n}").read_text()) for n in ("max", "current"))
            cached = _sum_of(_CGROUP / "memory.stat", "active_file", "inactive_file")
            free = min(free, max(limit - used + cached, 0))
    return free


def write(descriptor: int, data: memoryview, offset: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, data[done : done + _LARGEST_WRITE], offset + done)


def reserve(descriptor: int, offset: int, size: int) -> None:
    """Makes the system supply the pages now, while it can still refuse with an error."""
    if LINUX:
        try:
            return os.posix_fallocate(descriptor, offset, size)
        except OSError as error:
            reraise_interrupt(error)
            if error.errno not in (errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL):
                raise
    zeros = memoryview(bytes(min(size, 1 << 20)))
    for done in range(0, size, len(zeros)):
        write(descriptor, zeros[: size - done], offset + done)
    return None


def listen() -> tuple[socket.socket, str]:
    """A local socket and its address: on Linux no file, and elsewhere in a private directory."""
    if LINUX:
        address = f"\0strideway-{os.urandom(16).hex()}"
    else:
        _remove_addresses_of_the_dead()
        address = os.path.join(tempfile.mkdtemp(prefix=f"strideway-{os.getpid()}-"), "handles")
    listener = None
    try:
        listener = socket.socket(socket.AF_UNIX)
        listener.setblocking(False)
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
    except BaseException:
        if listener:
            listener.close()
        remove_address(address)
        raise
    return listener, address


def remove_address(address: str) -> None:
    if not address.startswith("\0"):
        with tolerating(OSError):
            os.unlink(address)
        with tolerating(OSError):
            os.rmdir(os.path.dirname(address))


def _remove_addresses_of_the_dead() -> None:
    for path in Path(tempfile.gettempdir()).glob("strideway-*-*/handles"):
        with tolerating(OSError, ValueError, OverflowError):
            if path.parent.lstat().st_uid == os.geteuid() and path.is_socket():
                try:
                    os.kill(int(path.parent.name.split("-")[1]), 0)  # sends nothing
                except ProcessLookupError:
                    remove_address(str(path))


def require_same_user(connection: socket.socket) -> None:
    """An address that is no file has no permissions, so the system is asked who is there."""
    if LINUX:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        if (user := struct.unpack("iII", credentials)[1]) != os.geteuid():
            raise PermissionError(errno.EACCES, f"it belongs to user {user}")


def send(
    connection: socket.socket, data: bytes, descriptor: _core.Descriptor | None = None
) -> None:
    number = struct.pack("i", descriptor.fileno()) if descriptor else None
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, number)] if number else []
    # A program may have made SIGPIPE fatal again, and the other end may have died.
    if sys.platform == "darwin":
        connection.setsockopt(socket.SOL_SOCKET, _SO_NOSIGPIPE, 1)
    connection.sendmsg([data], rights, getattr(socket, "MSG_NOSIGNAL", 0))
