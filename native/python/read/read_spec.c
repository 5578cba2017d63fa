#include "read_spec.h"

#include "../support/arguments.h"
#include "arrow.h"
#include "../support/hooks.h"
#include "../support/memo.h"
#include "protocols.h"

static PyObject *answer_to(const Guard *guard, PyObject *object) {
    if (!guard->arguments) return call_getter(guard->getter, object);
    PyObject *const *arguments = &PyTuple_GET_ITEM(guard->arguments, 0), *value;
    const Py_ssize_t count = PyTuple_GET_SIZE(guard->arguments);
    if (count != 1 || !PyDict_CheckExact(guard->getter))
        return PyObject_Vectorcall(guard->getter, arguments, count, NULL);
    return PyDict_GetItemRef(guard->getter, arguments[0], &value) ? value : Py_NewRef(Py_None);
}

static Outcome pass(const Guard *guard, PyObject *object, Source *source) {
    if (guard->needs & ~source->marks) return READ_DONE;
    PyObject *answer = answer_to(guard, object);
    if (!answer) return READ_FAILED;
    const bool passes = answer == guard->expected;
    Py_DECREF(answer);
    if (!passes) source->marks |= guard->marks;
    return passes || guard->marks ? READ_DONE : READ_DECLINED;
}

static int get_extents(PyObject *getter, PyObject *object, int64_t *extents) {
    PyObject *tuple = call_getter(getter, object);
    const int count = tuple ? parse_extents(tuple, "an attribute", extents) : -1;
    Py_XDECREF(tuple);
    return count;
}

static Outcome read_attributes(Source *source, PyObject *object, const ReadSpec *spec) {
    sw_view *view = &source->view;
    PyObject *address = call_getter(spec->address, object);
    if (!address) return READ_FAILED;
    view->data = address == Py_None ? NULL : (char *)PyLong_AsSize_t(address);
    Py_DECREF(address);
    if (view->data == (char *)SIZE_MAX) return PyErr_Occurred() ? READ_FAILED : READ_DECLINED;
    if ((view->ndim = get_extents(spec->shape, object, view->shape)) < 0) return READ_FAILED;
    const int strides = get_extents(spec->strides, object, view->strides);
    if (strides != view->ndim) return strides < 0 ? READ_FAILED : READ_DECLINED;
    if (source_append_item(source, &spec->item) < 0 || source_keep(source, object) < 0)
        return READ_FAILED;
    return spec->gpu.number ? place_on_gpu(source, object, &spec->gpu) : READ_DONE;
}

// `exposed` is what the spec's `via` made of `object`.
static Outcome read_by_protocol(const ReadSpec *spec, PyObject *object, PyObject *exposed,
                                Source *source, bool owns) {
    switch (spec->protocol) {
    case PROTOCOL_TENSOR: return read_tensor(source, exposed);
    case PROTOCOL_NDARRAY: return read_ndarray(source, exposed);
    case PROTOCOL_BUFFER: return read_buffer(source, exposed);
    case PROTOCOL_DLPACK: return read_dlpack_on_host(source, exposed, spec->is_legacy);
    case PROTOCOL_ATTRIBUTES: return read_attributes(source, exposed, spec);
    case PROTOCOL_ARROW: return read_arrow(source, exposed, spec->export, &spec->item);
    case PROTOCOL_EXCHANGE_API:
        if (owns) return read_exchange(source, exposed, spec->api);
        return spec->api->dltensor_from_py_object_no_sync
                   ? read_exchange_unowned(source, exposed, spec->api)
                   : READ_DECLINED;
    case PROTOCOL_CAPSULE:
        if (!spec->via) return read_bare_capsule(source, object);
        if (read_produced_capsule(source, exposed, object) < 0) return READ_FAILED;
        return source->view.device.device_type == SW_DL_CPU ? READ_DONE
                                                            : READ_DECLINED; // it has no stream
    default: return READ_DECLINED;
    }
}

