#include "converter.h"

#include "../support/hooks.h"
#include "../support/settings.h"

typedef struct Pending {
    PyObject_HEAD
    struct Pending *next;
    Output output; // it holds all of this, until the result has been made
    Py_ssize_t leaf;
    PyObject *planned; // for report_copy
    Tensor *memory;
    PyObject *shards, *assemble; // in place of the memory, for STEP_SPLIT
    PyObject *result;            // from the start, if the target allocated it
} Pending;

static void let_go(Pending *self) {
    Py_CLEAR(self->output.route);
    Py_CLEAR(self->output.target);
    Py_CLEAR(self->output.device);
    Py_CLEAR(self->output.stream);
    Py_CLEAR(self->output.like);
    Py_CLEAR(self->planned);
    Py_CLEAR(self->memory);
    Py_CLEAR(self->shards);
    Py_CLEAR(self->assemble);
}

static void pending_dealloc(PyObject *self) {
    let_go((Pending *)self);
    Py_XDECREF(((Pending *)self)->result);
    PyObject_Free(self);
}

static PyTypeObject PendingType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.Pending",
    .tp_basicsize = sizeof(Pending),
    .tp_dealloc = pending_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
};

int converters_start(void) {
    return PyType_Ready(&PendingType);
}

static Pending *pending_new(const Converter *converter, const Output *output) {
    Pending *self = PyObject_New(Pending, &PendingType);
    if (!self) return NULL;
    self->output = *output;
    Py_INCREF(output->route);
    Py_INCREF(output->target);
    Py_XINCREF(output->device);
    Py_XINCREF(output->stream);
    Py_XINCREF(output->like);
    self->leaf = converter->leaf;
    self->next = NULL;
    self->memory = NULL;
    self->shards = self->assemble = self->result = NULL;
    self->planned = Py_NewRef(Py_None);
    return self;
}

static void enqueue(Converter *self, Pending *pending) {
    *(self->last ? &self->last->next : &self->first) = (Pending *)Py_NewRef(pending);
    self->last = pending;
}

static void drop_first(Converter *self) {
    Pending *pending = self->first;
    if (!(self->first = pending->next)) self->last = NULL;
    let_go(pending);
    Py_DECREF(pending);
}

void converter_init(Converter *self, Structure *structure, Ties *ties) {
    job_init(&self->job);
    self->first = self->last = NULL;
    self->structure = structure;
    self->ties = ties;
    self->leaf = -1;
}

void converter_clear(Converter *self) {
    while (self->first)
        drop_first(self);
    if (self->job.count) job_clear(&self->job);
}

// Adding

static Tensor *allocate_on_host(const sw_view *like, const Route *route) {
    int64_t strides[SW_MAX_RANK];
    sw_view view = {.device = {SW_DL_CPU, 0},
                    .dtype = route->dtype,
                    .ndim = like->ndim,
                    .shape = like->shape,
                    .strides = strides};
    Owner *owner = owner_allocate(&view, Py_MAX(route->alignment, settings.alignment), false);
    PyObject *tensor = owner ? tensor_new(&view, owner, ACCESS_WRITABLE, NULL) : NULL;
    Py_XDECREF(owner);
    return (Tensor *)tensor;
}

// Gives a pair, or None.
static PyObject *call_allocate(const Output *output, Tensor *source) {
    if (output->route->allocates_if) {
        PyObject *answer = PyObject_CallNoArgs(output->route->allocates_if);
        if (!answer || answer == Py_None) return answer;
        Py_DECREF(answer);
    }
    PyObject *arguments[] = {(PyObject *)source, or_none(output->device), or_none(output->stream)};
    PyObject *given = PyObject_Vectorcall(output->route->allocate, arguments, 3, NULL);
    return given ? given : reword_failure("rejected", output->route->decision);
}

