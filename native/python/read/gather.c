#include "gather.h"

#include "../support/hooks.h"

enum { NO_ADDRESS = 256 }; // it is never read, and suits any alignment

GatherList *gather_new(void) {
    GatherList *self = PyObject_New(GatherList, &GatherListType);
    if (!self) return NULL;
    self->parts = self->first_parts;
    self->capacity = Py_ARRAY_LENGTH(self->first_parts);
    self->count = 0;
    self->extents = self->values = (Arena){0};
    self->has_rows = false;
    self->padding.data = NULL;
    return self;
}

static void gather_dealloc(PyObject *object) {
    GatherList *self = (GatherList *)object;
    for (Part *part = self->parts; part < self->parts + self->count; part++) {
        Py_XDECREF(part->owner);
        Py_XDECREF(part->stream);
    }
    if (self->parts != self->first_parts) PyMem_Free(self->parts);
    arena_clear(&self->extents);
    arena_clear(&self->values);
    PyObject_Free(self);
}

PyTypeObject GatherListType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.GatherList",
    .tp_basicsize = sizeof(GatherList),
    .tp_dealloc = gather_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
};

Part *gather_add_empty(GatherList *self, int ndim) {
    int64_t *extents = arena_take(&self->extents, 2 * (size_t)ndim * sizeof *extents);
    if (!extents || RESERVE(self->parts, self->capacity, self->count + 1, self->first_parts) < 0)
        return NULL;
    Part *part = &self->parts[self->count++];
    // Field by field, which is several times faster here than to clear it all.
    part->view.device = (sw_dl_device){SW_DL_CPU, 0};
    part->view.ndim = ndim;
    part->view.shape = extents;
    part->view.strides = extents + ndim;
    part->marks = MARK_NONE;
    part->access = ACCESS_WRITABLE;
    part->owner = NULL;
    part->stream = NULL;
    part->row = 0;
    part->start = NULL;
    part->axes = NULL;
    part->is_padding = false;
    return part;
}

Part *gather_add(GatherList *self, const Source *source) {
    Part *part = gather_add_empty(self, source->view.ndim);
    if (!part) return NULL;
    copy_view(&part->view, &source->view);
    part->marks = source->marks;
    part->access = source->access;
    part->owner = (Owner *)Py_NewRef(source->owner);
    part->stream = Py_XNewRef(source->stream);
    return part;
}

int gather_finish(GatherList *self, Source *source, unsigned marks) {
    sw_view *view = &source->view;
    sw_error error;
    view->data = (char *)NO_ADDRESS;
    if (!sw_view_validate(view, false, &error)) return raise_error(&error);
    // The whole is on a GPU if any part is, and can be written only if each part can.
    const unsigned inherited = MARK_IN_GRAPH | MARK_ALSO_IMMUTABLE | MARK_REQUIRES_GRAD;
    source->marks = marks;
    for (const Part *part = self->parts; part < self->parts + self->count; part++) {
        source->marks |= part->marks & inherited;
        source->access = Py_MAX(source->access, part->access);
        if (view->device.device_type != SW_DL_CPU || part->view.device.device_type == SW_DL_CPU)
            continue;
        view->device = part->view.device;
        source->stream = Py_XNewRef(part->stream);
    }
    return source_keep(source, (PyObject *)self);
}

GatherList *gather_of(const Tensor *tensor) {
    PyObject *held = tensor->owner->object;
    if (held && Py_IS_TYPE(held, &GatherListType)) return (GatherList *)Py_NewRef(held);
    Tensor *read = (Tensor *)call_hook("read_pieces", "(O)", tensor);
    if (!read) return NULL;
    GatherList *gather = NULL;
    if (read->marks & MARK_IN_PIECES) {
        gather = (GatherList *)Py_NewRef(read->owner->object);
    } else if ((gather = gather_new())) {
        Source source;
        source_init(&source);
        if (read_tensor(&source, (PyObject *)read) < 0 || !gather_add(gather, &source))
            Py_CLEAR(gather);
        source_clear(&source, true);
    }
    Py_DECREF(read);
    return gather;
}

