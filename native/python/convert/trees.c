#include "trees.h"

#include "../plan/planned.h"
#include "../support/hooks.h"
#include "../tree/leaves.h"
#include "converter.h"

// Sources that were loaded for this call are copied, and let go, once they come to so many bytes.
// A mapping's are copied before it is asked for the next, since it may reuse their memory.
enum { MOST_LOADED = 1 << 20 };

typedef struct {
    Flattener flattener;
    Request request; // borrowed from the call
    Converter converter;
    Ties ties;
    LastReader last;
    int64_t loaded_bytes;
    PyObject *tied; // in `explain`, the numbers of the leaves that repeat an earlier one
} TreeCall;

// The request as it holds for the leaf in hand.
static int leaf_request(TreeCall *self, Request *request) {
    const Py_ssize_t node = current_node(&self->flattener);
    *request = self->request;
    request->in_tree = node > 0;
    request->passed = &self->last.passed;
    if (!request->dtypes_by_path) return 0;
    PyObject *path = structure_path(self->flattener.structure, node);
    PyObject *dtype = path ? PyObject_CallMethod(request->dtypes_by_path, "of", "O", path) : NULL;
    request->dtype = dtype == Py_None ? NULL : dtype;
    Py_XDECREF(dtype); // `dtypes_by_path` keeps it
    return dtype ? 0 : -1;
}

// None for a leaf that passes through. Alone, such an object gets the reader that refuses it.
static PyObject *reader_of_leaf(TreeCall *self, PyObject *x, Role role) {
    const Py_ssize_t node = current_node(&self->flattener);
    const bool may_load = self->request.copy != NO && !self->request.explains;
    PyObject *reader = leaf_reader(&self->last, self->flattener.structure, node, x, role, may_load);
    if (reader == Py_None && node == 0) Py_SETREF(reader, (PyObject *)reader_for(x));
    return reader;
}

static int release_sources(Flattener *flattener) {
    TreeCall *self = (TreeCall *)flattener;
    if (self->loaded_bytes >= MOST_LOADED) {
        self->loaded_bytes = 0;
        if (converter_flush(&self->converter) < 0) return -1;
    }
    return self->converter.first ? 0 : ties_weaken(&self->ties);
}

static PyObject *convert_with(TreeCall *self, PyObject *x, Reader *reader) {
    Structure *structure = self->converter.structure = self->flattener.structure;
    Request request;
    Conversion conversion;
    if (leaf_request(self, &request) < 0) return NULL;
    const PlanStatus planned = conversion_plan(&conversion, x, reader, &request);
    if (planned == PLAN_FAILED && leave_behind(structure, current_node(&self->flattener), x) < 0)
        return NULL;
    if (planned != PLAN_READY) return Py_NewRef(x);

    const Source *source = &conversion.source;
    const bool is_copy = source->marks & (MARK_COPIED | MARK_BIT_PACKED);
    if ((is_copy || self->flattener.on_demand) && needs_job(&conversion) && !is_cuda(&source->view))
        self->loaded_bytes +=
            self->flattener.on_demand ? MOST_LOADED : sw_view_nbytes(&source->view);
    self->converter.leaf = structure->leaf_count - 1;
    PyObject *result = converter_add(&self->converter, &conversion, x, reader, &request);
    if (result && is_copy && !self->flattener.on_demand && release_sources(&self->flattener) < 0)
        Py_CLEAR(result);
    return result;
}

static PyObject *convert_leaf(Flattener *flattener, PyObject *x, Role role) {
    PyObject *reader = reader_of_leaf((TreeCall *)flattener, x, role);
    if (reader)
        Py_SETREF(reader, reader == Py_None
                              ? Py_NewRef(x)
                              : convert_with((TreeCall *)flattener, x, (Reader *)reader));
    return reader;
}

static int note_tied(TreeCall *self) {
    PyObject *leaf = PyLong_FromSsize_t(self->flattener.structure->leaf_count - 1);
    const int status = leaf ? PyList_Append(self->tied, leaf) : -1;
    Py_XDECREF(leaf);
    return status;
}

