"""The front of shared memory. `import strideway` imports this, and the rest waits for first use."""

from __future__ import annotations

from typing import Any


def to_shared_memory(x: Any) -> Any:
    """Copy a tensor, or a tree of them, into shared memory, as writable row-major `Tensor`s.

    `multiprocessing` and PyTorch's `DataLoader` send these by handle, so that both sides see the
    same memory. It lasts as long as any view of it, in any framework and any process.
    `pickle.dumps` stores the values. Raises ConversionError if there is no room.

    >>> import multiprocessing, numpy as np, strideway as sw
    >>> here, there = multiprocessing.Pipe()  # one end would go to another process
    >>> shared = sw.to_shared_memory(np.zeros(3))
    >>> here.send(shared)
    >>> received = sw.convert(there.recv(), "numpy")
    >>> sw.convert(shared, "numpy")[0] = 7
    >>> received
    array([7., 0., 0.])
    """
    from ._packing import pack

    return pack(x)
