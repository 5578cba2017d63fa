"""Opens files without hanging, and writes files that appear whole and survive a power cut."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from .. import _core
from .._errors import refusal
from .._process.signals import reraise_interrupt, tolerating

DRAFT_PREFIX = ".strideway-"
_BUFFER_BYTES = 256 << 10  # gathers small tensors; a larger one goes straight to the system
_UNNAMED = getattr(os, "O_TMPFILE", 0) if os.path.isdir("/proc/self/fd") else 0
_ACCESS_LIST = "system.posix_acl_access"


def open_regular(path: Path) -> BinaryIO:
    if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe could wait for ever
        message = "it is not a regular file"
        raise refusal("not-a-file", message, "write the checkpoint to a file first")
    return path.open("rb")


def draft_name(suffix: str) -> str:
    return f"{DRAFT_PREFIX}{os.urandom(6).hex()}{suffix}"


@contextmanager
def opened(path: Path, flags: int, mode: int = 0) -> Iterator[int]:
    descriptors: list[int] = []
    try:
        descriptors += map(os.open, [path], [flags], [mode])  # one step, which no interrupt splits
        yield descriptors[0]
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


@contextmanager
def drafting(path: Path, size: int, like: Path) -> Iterator[BinaryIO]:
    """A new file with the access of `like`, which is on the disk at `path` when the block ends.

    Until then it has no name if the system allows that, so that a kill leaves nothing behind.
    """
    old = like.stat() if like.exists() else None
    mode = 0o600 if old else 0o666  # nobody may open it before it has the old one's access
    with ExitStack() as stack:
        unnamed = None
        if _UNNAMED:
            with tolerating(OSError):  # not every file system can; any other fault will come again
                unnamed = stack.enter_context(opened(path.parent, os.O_WRONLY | _UNNAMED, mode))
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = stack.enter_context(opened(path, flags, mode)) if unnamed is None else unnamed
        if old:
            _copy_access(like, old, descriptor)
        _core.reserve_file_space(descriptor, size)
        with open(descriptor, "wb", _BUFFER_BYTES, closefd=False) as file:
            yield file
            sync_file(file)
        if unnamed is not None:
            # Only when it is given a folder's descriptor, unused here, does Python follow the link.
            os.link(f"/proc/self/fd/{unnamed}", path, src_dir_fd=unnamed)


@contextmanager
def replacing(path: Path, size: int, like: Path, suffix: str = ".tmp") -> Iterator[BinaryIO]:
    """A draft that takes the place of `path` once it is whole.

    A symbolic link is replaced, not followed: its target may be a blob that a cache shares out.
    """
    hidden = path.with_name(draft_name(suffix))
    try:
        with drafting(hidden, size, like) as file:
            yield file
        hidden.replace(path)
    except BaseException:
        hidden.unlink(missing_ok=True)
        raise
    sync_folder(path.parent)


def sync_file(file: BinaryIO) -> None:
    file.flush()
    _sync(file.fileno())


def sync_folder(folder: Path) -> None:
    try:
        with opened(folder, os.O_RDONLY) as descriptor:
            _sync(descriptor)
    except PermissionError as error:  # it may be written, and not opened
        reraise_interrupt(error)
        os.sync()


def _sync(descriptor: int) -> None:
    if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync stops at the drive's cache
        with tolerating(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    try:
        os.fsync(descriptor)
    except OSError as error:
        reraise_interrupt(error)
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # the file system has no such call
            raise


def _copy_access(like: Path, old: os.stat_result, descriptor: int) -> None:
    """The owner, the group and the permissions, as far as this user and this file system may."""
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):
        with tolerating(OSError):
            os.fchown(descriptor, owner, group)
    if hasattr(os, "setxattr"):
        with tolerating(OSError):  # the folder's default list, which the old file may not have had
            os.removexattr(descriptor, _ACCESS_LIST)
        with tolerating(OSError):
            os.setxattr(descriptor, _ACCESS_LIST, os.getxattr(like, _ACCESS_LIST))
    mode = old.st_mode & 0o777
    if os.fstat(descriptor).st_gid != old.st_gid:  # another group gets no more than everyone had
        mode &= 0o707 | (mode & 0o007) << 3
    with tolerating(OSError):
        os.fchmod(descriptor, mode)
