#include "batch.h"

#include "convert.h"
#include "hooks.h"
#include "planned.h"

typedef struct {
    PyObject_HEAD
    Request request;
    PyObject *results; // by identity; see identity_of
    PyObject *kept;    // sources, so that no address is used twice
} Batch;

static PyObject *identity_of(const Conversion *conversion) {
    const Source *source = &conversion->source;
    const sw_view *view = &source->view;
    int64_t words[4 + 2 * SW_MAX_RANK];
    words[0] = (intptr_t)view->data;
    words[1] = (intptr_t)source->element;
    words[2] = (int64_t)view->device.device_id * 256 + view->device.device_type;
    words[3] =
        view->dtype | source->access << 8 | conversion->route->step << 12 | source->marks << 16;
    for (int axis = 0; axis < view->ndim; axis++) {
        words[4 + 2 * axis] = view->shape[axis];
        words[5 + 2 * axis] = view->strides[axis];
    }
    PyObject *bytes =
        PyBytes_FromStringAndSize((char *)words, (4 + 2 * view->ndim) * (Py_ssize_t)sizeof *words);
    // A target may tell devices apart that DLPack does not.
    return bytes && conversion->device ? Py_BuildValue("NO", bytes, conversion->device) : bytes;
}

typedef PyObject *(*Producer)(Conversion *, PyObject *x);

// What `produce` gave for the first leaf like this one. Sets `repeated` if there was such a leaf.
static PyObject *once_per_tensor(Batch *self, Conversion *conversion, PyObject *x, Producer produce,
                                 bool *repeated) {
    *repeated = false;
    if (!conversion->route->ties) return produce(conversion, x);
    PyObject *identity = identity_of(conversion), *result = NULL;
    const int found = identity ? PyDict_GetItemRef(self->results, identity, &result) : -1;
    *repeated = found > 0;
    if (found == 0 && (result = produce(conversion, x)) &&
        (PyDict_SetItem(self->results, identity, result) < 0 || PyList_Append(self->kept, x) < 0 ||
         PyList_Append(self->kept, (PyObject *)conversion->source.owner) < 0))
        Py_CLEAR(result);
    Py_XDECREF(identity);
    return result;
}

static PlanStatus plan_leaf(Batch *self, Conversion *conversion, PyObject *x) {
    Reader *reader = reader_for(x);
    const PlanStatus planned =
        reader ? conversion_plan(conversion, x, reader, &self->request) : PLAN_FAILED;
    Py_XDECREF(reader);
    return planned;
}

static PyObject *batch_convert(PyObject *self, PyObject *x) {
    Conversion conversion;
    const PlanStatus planned = plan_leaf((Batch *)self, &conversion, x);
    if (planned != PLAN_READY) return planned == PLAN_ALREADY_THERE ? Py_NewRef(x) : NULL;
    bool repeated;
    PyObject *result =
        conversion.route->step == STEP_RETURN
            ? conversion_run(&conversion, x)
            : once_per_tensor((Batch *)self, &conversion, x, conversion_run, &repeated);
    conversion_end(&conversion, result != NULL);
    return result;
}

static PyObject *decision_of(Conversion *conversion, PyObject *Py_UNUSED(x)) {
    return Py_NewRef(conversion->route->decision);
}

static PyObject *batch_explain(PyObject *self, PyObject *x) {
    Conversion conversion;
    const PlanStatus planned = plan_leaf((Batch *)self, &conversion, x);
    if (planned != PLAN_READY) return planned == PLAN_ALREADY_THERE ? Py_NewRef(Py_None) : NULL;
    bool repeated;
    PyObject *decision = once_per_tensor((Batch *)self, &conversion, x, decision_of, &repeated);
    PyObject *result =
        decision ? Py_BuildValue("{sN sO sN sO sO}", "planned",
                                 planned_tensor(decision, &conversion.source.view), "tied",
                                 repeated ? Py_True : Py_False, "source",
                                 tensor_from_source(&conversion.source), "device",
                                 or_none(conversion.device), "stream", or_none(conversion.stream))
                 : NULL;
    Py_XDECREF(decision);
    conversion_end(&conversion, false);
    return result;
}

static PyObject *batch_enter_tree(PyObject *self, PyObject *Py_UNUSED(argument)) {
    ((Batch *)self)->request.in_tree = true;
    Py_RETURN_NONE;
}

PyObject *with_batch(const char *name, PyObject *x, const Request *request) {
    Batch *self = PyObject_New(Batch, &BatchType);
    if (!self) return NULL;
    self->request = *request;
    Py_INCREF(request->target);
    Py_XINCREF(request->dtype);
    Py_XINCREF(request->stream);
    self->results = PyDict_New();
    self->kept = PyList_New(0);
    PyObject *result = NULL;
    if (self->results && self->kept) {
        result = CALL_HOOK(name, "OO", x, self);
        // A traceback may keep the batch, and must not keep these.
        PyObject *error = PyErr_GetRaisedException();
        PyDict_Clear(self->results);
        if (error && PyList_SetSlice(self->kept, 0, PY_SSIZE_T_MAX, NULL) < 0) PyErr_Clear();
        if (error) PyErr_SetRaisedException(error);
    }
    Py_DECREF(self);
    return result;
}

static void batch_dealloc(PyObject *object) {
    Batch *self = (Batch *)object;
    request_clear(&self->request);
    Py_XDECREF(self->results);
    Py_XDECREF(self->kept);
    PyObject_Free(self);
}

static PyMethodDef methods[] = {
    {"convert", batch_convert, METH_O, NULL},
    {"explain", batch_explain, METH_O, NULL},
    {"enter_tree", batch_enter_tree, METH_NOARGS, NULL},
    {0},
};

PyTypeObject BatchType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.Batch",
    .tp_basicsize = sizeof(Batch),
    .tp_dealloc = batch_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_methods = methods,
};
