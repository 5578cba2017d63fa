#include "handover.h"

#include "arguments.h"
#include "arrow.h"
#include "export.h"
#include "hooks.h"
#include "ndarray.h"

enum { MOST_CONTEXT = 2 };

int handover_parse(Handover *handover, PyObject *record) {
    *handover = (Handover){
        .protocol = (Protocol)integer_field_of(record, "protocol"),
        .descriptor = field_of(record, "descriptor"),
        .api = exchange_api_from(or_none(field_of(record, "api"))),
        .label = (sw_dtype)((unsigned long)integer_field_of(record, "label") % SW_DTYPE_COUNT),
        .adopt = field_of(record, "adopt"),
        .adopter_for = field_of(record, "adopter_for"),
        .context = field_of(record, "context"),
        .finish = field_of(record, "finish"),
        .current_stream = field_of(record, "current_stream"),
        .result_reader = (Reader *)field_of(record, "result_reader"),
    };
    if (PyErr_Occurred()) return -1;
    if (!handover->context || !PyTuple_Check(handover->context) ||
        PyTuple_GET_SIZE(handover->context) > MOST_CONTEXT) {
        PyErr_Format(PyExc_ValueError, "a context is a tuple of up to %d functions", MOST_CONTEXT);
        return -1;
    }
    return handover->adopter_for && !(handover->adopters = PyDict_New()) ? -1 : 0;
}

void handover_clear(Handover *handover) {
    Py_CLEAR(handover->adopters);
}

// The objects count by their identity, so the cache's entry holds them.
static PyObject *key_of(const sw_view *view, PyObject *const *objects, int count) {
    int64_t words[2 + MOST_CONTEXT + 2 * SW_MAX_RANK], *end = words;
    *end++ = (int64_t)view->device.device_id * 256 + view->device.device_type;
    for (int i = 0; i < count; i++)
        *end++ = (intptr_t)objects[i];
    for (int axis = 0; axis < view->ndim; axis++) {
        *end++ = view->shape[axis];
        *end++ = view->strides[axis];
    }
    return PyBytes_FromStringAndSize((char *)words, (char *)end - (char *)words);
}

static PyObject *new_entry(const Handover *handover, const sw_view *view, Owner *owner,
                           PyObject *const *objects) {
    PyObject *adopter = PyObject_CallFunction(
        handover->adopter_for, "NO", tensor_new(view, owner, ACCESS_READ_ONLY, NULL), objects[0]);
    return Py_BuildValue("NOOO", adopter, objects[0], or_none(objects[1]), or_none(objects[2]));
}

static PyObject *adopter_of(const Handover *handover, const sw_view *view, Owner *owner,
                            PyObject *device) {
    PyObject *objects[1 + MOST_CONTEXT] = {or_none(device)}, *entry = NULL;
    int count = 1;
    for (; count <= PyTuple_GET_SIZE(handover->context) && objects[count - 1]; count++)
        objects[count] = PyObject_CallNoArgs(PyTuple_GET_ITEM(handover->context, count - 1));
    PyObject *key = objects[count - 1] ? key_of(view, objects, count) : NULL;
    if (key && PyDict_GetItemRef(handover->adopters, key, &entry) == 0)
        entry = cache_add(handover->adopters, key, new_entry(handover, view, owner, objects));
    PyObject *adopter = entry ? Py_NewRef(PyTuple_GET_ITEM(entry, 0)) : NULL;
    Py_XDECREF(entry);
    Py_XDECREF(key);
    while (--count)
        Py_XDECREF(objects[count]);
    return adopter;
}

static PyObject *wrap(const Handover *handover, const sw_view *view, Owner *owner, Access access,
                      PyObject *stream) {
    switch (handover->protocol) {
    case PROTOCOL_NDARRAY:
        return ndarray_new(view, handover->descriptor, owner, access_allows_writes(access));
    case PROTOCOL_EXCHANGE_API: return export_through(handover->api, view, owner);
    case PROTOCOL_CAPSULE: {
        sw_view labelled = *view;
        labelled.dtype = handover->label;
        return export_capsule(&labelled, owner, false, 0);
    }
    default: return tensor_new(view, owner, access, stream);
    }
}

PyObject *handover_finish(const Handover *handover, PyObject *wrapped, PyObject *device) {
    PyObject *arguments[] = {wrapped, or_none(device)};
    return PyObject_Vectorcall(handover->finish, arguments, 2, NULL);
}

static PyObject *wrap_and_finish(const Handover *handover, const sw_view *view, Owner *owner,
                                 Access access, PyObject *stream, PyObject *device) {
    PyObject *result = wrap(handover, view, owner, access, stream);
    if (result && handover->finish) Py_SETREF(result, handover_finish(handover, result, device));
    return result;
}

PyObject *handover_run(const Handover *handover, const sw_view *view, Owner *owner, Access access,
                       PyObject *stream, PyObject *device) {
    if (!handover->adopt && !handover->adopter_for)
        return wrap_and_finish(handover, view, owner, access, stream, device);
    PyObject *adopter =
        handover->adopt ? Py_NewRef(handover->adopt) : adopter_of(handover, view, owner, device);
    if (!adopter) return NULL;
    const bool has_adopter = adopter != Py_None;
    PyObject *result = NULL;
    if (has_adopter && handover->protocol == PROTOCOL_ARROW)
        result = export_arrow(view, owner, adopter);
    else if (has_adopter && (result = wrap(handover, view, owner, access, stream)))
        Py_SETREF(result, PyObject_CallOneArg(adopter, result));
    Py_DECREF(adopter);
    if (result || (has_adopter && !(handover->finish && failure_pending()))) return result;
    PyErr_Clear();
    return wrap_and_finish(handover, view, owner, access, stream, device);
}