int64_t offset_of_part(const sw_view *whole, const Part *part) {
    int64_t offset = part->row ? part->row * whole->strides[0] : 0;
    for (int axis = 0; part->start && axis < whole->ndim; axis++)
        offset += part->start[axis] * whole->strides[axis];
    return offset;
}

static AxisStep axis_of(const Part *part, int axis, int whole_ndim) {
    return part->axes ? part->axes[axis] : (AxisStep){whole_ndim - part->view.ndim + axis, 1};
}

void place_part(sw_view *placed, const sw_view *whole, const Part *part) {
    placed->data = whole->data + offset_of_part(whole, part);
    placed->device = whole->device;
    placed->dtype = whole->dtype;
    placed->ndim = part->view.ndim;
    placed->shape = part->view.shape;
    for (int axis = 0; axis < placed->ndim; axis++) {
        const AxisStep along = axis_of(part, axis, whole->ndim);
        placed->strides[axis] = along.step * whole->strides[along.axis];
    }
    sw_error error;
    (void)sw_view_validate(placed, true, &error); // a part of a valid view is valid
}

PyObject *tensor_from_part(GatherList *self, const Part *part) {
    Owner *owner = part->owner ? (Owner *)Py_NewRef(part->owner) : owner_new((PyObject *)self);
    Tensor *tensor =
        owner ? (Tensor *)tensor_new(&part->view, owner, part->access, part->stream) : NULL;
    if (tensor) tensor->marks = part->marks;
    Py_XDECREF(owner);
    return (PyObject *)tensor;
}

static PyObject *describe_part(GatherList *self, const Part *part, int whole_ndim) {
    int64_t start[SW_MAX_RANK] = {0}, axes[SW_MAX_RANK], steps[SW_MAX_RANK];
    if (part->start) memcpy(start, part->start, (size_t)whole_ndim * sizeof *start);
    start[0] += part->row;
    for (int axis = 0; axis < part->view.ndim; axis++) {
        axes[axis] = axis_of(part, axis, whole_ndim).axis;
        steps[axis] = axis_of(part, axis, whole_ndim).step;
    }
    return Py_BuildValue("NNNN", tensor_from_part(self, part), tuple_of_extents(start, whole_ndim),
                         tuple_of_extents(axes, part->view.ndim),
                         tuple_of_extents(steps, part->view.ndim));
}

static PyObject *parts_of(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Tensor *whole;
    if (!PyArg_ParseTuple(arguments, "O!", &TensorType, &whole)) return NULL;
    GatherList *gather = gather_of(whole);
    PyObject *parts = gather ? PyList_New(gather->count) : NULL;
    for (Py_ssize_t i = 0; parts && i < gather->count; i++) {
        PyObject *part = describe_part(gather, &gather->parts[i], whole->view.ndim);
        if (part)
            PyList_SET_ITEM(parts, i, part);
        else
            Py_CLEAR(parts);
    }
    Py_XDECREF(gather);
    return parts;
}

static PyObject *split_like(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Tensor *whole, *other;
    if (!PyArg_ParseTuple(arguments, "O!O!", &TensorType, &whole, &TensorType, &other)) return NULL;
    if (other->marks & MARK_IN_PIECES || !same_shape(&whole->view, &other->view))
        return PyErr_Format(PyExc_ValueError, "needs a strided tensor of the same shape");
    GatherList *gather = gather_of(whole);
    PyObject *pairs = gather ? PyList_New(gather->count) : NULL;
    for (Py_ssize_t i = 0; pairs && i < gather->count; i++) {
        int64_t strides[SW_MAX_RANK];
        sw_view placed = {.strides = strides};
        place_part(&placed, &other->view, &gather->parts[i]);
        Tensor *match = (Tensor *)tensor_new(&placed, other->owner, other->access, other->stream);
        if (match) match->marks = other->marks;
        PyObject *pair =
            match ? Py_BuildValue("NN", tensor_from_part(gather, &gather->parts[i]), match) : NULL;
        if (pair)
            PyList_SET_ITEM(pairs, i, pair);
        else
            Py_CLEAR(pairs);
    }
    Py_XDECREF(gather);
    return pairs;
}

PyMethodDef gather_functions[] = {
    {"parts_of", parts_of, METH_VARARGS, NULL},
    {"split_like", split_like, METH_VARARGS, NULL},
    {0},
};
