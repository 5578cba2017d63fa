"""`dtype=` by path, `contiguous=`, a class as the target, and the type hints."""

import subprocess
import sys

import numpy as np
import pytest

import strideway as sw

from support import address, codes, each, jax, needs, own, ramp, torch, wp


def test_dtype_by_path_casts_across_kinds():
    image = ramp(2, dtype="uint8")
    tree = {"image": [image, image], "images": image, "net": {"w": ramp(1), "norm": ramp(1)}}
    wanted = {"image": "float32", "image[1]": "bool", "net": "int8", "net.norm": None}
    result = sw.convert(tree, "numpy", dtype=wanted)
    assert [x.dtype for x in (*result["image"], *result["net"].values())] == ["f4", "?", "i1", "f4"]
    assert result["images"] is image
    assert codes(sw.explain(tree, "numpy", dtype=wanted)["image[0]"]) == ["cast"]
    assert sw.convert((image, image), "numpy", dtype={1: "float16"})[1].dtype == "float16"


@pytest.mark.parametrize("function", [sw.convert, sw.explain])
def test_a_path_that_matches_no_tensor_raises(function):
    with pytest.raises(sw.ConversionError, match=r"'imag', 'name'.*did you mean 'image'"):
        function({"image": ramp(1), "name": "a"}, "numpy", dtype={"imag": "f2", "name": "f2"})
    with pytest.raises(sw.ConversionError, match="'image'"):
        function(ramp(1), "numpy", dtype={"image": "f2"})
    with pytest.raises(sw.ConversionError, match="not a dtype"):
        function({"a": ramp(1)}, "numpy", dtype={"a": "float33"})


def test_explain_says_when_a_dtype_matches_no_leaf():
    tree = {"image": ramp(2, dtype="uint8")}
    assert "dtype-unused" in str(sw.explain(tree, "numpy", dtype="float32"))
    assert "dtype-unused" not in str(sw.explain(tree, "numpy", dtype="uint8"))


@each("source", "numpy", "torch")
@each("target")
def test_contiguous_copies_only_what_is_not(source, target):
    x = own(source, ramp(4, 16))
    assert address(sw.convert(x[:1].T, target, contiguous=True)) == address(x)
    for view in x.T, x[:, ::2]:
        result = sw.convert([view], target, contiguous=True)[0]
        assert sw.view(result).strides == (4 * view.shape[1], 4)
        assert sw.convert(result, "numpy").tolist() == view.tolist()
        with pytest.raises(sw.CopyRequiredError):
            sw.convert(view, target, contiguous=True, copy=False)


def test_contiguous_is_not_promised_for_what_cannot_be_read():
    with pytest.raises(sw.ConversionError):
        sw.convert(np.array([["a", "b"]] * 2).T, "numpy", contiguous=True)


@each("target")
def test_a_tensor_class_names_its_framework(target):
    example = own(target, ramp(2))
    public = {"numpy": lambda: np.ndarray, "torch": lambda: torch.nn.Parameter}
    public |= {"jax": lambda: jax.Array, "warp": lambda: wp.array}
    for cls in type(example), public[target]():
        assert type(sw.convert(memoryview(ramp(2)), cls)) is type(example)


@pytest.mark.parametrize("cls", [np.float32, list, sw.Plan])
def test_another_class_is_refused(cls):
    with pytest.raises(sw.ConversionError, match="not a framework's tensor class"):
        sw.convert(ramp(2), cls)


def test_a_device_is_no_target():
    with pytest.raises(sw.ConversionError, match='device="cpu"'):
        sw.convert(ramp(2), "cpu")


@needs("torch")
@pytest.mark.slow
def test_the_type_hints(tmp_path):
    pytest.importorskip("mypy")
    program = """
import numpy as np
import strideway as sw
from typing_extensions import assert_type

def check(x: np.typing.NDArray[np.float32], tensor: sw.Tensor) -> None:
    assert_type(sw.convert({"a": x}, "strideway"), dict[str, sw.Tensor])
    assert_type(sw.convert([x, x], "sw", contiguous=True), list[sw.Tensor])
    assert_type(sw.convert({1: x}, sw.Tensor), dict[int, sw.Tensor])
    assert_type(sw.convert([x], tensor), list[sw.Tensor])
    assert_type(sw.convert(x, sw.Tensor), sw.Tensor)
    sw.convert([tensor], "numpy")[0].nonsense  # type: ignore[attr-defined]
    sw.convert({"a": [x], "b": 1}, "numpy").anything
"""
    # The other frameworks' own hints take minutes to read.
    others = ",".join(f"{name}.*" for name in ("torch", "jax", "warp", "dask", "distributed"))
    settings = f"[mypy]\nwarn_unused_ignores = True\nfollow_imports = silent\n[mypy-{others}]\n"
    (tmp_path / "mypy.ini").write_text(f"{settings}follow_imports = skip\n")
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
