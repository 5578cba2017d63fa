#include "planned.h"

#include <structmember.h>

#include "../memory/file_mapping.h"
#include "../support/hooks.h"

typedef struct {
    PyObject_VAR_HEAD
    PyObject *decision;
    unsigned long long address;
    bool is_in_file;   // its mapping may be gone by the time that the plan is worded
    int64_t extents[]; // the shape, then the strides
} PlannedTensor;

PyObject *planned_tensor(PyObject *decision, const sw_view *view) {
    PlannedTensor *self = PyObject_NewVar(PlannedTensor, &PlannedTensorType, view->ndim);
    if (!self) return NULL;
    self->decision = Py_NewRef(decision);
    self->address = (uintptr_t)view->data;
    FileMapping *mapping = file_mapping_at(view->low);
    self->is_in_file = mapping;
    Py_XDECREF(mapping);
    for (int axis = 0; axis < view->ndim; axis++) {
        self->extents[axis] = view->shape[axis];
        self->extents[view->ndim + axis] = view->strides[axis];
    }
    return (PyObject *)self;
}

static void planned_dealloc(PyObject *self) {
    Py_DECREF(((PlannedTensor *)self)->decision);
    PyObject_Free(self);
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(closure)) {
    return tuple_of_extents(((PlannedTensor *)self)->extents, (int)Py_SIZE(self));
}

static PyObject *get_strides(PyObject *self, void *Py_UNUSED(closure)) {
    return tuple_of_extents(((PlannedTensor *)self)->extents + Py_SIZE(self), (int)Py_SIZE(self));
}

static PyGetSetDef properties[] = {
    {"shape", get_shape, NULL, NULL, NULL},
    {"strides", get_strides, NULL, NULL, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"decision", T_OBJECT_EX, offsetof(PlannedTensor, decision), READONLY, NULL},
    {"address", T_ULONGLONG, offsetof(PlannedTensor, address), READONLY, NULL},
    {"is_in_file", T_BOOL, offsetof(PlannedTensor, is_in_file), READONLY, NULL},
    {0},
};

PyTypeObject PlannedTensorType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.PlannedTensor",
    .tp_basicsize = offsetof(PlannedTensor, extents),
    .tp_itemsize = 2 * sizeof(int64_t),
    .tp_dealloc = planned_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_getset = properties,
    .tp_members = members,
};
