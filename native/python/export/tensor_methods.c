#include "tensor_methods.h"

#include "../support/hooks.h"
#include "tensor_dlpack.h"

#define GETTER(name, value)                                                                        \
    static PyObject *get_##name(PyObject *object, void *Py_UNUSED(closure)) {                      \
        const Tensor *self = (Tensor *)object;                                                     \
        return value;                                                                              \
    }

GETTER(ptr, PyLong_FromVoidPtr(self->view.data))
GETTER(shape, tuple_of_extents(self->view.shape, self->view.ndim))
GETTER(strides, tuple_of_extents(self->view.strides, self->view.ndim))
GETTER(dtype, PyUnicode_FromString(sw_dtypes[self->view.dtype].name))
GETTER(device,
       call_hook("device_name", "ii", self->view.device.device_type, self->view.device.device_id))
GETTER(readonly, PyBool_FromLong(!access_allows_writes(self->access)))
GETTER(nbytes, PyLong_FromLongLong(sw_view_nbytes(&self->view)))
GETTER(array_interface, call_hook("array_interface", "(O)", self))
GETTER(cuda_array_interface, call_hook("cuda_array_interface", "(O)", self))

static PyObject *tensor_repr(PyObject *self) {
    return call_hook("tensor_repr", "(O)", self);
}

static PyObject *tensor_array(PyObject *self, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"dtype", "copy", NULL};
    PyObject *dtype = Py_None, *copy = Py_None;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|OO:__array__", names, &dtype, &copy))
        return NULL;
    return call_hook("as_array", "OOO", self, dtype, copy);
}

static PyObject *tensor_dlpack_device(PyObject *self, PyObject *Py_UNUSED(argument)) {
    const sw_dl_device device = ((Tensor *)self)->view.device;
    return Py_BuildValue("ii", device.device_type, device.device_id);
}

static PyObject *tensor_reduce(PyObject *self, PyObject *protocol) {
    return call_hook("reduce_tensor", "OO", self, protocol);
}

// A pickle calls the class, so that it names nothing private.
static PyObject *tensor_load(PyTypeObject *Py_UNUSED(type), PyObject *stored, PyObject *keywords) {
    if (keywords && PyDict_GET_SIZE(keywords))
        return PyErr_Format(PyExc_TypeError, "a Tensor comes from sw.view() or sw.convert()");
    return call_hook("load_tensor", "(O)", stored);
}

// The contiguity that a request for a buffer demands: 'C', 'F', 'A' for either, or 0.
static char order_demanded(int flags) {
    if ((flags & PyBUF_STRIDES) != PyBUF_STRIDES ||
        (flags & PyBUF_C_CONTIGUOUS) == PyBUF_C_CONTIGUOUS)
        return 'C';
    if ((flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS) return 'F';
    return (flags & PyBUF_ANY_CONTIGUOUS) == PyBUF_ANY_CONTIGUOUS ? 'A' : 0;
}

static int tensor_getbuffer(PyObject *object, Py_buffer *buffer, int flags) {
    static char nothing[1];
    const Tensor *self = (Tensor *)object;
    const sw_view *view = &self->view;
    const sw_dtype_info *dtype = &sw_dtypes[view->dtype];
    *buffer = (Py_buffer){.buf = view->data ? view->data : nothing,
                          .len = sw_view_nbytes(view),
                          .itemsize = dtype->size,
                          .readonly = !access_allows_writes(self->access),
                          .ndim = view->ndim,
                          .format = flags & PyBUF_FORMAT ? (char *)dtype->format : NULL,
                          .shape = (Py_ssize_t *)view->shape,
                          .strides = (Py_ssize_t *)view->strides};
    const char order = order_demanded(flags);
    if (view->device.device_type != SW_DL_CPU)
        PyErr_SetString(PyExc_BufferError,
                        "the tensor is on a GPU; convert it with device=\"cpu\"");
    else if (flags & PyBUF_FORMAT && !dtype->format)
        PyErr_Format(PyExc_BufferError, "the buffer protocol has no format for %s", dtype->name);
    else if (flags & PyBUF_WRITABLE && buffer->readonly)
        PyErr_SetString(PyExc_BufferError,
                        "the tensor is read-only; convert it with writable=True");
    else if (order && !PyBuffer_IsContiguous(buffer, order))
        PyErr_SetString(PyExc_BufferError,
                        "the tensor is not contiguous; convert it with copy=True");
    else
        buffer->obj = Py_NewRef(object);

    if ((flags & PyBUF_STRIDES) != PyBUF_STRIDES) buffer->strides = NULL;
    if (!(flags & PyBUF_ND)) {
        buffer->shape = NULL;
        buffer->ndim = 1;
    }
    return buffer->obj ? 0 : -1;
}

static PyGetSetDef properties[] = {
    {"ptr", get_ptr, NULL, "The address of element zero; 0 if there are no elements.", NULL},
    {"shape", get_shape, NULL, "The extent of each axis.", NULL},
    {"strides", get_strides, NULL,
     "The step along each axis, in bytes. An axis of size 1 has its row-major step.", NULL},
    {"dtype", get_dtype, NULL, "The name of the element type, such as 'float32'.", NULL},
    {"device", get_device, NULL, "Where the memory is, such as 'cpu' or 'cuda:0'.", NULL},
    {"readonly", get_readonly, NULL, "Whether the memory must not be written.", NULL},
    {"nbytes", get_nbytes, NULL, "The number of elements times their size.", NULL},
    {"__array_interface__", get_array_interface, NULL, NULL, NULL},
    {"__cuda_array_interface__", get_cuda_array_interface, NULL, NULL, NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"__dlpack__", AS_METHOD(tensor_dlpack), METH_VARARGS | METH_KEYWORDS,
     "__dlpack__($self, /, *, stream=None, max_version=None, dl_device=None, copy=None)\n--\n\n"
     "Export a DLPack capsule, as the array API standard describes."},
    {"__dlpack_device__", tensor_dlpack_device, METH_NOARGS,
     "__dlpack_device__($self, /)\n--\n\nThe DLPack device type and number."},
    {"__array__", AS_METHOD(tensor_array), METH_VARARGS | METH_KEYWORDS,
     "__array__($self, /, dtype=None, copy=None)\n--\n\nThe tensor as a NumPy array."},
    {"__reduce_ex__", tensor_reduce, METH_O,
     "__reduce_ex__($self, protocol, /)\n--\n\nThe stored form: the values, never a handle."},
    {0},
};

int add_tensor_type(PyObject *module) {
    static PyBufferProcs buffer_methods = {.bf_getbuffer = tensor_getbuffer};
    // A sub-interpreter that came before the main one has made it ready already.
    if (TensorType.tp_dict) return PyModule_AddType(module, &TensorType);
    TensorType.tp_new = tensor_load;
    TensorType.tp_repr = tensor_repr;
    TensorType.tp_as_buffer = &buffer_methods;
    TensorType.tp_methods = methods;
    TensorType.tp_getset = properties;
    TensorType.tp_dict = Py_BuildValue("{sN}", "__dlpack_c_exchange_api__", tensor_exchange_api());
    // From Python 3.12, PyModule_AddType takes a type that has a dict to be ready already.
    if (!TensorType.tp_dict || PyType_Ready(&TensorType) < 0) return -1;
    return PyModule_AddType(module, &TensorType);
}
