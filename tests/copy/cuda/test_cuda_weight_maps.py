"""Mapped values whose sources or results are on a GPU."""

import numpy as np
import pytest
from test_cuda_fill import PLACES, get, on

import strideway as sw

from support import assert_same, ramp

FUSE = sw.WeightMap({"{i}.{p=q|k|v}: out in": "qkv: i in (p out)"}, out=(8, 2, 2))
FUSED = ramp(3, 5, 12)
WEIGHTS = {
    f"{i}.{p}": x.copy()
    for i in range(3)
    for p, x in zip("qkv", np.split(FUSED[i].T, [8, 10]), strict=True)
}


@pytest.mark.parametrize(("start", "end"), PLACES)
def test_there_and_back(alpha, start, end):
    live = {name: on(alpha, start, x) for name, x in WEIGHTS.items()}
    to = "numpy" if end == "cpu" else alpha
    params = sw.convert(FUSE(live), to, dtype="float16", device=end)
    assert_same(get(params["qkv"]), FUSED.astype("float16"))

    for write in (
        lambda live: sw.copy_into(live, FUSE.inverse(params)),
        lambda live: sw.copy_into(FUSE(live), params),
    ):
        write(live := {name: on(alpha, start, 0 * x) for name, x in WEIGHTS.items()})
        for name, x in WEIGHTS.items():
            assert_same(get(live[name]), x)


def test_parts_from_several_devices(alpha):
    devices = {"q": "cpu", "k": "cuda:0", "v": "cuda:1"}
    live = {name: on(alpha, devices[name[-1]], x) for name, x in WEIGHTS.items()}
    assert_same(sw.convert(FUSE(live), "numpy", device="cpu")["qkv"], FUSED)
    assert_same(sw.convert(FUSE(live), alpha, device="cuda:1")["qkv"].get(), FUSED)


def test_from_a_file_to_a_gpu_and_into_a_file(alpha, tmp_path):
    sw.save(WEIGHTS, path := tmp_path / "model.safetensors")
    params = sw.convert(FUSE(sw.load(path, "strideway")), alpha, device="cuda:0")
    assert_same(params["qkv"].get(), FUSED)
    sw.save(FUSE.inverse(params), path)
    for name, x in sw.load(path).items():
        assert_same(x, WEIGHTS[name])
