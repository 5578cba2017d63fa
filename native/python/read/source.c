#include "source.h"

#include "../export/dlpack.h"
#include "../support/hooks.h"

void source_init(Source *source) {
    source->view.shape = source->extents;
    source->view.strides = source->extents + SW_MAX_RANK;
    source->view.device = (sw_dl_device){SW_DL_CPU, 0};
    source->access = ACCESS_WRITABLE;
    source->marks = 0;
    source->element = source->stream = source->capsule = NULL;
    source->owner = source->claim = NULL;
    source->returning = false;
}

static void hand_back_capsule(Source *source) {
    PyCapsule_SetName(source->capsule,
                      source->claim->holds == HOLDS_VERSIONED ? VERSIONED_NAME : LEGACY_NAME);
    source->claim->holds = HOLDS_NOTHING;

    // Some capsules' destructors are Python code that would wipe out a pending exception, so the
    // capsule must not die while the stack unwinds.
    PyObject *error = PyErr_GetRaisedException();
    if (!error) return;
    if (PyObject_SetAttrString(error, "_capsule", source->capsule) < 0) PyErr_Clear();
    PyErr_SetRaisedException(error);
}

void source_clear(Source *source, bool used) {
    if (source->capsule && !used) hand_back_capsule(source);
    Py_XDECREF(source->claim);
    Py_XDECREF(source->owner);
    Py_XDECREF(source->element);
    Py_XDECREF(source->stream);
}

bool source_rejoin(Source *source, PyObject *candidate) {
    if (Py_IS_TYPE(candidate, &TensorType)) candidate = (PyObject *)((Tensor *)candidate)->owner;
    if (!Py_IS_TYPE(candidate, &OwnerType) || !owner_covers((Owner *)candidate, &source->view))
        return false;
    Py_XSETREF(source->owner, (Owner *)Py_NewRef(candidate));
    source->returning = true;
    return true;
}

int source_keep(Source *source, PyObject *base) {
    if (source_rejoin(source, base)) return 0;
    source->owner = owner_new(base);
    if (!source->owner) return -1;
    owner_set_range(source->owner, &source->view, access_allows_writes(source->access));
    return 0;
}

int source_append_item(Source *source, const Item *item) {
    sw_view *view = &source->view;
    sw_error error;
    if (!sw_check_rank(view->ndim + item->ndim, &error)) return raise_error(&error);
    for (int axis = 0; axis < item->ndim; axis++, view->ndim++) {
        view->shape[view->ndim] = item->shape[axis];
        view->strides[view->ndim] = item->strides[axis];
    }
    view->dtype = item->dtype;
    source->element = Py_XNewRef(item->element);
    return sw_view_validate(view, true, &error) ? 0 : raise_error(&error);
}

PyObject *tensor_from_source(const Source *source) {
    Tensor *self =
        (Tensor *)tensor_new(&source->view, source->owner, source->access, source->stream);
    if (!self) return NULL;
    self->marks = source->marks;
    self->element = Py_XNewRef(source->element);
    return (PyObject *)self;
}

int read_tensor(Source *source, PyObject *object) {
    if (!Py_IS_TYPE(object, &TensorType)) {
        PyErr_Format(PyExc_TypeError, "expected a strideway.Tensor, got %R", Py_TYPE(object));
        return -1;
    }
    const Tensor *tensor = (Tensor *)object;
    copy_view(&source->view, &tensor->view);
    source->access = tensor->access;
    source->marks = tensor->marks;
    source->element = Py_XNewRef(tensor->element);
    source->stream = Py_XNewRef(tensor->stream);
    source->owner = (Owner *)Py_NewRef(tensor->owner);
    source->returning = true;
    return 0;
}
