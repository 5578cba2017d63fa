"""Checkpoints that are saved from a GPU, or loaded onto one."""

import strideway as sw
from strideway._checkpoints import leaves
from strideway._model.views import StridedView

from support import assert_same, ramp


def test_from_one_frameworks_gpu_memory_to_anothers(alpha, beta, tmp_path, monkeypatch):
    monkeypatch.setattr(leaves, "BLOCK_BYTES", 100)
    path, values = tmp_path / "model.safetensors", ramp(9, 8)
    x = alpha.asarray(values)
    view = StridedView.of(sw.view(x))
    transposed = view._replace(shape=view.shape[::-1], strides=view.strides[::-1]).tensor()
    sw.save({"plain": x, "transposed": transposed, "host": values}, path)
    loaded = sw.load(path, "beta", device="cuda")
    for name, expected in ("plain", values), ("transposed", values.T), ("host", values):
        assert sw.view(loaded[name]).device == "cuda:0"
        assert_same(loaded[name].get(), expected)
