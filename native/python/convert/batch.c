#include "batch.h"

#include <structmember.h>

#include "../support/hooks.h"
#include "../plan/planned.h"
#include "../tree/ties.h"

typedef struct {
    Walk walk;
    Request request; // borrowed from the call, and emptied when that ends
    Ties ties;
    PyObject *tied;      // in `explain`, the plans of the leaves that repeat an earlier one
    bool has_misaligned; // in `explain`, whether some leaf lies off the target's alignment
} Batch;

// The request as it holds for the leaf in hand.
static int leaf_request(Batch *self, Request *request) {
    *request = self->request;
    if (!request->dtypes_by_path) return 0;
    PyObject *path = walk_path(&self->walk);
    PyObject *dtype = path ? PyObject_CallMethod(request->dtypes_by_path, "of", "O", path) : NULL;
    Py_XDECREF(path);
    request->dtype = dtype == Py_None ? NULL : dtype;
    Py_XDECREF(dtype); // `dtypes_by_path` keeps it
    return dtype ? 0 : -1;
}

// Hands a pending failure to the hook `name`, which may make a result of it.
static PyObject *recover(Batch *self, const char *name, PyObject *x) {
    return failure_pending() ? call_hook(name, "OON", self, x, PyErr_GetRaisedException()) : NULL;
}

static PyObject *convert_leaf(Walk *walk, PyObject *x, Reader *reader) {
    Batch *self = (Batch *)walk;
    Request request;
    Conversion conversion;
    if (leaf_request(self, &request) < 0) return NULL;
    const PlanStatus planned = conversion_plan(&conversion, x, reader, &request);
    if (planned == PLAN_ALREADY_THERE) return Py_NewRef(x);
    if (planned == PLAN_FAILED) return recover(self, "leave_or_raise", x);

    PyObject *result = NULL, **kept;
    if (conversion.route->step == STEP_RETURN || !conversion.route->ties)
        result = conversion_run(&conversion, x);
    else if ((kept = ties_result_for(&self->ties, &conversion, x, reader, request.dtype)))
        result = Py_XNewRef(*kept ? *kept : (*kept = conversion_run(&conversion, x)));
    conversion_end(&conversion, result != NULL);
    return result;
}

// A PlannedTensor, to be worded when it is looked at; or a Plan, where a copier has its own say.
static PyObject *plan_of(Batch *self, Conversion *conversion, PyObject *x, Reader *reader,
                         PyObject *dtype) {
    PyObject *decision = conversion->route->decision;
    const size_t alignment = conversion->route->alignment;
    self->has_misaligned |= alignment && (uintptr_t)conversion->source.view.data & (alignment - 1);
    bool is_tied = false;
    if (conversion->route->ties) {
        PyObject **first = ties_result_for(&self->ties, conversion, x, reader, dtype);
        if (!first) return NULL;
        is_tied = *first != NULL;
        decision = is_tied ? *first : (*first = Py_NewRef(decision));
    }
    PyObject *plan = planned_tensor(decision, &conversion->source.view);
    if (plan && conversion->route->copier)
        plan = call_hook_with_keywords("plan_with_copier",
                                       Py_BuildValue("{sN sN sO sO}", "planned", plan, "source",
                                                     tensor_from_source(&conversion->source),
                                                     "device", or_none(conversion->device),
                                                     "stream", or_none(conversion->stream)));
    if (plan && is_tied && PyList_Append(self->tied, plan) < 0) Py_CLEAR(plan);
    return plan;
}

static PyObject *explain_leaf(Walk *walk, PyObject *x, Reader *reader) {
    Batch *self = (Batch *)walk;
    Request request;
    Conversion conversion;
    if (leaf_request(self, &request) < 0) return NULL;
    const PlanStatus planned = conversion_plan(&conversion, x, reader, &request);
    PyObject *plan = planned == PLAN_ALREADY_THERE ? call_hook("plan_of_same", NULL) : NULL;
    if (planned == PLAN_READY) {
        plan = plan_of(self, &conversion, x, reader, request.dtype);
        conversion_end(&conversion, false);
    }
    return plan ? plan : recover(self, "plan_of_failure", x);
}

