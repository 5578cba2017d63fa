// Reads DLPack tensors: capsules of both kinds, and the C exchange API.
#include "../export/dlpack.h"
#include "producers.h"
#include "../support/hooks.h"
#include "../cuda/streams.h"
#include "protocols.h"

// A wrapper may pass on the capsule of an immutable array, which has no flag to say so. The
// library that its deleter is in tells whose it is.
static int heed_producer(Source *source) {
    const Owner *owner = source->owner;
    const int is_immutable =
        producer_is_immutable(owner->holds == HOLDS_VERSIONED ? (uintptr_t)owner->versioned->deleter
                                                              : (uintptr_t)owner->legacy->deleter);
    if (is_immutable > 0) source->access = ACCESS_IMMUTABLE;
    return is_immutable;
}

static int read_owned(Source *source) {
    Owner *owner = source->owner;
    const bool versioned = owner->holds == HOLDS_VERSIONED;
    sw_error error;
    if (versioned && owner->versioned->version.major != SW_DL_MAJOR) {
        sw_fail(&error, "major version %u of DLPack is unknown", owner->versioned->version.major);
        return raise_error(&error);
    }
    const uint64_t flags = versioned ? owner->versioned->flags : 0;
    const sw_dl_tensor *tensor =
        versioned ? &owner->versioned->dl_tensor : &owner->legacy->dl_tensor;
    if (!sw_view_from_dlpack(&source->view, tensor, flags, &error)) return raise_error(&error);

    source->access = !versioned                ? ACCESS_UNSTATED
                     : flags & SW_DL_READ_ONLY ? ACCESS_READ_ONLY
                                               : ACCESS_WRITABLE;
    if (flags & SW_DL_IS_COPIED && !source->capsule) source->marks |= MARK_COPIED;
    if (owner->object && access_allows_writes(source->access) && heed_producer(source) < 0)
        return -1;
    owner_set_range(owner, &source->view, access_allows_writes(source->access));
    PyObject *earlier = owner_behind_export(owner);
    if (earlier) source_rejoin(source, earlier);
    return 0;
}

// Takes ownership by renaming the capsule. False if it is no unused DLPack capsule.
static bool claim(Owner *owner, PyObject *capsule) {
    Py_BEGIN_CRITICAL_SECTION(capsule);
    if (PyCapsule_IsValid(capsule, VERSIONED_NAME)) {
        owner->holds = HOLDS_VERSIONED;
        owner->versioned = PyCapsule_GetPointer(capsule, VERSIONED_NAME);
        PyCapsule_SetName(capsule, "used_" VERSIONED_NAME);
    } else if (PyCapsule_IsValid(capsule, LEGACY_NAME)) {
        owner->holds = HOLDS_LEGACY;
        owner->legacy = PyCapsule_GetPointer(capsule, LEGACY_NAME);
        PyCapsule_SetName(capsule, "used_" LEGACY_NAME);
    }
    Py_END_CRITICAL_SECTION();
    return owner->holds != HOLDS_NOTHING;
}

static int claim_or_raise(Source *source, PyObject *capsule) {
    if (!(source->owner = owner_new(NULL))) return -1;
    if (claim(source->owner, capsule)) return 0;
    const char *name = PyCapsule_GetName(capsule);
    raise_returned(call_hook("bad_capsule", "y", name ? name : ""));
    return -1;
}

int read_bare_capsule(Source *source, PyObject *capsule) {
    if (claim_or_raise(source, capsule) < 0) return -1;
    source->capsule = capsule;
    source->claim = (Owner *)Py_NewRef(source->owner);
    if (read_owned(source) < 0) return -1;
    if (source->view.device.device_type != SW_DL_CPU) source->marks |= MARK_NO_STREAM;
    return 0;
}

// The producer is held too, here and below, since not every capsule owns its memory.
int read_produced_capsule(Source *source, PyObject *capsule, PyObject *producer) {
    if (claim_or_raise(source, capsule) < 0) return -1;
    source->owner->object = Py_NewRef(producer);
    return read_owned(source);
}

void drop_amid_error(PyObject *object) {
    PyObject *error = PyCapsule_CheckExact(object) ? PyErr_GetRaisedException() : NULL;
    Py_DECREF(object);
    if (error) PyErr_SetRaisedException(error);
}

static PyObject *export_name, *device_name, *version_keyword, *version;

int dlpack_reader_start(void) {
    export_name = PyUnicode_InternFromString("__dlpack__");
    device_name = PyUnicode_InternFromString("__dlpack_device__");
    version_keyword = Py_BuildValue("(N)", PyUnicode_InternFromString("max_version"));
    version = Py_BuildValue("(ii)", SW_DL_MAJOR, SW_DL_MINOR);
    return export_name && device_name && version_keyword && version ? 0 : -1;
}

