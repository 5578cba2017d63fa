#include "pack.h"

#include <float.h>
#include <math.h>

#include "../support/hooks.h"
#include "host_copy.h"
#include "../support/numpy_api.h"
#include "../plan/write_plans.h"
#include "writes.h"

// A column is small if either its rows are or the whole is. Threads would not speed it up, and a
// second pass, for a cast, costs less than planning each row.
enum { LARGEST_ROW = 4 << 10, LARGEST_COLUMN = 256 << 10, DEEPEST = 16 };

// Every function below returns NULL to decline, with or without an exception set.

static Tensor *new_column(Py_ssize_t rows, const sw_view *row) {
    int64_t shape[SW_MAX_RANK] = {rows}, strides[SW_MAX_RANK];
    for (int axis = 0; axis < row->ndim; axis++)
        shape[axis + 1] = row->shape[axis];
    sw_view view = {.device = {SW_DL_CPU, 0},
                    .dtype = row->dtype,
                    .ndim = row->ndim + 1,
                    .shape = shape,
                    .strides = strides};
    Owner *owner = owner_allocate(&view, Py_MAX(settings.alignment, (size_t)64), false);
    PyObject *column = owner ? tensor_new(&view, owner, ACCESS_WRITABLE, NULL) : NULL;
    Py_XDECREF(owner);
    return (Tensor *)column;
}

static bool store_number(const sw_view *column, Py_ssize_t row, PyObject *number) {
    int overflow = 0;
    if (column->dtype == SW_BOOL) {
        column->data[row] = number == Py_True;
    } else if (column->dtype == SW_INT64) {
        ((int64_t *)column->data)[row] = PyLong_AsLongLongAndOverflow(number, &overflow);
    } else if (column->dtype == SW_FLOAT64) {
        ((double *)column->data)[row] = PyFloat_AS_DOUBLE(number);
    } else {
        const double value = PyFloat_AS_DOUBLE(number);
        overflow = isfinite(value) && fabs(value) > FLT_MAX;
        if (!overflow) ((float *)column->data)[row] = (float)value;
    }
    return !overflow;
}

static PyObject *pack_numbers(PyObject *values, sw_dtype dtype) {
    const Py_ssize_t count = PyTuple_GET_SIZE(values);
    Tensor *column = new_column(count, &(sw_view){.dtype = dtype});
    for (Py_ssize_t i = 0; column && i < count; i++) {
        if (!store_number(&column->view, i, PyTuple_GET_ITEM(values, i))) Py_CLEAR(column);
    }
    return (PyObject *)column;
}

static bool needs_no_plan(const Source *source) {
    const unsigned harmless = MARK_UNAPPLIED | MARK_COPIED | MARK_ALSO_IMMUTABLE;
    return source->view.device.device_type == SW_DL_CPU && !(source->marks & ~harmless) &&
           !source->element;
}

// The tensors at one path, as they are read.
typedef struct {
    bool may_be_large;
    Tensor *column;
    Row first;
    PyObject *kept; // a tuple of the Tensors that have been read, unless they are small
} Rows;

static bool start_rows(Rows *rows, Py_ssize_t count, const sw_view *first) {
    const bool is_large = sw_view_nbytes(first) > Py_MAX(LARGEST_ROW, LARGEST_COLUMN / count);
    if ((is_large && !rows->may_be_large) || first->ndim == SW_MAX_RANK ||
        !(rows->column = new_column(count, first)))
        return false;
    first_row(&rows->first, &rows->column->view);
    return !is_large || (rows->kept = PyTuple_New(count));
}

static bool add_row(Rows *rows, Py_ssize_t index, const Source *source) {
    const sw_view *view = &source->view, *first = &rows->first.view;
    if (view->dtype != first->dtype || !same_shape(view, first)) return false;
    if (rows->kept) {
        PyObject *tensor = tensor_from_source(source);
        PyTuple_SET_ITEM(rows->kept, index, tensor);
        return tensor;
    }
    const int64_t nbytes = sw_view_nbytes(view);
    const unsigned pending = source->marks & MARKS_PENDING;
    if (view->traits & SW_STRIDED || pending || view->dtype == SW_BOOL) {
        const sw_copy_item item = {view, first, index * nbytes, pending, NULL};
        PyObject *no_decision = Py_None; // with no cast, nothing can overflow
        return copy_items(&item, 1, SW_COPY_WRITE, &no_decision, NULL) == 0;
    }
    if (nbytes) memcpy(first->data + index * nbytes, view->data, (size_t)nbytes);
    return true;
}

static bool read_row(Rows *rows, PyObject *values, Py_ssize_t index, Reader *reader) {
    const Request request = request_for_reading(NULL);
    Source source;
    if (reader_read(reader, PyTuple_GET_ITEM(values, index), &source, &request) < 0) return false;
    const bool added = needs_no_plan(&source) &&
                       (index > 0 || start_rows(rows, PyTuple_GET_SIZE(values), &source.view)) &&
                       add_row(rows, index, &source);
    source_clear(&source, false);
    return added;
}

static bool is_numpy_number(PyObject *x) {
    return PyArray_API && (PyArray_IsScalar(x, Number) || PyArray_IsScalar(x, Bool));
}

static PyObject *pack_tensors(Packing *packing, PyObject *values, Reader *reader) {
    Rows rows = {.may_be_large = packing->large};
    bool added = read_row(&rows, values, 0, reader);
    // A scalar's type settles all that reading the first has found.
    const bool are_scalars = is_numpy_number(PyTuple_GET_ITEM(values, 0));
    for (Py_ssize_t i = 1; added && i < PyTuple_GET_SIZE(values); i++) {
        if (are_scalars)
            PyArray_ScalarAsCtype(PyTuple_GET_ITEM(values, i),
                                  rows.first.view.data + i * rows.column->view.strides[0]);
        else
            added = read_row(&rows, values, i, reader);
    }
    if (added && rows.kept) {
        PyObject *write = PyTuple_Pack(3, rows.column, rows.kept, Py_None);
        added = write && PyList_Append(packing->large, write) == 0;
        Py_XDECREF(write);
    }
    Py_XDECREF(rows.kept);
    if (!added) Py_CLEAR(rows.column);
    return (PyObject *)rows.column;
}

