#define DEFINES_NUMPY_API
#include "../support/numpy_api.h"

#include "../support/hooks.h"
#include "../memory/ndarray_allocator.h"
#include "ndarray.h"
#include "protocols.h"

enum { TYPE_NUMBERS = 1024 };

// NumPy sets this private flag on broadcast views that it warns against writing to.
#define WARNS_ON_WRITE (1u << 31)

static uint8_t dtype_by_number[TYPE_NUMBERS]; // the sw_dtype plus 1; 0 for none

PyObject *load_numpy(PyObject *Py_UNUSED(module), PyObject *dtypes) {
    if (_import_array() < 0) return NULL;
    PyObject *key, *value;
    for (Py_ssize_t position = 0; PyDict_Next(dtypes, &position, &key, &value);) {
        const size_t number = PyLong_AsSize_t(key), dtype = PyLong_AsSize_t(value);
        if (PyErr_Occurred()) return NULL;
        if (number < TYPE_NUMBERS && dtype < SW_DTYPE_COUNT)
            dtype_by_number[number] = (uint8_t)(dtype + 1);
    }
    Py_RETURN_NONE;
}

// What an array's memory finally belongs to.
static PyObject *last_base(PyObject *array) {
    while (array && PyArray_Check(array))
        array = PyArray_BASE((PyArrayObject *)array);
    return array;
}

// Unpickling gives writable arrays over both. One that was aligned on purpose has bytes to spare.
static bool is_unpickled(PyArrayObject *array, PyObject *base) {
    return PyBytes_CheckExact(base) ||
           (PyByteArray_CheckExact(base) && PyArray_NBYTES(array) == Py_SIZE(base));
}

// What `as_strided` puts between a view and its base. Borrowed from `object`.
static PyObject *base_behind_stand_in(PyObject *object) {
    if (strcmp(Py_TYPE(object)->tp_name, "DummyArray")) return NULL;
    PyObject *base = PyObject_GetAttrString(object, "base");
    if (!base) PyErr_Clear();
    Py_XDECREF(base);
    return base;
}

bool is_in_numpys_memory(PyObject *object) {
    bool is_writable = false;
    for (PyArrayObject *first = NULL; PyArray_API && object;) {
        if (PyMemoryView_Check(object)) {
            object = PyMemoryView_GET_BASE(object);
        } else if (!PyArray_Check(object)) {
            if (first && is_unpickled(first, object)) return is_writable;
            object = base_behind_stand_in(object);
        } else {
            PyArrayObject *array = (PyArrayObject *)object;
            if (!first) first = array;
            is_writable |= PyArray_ISWRITEABLE(array);
            if (PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA)) {
                PyObject *handler = PyArray_HANDLER(array);
                return is_writable && !(handler && is_aligning_handler(handler));
            }
            object = PyArray_BASE(array);
        }
    }
    return false;
}

int read_ndarray(Source *source, PyObject *object) {
    if (!PyArray_API || !PyArray_Check(object)) {
        PyErr_SetString(PyExc_TypeError, "expected a NumPy array");
        return -1;
    }
    PyArrayObject *array = (PyArrayObject *)object;
    const unsigned number = (unsigned)PyArray_TYPE(array), flags = (unsigned)PyArray_FLAGS(array);
    if (number >= TYPE_NUMBERS || !dtype_by_number[number]) {
        raise_returned(call_hook("unknown_dtype", "N",
                                 PyUnicode_FromFormat("dtype %S", PyArray_DESCR(array))));
        return -1;
    }
    sw_view *view = &source->view;
    sw_error error;
    view->data = PyArray_DATA(array);
    view->dtype = dtype_by_number[number] - 1;
    view->ndim = PyArray_NDIM(array);
    if (!sw_check_rank(view->ndim, &error)) return raise_error(&error);
    for (int axis = 0; axis < view->ndim; axis++) {
        view->shape[axis] = PyArray_DIM(array, axis);
        view->strides[axis] = PyArray_STRIDE(array, axis);
    }
    if (!sw_view_validate(view, true, &error)) return raise_error(&error);

    if (PyArray_ISBYTESWAPPED(array) && sw_itemsize(view->dtype) > 1) source->marks |= SW_BYTE_SWAP;
    if (!(flags & NPY_ARRAY_WRITEABLE) || flags & WARNS_ON_WRITE) source->access = ACCESS_READ_ONLY;
    PyObject *base = last_base(PyArray_BASE(array));
    if (base && source_rejoin(source, base)) return 0;
    if (source_keep(source, object) < 0) return -1;
    source->owner->is_numpys = is_in_numpys_memory(object);
    return 0;
}

PyObject *ndarray_new(const sw_view *view, PyObject *descriptor, Owner *owner, bool writable) {
    // Given NULL, NumPy would allocate.
    static _Alignas(256) char nothing[1];
    PyObject *array = PyArray_NewFromDescr(
        &PyArray_Type, (PyArray_Descr *)Py_NewRef(descriptor), view->ndim, (npy_intp *)view->shape,
        (npy_intp *)view->strides, view->data ? view->data : nothing,
        writable ? NPY_ARRAY_WRITEABLE : 0, NULL);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)) < 0)
        Py_CLEAR(array);
    return array;
}