static int add_copy(Converter *self, Pending *pending, Tensor *source) {
    const Route *route = pending->output.route;
    PyObject *given =
        route->allocate ? call_allocate(&pending->output, source) : Py_NewRef(Py_None);
    if (!given) return -1;
    if (given == Py_None) {
        pending->memory = allocate_on_host(&source->view, route);
    } else {
        pending->memory = (Tensor *)Py_NewRef(PyTuple_GET_ITEM(given, 0));
        PyObject *result = PyTuple_GET_ITEM(given, 1);
        pending->result = result == Py_None ? NULL : Py_NewRef(result);
    }
    Py_DECREF(given);
    if (!pending->memory || route->is_filled) return pending->memory ? 0 : -1;
    return job_add(&self->job, (Write){pending->memory, source, route->decision, self->leaf,
                                       route->is_exact, route->must_precede, .is_new = true});
}

static PyObject *add_each(Converter *self, PyObject *conversions, bool are_leaves);

static int add_shards(Converter *self, Pending *pending, Tensor *source) {
    PyObject *given = call_allocate(&pending->output, source);
    if (!given) return -1;
    Ties *ties = self->ties; // two shards may be one memory, and still need two results
    self->ties = NULL;
    pending->shards = add_each(self, PyTuple_GET_ITEM(given, 0), false);
    self->ties = ties;
    pending->assemble = Py_NewRef(PyTuple_GET_ITEM(given, 1));
    Py_DECREF(given);
    return pending->shards ? 0 : -1;
}

static PyObject *add_pending(Converter *self, Conversion *conversion) {
    Source *source = &conversion->source;
    const bool splits = conversion->output.route->step == STEP_SPLIT;
    // Work that is still queued may hold the memory, even if a later step fails.
    if (splits || is_cuda(&source->view)) source->capsule = NULL;
    Pending *pending = pending_new(self, &conversion->output);
    Tensor *tensor = pending ? (Tensor *)tensor_from_source(source) : NULL;
    if (tensor) Py_SETREF(pending->planned, copy_to_report(conversion));
    if (!tensor || !pending->planned || (splits ? add_shards : add_copy)(self, pending, tensor) < 0)
        Py_CLEAR(pending);
    else
        enqueue(self, pending);
    Py_XDECREF(tensor);
    return (PyObject *)pending;
}

static PyObject *start(Converter *self, Conversion *conversion, PyObject *x) {
    // A bare capsule is handed back if its conversion fails, so that cannot be put off.
    const bool is_urgent = conversion->source.capsule;
    if ((is_urgent && converter_flush(self) < 0) || conversion_check(conversion) < 0) return NULL;
    if (!needs_job(conversion)) return conversion_share(conversion, x);
    PyObject *pending = add_pending(self, conversion);
    if (pending && is_urgent && converter_flush(self) < 0) Py_CLEAR(pending);
    return pending;
}

PyObject *converter_add(Converter *self, Conversion *conversion, PyObject *x, const Reader *reader,
                        const Request *request) {
    const Route *route = conversion->output.route;
    PyObject *result = NULL, **kept;
    if (!self->ties || route->step == STEP_RETURN || !route->ties)
        result = start(self, conversion, x);
    else if ((kept = ties_result_for(self->ties, conversion, x, reader, request->dtype)))
        result = Py_XNewRef(*kept ? *kept : (*kept = start(self, conversion, x)));
    conversion_end(conversion, result != NULL);
    return result;
}

// A replica on another of the host's devices needs no copy of its own.
static PyObject *add_replica(Converter *self, const Pending *first, const Request *request) {
    Output output = first->output;
    output.target = request->target;
    output.device = request->target->device;
    Pending *pending = pending_new(self, &output);
    if (!pending) return NULL;
    pending->memory = (Tensor *)Py_NewRef(first->memory);
    enqueue(self, pending);
    return (PyObject *)pending;
}

