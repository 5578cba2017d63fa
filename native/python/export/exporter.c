#include "exporter.h"

#include "../support/arguments.h"
#include "../read/arrow.h"
#include "dlpack.h"
#include "../support/hooks.h"
#include "../read/ndarray.h"

enum { MOST_CONTEXT = 2 };

int exporter_parse(Exporter *exporter, PyObject *record) {
    *exporter = (Exporter){
        .protocol = (Protocol)integer_field_of(record, "protocol"),
        .descriptor = field_of(record, "descriptor"),
        .api = exchange_api_from(or_none(field_of(record, "api"))),
        .label = (sw_dtype)((unsigned long)integer_field_of(record, "label") % SW_DTYPE_COUNT),
        .constructor = field_of(record, "constructor"),
        .constructor_for = field_of(record, "constructor_for"),
        .context = field_of(record, "context"),
        .finish = field_of(record, "finish"),
        .current_stream = field_of(record, "current_stream"),
        .result_reader = (Reader *)field_of(record, "result_reader"),
    };
    if (PyErr_Occurred()) return -1;
    if (!exporter->context || !PyTuple_Check(exporter->context) ||
        PyTuple_GET_SIZE(exporter->context) > MOST_CONTEXT) {
        PyErr_Format(PyExc_ValueError, "a context is a tuple of up to %d functions", MOST_CONTEXT);
        return -1;
    }
    return exporter->constructor_for && !(exporter->constructors = PyDict_New()) ? -1 : 0;
}

void exporter_clear(Exporter *exporter) {
    Py_CLEAR(exporter->constructors);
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

static PyObject *new_entry(const Exporter *exporter, const sw_view *view, Owner *owner,
                           PyObject *const *objects) {
    PyObject *constructor =
        PyObject_CallFunction(exporter->constructor_for, "NO",
                              tensor_new(view, owner, ACCESS_READ_ONLY, NULL), objects[0]);
    return Py_BuildValue("NOOO", constructor, objects[0], or_none(objects[1]), or_none(objects[2]));
}

static PyObject *constructor_of(const Exporter *exporter, const sw_view *view, Owner *owner,
                                PyObject *device) {
    PyObject *objects[1 + MOST_CONTEXT] = {or_none(device)}, *entry = NULL;
    int count = 1;
    for (; count <= PyTuple_GET_SIZE(exporter->context) && objects[count - 1]; count++)
        objects[count] = PyObject_CallNoArgs(PyTuple_GET_ITEM(exporter->context, count - 1));
    PyObject *key = objects[count - 1] ? key_of(view, objects, count) : NULL;
    if (key && PyDict_GetItemRef(exporter->constructors, key, &entry) == 0)
        entry = cache_add(exporter->constructors, key, new_entry(exporter, view, owner, objects));
    PyObject *constructor = entry ? Py_NewRef(PyTuple_GET_ITEM(entry, 0)) : NULL;
    Py_XDECREF(entry);
    Py_XDECREF(key);
    while (--count)
        Py_XDECREF(objects[count]);
    return constructor;
}

static PyObject *wrap(const Exporter *exporter, const sw_view *view, Owner *owner, Access access,
                      PyObject *stream) {
    switch (exporter->protocol) {
    case PROTOCOL_NDARRAY:
        return ndarray_new(view, exporter->descriptor, owner, access_allows_writes(access));
    case PROTOCOL_EXCHANGE_API: return export_through(exporter->api, view, owner);
    case PROTOCOL_CAPSULE: {
        sw_view labelled = *view;
        labelled.dtype = exporter->label;
        return export_capsule(&labelled, owner, false, 0);
    }
    default: return tensor_new(view, owner, access, stream);
    }
}

PyObject *exporter_finish(const Exporter *exporter, PyObject *wrapped, PyObject *device) {
    PyObject *arguments[] = {wrapped, or_none(device)};
    return PyObject_Vectorcall(exporter->finish, arguments, 2, NULL);
}

static PyObject *wrap_and_finish(const Exporter *exporter, const sw_view *view, Owner *owner,
                                 Access access, PyObject *stream, PyObject *device) {
    PyObject *result = wrap(exporter, view, owner, access, stream);
    if (result && exporter->finish) Py_SETREF(result, exporter_finish(exporter, result, device));
    return result;
}

PyObject *exporter_run(const Exporter *exporter, const sw_view *view, Owner *owner, Access access,
                       PyObject *stream, PyObject *device) {
    if (!exporter->constructor && !exporter->constructor_for)
        return wrap_and_finish(exporter, view, owner, access, stream, device);
    PyObject *constructor = exporter->constructor ? Py_NewRef(exporter->constructor)
                                                  : constructor_of(exporter, view, owner, device);
    if (!constructor) return NULL;
    const bool has_constructor = constructor != Py_None;
    PyObject *result = NULL;
    if (has_constructor && exporter->protocol == PROTOCOL_ARROW)
        result = export_arrow(view, owner, constructor);
    else if (has_constructor && (result = wrap(exporter, view, owner, access, stream)))
        Py_SETREF(result, PyObject_CallOneArg(constructor, result));
    Py_DECREF(constructor);
    if (result || (has_constructor && !(exporter->finish && failure_pending()))) return result;
    PyErr_Clear();
    return wrap_and_finish(exporter, view, owner, access, stream, device);
}
