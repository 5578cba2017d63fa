#include "convert.h"

#include "export.h"
#include "hooks.h"
#include "ndarray.h"
#include "tensor.h"

// Below this the copy is over sooner than another thread could use the GIL.
enum { SMALLEST_UNLOCKED_COPY = 128 << 10 };

struct settings settings = {.alignment = 64};

static PyObject *or_none(PyObject *object) {
    return object ? object : Py_None;
}

// For the target's own tensor: the device of the result, and whether that is a move.
static int place(Conversion *conversion, PyObject *x, const Request *request) {
    PyObject *placed = CALL_HOOK("place", "OOO", x, request_target(request, TARGET_FRAMEWORK),
                                 or_none(request->device));
    if (!placed) return -1;
    Py_XSETREF(conversion->device, Py_NewRef(PyTuple_GET_ITEM(placed, 0)));
    const int moves = PyTuple_GET_ITEM(placed, 1) == Py_True;
    Py_DECREF(placed);
    return moves;
}

// The target's own tensor may be one that cannot be read, and still be all that was asked for.
static Planned forgive_if_already_there(PyObject *x, const Request *request) {
    if (!failure_pending()) return PLAN_FAILED;
    PyObject *failure = PyErr_GetRaisedException();
    PyObject *there =
        CALL_HOOK("is_already_there", "OOOOOOi", x, request_target(request, TARGET_FRAMEWORK),
                  or_none(request->dtype), or_none(request->device), choice_object(request->copy),
                  choice_object(request->writable), request->in_tree);
    const Planned planned = there == Py_True ? PLAN_ALREADY_THERE : PLAN_FAILED;
    if (there == Py_False)
        PyErr_SetRaisedException(failure);
    else
        Py_DECREF(failure);
    Py_XDECREF(there);
    return planned;
}

Planned conversion_plan(Conversion *conversion, PyObject *x, Reader *reader,
                        const Request *request) {
    const bool is_native = reader->framework == request_target(request, TARGET_FRAMEWORK);
    if (reader_read(reader, x, &conversion->source) < 0)
        return is_native ? forgive_if_already_there(x, request) : PLAN_FAILED;

    conversion->device = Py_XNewRef(request->device);
    const bool needs_place =
        is_native && (request->device || request_target(request, TARGET_PLACES) == Py_True);
    const int moves = needs_place ? place(conversion, x, request) : 0;
    conversion->route = moves < 0 ? NULL : route_for(&conversion->source, reader, request, moves);
    if (conversion->route) return PLAN_READY;
    conversion_end(conversion, false);
    return PLAN_FAILED;
}

void conversion_end(Conversion *conversion, bool used) {
    source_clear(&conversion->source, used);
    Py_XDECREF(conversion->route);
    Py_XDECREF(conversion->device);
}

static PyObject *offender_of(const sw_copy_job *job) {
    switch (job->offender_dtype) {
    case SW_INT64: return PyLong_FromLongLong(job->offender.integer);
    case SW_UINT64: return PyLong_FromUnsignedLongLong(job->offender.natural);
    case SW_FLOAT64: return PyFloat_FromDouble(job->offender.parts[0]);
    default: return PyComplex_FromDoubles(job->offender.parts[0], job->offender.parts[1]);
    }
}

