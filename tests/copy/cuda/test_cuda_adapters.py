"""The real frameworks' GPU code, as far as it runs on their CPU devices."""

import inspect
import types

import pytest

import strideway as sw

from support import address, assert_same, jax, module, needs, ramp


@needs("jax")
@pytest.mark.parametrize("privately", [True, False])
def test_jaxs_import_by_dlpack(privately, monkeypatch):
    from strideway._frameworks.jax import cuda

    assert cuda.importer() is cuda._private_importer
    if not privately:
        monkeypatch.setattr(cuda, "importer", lambda: cuda._public_importer)
    limits, cpu = cuda.JaxCuda(None).capabilities(0), jax.devices("cpu")[0]
    for name in sorted(limits.dtypes - set(limits.narrowed)):
        x = ramp(2, 1, 8, dtype=name)
        result = cuda.adopt(sw.view(x), cpu, committed=False)
        assert_same(result, x)
        assert (address(result) == address(x)) == (name not in limits.copied_dtypes), name
        assert result._committed != privately
    assert cuda.adopt(sw.view(ramp(0, 2)), cpu, committed=True).shape == (0, 2)


@needs("jax")
def test_a_changed_private_import_gives_way_to_the_public_one(monkeypatch):
    from strideway._frameworks.jax import cuda

    monkeypatch.setattr(
        cuda, "_private_importer", lambda *_: lambda _: jax.numpy.zeros((2, 3), "int32")
    )
    assert cuda.importer.__wrapped__() is cuda._public_importer


@needs("warp")
def test_warp_has_the_gpu_interface_that_the_adapter_uses():
    warp = module("warp")
    device = type(warp.get_device("cpu"))
    assert (
        isinstance(device.stream, property)
        and "ordinal" in inspect.signature(warp.get_cuda_device).parameters
    )
    assert {"ordinal", "is_primary"} <= set(vars(warp.get_device("cpu")))
    assert "self.cuda_stream = " in inspect.getsource(warp.Stream)


@needs("jax")
def test_jax_has_the_export_that_reads_its_gpu_arrays():
    from strideway._frameworks.jax import reading

    x = jax.numpy.ones(3)
    assert sw.view(reading._private_export("float32")(x, stream=None)).ptr == address(x)
    client = types.SimpleNamespace(platform_version="PJRT C API\ncuda 13000")
    gpu = types.SimpleNamespace(platform="gpu", client=client, local_hardware_id=0)
    assert reading._gpu_spec(gpu, "device", "float32")
    assert reading._gpu_spec(gpu, "pinned_host", "float32") is None
