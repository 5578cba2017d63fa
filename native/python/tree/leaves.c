#include "leaves.h"

#include "../support/hooks.h"

void last_reader_clear(LastReader *last) {
    Py_CLEAR(last->type);
    Py_CLEAR(last->reader);
}

PyObject *leaf_reader(LastReader *last, Structure *structure, Py_ssize_t node, PyObject *x,
                      Role role, bool may_load) {
    if (role == ROLE_VALUE) Py_RETURN_NONE;
    if (role != ROLE_TENSOR)
        return call_hook("find_leaf_reader", "OOOi", structure, structure_path(structure, node), x,
                         may_load);
    if ((PyObject *)Py_TYPE(x) != last->type) {
        Reader *reader = reader_for(x);
        if (!reader) return NULL;
        Py_XSETREF(last->reader, reader);
        Py_XSETREF(last->type, Py_NewRef(Py_TYPE(x)));
    }
    return Py_NewRef(last->reader);
}

int leave_behind(Structure *structure, Py_ssize_t node, PyObject *x) {
    if (!failure_pending()) return -1;
    PyObject *error = PyErr_GetRaisedException();
    error = call_hook("unless_left_behind", "NOOO", error, structure,
                      structure_path(structure, node), x);
    if (error != Py_None) return raise_returned(error), -1;
    Py_DECREF(error);
    return 0;
}

static PyObject *read_leaf(LastReader *last, Structure *structure, Py_ssize_t node, PyObject *x,
                           const Request *request) {
    const Role role = (PyObject *)Py_TYPE(x) == last->type ? ROLE_TENSOR : role_of(x);
    PyObject *reader = role == ROLE_FAILED
                           ? NULL
                           : leaf_reader(last, structure, node, x, role, request->copy != NO);
    if (!reader || reader == Py_None) return reader;
    PyObject *tensor = reader_read_tensor((Reader *)reader, x, request);
    Py_DECREF(reader);
    return tensor || leave_behind(structure, node, x) < 0 ? tensor : Py_NewRef(Py_None);
}

static PyObject *read_leaves(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *leaves, *stream;
    Structure *structure;
    int may_load;
    if (!PyArg_ParseTuple(arguments, "O!O!pO", &PyList_Type, &leaves, &StructureType, &structure,
                          &may_load, &stream))
        return NULL;
    LastReader last = {0};
    const Request request = {.target = own_target(),
                             .stream = stream == Py_None ? NULL : stream,
                             .copy = may_load ? UNSET : NO,
                             .passed = &last.passed};
    PyObject *tensors = request.target ? PyList_New(structure->leaf_count) : NULL;
    for (Py_ssize_t node = 0; tensors && node < structure->count; node++) {
        if (structure->nodes[node].kind != NODE_LEAF) continue;
        const Py_ssize_t leaf = structure->nodes[node].first_leaf;
        PyObject *x = PyList_GetItem(leaves, leaf);
        PyObject *tensor = x ? read_leaf(&last, structure, node, x, &request) : NULL;
        if (tensor) {
            PyList_SET_ITEM(tensors, leaf, tensor);
        } else {
            locate_at_node(structure, node, -1);
            Py_CLEAR(tensors);
        }
    }
    last_reader_clear(&last);
    return tensors;
}

PyMethodDef leaf_functions[] = {
    {"read_leaves", read_leaves, METH_VARARGS, NULL},
    {0},
};