// Copies into new memory, which `copy` then describes. Only its stride storage is given.
static Owner *copy_into(sw_view *copy, const Source *source, const Route *route) {
    const sw_view *view = &source->view;
    const size_t alignment = route->alignment, configured = settings.alignment;
    copy->dtype = route->dtype;
    copy->device = view->device;
    copy->ndim = view->ndim;
    copy->shape = view->shape;
    Owner *owner = owner_allocate(copy, alignment > configured ? alignment : configured, false);
    if (!owner) return NULL;

    const int64_t bytes = Py_MAX(sw_view_nbytes(view), sw_view_nbytes(copy));
    sw_copy_job job = {.source = view,
                       .pending = source->marks & MARKS_PENDING,
                       .dtype = copy->dtype,
                       .destination = copy->data,
                       .threads =
                           sw_copy_threads(bytes, view->traits & SW_STRIDED, settings.threads)};
    PyThreadState *state = bytes >= SMALLEST_UNLOCKED_COPY ? PyEval_SaveThread() : NULL;
    const sw_copy_status status = sw_copy(&job);
    if (state) PyEval_RestoreThread(state);
    if (status == SW_COPY_DONE) return owner;

    Py_DECREF(owner);
    if (status == SW_COPY_NO_MEMORY) return (Owner *)PyErr_NoMemory();
    return (Owner *)raise_returned(
        CALL_HOOK("overflowed", "ON", route->decision, offender_of(&job)));
}

static PyObject *carrier_of(const Route *route, const sw_view *view, Owner *owner) {
    switch (route->carrier) {
    case AS_NDARRAY:
        return ndarray_new(view, route->descriptor, owner, access_allows_writes(route->access));
    case AS_EXCHANGE: return export_through(route->api, view, owner);
    case AS_CAPSULE: {
        sw_view labelled = *view;
        labelled.dtype = route->carried_as;
        return export_capsule(&labelled, owner, false, 0);
    }
    default: return tensor_new(view, owner, route->access);
    }
}

static PyObject *hand_over(const Conversion *conversion, const sw_view *view, Owner *owner,
                           bool returning) {
    const Route *route = conversion->route;
    Owner *held = route->remembers ? owner_remembering(owner, view) : (Owner *)Py_NewRef(owner);
    PyObject *result = held ? carrier_of(route, view, held) : NULL;
    Py_XDECREF(held);
    if (result && route->finish) {
        PyObject *arguments[] = {result, or_none(conversion->device)};
        Py_SETREF(result, PyObject_Vectorcall(route->finish, arguments, 2, NULL));
    }
    if (result && route->result_reader &&
        reader_tag(route->result_reader, result, owner, returning) < 0)
        Py_CLEAR(result);
    return result ? result : reword_failure("rejected", route->decision);
}

static int report_copy(const Conversion *conversion) {
    const Route *route = conversion->route;
    if (!route->warns && !(route->is_copy && settings.watching)) return 0;
    PyObject *reported =
        CALL_HOOK("copied", "ON", route->decision, sight_of(&conversion->source.view));
    Py_XDECREF(reported);
    return reported ? 0 : -1;
}

static PyObject *share(Conversion *conversion) {
    Source *source = &conversion->source;
    if (report_copy(conversion) < 0) return NULL;
    // From here the target may hold the memory, so a bare capsule cannot be handed back.
    source->capsule = NULL;
    return hand_over(conversion, &source->view, source->owner, source->returning);
}

static PyObject *copy(Conversion *conversion) {
    int64_t strides[SW_MAX_RANK];
    sw_view view = {.strides = strides};
    Owner *owner = copy_into(&view, &conversion->source, conversion->route);
    PyObject *result =
        owner && report_copy(conversion) == 0 ? hand_over(conversion, &view, owner, false) : NULL;
    Py_XDECREF(owner);
    return result;
}

PyObject *conversion_run(Conversion *conversion, PyObject *x) {
    switch (conversion->route->step) {
    case STEP_RETURN: return Py_NewRef(x);
    case STEP_SHARE: return share(conversion);
    case STEP_COPY: return copy(conversion);
    default:
        return raise_returned(CALL_HOOK("refused", "ON", conversion->route->decision,
                                        sight_of(&conversion->source.view)));
    }
}

PyObject *convert_tensor(PyObject *x, Reader *reader, const Request *request) {
    Conversion conversion;
    const Planned planned = conversion_plan(&conversion, x, reader, request);
    if (planned != PLAN_READY) return planned == PLAN_ALREADY_THERE ? Py_NewRef(x) : NULL;
    PyObject *result = conversion_run(&conversion, x);
    conversion_end(&conversion, result != NULL);
    return result;
}
