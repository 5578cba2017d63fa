// A DLPack producer whose deleter counts its calls, and ways to call a deleter from other threads.
#include <Python.h>
#include <pthread.h>
#include <stdatomic.h>

#include "core/dlpack.h"

// manager_ctx points at the counter.
void delete_legacy(sw_dl_legacy *managed) {
    atomic_fetch_add((atomic_long *)managed->manager_ctx, 1);
}

void delete_versioned(sw_dl_versioned *managed) {
    atomic_fetch_add((atomic_long *)managed->manager_ctx, 1);
}

static void *run_versioned_deleter(void *pointer) {
    sw_dl_versioned *managed = pointer;
    if (managed->deleter) managed->deleter(managed);
    return NULL;
}

static void destroy_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        sw_dl_legacy *managed = PyCapsule_GetPointer(capsule, "dltensor");
        if (managed->deleter) managed->deleter(managed);
    } else if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        run_versioned_deleter(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
    }
}

PyObject *new_capsule(void *managed, int versioned) {
    return PyCapsule_New(managed, versioned ? "dltensor_versioned" : "dltensor", destroy_capsule);
}

void *consume(PyObject *capsule) {
    void *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (managed) PyCapsule_SetName(capsule, "used_dltensor_versioned");
    return managed;
}

// The caller keeps the GIL while it waits.
void delete_on_foreign_thread(void *managed) {
    pthread_t thread;
    pthread_create(&thread, NULL, run_versioned_deleter, managed);
    pthread_join(thread, NULL);
}

static void *last_managed;

static void delete_last(void) {
    delete_on_foreign_thread(last_managed);
}

// Runs once the interpreter is gone.
void delete_after_exit(void *managed) {
    last_managed = managed;
    atexit(delete_last);
}

// A C exchange API. Its export asks the object; its import fails, with or without the deleter.
int deletes_on_failure;

static int export_tensor(void *object, sw_dl_versioned **managed) {
    PyObject *address = PyObject_CallMethod(object, "managed_address", NULL);
    if (!address) return -1;
    *managed = PyLong_AsVoidPtr(address);
    Py_DECREF(address);
    return 0;
}

static int fail_to_import(sw_dl_versioned *managed, void **object) {
    (void)object;
    if (deletes_on_failure) managed->deleter(managed);
    PyErr_SetString(PyExc_RuntimeError, "no room");
    return -1;
}

PyObject *exchange_api(int behind_a_newer_one) {
    static sw_dl_api api = {{{1, 3}, NULL}, NULL, export_tensor, fail_to_import, NULL, NULL};
    static sw_dl_api_header newer = {{2, 0}, &api.header};
    return PyCapsule_New(behind_a_newer_one ? &newer : &api.header, "dlpack_exchange_api", NULL);
}
