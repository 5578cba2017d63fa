"""Pickles one of everything that can be pickled. Run it on a release, in the test environment.

python tests/stored/write_samples.py tests/stored/COMMIT.pickle
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import strideway as sw
from strideway import conformance


def error_of(call):
    try:
        call()
    except sw.ConversionError as error:
        return error
    raise AssertionError("it did not raise")


def samples():
    x = np.arange(12, dtype="float32").reshape(3, 4)
    report = sw.explain({"a": x.T, "b": [np.arange(3)], "c": x.T, "d": np.ma.masked_all(2)}, "jax")
    unsupported = sw.wrap(np.sin, inner="numpy", outer="torch")
    leaf = sw.convert(x, "torch").requires_grad_()
    return {
        "tensor": sw.view(x.T),
        "report": report,
        "plan": report["b[0]"],
        "reason": report["a"].reasons[0],
        "hazard": report["b[0]"].hazards[0],
        "ConversionError": error_of(lambda: sw.convert(x, "nothing")),
        "CopyRequiredError": error_of(lambda: sw.convert(x.T, "jax", copy=False)),
        "MemoryError": error_of(lambda: sw.empty(2**50)),
        "NotImplementedError": error_of(lambda: unsupported(leaf).sum().backward()),
        "PrecisionWarning": sw.PrecisionWarning("narrowed"),
        "config": sw.config,
        "aligned": sw.aligned(128),
        "framework": sw.Framework(),
        "checks": conformance.CHECKS,
        "results": conformance.run("numpy", only=[conformance.CHECKS[0].id]),
        "producer": conformance.Producer(x),
    }


if __name__ == "__main__":
    # Each by itself, so that one which needs a missing framework does not keep the others shut.
    stored = {name: pickle.dumps(sample) for name, sample in samples().items()}
    Path(sys.argv[1]).write_bytes(pickle.dumps(stored))
