#include "describe.h"

#include "../support/arguments.h"
#include "../support/hooks.h"
#include "protocols.h"

static PyObject *finish(Source *source, int status) {
    PyObject *tensor = status < 0 ? NULL : tensor_from_source(source);
    source_clear(source, true);
    return tensor;
}

static PyObject *read_by(int (*read)(Source *, PyObject *), PyObject *object) {
    Source source;
    source_init(&source);
    return finish(&source, read(&source, object));
}

static PyObject *core_read_buffer(PyObject *Py_UNUSED(module), PyObject *object) {
    return read_by(read_buffer, object);
}

static PyObject *core_read_ndarray(PyObject *Py_UNUSED(module), PyObject *object) {
    return read_by(read_ndarray, object);
}

static PyObject *core_read_capsule(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *producer, *stream = NULL;
    if (!PyArg_UnpackTuple(arguments, "read_capsule", 2, 3, &capsule, &producer, &stream))
        return NULL;
    Source source;
    source_init(&source);
    source.stream = Py_XNewRef(stream);
    const int status = read_produced_capsule(&source, capsule, producer);
    if (status == 0 && source.view.device.device_type == SW_DL_CUDA && !source.stream)
        source.marks |= MARK_NO_STREAM;
    return finish(&source, status);
}

static PyObject *core_base_of(PyObject *Py_UNUSED(module), PyObject *tensor) {
    if (!Py_IS_TYPE(tensor, &TensorType)) return PyErr_Format(PyExc_TypeError, "expected a Tensor");
    return Py_NewRef(or_none(((Tensor *)tensor)->owner->object));
}

static PyObject *core_marks_of(PyObject *Py_UNUSED(module), PyObject *tensor) {
    if (!Py_IS_TYPE(tensor, &TensorType)) return PyErr_Format(PyExc_TypeError, "expected a Tensor");
    return PyLong_FromUnsignedLong(((Tensor *)tensor)->marks);
}

static PyObject *core_access_of(PyObject *Py_UNUSED(module), PyObject *tensor) {
    if (!Py_IS_TYPE(tensor, &TensorType)) return PyErr_Format(PyExc_TypeError, "expected a Tensor");
    return PyLong_FromLong(((Tensor *)tensor)->access);
}

enum { ADDRESS, SHAPE, STRIDES, DTYPE, BASE, ACCESS, MARKS, ELEMENT, DEVICE, STREAM };

static Signature description = {.required = 4,
                                .spellings = {"address", "shape", "strides", "dtype", "base",
                                              "access", "marks", "element", "device", "stream"}};

static int parse_layout(sw_view *view, PyObject *const *values) {
    sw_error error;
    const bool has_strides = values[STRIDES] != Py_None;
    if ((view->ndim = parse_extents(values[SHAPE], "shape", view->shape)) < 0) return -1;
    const int strides =
        has_strides ? parse_extents(values[STRIDES], "strides", view->strides) : view->ndim;
    if (strides < 0) return -1;
    if (strides != view->ndim) {
        sw_fail(&error, "strides has %d entries, and shape has %d", strides, view->ndim);
        return raise_error(&error);
    }
    view->data = (char *)PyLong_AsSize_t(values[ADDRESS]);
    if (PyErr_Occurred()) return -1;
    view->dtype = (sw_dtype)(PyLong_AsSize_t(values[DTYPE]) % SW_DTYPE_COUNT);
    if (PyErr_Occurred()) return -1;
    return sw_view_validate(view, has_strides, &error) ? 0 : raise_error(&error);
}

static int parse_device(sw_view *view, PyObject *pair) {
    sw_dl_device device;
    sw_error error;
    if (!PyArg_Parse(pair, "(ii)", &device.device_type, &device.device_id)) return -1;
    return sw_view_set_device(view, device, &error) ? 0 : raise_error(&error);
}

static int parse_description(Source *source, PyObject *const *values) {
    if (values[DEVICE] && parse_device(&source->view, values[DEVICE]) < 0) return -1;
    if (parse_layout(&source->view, values) < 0) return -1;
    if (values[ACCESS]) source->access = (Access)(PyLong_AsSize_t(values[ACCESS]) & 3);
    if (values[MARKS]) source->marks = (unsigned)PyLong_AsSize_t(values[MARKS]);
    source->element = Py_XNewRef(values[ELEMENT]);
    source->stream = Py_XNewRef(values[STREAM]);
    return PyErr_Occurred() ? -1 : source_keep(source, or_none(values[BASE]));
}

static PyObject *core_describe(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                               Py_ssize_t count, PyObject *keywords) {
    PyObject *values[MAX_PARAMETERS] = {0};
    if (signature_bind(&description, values, arguments, count, keywords) < 0) return NULL;
    Source source;
    source_init(&source);
    return finish(&source, parse_description(&source, values));
}

static PyObject *core_marked(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *tensor;
    unsigned marks, access;
    if (!PyArg_ParseTuple(arguments, "OII", &tensor, &marks, &access)) return NULL;
    Source source;
    source_init(&source);
    const int status = read_tensor(&source, tensor);
    source.marks |= marks;
    source.access = (Access)(access & 3);
    return finish(&source, status);
}

static PyObject *core_allocate(PyObject *Py_UNUSED(module), PyObject *arguments,
                               PyObject *keywords) {
    static char *names[] = {"shape", "dtype", "alignment", "zeroed", NULL};
    PyObject *shape;
    unsigned dtype;
    Py_ssize_t alignment;
    int zeroed = false;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OIn|$p", names, &shape, &dtype,
                                     &alignment, &zeroed))
        return NULL;
    Source source;
    source_init(&source);
    source.view.dtype = (sw_dtype)(dtype % SW_DTYPE_COUNT);
    source.view.ndim = parse_extents(shape, "shape", source.view.shape);
    if (source.view.ndim >= 0)
        source.owner = owner_allocate(&source.view, (size_t)alignment, zeroed);
    return finish(&source, source.owner ? 0 : -1);
}

int add_describe_functions(PyObject *module) {
    static PyMethodDef functions[] = {
        {"read_buffer", core_read_buffer, METH_O, NULL},
        {"read_ndarray", core_read_ndarray, METH_O, NULL},
        {"read_capsule", core_read_capsule, METH_VARARGS, NULL},
        {"describe", AS_METHOD(core_describe), METH_FASTCALL | METH_KEYWORDS, NULL},
        {"allocate", AS_METHOD(core_allocate), METH_VARARGS | METH_KEYWORDS, NULL},
        {"marked", core_marked, METH_VARARGS, NULL},
        {"base_of", core_base_of, METH_O, NULL},
        {"marks_of", core_marks_of, METH_O, NULL},
        {"access_of", core_access_of, METH_O, NULL},
        {0},
    };
    return signature_start(&description) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