static PyObject *add_record(Converter *self, PyObject *record, PyObject *earlier) {
    enum { REPLICA_OF = 7 };
    Request request;
    PyObject *x;
    if (request_from_record(&request, &x, record) < 0) return NULL;
    request.in_tree = self->structure && self->structure->count > 1;
    PyObject *index =
        PyTuple_GET_SIZE(record) > REPLICA_OF ? PyTuple_GET_ITEM(record, REPLICA_OF) : Py_None;
    PyObject *first = index == Py_None ? Py_None : PyObject_GetItem(earlier, index);
    if (!first) return NULL;
    if (index != Py_None) Py_DECREF(first); // the list holds it
    if (Py_IS_TYPE(first, &PendingType) && ((Pending *)first)->memory)
        return add_replica(self, (Pending *)first, &request);

    Reader *reader = reader_for(x);
    Conversion conversion;
    const PlanStatus planned =
        reader ? conversion_plan(&conversion, x, reader, &request) : PLAN_FAILED;
    PyObject *result = planned == PLAN_READY ? converter_add(self, &conversion, x, reader, &request)
                       : planned == PLAN_ALREADY_THERE ? Py_NewRef(x)
                                                       : NULL;
    Py_XDECREF(reader);
    return result;
}

static PyObject *add_each(Converter *self, PyObject *conversions, bool are_leaves) {
    if (!PyList_Check(conversions)) return PyErr_Format(PyExc_TypeError, "expected a list");
    PyObject *results = PyList_New(0);
    for (Py_ssize_t i = 0; results && i < PyList_GET_SIZE(conversions); i++) {
        PyObject *record = PyList_GET_ITEM(conversions, i);
        if (are_leaves) self->leaf = i;
        PyObject *result =
            PyTuple_Check(record) ? add_record(self, record, results) : Py_NewRef(record);
        if (!result || PyList_Append(results, result) < 0) {
            locate_at_leaf(self->structure, self->leaf, -1);
            Py_CLEAR(results);
        }
        Py_XDECREF(result);
    }
    return results;
}

// Finishing

static void put_results(PyObject *list) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); i++) {
        PyObject *entry = PyList_GET_ITEM(list, i);
        if (Py_IS_TYPE(entry, &PendingType))
            PyList_SetItem(list, i, Py_NewRef(((Pending *)entry)->result));
    }
}

static int make_result(Pending *pending) {
    const Output *output = &pending->output;
    if (report_copy(pending->planned) < 0) return -1;
    if (pending->shards) {
        put_results(pending->shards);
        if (!(pending->result = PyObject_CallOneArg(pending->assemble, pending->shards)))
            reword_failure("rejected", output->route->decision);
    } else if (!pending->result) {
        pending->result = output_from_copy(output, pending->memory);
    }
    return (pending->result = output_annotate(output, pending->result)) ? 0 : -1;
}

int converter_flush(Converter *self) {
    Job *job = &self->job;
    if (job->count && job_run(job) < 0)
        return locate_at_leaf(self->structure, job->failed_leaf, job->failed_row);
    if (job->count) job_clear(job);
    for (; self->first; drop_first(self)) {
        if (make_result(self->first) < 0)
            return locate_at_leaf(self->structure, self->first->leaf, -1);
    }
    return 0;
}

int converter_finish(Converter *self, PyObject *results) {
    if (converter_flush(self) < 0) return -1;
    put_results(results);
    return 0;
}

PyObject *convert_tensor(PyObject *x, Reader *reader, const Request *request) {
    Conversion conversion;
    const PlanStatus planned = conversion_plan(&conversion, x, reader, request);
    if (planned != PLAN_READY) return planned == PLAN_ALREADY_THERE ? Py_NewRef(x) : NULL;
    Converter converter;
    converter_init(&converter, NULL, NULL);
    PyObject *result = converter_add(&converter, &conversion, x, reader, request);
    if (result && Py_IS_TYPE(result, &PendingType))
        Py_SETREF(result,
                  converter_flush(&converter) == 0 ? Py_NewRef(((Pending *)result)->result) : NULL);
    converter_clear(&converter);
    return result;
}

PyObject *convert_each(PyObject *conversions, Structure *structure) {
    Converter converter;
    converter_init(&converter, structure, NULL);
    PyObject *results = add_each(&converter, conversions, true);
    if (results && converter_finish(&converter, results) < 0) Py_CLEAR(results);
    converter_clear(&converter);
    return results;
}