static int release_sources(Walk *walk) {
    return ties_weaken(&((Batch *)walk)->ties);
}

static Batch *batch_new(const Request *request, bool converts) {
    Batch *self = (Batch *)BatchType.tp_alloc(&BatchType, 0);
    if (!self) return NULL;
    self->walk.on_tensor = converts ? convert_leaf : explain_leaf;
    self->walk.release = release_sources;
    self->walk.rebuilds = converts;
    self->request = *request;
    ties_init(&self->ties);
    self->has_misaligned = false;
    if (!converts && !(self->tied = PyList_New(0))) Py_CLEAR(self);
    return self;
}

// A traceback may keep the batch, and must not keep what that holds.
static void batch_end(Batch *self) {
    PyObject *error = PyErr_GetRaisedException();
    ties_clear(&self->ties);
    walk_clear(&self->walk);
    self->request = (Request){0};
    Py_DECREF(self);
    if (error) PyErr_SetRaisedException(error);
}

static PyObject *batch_run(Batch *self, PyObject *x) {
    PyObject *is_tree = is_plain_container(x) ? Py_NewRef(Py_True) : call_hook("is_tree", "(O)", x);
    if (!is_tree) return NULL;
    self->request.in_tree = is_tree == Py_True;
    Py_DECREF(is_tree);
    PyObject *result =
        self->request.in_tree ? walk_tree(&self->walk, x) : call_hook("visit_alone", "OO", self, x);
    if (!result || !self->request.dtypes_by_path) return result;
    PyObject *checked = PyObject_CallMethod(self->request.dtypes_by_path, "check_all_used", NULL);
    if (!checked) Py_CLEAR(result);
    Py_XDECREF(checked);
    return result;
}

static PyObject *convert_by_batch(PyObject *x, const Request *request) {
    Batch *self = batch_new(request, true);
    if (!self) return NULL;
    PyObject *result = batch_run(self, x);
    if (result && self->walk.skipped) {
        PyObject *warned = call_hook("warn_unconverted", "(O)", self->walk.skipped);
        if (!warned) Py_CLEAR(result);
        Py_XDECREF(warned);
    }
    batch_end(self);
    return result;
}

PyObject *convert_any(PyObject *x, const Request *request) {
    if (is_plain_container(x) || request->dtypes_by_path) return convert_by_batch(x, request);
    PyObject *reader = reader_of_type(x);
    if (!reader) return NULL;
    PyObject *result = NULL;
    if (reader == Py_None)
        result = convert_by_batch(x, request);
    else if (!(result = convert_tensor(x, (Reader *)reader, request)))
        reword_failure("with_own_fix", x);
    Py_DECREF(reader);
    return result;
}

PyObject *explain_any(PyObject *x, const Request *request) {
    Batch *self = batch_new(request, false);
    if (!self) return NULL;
    PyObject *result = batch_run(self, x);
    if (result) Py_SETREF(result, call_hook("explained", "OO", self, result));
    batch_end(self);
    return result;
}

static void batch_dealloc(PyObject *object) {
    Batch *self = (Batch *)object;
    Py_XDECREF(self->tied);
    WalkType.tp_dealloc(object);
}

static PyObject *get_may_copy(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(((Batch *)self)->request.copy != NO);
}

static PyGetSetDef properties[] = {
    {"may_copy", get_may_copy, NULL, NULL, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"target", T_OBJECT, offsetof(Batch, request.target), READONLY, NULL},
    {"dtype", T_OBJECT, offsetof(Batch, request.dtype), READONLY, NULL},
    {"in_tree", T_BOOL, offsetof(Batch, request.in_tree), READONLY, NULL},
    {"has_misaligned", T_BOOL, offsetof(Batch, has_misaligned), READONLY, NULL},
    {"tied", T_OBJECT, offsetof(Batch, tied), READONLY, NULL},
    {0},
};

PyTypeObject BatchType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.Batch",
    .tp_base = &WalkType,
    .tp_basicsize = sizeof(Batch),
    .tp_dealloc = batch_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_getset = properties,
    .tp_members = members,
};
