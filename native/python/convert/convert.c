#include "convert.h"

#include "../support/hooks.h"
#include "../support/settings.h"
#include "../cuda/streams.h"
#include "../plan/planned.h"

static bool is_elsewhere(sw_dl_device here, sw_dl_device asked) {
    if (!asked.device_type || asked.device_type != here.device_type) return asked.device_type;
    return here.device_type != SW_DL_CPU && asked.device_id >= 0 &&
           asked.device_id != here.device_id;
}

// For the target's own tensor: the device of the result, and whether that is a move.
static int place(Output *output, PyObject *x, const Request *request) {
    PyObject *placed = target_place(request->target, x);
    if (!placed) return -1;
    Py_XSETREF(output->device, Py_NewRef(PyTuple_GET_ITEM(placed, 0)));
    output->annotates = PyTuple_GET_ITEM(placed, 2) == Py_True;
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

    Output *output = &conversion->output;
    *output = (Output){.target = request->target,
                       .device = Py_XNewRef(request->target->device),
                       .stream = request->stream,
                       .like = is_native ? x : NULL,
                       .annotates = request->target->has_sharding};
    const bool needs_place =
        is_native && (request->target->device || request->target->has_host_devices);
    const int moves =
        needs_place ? place(output, x, request)
                    : is_elsewhere(conversion->source.view.device, request->target->destination);
    output->route = moves < 0 ? NULL : route_for(&conversion->source, reader, request, moves);
    if (output->route) return PLAN_READY;
    conversion_end(conversion, false);
    return PLAN_FAILED;
}

void conversion_end(Conversion *conversion, bool used) {
    source_clear(&conversion->source, used);
    Py_XDECREF(conversion->output.route);
    Py_XDECREF(conversion->output.device);
}

// The stream that will use the result: the caller's, else the target's, else `otherwise`.
static PyObject *stream_of_result(const Output *output, int device, PyObject *otherwise) {
    const Exporter *exporter = &output->route->exporter;
    if (output->stream) return Py_NewRef(output->stream);
    if (exporter->current_stream)
        return PyObject_CallFunction(exporter->current_stream, "i", device);
    if (exporter->protocol != PROTOCOL_EXCHANGE_API)
        return otherwise ? Py_NewRef(otherwise) : PyLong_FromLong(0);
    return work_stream(exporter->api, device);
}

// `ready_on` is the stream on which CUDA memory holds its values. `x` is NULL for a copy.
static PyObject *hand_over(const Output *output, PyObject *x, const sw_view *view, Owner *owner,
                           PyObject *ready_on, bool returning) {
    const Route *route = output->route;
    Owner *held =
        route->tracks ? owner_tracking(owner, view, route->tracks) : (Owner *)Py_NewRef(owner);
    PyObject *stream = NULL;
    if (held && is_cuda(view)) {
        stream = stream_of_result(output, view->device.device_id, ready_on);
        PyObject *recorder = x ? route->stream_recorder : NULL;
        const int recorded =
            stream ? record_stream(recorder, x, view->device.device_id, ready_on, stream) : -1;
        if (recorded < 0) Py_CLEAR(held);
        if (!recorded) Py_SETREF(held, share_with_stream(view, held, ready_on, stream));
    }
    PyObject *result =
        held ? exporter_run(&route->exporter, view, held, route->access, stream, output->device)
             : NULL;
    Py_XDECREF(held);
    Py_XDECREF(stream);
    if (result && route->exporter.result_reader &&
        reader_tag(route->exporter.result_reader, result, owner, returning) < 0)
        Py_CLEAR(result);
    return result ? result : reword_failure("rejected", route->decision);
}

PyObject *output_from_copy(const Output *output, const Tensor *copy) {
    return hand_over(output, NULL, &copy->view, copy->owner, copy->stream, false);
}

PyObject *output_annotate(const Output *output, PyObject *result) {
    if (!result || !output->target->annotate || !output->annotates) return result;
    Py_SETREF(result,
              PyObject_CallFunctionObjArgs(output->target->annotate, result, or_none(output->like),
                                           or_none(output->device), NULL));
    return result ? result : reword_failure("rejected", output->route->decision);
}

