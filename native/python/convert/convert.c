#include "convert.h"

#include "../support/hooks.h"
#include "../write/host_copy.h"
#include "../cuda/streams.h"
#include "../plan/planned.h"

static bool is_elsewhere(sw_dl_device here, sw_dl_device asked) {
    if (!asked.device_type || asked.device_type != here.device_type) return asked.device_type;
    return here.device_type != SW_DL_CPU && asked.device_id >= 0 &&
           asked.device_id != here.device_id;
}

// For the target's own tensor: the device of the result, and whether that is a move.
static int place(Conversion *conversion, PyObject *x, const Request *request) {
    PyObject *placed = target_place(request->target, x);
    if (!placed) return -1;
    Py_XSETREF(conversion->device, Py_NewRef(PyTuple_GET_ITEM(placed, 0)));
    conversion->restores = PyTuple_GET_ITEM(placed, 2) == Py_True;
    const int moves = PyTuple_GET_ITEM(placed, 1) == Py_True;
    Py_DECREF(placed);
    return moves;
}

// The target's own tensor may be one that cannot be read, and still be all that was asked for.
static PlanStatus plan_unreadable(PyObject *x, const Request *request) {
    if (!failure_pending()) return PLAN_FAILED;
    PyObject *failure = PyErr_GetRaisedException();
    PyObject *there = call_hook_with_keywords(
        "is_already_there",
        Py_BuildValue("{sO sO sO sO sO sO sO}", "x", x, "target", request->target, "wanted",
                      or_none(request->dtype), "copy", choice_object(request->copy), "writable",
                      choice_object(request->writable), "in_tree",
                      request->in_tree ? Py_True : Py_False, "contiguous",
                      request->contiguous ? Py_True : Py_False));
    const PlanStatus planned = there == Py_True ? PLAN_ALREADY_THERE : PLAN_FAILED;
    if (there == Py_False)
        PyErr_SetRaisedException(failure);
    else
        Py_DECREF(failure);
    Py_XDECREF(there);
    return planned;
}

// Whether any tensor of the target's own meets the request, so that it need not be read.
static bool asks_only_for_target(const Request *request) {
    return request->copy != YES && request->writable == UNSET && !request->dtype &&
           !request->stream && !request->contiguous && !request->explains;
}

static int is_on_device(PyObject *x, const Target *target) {
    if (!target->device) return true;
    PyObject *placed = target_place(target, x);
    const int stays = placed ? PyTuple_GET_ITEM(placed, 1) != Py_True : -1;
    Py_XDECREF(placed);
    return stays;
}