Outcome read_by_spec(const ReadSpec *spec, PyObject *object, Source *source, bool owns,
                     const Request *request) {
    const Guard *guard = spec->guards;
    Outcome outcome = READ_DONE;
    const bool knows_state = request->passed && *request->passed == spec;
    for (; guard < spec->guards + spec->early_guards; guard++) {
        if (guard->arguments && knows_state) continue;
        if ((outcome = pass(guard, object, source)) != READ_DONE) return outcome;
    }
    if (request->passed) *request->passed = spec;
    PyObject *exposed = spec->via ? call_getter(spec->via, object) : Py_NewRef(object);
    if (!exposed) return READ_FAILED;
    outcome = spec->gpu.export ? export_to_stream(source, exposed, &spec->gpu, request)
                               : read_by_protocol(spec, object, exposed, source, owns);
    drop_amid_error(exposed);
    source->marks |= spec->marks;
    for (; outcome == READ_DONE && guard < spec->guards + spec->guard_count; guard++) {
        if (guard->dtypes >> source->view.dtype & 1) outcome = pass(guard, object, source);
    }
    return outcome;
}

static int parse_guards(ReadSpec *self, PyObject *guards) {
    if (PyTuple_GET_SIZE(guards) > MAX_GUARDS) {
        PyErr_Format(PyExc_ValueError, "a spec has at most %d guards", MAX_GUARDS);
        return -1;
    }
    self->guard_count = (int)PyTuple_GET_SIZE(guards);
    for (int i = 0, late = self->guard_count; i < self->guard_count; i++) {
        PyObject *record = PyTuple_GET_ITEM(guards, i);
        const Guard guard = {
            .getter = field_of(record, "getter"),
            .expected = or_none(field_of(record, "expected")),
            .arguments = field_of(record, "arguments"),
            .dtypes = (uint64_t)integer_field_of(record, "dtypes"),
            .marks = (unsigned)integer_field_of(record, "marks"),
            .needs = (unsigned)integer_field_of(record, "needs"),
        };
        self->guards[guard.dtypes ? --late : self->early_guards++] = guard;
    }
    return PyErr_Occurred() ? -1 : 0;
}

static int parse_item(Item *item, PyObject *record) {
    PyObject *shape = field_of(record, "shape"), *strides = field_of(record, "strides");
    item->dtype = (sw_dtype)((unsigned long)integer_field_of(record, "dtype") % SW_DTYPE_COUNT);
    item->element = field_of(record, "element");
    if (PyErr_Occurred() || (item->ndim = parse_extents(or_none(shape), "shape", item->shape)) < 0)
        return -1;
    return parse_extents(or_none(strides), "strides", item->strides) < 0 ? -1 : 0;
}

static bool is_complete(const ReadSpec *self, bool has_item) {
    switch (self->protocol) {
    case PROTOCOL_EXCHANGE_API: return self->api;
    case PROTOCOL_ATTRIBUTES:
        return self->address && has_item && (!self->gpu.number || self->gpu.current_stream);
    case PROTOCOL_ARROW: return self->export && has_item;
    default: return true;
    }
}

static PyObject *spec_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"protocol",   "guards", "via",  "marks", "api", "is_legacy",
                            "attributes", "export", "item", "gpu",   NULL};
    ReadSpec *self = (ReadSpec *)type->tp_alloc(type, 0);
    PyObject *api = Py_None, *guards = NULL, *attributes = NULL, *item = NULL, *gpu = NULL;
    if (!self || !PyArg_ParseTupleAndKeywords(arguments, keywords, "i|$O!OIOpO!OOO", names,
                                              &self->protocol, &PyTuple_Type, &guards, &self->via,
                                              &self->marks, &api, &self->is_legacy, &PyTuple_Type,
                                              &attributes, &self->export, &item, &gpu))
        goto failed;
    self->arguments = keywords ? PyDict_Copy(keywords) : PyDict_New();
    if (!self->arguments || (guards && parse_guards(self, guards) < 0) ||
        (gpu && on_gpu_parse(&self->gpu, gpu) < 0) || (item && parse_item(&self->item, item) < 0) ||
        (attributes && !PyArg_UnpackTuple(attributes, "attributes", 3, 3, &self->address,
                                          &self->shape, &self->strides)))
        goto failed;
    self->api = exchange_api_from(api);
    if (is_complete(self, item)) return (PyObject *)self;
    PyErr_SetString(PyExc_ValueError, "this spec lacks a field that its protocol needs");
failed:
    Py_XDECREF(self);
    return NULL;
}

static void spec_dealloc(PyObject *self) {
    Py_XDECREF(((ReadSpec *)self)->arguments);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject ReadSpecType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.ReadSpec",
    .tp_basicsize = sizeof(ReadSpec),
    .tp_dealloc = spec_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = spec_new,
};
