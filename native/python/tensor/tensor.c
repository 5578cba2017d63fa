#include "tensor.h"

#include "../cuda/streams.h"

void copy_view(sw_view *to, const sw_view *from) {
    int64_t *shape = to->shape, *strides = to->strides;
    *to = *from;
    to->shape = shape;
    to->strides = strides;
    for (int axis = 0; axis < from->ndim; axis++) {
        shape[axis] = from->shape[axis];
        strides[axis] = from->strides[axis];
    }
}

bool same_shape(const sw_view *a, const sw_view *b) {
    if (a->ndim != b->ndim) return false;
    for (int axis = 0; axis < a->ndim; axis++) {
        if (a->shape[axis] != b->shape[axis]) return false;
    }
    return true;
}

bool same_view(const sw_view *a, const sw_view *b) {
    return a->data == b->data && a->dtype == b->dtype && same_shape(a, b) &&
           !memcmp(&a->device, &b->device, sizeof a->device) &&
           !memcmp(a->strides, b->strides, (size_t)a->ndim * sizeof *a->strides);
}

PyObject *tensor_new(const sw_view *view, Owner *owner, Access access, PyObject *stream) {
    Tensor *self = PyObject_NewVar(Tensor, &TensorType, 2 * view->ndim);
    if (!self) return NULL;
    self->view.shape = self->extents;
    self->view.strides = self->extents + view->ndim;
    copy_view(&self->view, view);
    self->access = access;
    self->owner = (Owner *)Py_NewRef(owner);
    self->weak_references = self->element = NULL;
    self->marks = 0;
    // Another thread may use the Tensor, and the legacy stream waits for this thread's.
    const bool is_per_thread = stream && stream_on(0, stream).handle == SW_PER_THREAD_STREAM;
    self->stream = is_per_thread ? PyLong_FromLong(SW_LEGACY_STREAM) : Py_XNewRef(stream);
    return (PyObject *)self;
}

static void tensor_dealloc(PyObject *object) {
    Tensor *self = (Tensor *)object;
    if (self->weak_references) PyObject_ClearWeakRefs(object);
    Py_DECREF(self->owner);
    Py_XDECREF(self->element);
    Py_XDECREF(self->stream);
    PyObject_Free(self);
}

PyTypeObject TensorType = {
    STATIC_TYPE,
    .tp_name = "strideway.Tensor",
    .tp_doc = "A checked description of some framework's memory, which it keeps alive.\n"
              "\n"
              "`sw.view` makes one. It has no arithmetic, but it can be pickled, and it offers\n"
              "its memory by `__dlpack__` (in both formats, with every keyword), DLPack's C\n"
              "exchange API, the buffer protocol and the array interface, or on a GPU the CUDA\n"
              "array interface. Memory that is marked read-only needs the newer DLPack format.\n"
              "A framework's own `from_dlpack` makes none of the checks that `convert` makes.\n"
              "\n"
              ">>> tensor = sw.view(np.ones((2, 3), 'float32').T)\n"
              ">>> tensor.shape, tensor.strides, tensor.dtype, tensor.device\n"
              "((3, 2), (4, 12), 'float32', 'cpu')",
    .tp_basicsize = offsetof(Tensor, extents),
    .tp_itemsize = sizeof(int64_t),
    .tp_dealloc = tensor_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_weaklistoffset = offsetof(Tensor, weak_references),
};