PyObject *copy_to_report(const Conversion *conversion) {
    const Route *route = conversion->output.route;
    if (!route->warns && !(route->is_copy && settings.watching)) Py_RETURN_NONE;
    return planned_tensor(route->decision, &conversion->source.view);
}

int report_copy(PyObject *planned) {
    if (planned == Py_None) return 0;
    PyObject *reported = planned ? call_hook("copied", "(O)", planned) : NULL;
    Py_XDECREF(reported);
    return reported ? 0 : -1;
}

static PyObject *share(Conversion *conversion, PyObject *x) {
    Source *source = &conversion->source;
    const Output *output = &conversion->output;
    PyObject *planned = copy_to_report(conversion);
    const int reported = report_copy(planned);
    Py_XDECREF(planned);
    if (reported < 0 || owner_pin(source->owner) < 0) return NULL;
    if (output->route->exporter.protocol == PROTOCOL_NONE) {
        PyObject *result = exporter_finish(&output->route->exporter, x, output->device);
        return result ? result : reword_failure("rejected", output->route->decision);
    }
    // From here the target may hold the memory, so a bare capsule cannot be handed back.
    source->capsule = NULL;
    return hand_over(output, x, &source->view, source->owner, source->stream, source->returning);
}

PyObject *conversion_share(Conversion *conversion, PyObject *x) {
    const Source *source = &conversion->source;
    const Output *output = &conversion->output;
    if (output->route->step == STEP_SHARE) return output_annotate(output, share(conversion, x));
    const int device = source->view.device.device_id;
    if (output->stream && is_cuda(&source->view) &&
        order_streams(stream_on(device, source->stream), stream_on(device, output->stream)) < 0)
        return NULL;
    return Py_NewRef(x);
}

// Where the producer names no stream, only waiting for the whole device is safe.
static int wait_for_device(Conversion *conversion) {
    Source *source = &conversion->source;
    const int device = source->view.device.device_id;
    PyObject *stream = needs_job(conversion) ? PyLong_FromLong(0)
                                             : stream_of_result(&conversion->output, device, NULL);
    source->stream = call_hook("wait_for_device", "iN", device, stream);
    source->marks &= ~(unsigned)MARK_NO_STREAM;
    return source->stream ? 0 : -1;
}

// Whether a boolean may be stored as neither 0 nor 1. A graph cannot wait for a scan, so there it
// may.
static int has_loose_booleans(const Source *source) {
    const sw_view *view = &source->view;
    const sw_stream stream = stream_on(view->device.device_id, source->stream);
    sw_job scan = {.items = &(sw_copy_item){view, view, .pending = SW_EXACT},
                   .count = 1,
                   .mode = SW_COPY_CHECK,
                   .thread_limit = settings.threads,
                   .streams = &stream,
                   .stream_count = is_cuda(view)};
    PyThreadState *state = sw_job_is_brief(&scan) ? NULL : PyEval_SaveThread();
    const sw_job_status status = sw_job_run(&scan);
    if (state) PyEval_RestoreThread(state);
    if (status == SW_JOB_NO_MEMORY) return PyErr_NoMemory(), -1;
    if (status == SW_JOB_FAILED && scan.error.code != SW_ERROR_GRAPH_CAPTURE)
        return raise_error(&scan.error);
    return status != SW_JOB_DONE;
}

int conversion_check(Conversion *conversion) {
    Output *output = &conversion->output;
    const Step step = output->route->step;
    const bool is_used = step != STEP_REFUSE && (step != STEP_RETURN || output->stream);
    if (conversion->source.marks & MARK_NO_STREAM && is_used && wait_for_device(conversion) < 0)
        return -1;
    const int is_loose = output->route->if_loose ? has_loose_booleans(&conversion->source) : false;
    if (is_loose < 0) return -1;
    if (is_loose) Py_SETREF(output->route, (Route *)Py_NewRef(output->route->if_loose));
    if (output->route->step != STEP_REFUSE) return 0;
    raise_returned(call_hook("refused", "(N)",
                             planned_tensor(output->route->decision, &conversion->source.view)));
    return -1;
}