PlanStatus conversion_plan(Conversion *conversion, PyObject *x, Reader *reader,
                           const Request *request) {
    const bool is_native = reader->adapter == request->target->adapter;
    const int stays =
        is_native && asks_only_for_target(request) ? is_on_device(x, request->target) : false;
    if (stays) return stays < 0 ? PLAN_FAILED : PLAN_ALREADY_THERE;
    if (reader_read(reader, x, &conversion->source, request) < 0)
        return is_native ? plan_unreadable(x, request) : PLAN_FAILED;

    conversion->device = Py_XNewRef(request->target->device);
    conversion->stream = request->stream;
    conversion->target = request->target;
    conversion->is_native = is_native;
    conversion->restores = request->target->has_sharding;
    const bool needs_place =
        is_native && (request->target->device || request->target->has_host_devices);
    const int moves =
        needs_place ? place(conversion, x, request)
                    : is_elsewhere(conversion->source.view.device, request->target->destination);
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

// The stream that will use the result: the caller's, else the target's, else `otherwise`.
static PyObject *stream_of_result(const Conversion *conversion, int device, PyObject *otherwise) {
    const Route *route = conversion->route;
    if (conversion->stream) return Py_NewRef(conversion->stream);
    if (route->exporter.current_stream)
        return PyObject_CallFunction(route->exporter.current_stream, "i", device);
    if (route->exporter.protocol != PROTOCOL_EXCHANGE_API)
        return otherwise ? Py_NewRef(otherwise) : PyLong_FromLong(0);
    return work_stream(route->exporter.api, device);
}

// `ready_on` is the stream on which CUDA memory holds its values. `x` is NULL for a copy.
static PyObject *hand_over(const Conversion *conversion, PyObject *x, const sw_view *view,
                           Owner *owner, PyObject *ready_on, bool returning) {
    const Route *route = conversion->route;
    Owner *held =
        route->tracks_read_only ? owner_tracking_read_only(owner, view) : (Owner *)Py_NewRef(owner);
    PyObject *stream = NULL;
    if (held && is_cuda(view)) {
        stream = stream_of_result(conversion, view->device.device_id, ready_on);
        PyObject *recorder = x ? route->stream_recorder : NULL;
        const int recorded =
            stream ? record_stream(recorder, x, view->device.device_id, ready_on, stream) : -1;
        if (recorded < 0) Py_CLEAR(held);
        if (!recorded) Py_SETREF(held, share_with_stream(view, held, ready_on, stream));
    }
    PyObject *result =
        held ? exporter_run(&route->exporter, view, held, route->access, stream, conversion->device)
             : NULL;
    Py_XDECREF(held);
    Py_XDECREF(stream);
    if (result && route->exporter.result_reader &&
        reader_tag(route->exporter.result_reader, result, owner, returning) < 0)
        Py_CLEAR(result);
    return result ? result : reword_failure("rejected", route->decision);
}

static int report_copy(const Conversion *conversion) {
    const Route *route = conversion->route;
    if (!route->warns && !(route->is_copy && settings.watching)) return 0;
    PyObject *reported =
        call_hook("copied", "(N)", planned_tensor(route->decision, &conversion->source.view));
    Py_XDECREF(reported);
    return reported ? 0 : -1;
}

static PyObject *share(Conversion *conversion, PyObject *x) {
    Source *source = &conversion->source;
    if (report_copy(conversion) < 0) return NULL;
    if (conversion->route->exporter.protocol == PROTOCOL_NONE) {
        PyObject *result = exporter_finish(&conversion->route->exporter, x, conversion->device);
        return result ? result : reword_failure("rejected", conversion->route->decision);
    }
    // From here the target may hold the memory, so a bare capsule cannot be handed back.
    source->capsule = NULL;
    return hand_over(conversion, x, &source->view, source->owner, source->stream,
                     source->returning);
}

static PyObject *copy_on_host(Conversion *conversion) {
    const Source *source = &conversion->source;
    int64_t strides[SW_MAX_RANK];
    sw_view view = {.strides = strides};
    Owner *owner = copy_to_new(&view, &source->view, source->marks, conversion->route);
    PyObject *result = owner && report_copy(conversion) == 0
                           ? hand_over(conversion, NULL, &view, owner, NULL, false)
                           : NULL;
    Py_XDECREF(owner);
    return result;
}

static PyObject *copy_by_copier(Conversion *conversion) {
    // Work that is still queued may hold the memory, even if a later step fails.
    conversion->source.capsule = NULL;
    const Tensor *copy = (Tensor *)PyObject_CallFunction(
        conversion->route->copier, "NOO", tensor_from_source(&conversion->source),
        or_none(conversion->device), or_none(conversion->stream));
    if (!copy) return reword_failure("rejected", conversion->route->decision);
    PyObject *result = NULL;
    if (report_copy(conversion) == 0)
        result = conversion->route->exporter.protocol == PROTOCOL_NONE
                     ? Py_NewRef((PyObject *)copy)
                     : hand_over(conversion, NULL, &copy->view, copy->owner, copy->stream, false);
    Py_DECREF(copy);
    return result;
}

// Where the producer names no stream, only waiting for the whole device is safe.
static int wait_for_device(Conversion *conversion) {
    Source *source = &conversion->source;
    const int device = source->view.device.device_id;
    const bool stays = !conversion->route->copier;
    PyObject *stream = stays ? stream_of_result(conversion, device, NULL) : PyLong_FromLong(0);
    source->stream = call_hook("wait_for_device", "iN", device, stream);
    source->marks &= ~(unsigned)MARK_NO_STREAM;
    return source->stream ? 0 : -1;
}

static PyObject *give_back(const Conversion *conversion, PyObject *x) {
    const Source *source = &conversion->source;
    const int device = source->view.device.device_id;
    if (is_cuda(&source->view) &&
        order_streams(stream_on(device, source->stream), stream_on(device, conversion->stream)) < 0)
        return NULL;
    return Py_NewRef(x);
}

static bool has_loose_booleans(const sw_view *view) {
    enum { SMALLEST_UNLOCKED_SCAN = 1 << 20 };
    PyThreadState *state = view->count >= SMALLEST_UNLOCKED_SCAN ? PyEval_SaveThread() : NULL;
    const bool are_canonical = sw_booleans_are_canonical(view);
    if (state) PyEval_RestoreThread(state);
    return !are_canonical;
}

static PyObject *restored(const Conversion *conversion, PyObject *result, PyObject *x) {
    const Target *target = conversion->target;
    if (!result || !target->restore || !conversion->restores) return result;
    Py_SETREF(result, PyObject_CallFunctionObjArgs(target->restore, result,
                                                   conversion->is_native ? x : Py_None,
                                                   or_none(conversion->device), NULL));
    return result ? result : reword_failure("rejected", conversion->route->decision);
}

PyObject *conversion_run(Conversion *conversion, PyObject *x) {
    if (conversion->route->if_loose && has_loose_booleans(&conversion->source.view))
        Py_SETREF(conversion->route, (Route *)Py_NewRef(conversion->route->if_loose));
    const Route *route = conversion->route;
    if (route->step == STEP_REFUSE)
        return raise_returned(
            call_hook("refused", "(N)", planned_tensor(route->decision, &conversion->source.view)));
    if (route->step == STEP_RETURN && !conversion->stream) return Py_NewRef(x);
    if (conversion->source.marks & MARK_NO_STREAM && wait_for_device(conversion) < 0) return NULL;
    if (route->step == STEP_RETURN) return give_back(conversion, x);
    PyObject *result = route->step == STEP_SHARE ? share(conversion, x)
                       : route->copier           ? copy_by_copier(conversion)
                                                 : copy_on_host(conversion);
    return restored(conversion, result, x);
}

PyObject *convert_tensor(PyObject *x, Reader *reader, const Request *request) {
    Conversion conversion;
    const PlanStatus planned = conversion_plan(&conversion, x, reader, request);
    if (planned != PLAN_READY) return planned == PLAN_ALREADY_THERE ? Py_NewRef(x) : NULL;
    PyObject *result = conversion_run(&conversion, x);
    conversion_end(&conversion, result != NULL);
    return result;
}
