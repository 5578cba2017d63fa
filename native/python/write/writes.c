#include "writes.h"

#include "host_copy.h"

bool same_shape(const sw_view *a, const sw_view *b) {
    if (a->ndim != b->ndim) return false;
    for (int axis = 0; axis < a->ndim; axis++) {
        if (a->shape[axis] != b->shape[axis]) return false;
    }
    return true;
}

// The engine trusts its items, so a record that does not hold together must not reach it.
static bool parse_write(Write *write, PyObject *record) {
    if (!PyTuple_Check(record) || PyTuple_GET_SIZE(record) < 3) return false;
    PyObject *const *fields = &PyTuple_GET_ITEM(record, 0);
    const bool by_rows = PyTuple_Check(fields[1]);
    *write = (Write){
        .destination = (Tensor *)fields[0],
        .sources = (Tensor *const *)(by_rows ? &PyTuple_GET_ITEM(fields[1], 0) : &fields[1]),
        .count = by_rows ? PyTuple_GET_SIZE(fields[1]) : 1,
        .by_rows = by_rows,
        .decision = fields[2],
    };
    if (!Py_IS_TYPE(fields[0], &TensorType) || !write->count) return false;
    sw_view wanted = write->destination->view;
    if (by_rows && (!wanted.ndim-- || *wanted.shape++ != write->count)) return false;
    for (Py_ssize_t i = 0; i < write->count; i++) {
        if (!Py_IS_TYPE((PyObject *)write->sources[i], &TensorType) ||
            !same_shape(&write->sources[i]->view, &wanted))
            return false;
    }
    return true;
}

Write *writes_from_list(PyObject *records) {
    if (!PyList_Check(records)) return PyErr_SetString(PyExc_TypeError, "expected a list"), NULL;
    Write *writes = PyMem_New(Write, PyList_GET_SIZE(records));
    if (!writes) return PyErr_NoMemory(), NULL;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(records); i++) {
        if (parse_write(&writes[i], PyList_GET_ITEM(records, i))) continue;
        PyErr_SetString(PyExc_ValueError, "a write needs Tensors whose shapes fit each other");
        PyMem_Free(writes);
        return NULL;
    }
    return writes;
}

bool write_is_direct(const Write *write) {
    const Tensor *destination = write->destination;
    if (destination->view.device.device_type != SW_DL_CPU ||
        destination->marks & (MARKS_PENDING | MARK_IN_PIECES))
        return false;
    for (Py_ssize_t i = 0; i < write->count; i++) {
        const Tensor *source = write->sources[i];
        if (source->view.device.device_type != SW_DL_CPU || source->marks & MARK_IN_PIECES)
            return false;
    }
    return true;
}

const sw_view *first_row(Row *row, const sw_view *whole) {
    sw_view rest = *whole;
    rest.ndim--, rest.shape++, rest.strides++;
    row->view = (sw_view){.shape = row->extents, .strides = row->extents + SW_MAX_RANK};
    copy_view(&row->view, &rest);
    sw_error error;
    (void)sw_view_validate(&row->view, true, &error); // a part of a valid view is valid
    return &row->view;
}

static void list_items(const Write *writes, Py_ssize_t count, sw_copy_item *items,
                       PyObject **decisions, Row *rows) {
    for (const Write *write = writes; write < writes + count; write++) {
        const sw_view *whole = &write->destination->view;
        const sw_view *destination = write->by_rows ? first_row(rows++, whole) : whole;
        const int64_t step = write->by_rows && whole->count ? whole->strides[0] : 0;
        for (Py_ssize_t i = 0; i < write->count; i++) {
            *decisions++ = write->decision;
            *items++ = (sw_copy_item){.source = &write->sources[i]->view,
                                      .destination = destination,
                                      .offset = i * step,
                                      .pending = write->sources[i]->marks & MARKS_PENDING};
        }
    }
}

static WritePlace place_of(const Write *writes, Py_ssize_t item) {
    WritePlace place = {0, item};
    for (; place.row >= writes[place.write].count; place.write++)
        place.row -= writes[place.write].count;
    return place;
}

int writes_run(const Write *writes, Py_ssize_t count, sw_copy_mode mode, WritePlace *failed) {
    Py_ssize_t item_count = 0, row_count = 0, failed_item = -1;
    for (Py_ssize_t i = 0; i < count; i++) {
        item_count += writes[i].count;
        row_count += writes[i].by_rows;
    }
    sw_copy_item *items = PyMem_New(sw_copy_item, item_count);
    PyObject **decisions = PyMem_New(PyObject *, item_count);
    Row *rows = PyMem_New(Row, row_count);
    int status = -1;
    if (items && decisions && rows) {
        list_items(writes, count, items, decisions, rows);
        status = copy_items(items, item_count, mode, decisions, &failed_item);
    } else {
        PyErr_NoMemory();
    }
    PyMem_Free(items);
    PyMem_Free(decisions);
    PyMem_Free(rows);
    *failed = status < 0 && failed_item >= 0 ? place_of(writes, failed_item) : (WritePlace){-1, 0};
    return status;
}