// A PlannedTensor, to be worded when it is looked at; or a Plan, where Python has more to say.
static PyObject *plan_of(TreeCall *self, Conversion *conversion, PyObject *x, Reader *reader,
                         PyObject *dtype) {
    const Output *output = &conversion->output;
    PyObject *decision = output->route->decision;
    if (output->route->ties) {
        PyObject **first = ties_result_for(&self->ties, conversion, x, reader, dtype);
        if (!first || (*first && note_tied(self) < 0)) return NULL;
        decision = *first ? *first : (*first = Py_NewRef(decision));
    }
    PyObject *plan = planned_tensor(decision, &conversion->source.view);
    if (!plan || !(output->route->allocate || reader->adapter == Py_None)) return plan;
    return call_hook("completed_plan", "NONOO", plan, x, tensor_from_source(&conversion->source),
                     or_none(output->device), or_none(output->stream));
}

static PyObject *explain_with(TreeCall *self, PyObject *x, Reader *reader) {
    Request request;
    Conversion conversion;
    if (leaf_request(self, &request) < 0) return NULL;
    const PlanStatus planned = conversion_plan(&conversion, x, reader, &request);
    PyObject *plan = planned == PLAN_ALREADY_THERE ? call_hook("plan_of_same", NULL) : NULL;
    if (planned == PLAN_READY) {
        plan = plan_of(self, &conversion, x, reader, request.dtype);
        conversion_end(&conversion, false);
    }
    if (plan) return plan;
    if (leave_behind(self->flattener.structure, current_node(&self->flattener), x) == 0)
        Py_RETURN_NONE;
    return failure_pending() ? call_hook("plan_of_failure", "(N)", PyErr_GetRaisedException())
                             : NULL;
}

static PyObject *explain_leaf(Flattener *flattener, PyObject *x, Role role) {
    PyObject *reader = reader_of_leaf((TreeCall *)flattener, x, role);
    if (reader && reader != Py_None)
        Py_SETREF(reader, explain_with((TreeCall *)flattener, x, (Reader *)reader));
    return reader;
}

static int run(TreeCall *self, PyObject *x, const Request *request) {
    self->flattener = (Flattener){.on_leaf = request->explains ? explain_leaf : convert_leaf,
                                  .on_release = release_sources,
                                  .target = request->target->adapter};
    self->request = *request;
    self->last = (LastReader){0};
    self->loaded_bytes = 0;
    ties_init(&self->ties);
    converter_init(&self->converter, NULL, &self->ties);
    if (flatten(&self->flattener, x) < 0) return -1;
    if (!request->dtypes_by_path) return 0;
    PyObject *checked =
        PyObject_CallMethod(request->dtypes_by_path, "check_all_used", "(N)",
                            PyObject_GetAttrString((PyObject *)self->flattener.structure, "paths"));
    Py_XDECREF(checked);
    return checked ? 0 : -1;
}

// What is dropped here may run code that must not see an exception.
static void end(TreeCall *self) {
    PyObject *error = PyErr_GetRaisedException();
    converter_clear(&self->converter);
    ties_clear(&self->ties);
    last_reader_clear(&self->last);
    flattener_clear(&self->flattener);
    if (error) PyErr_SetRaisedException(error);
}

static PyObject *convert_tree(PyObject *x, const Request *request) {
    TreeCall call;
    PyObject *result = NULL;
    if (run(&call, x, request) == 0 &&
        converter_finish(&call.converter, call.flattener.leaves) == 0)
        result = unflatten(call.flattener.structure, call.flattener.leaves, true);
    if (result && call.flattener.structure->skipped) {
        PyObject *warned = call_hook("warn_unconverted", "(O)", call.flattener.structure->skipped);
        if (!warned) Py_CLEAR(result);
        Py_XDECREF(warned);
    }
    end(&call);
    return result;
}

PyObject *convert_any(PyObject *x, const Request *request) {
    if (is_plain_container(x) || request->dtypes_by_path) return convert_tree(x, request);
    PyObject *reader = reader_of_type(x);
    if (!reader) return NULL;
    PyObject *result = NULL;
    if (reader == Py_None)
        result = convert_tree(x, request);
    else if (!(result = convert_tensor(x, (Reader *)reader, request)))
        reword_failure("with_own_fix", x);
    Py_DECREF(reader);
    return result;
}

PyObject *explain_any(PyObject *x, const Request *request) {
    TreeCall call;
    if (!(call.tied = PyList_New(0))) return NULL;
    PyObject *result =
        run(&call, x, request) == 0
            ? call_hook("explained", "OOOOO", call.flattener.leaves, call.flattener.structure,
                        call.tied, request->target, or_none(request->dtype))
            : NULL;
    end(&call);
    Py_DECREF(call.tied);
    return result;
}
