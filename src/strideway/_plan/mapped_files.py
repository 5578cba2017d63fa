"""The addresses at which data files are mapped, whichever library mapped them."""

from __future__ import annotations

from functools import lru_cache

from .._process.signals import tolerating


def mapped_files() -> list[range]:
    """Empty where there is no /proc to ask. The answer only chooses a message's advice."""
    with tolerating(OSError), open("/proc/self/statm", "rb", buffering=0) as sizes:
        return _data_files(int(sizes.read(64).split()[0]))
    return []


@lru_cache(maxsize=1)
def _data_files(mapped_pages: int) -> list[range]:
    """The list takes milliseconds to read, so it is kept until the address space changes size."""
    with open("/proc/self/maps", "rb") as maps:
        rows = [row for line in maps if len(row := line.rstrip().split(None, 5)) == 6]
    programs = {row[5] for row in rows if b"x" in row[1]}
    return [
        range(*(int(bound, 16) for bound in bounds.split(b"-")))
        for bounds, *_, path in rows
        if path.startswith(b"/") and path not in programs and not _is_shared_memory(path)
    ]


def _is_shared_memory(path: bytes) -> bool:
    """It is listed as a file that has been deleted, or as one under /dev."""
    has_no_file = path.startswith(b"/dev/") or path.endswith(b" (deleted)")
    return has_no_file and not path.endswith(b".safetensors")