static PyObject *pack(Packing *packing, PyObject *values, int depth);

// Packs what each of the values has at `key`.
static PyObject *pack_children(Packing *packing, PyObject *values, PyObject *key, int depth) {
    const Py_ssize_t count = PyTuple_GET_SIZE(values);
    PyObject *children = PyTuple_New(count);
    for (Py_ssize_t i = 0; children && i < count; i++) {
        PyObject *child = PyObject_GetItem(PyTuple_GET_ITEM(values, i), key);
        if (child)
            PyTuple_SET_ITEM(children, i, child);
        else
            Py_CLEAR(children);
    }
    if (children) Py_SETREF(children, pack(packing, children, depth + 1));
    return children;
}

static bool have_size(PyObject *values, Py_ssize_t size) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(values); i++) {
        if (PyObject_Size(PyTuple_GET_ITEM(values, i)) != size) return false;
    }
    return true;
}

static PyObject *pack_dicts(Packing *packing, PyObject *values, int depth) {
    PyObject *keys = PyDict_Keys(PyTuple_GET_ITEM(values, 0));
    PyObject *packed = keys && have_size(values, PyList_GET_SIZE(keys)) ? PyDict_New() : NULL;
    for (Py_ssize_t i = 0; packed && i < PyList_GET_SIZE(keys); i++) {
        PyObject *key = PyList_GET_ITEM(keys, i);
        PyObject *child = pack_children(packing, values, key, depth);
        if (!child || PyDict_SetItem(packed, key, child) < 0) Py_CLEAR(packed);
        Py_XDECREF(child);
    }
    Py_XDECREF(keys);
    return packed;
}

// Returns a list, which the caller gives the items' type.
static PyObject *pack_sequences(Packing *packing, PyObject *values, int depth) {
    const Py_ssize_t size = PyObject_Size(PyTuple_GET_ITEM(values, 0));
    PyObject *packed = size >= 0 && have_size(values, size) ? PyList_New(0) : NULL;
    for (Py_ssize_t i = 0; packed && i < size; i++) {
        PyObject *index = PyLong_FromSsize_t(i);
        PyObject *child = index ? pack_children(packing, values, index, depth) : NULL;
        if (!child || PyList_Append(packed, child) < 0) Py_CLEAR(packed);
        Py_XDECREF(index);
        Py_XDECREF(child);
    }
    return packed;
}

static PyObject *pack_tuples(Packing *packing, PyObject *values, int depth) {
    PyObject *first = PyTuple_GET_ITEM(values, 0), *type = (PyObject *)Py_TYPE(first);
    const bool is_named = !PyTuple_CheckExact(first);
    if (is_named && (Py_TYPE(first)->tp_dictoffset || !PyObject_HasAttrString(type, "_make")))
        return NULL;
    PyObject *packed = pack_sequences(packing, values, depth);
    if (packed)
        Py_SETREF(packed, is_named ? PyObject_CallMethod(type, "_make", "(O)", packed)
                                   : PyList_AsTuple(packed));
    return packed;
}

static PyObject *pack_by_reader(Packing *packing, PyObject *values) {
    PyObject *first = PyTuple_GET_ITEM(values, 0), *found = reader_of_type(first), *packed = NULL;
    Reader *reader = found == Py_None ? NULL : (Reader *)found;
    // A third party's object that has attributes may be a container as well as a tensor.
    if (reader && (reader->adapter != Py_None || !Py_TYPE(first)->tp_dictoffset) &&
        !PyCapsule_CheckExact(first) && PySet_Add(packing->adapters, reader->adapter) == 0)
        packed = pack_tensors(packing, values, reader);
    Py_XDECREF(found);
    return packed;
}

static PyObject *pack(Packing *packing, PyObject *values, int depth) {
    PyObject *first = PyTuple_GET_ITEM(values, 0);
    for (Py_ssize_t i = 1; i < PyTuple_GET_SIZE(values); i++) {
        if (Py_TYPE(PyTuple_GET_ITEM(values, i)) != Py_TYPE(first)) return NULL;
    }
    if (depth == DEEPEST) return NULL;
    if (PyDict_CheckExact(first)) return pack_dicts(packing, values, depth);
    if (PyList_CheckExact(first)) return pack_sequences(packing, values, depth);
    if (PyTuple_Check(first)) return pack_tuples(packing, values, depth);
    if (PyBool_Check(first)) return pack_numbers(values, SW_BOOL);
    if (PyLong_CheckExact(first)) return pack_numbers(values, SW_INT64);
    if (PyFloat_CheckExact(first)) {
        const int bits = packing->float_bits;
        return bits ? pack_numbers(values, bits == 32 ? SW_FLOAT32 : SW_FLOAT64) : NULL;
    }
    if (PyUnicode_Check(first) || PyBytes_Check(first) || first == Py_None) {
        packing->has_lists = true;
        return PySequence_List(values);
    }
    return pack_by_reader(packing, values);
}

PyObject *pack_items(Packing *packing, PyObject *items) {
    PyObject *packed =
        PyTuple_GET_SIZE(items) && !settings.watching ? pack(packing, items, 0) : NULL;
    if (packed || (PyErr_Occurred() && !failure_pending())) return packed;
    PyErr_Clear();
    Py_RETURN_NONE;
}