static Outcome check_is_on_host(PyObject *producer) {
    PyObject *pair = PyObject_CallMethodNoArgs(producer, device_name);
    if (!pair) return READ_FAILED;
    int overflow;
    const bool is_on_host =
        PyTuple_Check(pair) && PyTuple_GET_SIZE(pair) == 2 &&
        PyLong_Check(PyTuple_GET_ITEM(pair, 0)) &&
        PyLong_AsLongAndOverflow(PyTuple_GET_ITEM(pair, 0), &overflow) == SW_DL_CPU &&
        (PyLong_Check(PyTuple_GET_ITEM(pair, 1)) || PyTuple_GET_ITEM(pair, 1) == Py_None);
    Py_DECREF(pair);
    return is_on_host ? READ_DONE : READ_DECLINED;
}

static PyObject *call_export(PyObject *producer, bool is_legacy) {
    if (!is_legacy) {
        PyObject *arguments[] = {producer, version};
        PyObject *capsule = PyObject_VectorcallMethod(export_name, arguments, 1, version_keyword);
        if (capsule || !PyErr_ExceptionMatches(PyExc_TypeError)) return capsule;
        PyErr_Clear();
    }
    return PyObject_CallMethodNoArgs(producer, export_name);
}

// Not every producer can export twice, so nothing is left to Python once this one has been asked.
Outcome read_dlpack_on_host(Source *source, PyObject *producer, bool is_legacy) {
    const Outcome placed = check_is_on_host(producer);
    if (placed != READ_DONE) return placed;
    PyObject *capsule = call_export(producer, is_legacy);
    if (!capsule) return reword_failure("export_failed", producer), READ_REFUSED;

    Outcome outcome = READ_REFUSED;
    const sw_dl_device *found = &source->view.device;
    if (!PyCapsule_CheckExact(capsule) || exchange_api_from(capsule))
        raise_returned(call_hook("not_a_capsule", "OO", producer, capsule));
    else if (read_produced_capsule(source, capsule, producer) < 0)
        outcome = READ_REFUSED;
    else if (found->device_type != SW_DL_CPU)
        raise_returned(call_hook("misplaced", "O(ii)(ii)", producer, SW_DL_CPU, 0,
                                 found->device_type, found->device_id));
    else
        outcome = READ_DONE;
    drop_amid_error(capsule);
    return outcome;
}

static int own_managed(Source *source, sw_dl_versioned *managed) {
    if (!(source->owner = owner_new(NULL))) {
        PyObject *error = PyErr_GetRaisedException();
        if (managed->deleter) managed->deleter(managed);
        PyErr_SetRaisedException(error);
        return -1;
    }
    source->owner->holds = HOLDS_VERSIONED;
    source->owner->versioned = managed;
    return 0;
}

int read_managed(Source *source, sw_dl_versioned *managed) {
    return own_managed(source, managed) < 0 ? -1 : read_owned(source);
}

static int exchange_failed(void) {
    if (!PyErr_Occurred())
        PyErr_SetString(PyExc_BufferError, "the C exchange API failed without giving a reason");
    return -1;
}

// The exchange API orders nothing, and says instead where its framework is working.
static int ask_for_stream(Source *source, const sw_dl_api *api) {
    if (!is_cuda(&source->view)) return 0;
    void *stream = NULL;
    if (!api->current_work_stream) {
        source->marks |= MARK_NO_STREAM;
        return 0;
    }
    if (api->current_work_stream(SW_DL_CUDA, source->view.device.device_id, &stream))
        return exchange_failed();
    return (source->stream = PyLong_FromVoidPtr(stream)) ? 0 : -1;
}

int read_exchange(Source *source, PyObject *object, const sw_dl_api *api) {
    sw_dl_versioned *managed = NULL;
    if (api->managed_tensor_from_py_object_no_sync(object, &managed) || !managed)
        return exchange_failed();
    if (own_managed(source, managed) < 0) return -1;
    source->owner->object = Py_NewRef(object);
    return read_owned(source) < 0 ? -1 : ask_for_stream(source, api);
}

int read_exchange_unowned(Source *source, PyObject *object, const sw_dl_api *api) {
    sw_dl_tensor tensor;
    sw_error error;
    if (api->dltensor_from_py_object_no_sync(object, &tensor)) return exchange_failed();
    if (!sw_view_from_dlpack(&source->view, &tensor, 0, &error)) return raise_error(&error);
    return ask_for_stream(source, api);
}

const sw_dl_api *exchange_api_from(PyObject *capsule) {
    if (!PyCapsule_IsValid(capsule, EXCHANGE_NAME)) return NULL;
    const sw_dl_api_header *header = PyCapsule_GetPointer(capsule, EXCHANGE_NAME);
    while (header && header->version.major != SW_DL_MAJOR)
        header = header->prev_api;
    const sw_dl_api *api = (const sw_dl_api *)header;
    return api && api->managed_tensor_from_py_object_no_sync ? api : NULL;
}
