"""TensorFlow.

It imports memory that is not 64-byte aligned, and aborts at the first operation. It also aborts on
exporting strings and resources. Equal small constants may be one buffer.
"""

from __future__ import annotations

from functools import cache, partial
from importlib import import_module
from typing import Any

import tensorflow as tf

from .. import _core
from .._adapter.adapter import Adapter, Like, require_version
from .._adapter.backend import NOWHERE, Backend, Exporter, FixedBackend
from .._adapter.guards import Guard
from .._adapter.memo import memoise
from .._errors import refusal, type_name, unexchangeable
from .._model.devices import HOST, Device, parse_device
from .._model.dtypes import STANDARD, DType
from .._model.facts import Capabilities, Trait
from .._process.signals import tolerating

require_version("TensorFlow", tf.__version__, "2.16")


@cache
def _recording() -> Any:
    """The private module that knows what a tape is watching. Nothing public does."""
    try:
        record = import_module("tensorflow.python.eager.record")
        with record.stop_recording():
            if record.should_record_backprop([]) is False:
                return record
    except (ImportError, AttributeError, TypeError):
        pass
    raise refusal(
        "autograd",
        f"TensorFlow {tf.__version__} hides whether a GradientTape is recording",
        "x = x.numpy()  # if no gradient must flow through it",
    )


_NOT_DENSE = {
    tf.RaggedTensor: ("ragged", "x = x.to_tensor()"),
    tf.SparseTensor: ("sparse", "x = tf.sparse.to_dense(x)"),
    tf.IndexedSlices: ("sparse", "x = tf.convert_to_tensor(x)"),
}


_DTYPES = {name: tf.as_dtype(name) for name in (*STANDARD, "bfloat16")}
_CAPABILITIES = Capabilities(
    frozenset(_DTYPES), alignment=64, copied_layouts=Trait.STRIDED, is_immutable=True
)


def _read(x: Any) -> _core.Tensor:
    for cls, (kind, fix) in _NOT_DENSE.items():
        if isinstance(x, cls):
            raise refusal("not-dense", f"a {type_name(cls)} is {kind}, not dense", fix)
    if isinstance(x, tf.Variable):
        with _recording().stop_recording():
            # Later updates leave this alone. value() copies if it has ever been gathered from.
            is_plain = type(x).__name__ == "ResourceVariable"
            x = x.read_value_no_copy() if is_plain else x.value()
    if tf.is_symbolic_tensor(x):
        message = "it is a symbolic tensor: inside tf.function there are no values to convert"
        raise refusal("tracer", message, "convert outside it, or inside a tf.py_function")
    if x.dtype.name not in _DTYPES:
        is_float = "float" in x.dtype.name
        fix = "x = tf.cast(x, tf.float32)" if is_float else "cast or encode it as numbers"
        raise unexchangeable(f"tf.{x.dtype.name}", fix)
    if _recording().should_record_backprop([x]):
        message = "a GradientTape is recording it, and gradients would not flow through the result"
        raise refusal("autograd", message, "x = tf.stop_gradient(x)")
    return _core.read_capsule(
        tf.experimental.dlpack.to_dlpack(x), x
    )  # its __dlpack__ takes no stream


def _spec(x: Any) -> _core.ReadSpec | None:
    """For an eager tensor. It has the private calls that `to_dlpack` and the tapes end in."""
    if x.dtype.name not in _DTYPES:
        return None
    with tolerating(Exception):  # a private entry point can change in any way
        calls = import_module("tensorflow.python.pywrap_tfe")
        export, no_tape_records = calls.TFE_ToDlpackCapsule, calls.TFE_Py_TapeSetIsEmpty
        with tf.init_scope(), tf.device("CPU"):
            sample = tf.constant([1, 2])
        with tf.GradientTape():
            sees_tapes = no_tape_records() is False
        if sees_tapes and _core.read_capsule(export(sample), sample).ptr == _read(sample).ptr:
            guard = Guard(no_tape_records, True, arguments=())
            return _core.ReadSpec(_core.Protocol.CAPSULE, via=export, guards=(guard,))
    return None


def _exporter(reader: _core.Reader | None, dtype: DType) -> Exporter:
    constructor = tf.experimental.dlpack.from_dlpack
    return Exporter(
        _core.Protocol.CAPSULE, constructor=constructor, result_reader=reader, label=dtype.number
    )


class TensorFlow(Adapter):
    name = "tensorflow"
    title = "TensorFlow"
    native_dtypes = _DTYPES
    immutable = True

    def reader(self, cls: type) -> _core.Reader | None:
        if not issubclass(cls, (tf.Tensor, tf.Variable, *_NOT_DENSE)):
            return None
        dtype_number = getattr(cls, "_datatype_enum", None)  # only eager tensors have it
        specs = memoise(_spec, dtype_number) if dtype_number else None
        return _core.Reader(self, specs, fallback=_read, immutable=True, tagged=True)

    def new_backend(self, device_type: int) -> Backend:
        if device_type != HOST:
            return NOWHERE
        return FixedBackend(_CAPABILITIES, partial(_exporter, self.reader(tf.Tensor)))

    def describe(self, x: Any) -> Like | None:
        like = super().describe(x)
        is_variable = like and isinstance(x, tf.Variable)
        return (
            like._replace(finish=partial(tf.Variable, trainable=x.trainable))
            if like and is_variable
            else like
        )

    def device_from(self, device: Any) -> Device | None:
        name = device.name if isinstance(device, tf.config.LogicalDevice) else device
        place = tf.DeviceSpec.from_string(name) if isinstance(name, str) else name
        if not isinstance(place, tf.DeviceSpec):
            return None
        if place.device_type == "CPU":
            return Device("cpu")
        return parse_device(f"{place.device_type}:{place.device_index}")

    def device_of(self, x: Any) -> Device | None:
        return self.device_from(getattr(x, "device", ""))

    def placement(self, x: Any) -> tuple[str]:
        return ("device",)


ADAPTER = TensorFlow()
