#include "copy_directly.h"

#include "../support/hooks.h"
#include "host_copy.h"
#include "overlaps.h"
#include "../plan/write_plans.h"

enum { DEEPEST = 16 };

// The outcomes of each step. FAILED has an exception set.
enum { FAILED = -1, DONE = 0, DECLINED = 1 };

typedef struct {
    PyObject *destinations; // the caller's objects
    PyObject *records;      // a Write for each
} Pairs;

// Not for a capsule or a third party's array: the general code may have to read it again.
static int read_own(PyObject *object, Tensor **tensor) {
    PyObject *reader = reader_of_type(object);
    if (!reader) return FAILED;
    const bool is_own = reader != Py_None && ((Reader *)reader)->adapter != Py_None;
    *tensor = is_own ? read_side((Reader *)reader, object, NULL) : NULL;
    Py_DECREF(reader);
    return *tensor ? DONE : is_own ? FAILED : DECLINED;
}

static int add_write(Pairs *pairs, Tensor *to, Tensor *from) {
    if (!same_shape(&to->view, &from->view) ||
        !write_is_direct(&(Write){.destination = to, .sources = &from, .count = 1}))
        return DECLINED;
    PyObject *decision = plan_side(to, PURPOSE_DESTINATION, NULL, SW_DTYPE_COUNT);
    if (decision) Py_SETREF(decision, plan_side(from, PURPOSE_COPY_INTO, NULL, to->view.dtype));
    PyObject *record = decision ? PyTuple_Pack(3, to, from, decision) : NULL;
    const int outcome = record ? PyList_Append(pairs->records, record) : FAILED;
    Py_XDECREF(decision);
    Py_XDECREF(record);
    return outcome;
}

static int pair_leaves(Pairs *pairs, PyObject *destination, PyObject *source) {
    Tensor *to = NULL, *from = NULL;
    int outcome = read_own(destination, &to);
    if (outcome == DONE) outcome = read_own(source, &from);
    if (outcome == DONE) outcome = add_write(pairs, to, from);
    if (outcome == DONE) outcome = PyList_Append(pairs->destinations, destination);
    Py_XDECREF(to);
    Py_XDECREF(from);
    return outcome;
}

static int pair(Pairs *pairs, PyObject *destination, PyObject *source, int depth);

// Reading a leaf may run Python code, so both this and the next walk over snapshots.
static int pair_dicts(Pairs *pairs, PyObject *destination, PyObject *source, int depth) {
    PyObject *snapshot = PyDict_Copy(destination), *key, *child, *partner;
    if (!snapshot) return FAILED;
    int outcome = PyDict_Size(snapshot) == PyDict_Size(source) ? DONE : DECLINED;
    for (Py_ssize_t at = 0; outcome == DONE && PyDict_Next(snapshot, &at, &key, &child);) {
        const int found = PyDict_GetItemRef(source, key, &partner);
        outcome = found > 0 ? pair(pairs, child, partner, depth) : found ? FAILED : DECLINED;
        Py_XDECREF(partner);
    }
    Py_DECREF(snapshot);
    return outcome;
}

static int pair_sequences(Pairs *pairs, PyObject *destination, PyObject *source, int depth) {
    PyObject *to = PySequence_Tuple(destination), *from = to ? PySequence_Tuple(source) : NULL;
    int outcome = !from ? FAILED : PyTuple_GET_SIZE(to) == PyTuple_GET_SIZE(from) ? DONE : DECLINED;
    for (Py_ssize_t i = 0; outcome == DONE && i < PyTuple_GET_SIZE(to); i++)
        outcome = pair(pairs, PyTuple_GET_ITEM(to, i), PyTuple_GET_ITEM(from, i), depth);
    Py_XDECREF(to);
    Py_XDECREF(from);
    return outcome;
}

static bool is_plain_dict(PyObject *object) {
    return PyDict_CheckExact(object) || PyODict_CheckExact(object);
}

static bool is_plain_sequence(PyObject *object) {
    return PyList_CheckExact(object) || PyTuple_CheckExact(object);
}

static int pair(Pairs *pairs, PyObject *destination, PyObject *source, int depth) {
    if (depth == DEEPEST) return DECLINED;
    if (is_plain_dict(destination) && is_plain_dict(source))
        return pair_dicts(pairs, destination, source, depth + 1);
    if (is_plain_sequence(destination) && is_plain_sequence(source))
        return pair_sequences(pairs, destination, source, depth + 1);
    return pair_leaves(pairs, destination, source);
}

static int decline(void *Py_UNUSED(context), Py_ssize_t Py_UNUSED(first),
                   Py_ssize_t Py_UNUSED(second), bool Py_UNUSED(is_source)) {
    return DECLINED;
}

static int write_all(PyObject *records) {
    const Py_ssize_t count = PyList_GET_SIZE(records);
    Write *writes = writes_from_list(records);
    WritePlace failed;
    int outcome = writes ? find_overlaps(writes, count, decline, NULL) : FAILED;
    if (outcome == DONE) outcome = writes_run(writes, count, SW_COPY_CHECK, &failed);
    if (outcome == DONE) outcome = writes_run(writes, count, SW_COPY_WRITE, &failed);
    PyMem_Free(writes);
    return outcome;
}

PyObject *copy_directly(PyObject *destination, PyObject *source) {
    if (settings.watching) Py_RETURN_NONE;
    Pairs pairs = {PyList_New(0), PyList_New(0)};
    int outcome =
        pairs.destinations && pairs.records ? pair(&pairs, destination, source, 0) : FAILED;
    if (outcome == DONE) outcome = write_all(pairs.records);
    if (outcome == FAILED && failure_pending()) {
        PyErr_Clear();
        outcome = DECLINED;
    }
    Py_XDECREF(pairs.records);
    if (outcome == DONE) return pairs.destinations;
    Py_XDECREF(pairs.destinations);
    return outcome == DECLINED ? Py_NewRef(Py_None) : NULL;
}
