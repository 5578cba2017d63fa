#include "stack.h"

#include "../plan/route.h"
#include "../support/hooks.h"
#include "../support/numpy_api.h"
#include "../tree/leaves.h"
#include "column.h"
#include "numbers.h"

// To copy a row of up to so many bytes as it is read costs less than to keep track of it. The rows
// of an iterator must all be copied at once, and it is cheapest to do so for larger ones too.
enum { MOST_BUFFERED = 512, MOST_BUFFERED_OF_ITERATOR = 64 << 10 };

typedef struct {
    Py_ssize_t node;
    Column column;      // of tensors and numbers
    PyObject *gathered; // or a list of anything else
    LastReader last;
    PyObject *adapter;     // of the latest tensor
    PyObject *scalar_type; // of the latest NumPy scalar
    PyObject *descriptor;  // of the latest plain NumPy array
    sw_dtype scalar_dtype, array_dtype;
} Slot;

typedef struct {
    Flattener first; // of item 0
    Slot *slots;
    PyObject **leaves; // of the item in hand
    PyObject *align, *padding;
    bool is_iterator; // which may change an item once it has given the next
    Py_ssize_t expected_rows;
    PyObject *adapters, *needing_dtype;
} Stacker;

static bool is_numpy_number(PyObject *x) {
    return PyArray_API && (PyArray_IsScalar(x, Number) || PyArray_IsScalar(x, Bool));
}

static int note_adapter(Stacker *self, Slot *slot, PyObject *adapter) {
    if (adapter == slot->adapter || adapter == Py_None) return 0;
    slot->adapter = adapter; // the list keeps it
    const int is_known = PySequence_Contains(self->adapters, adapter);
    return is_known ? Py_MIN(is_known, 0) : PyList_Append(self->adapters, adapter);
}

// Raises the planner's refusal now, while the item is known.
static int check_row(const Source *source) {
    Tensor *tensor = (Tensor *)tensor_from_source(source);
    Route *route = tensor ? route_for_write(tensor, PURPOSE_SOURCE, source->view.dtype) : NULL;
    Py_XDECREF(tensor);
    Py_XDECREF(route);
    return route ? 0 : -1;
}

static int replace_by_copy(Source *source, PyObject *x) {
    PyObject *copy = call_hook("snapshot", "NO", tensor_from_source(source), x);
    if (!copy) return -1;
    PyObject *element = Py_XNewRef(source->element);
    const unsigned kept = source->marks & MARK_REQUIRES_GRAD;
    source_clear(source, true);
    source_init(source);
    const int status = read_tensor(source, copy);
    Py_XSETREF(source->element, element);
    source->marks |= kept;
    Py_DECREF(copy);
    return status;
}

static int64_t most_buffered(const Stacker *self) {
    return self->is_iterator ? MOST_BUFFERED_OF_ITERATOR : MOST_BUFFERED;
}

// An array of NumPy's own class has no guards, so one with the last one's dtype needs no reader.
static bool is_like_last_array(const Slot *slot, PyObject *x, sw_view *row) {
    PyArrayObject *array = (PyArrayObject *)x;
    if (!slot->descriptor || !PyArray_CheckExact(x) ||
        (PyObject *)PyArray_DESCR(array) != slot->descriptor || !PyArray_IS_C_CONTIGUOUS(array))
        return false;
    row->data = PyArray_DATA(array);
    row->dtype = slot->array_dtype;
    row->ndim = PyArray_NDIM(array);
    row->shape = (int64_t *)PyArray_DIMS(array);
    row->count = 1;
    for (int axis = 0; axis < row->ndim; axis++)
        row->count *= row->shape[axis];
    return true;
}

// Returns 1 if `x` cannot be read, with the failure pending.
static int add_tensor(Stacker *self, Slot *slot, PyObject *x, Reader *reader) {
    const Request request = {.target = own_target(),
                             .passed = self->is_iterator ? NULL : &slot->last.passed};
    const int64_t most = most_buffered(self);
    Source source;
    if (reader_read(reader, x, &source, &request) < 0) return 1;
    int status = note_adapter(self, slot, reader->adapter);
    if (status == 0 && source.marks & (MARK_IN_GRAPH | MARK_INCOMPLETE))
        status = check_row(&source);
    if (status == 0 && self->is_iterator && !is_buffered(&source, most))
        status = replace_by_copy(&source, x);
    if (status == 0) status = column_add(&slot->column, &source, most);
    if (status == 0 && source.marks & MARK_COPIED && is_numpy_number(x)) {
        Py_XSETREF(slot->scalar_type, Py_NewRef(Py_TYPE(x)));
        slot->scalar_dtype = source.view.dtype;
    }
    if (status == 0 && PyArray_API && PyArray_CheckExact(x) &&
        PyArray_ISNOTSWAPPED((PyArrayObject *)x)) {
        Py_XSETREF(slot->descriptor, Py_NewRef(PyArray_DESCR((PyArrayObject *)x)));
        slot->array_dtype = source.view.dtype;
    }
    source_clear(&source, status == 0);
    return status;
}

// A list is copied, since an iterator may reuse it.
static int append(PyObject *gathered, PyObject *x) {
    PyObject *own = PyList_CheckExact(x) ? PySequence_List(x) : Py_NewRef(x);
    const int status = own ? PyList_Append(gathered, own) : -1;
    Py_XDECREF(own);
    return status;
}

static int gather(Slot *slot, PyObject *x) {
    if (slot->column.rows) return raise_returned(call_hook("unlike_leaves", "OO", x, Py_True)), -1;
    if (!slot->gathered && !(slot->gathered = PyList_New(0))) return -1;
    return append(slot->gathered, x);
}

static bool is_list_of_text(PyObject *x) {
    PyObject *first = PyList_CheckExact(x) && PyList_GET_SIZE(x) ? PySequence_GetItem(x, 0) : NULL;
    const bool is_text = first && (PyUnicode_Check(first) || PyBytes_Check(first));
    Py_XDECREF(first);
    return is_text;
}

static int add_list(Slot *slot, PyObject *x) {
    Column *column = &slot->column;
    if (column->shape || !is_list_of_text(x)) return column_add_list(column, x);
    // The rows so far were empty lists.
    if (!(slot->gathered = PyList_New(0))) return -1;
    for (int status = 0; column->rows; column->rows--) {
        PyObject *empty = PyList_New(0);
        status = empty ? PyList_Append(slot->gathered, empty) : -1;
        Py_XDECREF(empty);
        if (status < 0) return -1;
    }
    return append(slot->gathered, x);
}

static int add_leaf(Stacker *self, Slot *slot, PyObject *x) {
    Column *column = &slot->column;
    PyObject *type = (PyObject *)Py_TYPE(x);
    if (slot->gathered) return append(slot->gathered, x);
    sw_view row;
    if (is_like_last_array(slot, x, &row)) {
        if (sw_view_nbytes(&row) <= most_buffered(self))
            return column_add_dense(column, &row, NULL);
        if (!self->is_iterator) return column_add_dense(column, &row, x);
    }
    if (type == slot->scalar_type) return column_add_scalar(column, x, slot->scalar_dtype);
    if (PyLong_CheckExact(x) || PyFloat_CheckExact(x)) return column_add_number(column, x);
    if (column->padding && (PyList_Check(x) || PyTuple_Check(x) || PyRange_Check(x)))
        return add_list(slot, x);
    const Role role = type == slot->last.type ? ROLE_TENSOR : role_of(x);
    if (role == ROLE_FAILED) return -1;
    if (role != ROLE_TENSOR && is_python_number(x) && !is_numpy_number(x))
        return column_add_number(column, x);

    Structure *structure = self->first.structure;
    PyObject *reader = leaf_reader(&slot->last, structure, slot->node, x, role, true);
    if (!reader) return -1;
    const int status =
        reader == Py_None ? gather(slot, x) : add_tensor(self, slot, x, (Reader *)reader);
    Py_DECREF(reader);
    if (status <= 0) return status;
    return column->rows || leave_behind(structure, slot->node, x) < 0 ? -1 : gather(slot, x);
}

static int start(Stacker *self, PyObject *item) {
    if (flatten(&self->first, item) < 0) return locate_at_node(NULL, 0, 0);
    Structure *structure = self->first.structure;
    self->slots = PyMem_Calloc((size_t)structure->leaf_count, sizeof *self->slots);
    self->leaves = PyMem_Calloc((size_t)structure->leaf_count, sizeof *self->leaves);
    if (!self->slots || !self->leaves) return PyErr_NoMemory(), -1;
    for (Py_ssize_t node = 0; node < structure->count; node++) {
        if (structure->nodes[node].kind != NODE_LEAF) continue;
        const Py_ssize_t leaf = structure->nodes[node].first_leaf;
        Column *column = &self->slots[leaf].column;
        self->slots[leaf].node = node;
        column->expected_rows = self->expected_rows;
        self->leaves[leaf] = Py_NewRef(PyList_GET_ITEM(self->first.leaves, leaf));
        if (!(column->gather = gather_new())) return -1;
        if (!self->padding) continue;
        PyObject *path = structure_path(structure, node);
        if (!path || !(column->padding = PyObject_CallMethod(self->padding, "value_at", "O", path)))
            return -1;
        if (column->padding == Py_None) Py_CLEAR(column->padding);
    }
    return 0;
}

static int add_item(Stacker *self, PyObject *item, Py_ssize_t number) {
    enum { SIGNAL_PERIOD = 4096 };
    if ((number + 1) % SIGNAL_PERIOD == 0 && PyErr_CheckSignals() < 0) return -1;
    if (number ? flatten_up_to(self->first.structure, item, self->leaves, self->align, number) < 0
               : start(self, item) < 0)
        return -1;
    Structure *structure = self->first.structure;
    for (Py_ssize_t leaf = 0; leaf < structure->leaf_count; leaf++) {
        if (add_leaf(self, &self->slots[leaf], self->leaves[leaf]) < 0)
            return locate_at_node(structure, self->slots[leaf].node, number);
    }
    return 0;
}

static PyObject *finish_padded(Stacker *self, Slot *slot) {
    Column *column = &slot->column;
    PyObject *path = structure_path(self->first.structure, slot->node);
    PyObject *longest =
        column->shape ? tuple_of_extents(column->shape, column->ndim) : Py_NewRef(Py_None);
    PyObject *given =
        longest ? PyObject_CallMethod(self->padding, "shape_for", "OO", path, longest) : NULL;
    PyObject *shape, *tensor = NULL;
    int64_t extents[SW_MAX_RANK];
    int left, ndim;
    if (given && PyArg_ParseTuple(given, "Op", &shape, &left) &&
        (ndim = parse_extents(shape, "shape", extents)) >= 0 &&
        column_settle_rank(column, ndim) == 0)
        tensor = column_finish(column, extents, left);
    Py_XDECREF(given);
    Py_XDECREF(longest);
    return tensor;
}

static PyObject *finish(Stacker *self, Py_ssize_t leaf) {
    Slot *slot = &self->slots[leaf];
    Column *column = &slot->column;
    if (slot->gathered) return Py_NewRef(slot->gathered);
    const bool pads = column->padding && (column->ndim || !column->shape);
    PyObject *tensor = pads ? finish_padded(self, slot) : column_finish(column, NULL, false);
    if (!tensor) return locate_at_node(self->first.structure, slot->node, -1), NULL;
    if (!column->odd_row && !column->inexact_row) return tensor;
    PyObject *entry = column->odd_row
                          ? Py_BuildValue("nn(ii)", leaf, column->odd_row - 1, column->odd_dtype,
                                          column->first - 1)
                          : Py_BuildValue("nnO", leaf, column->inexact_row - 1, Py_None);
    if (!entry || PyList_Append(self->needing_dtype, entry) < 0) Py_CLEAR(tensor);
    Py_XDECREF(entry);
    return tensor;
}

static PyObject *read_all(Stacker *self, PyObject *items) {
    PyObject *iterator = PyObject_GetIter(items), *item;
    self->expected_rows = self->is_iterator ? 0 : Py_SIZE(items);
    Py_ssize_t count = 0;
    for (int status = 0; iterator && status == 0 && (item = PyIter_Next(iterator)); count++) {
        status = add_item(self, item, count);
        Py_DECREF(item);
    }
    Py_XDECREF(iterator);
    if (PyErr_Occurred()) return NULL;
    if (!count) return raise_returned(call_hook("no_items", NULL));

    Structure *structure = self->first.structure;
    PyObject *columns = PyList_New(structure->leaf_count);
    unsigned marks = 0;
    for (Py_ssize_t leaf = 0; columns && leaf < structure->leaf_count; leaf++) {
        PyObject *column = finish(self, leaf);
        marks |= self->slots[leaf].column.marks;
        if (column)
            PyList_SET_ITEM(columns, leaf, column);
        else
            Py_CLEAR(columns);
    }
    return columns ? Py_BuildValue("NONON", columns, structure, PyList_AsTuple(self->adapters),
                                   self->needing_dtype, PyBool_FromLong(marks & MARK_REQUIRES_GRAD))
                   : NULL;
}

static void clear(Stacker *self) {
    PyObject *error = PyErr_GetRaisedException();
    for (Py_ssize_t leaf = 0;
         self->slots && self->leaves && leaf < self->first.structure->leaf_count; leaf++) {
        Slot *slot = &self->slots[leaf];
        column_clear(&slot->column);
        last_reader_clear(&slot->last);
        Py_XDECREF(slot->gathered);
        Py_XDECREF(slot->scalar_type);
        Py_XDECREF(slot->descriptor);
        Py_XDECREF(self->leaves[leaf]);
    }
    PyMem_Free(self->slots);
    PyMem_Free(self->leaves);
    Py_XDECREF(self->first.is_leaf);
    flattener_clear(&self->first);
    Py_XDECREF(self->adapters);
    Py_XDECREF(self->needing_dtype);
    if (error) PyErr_SetRaisedException(error);
}

static PyObject *read_columns(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                              Py_ssize_t count) {
    if (count != 4) return PyErr_Format(PyExc_TypeError, "takes 4 arguments");
    PyObject *items = arguments[0], *padding = arguments[3] == Py_None ? NULL : arguments[3];
    Stacker stacker = {.first = {.open = arguments[1]},
                       .align = arguments[2],
                       .padding = padding,
                       .is_iterator = !PyList_CheckExact(items) && !PyTuple_CheckExact(items),
                       .adapters = PyList_New(0),
                       .needing_dtype = PyList_New(0)};
    const bool is_ready =
        stacker.adapters && stacker.needing_dtype && own_target() &&
        (!padding || (stacker.first.is_leaf = PyObject_GetAttrString(padding, "is_leaf")));
    PyObject *result = is_ready ? read_all(&stacker, items) : NULL;
    clear(&stacker);
    return result;
}

PyMethodDef stack_functions[] = {
    {"read_columns", AS_METHOD(read_columns), METH_FASTCALL, NULL},
    {0},
};
