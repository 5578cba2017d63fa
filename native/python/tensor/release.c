// Taking the GIL inside a deleter can deadlock against a thread that holds it and waits for the
// deleter's thread, and aborts the process during exit. So a thread that is not attached to the
// interpreter only queues its release, for whichever comes first: the next Strideway call, the
// main thread's next bytecode, or the reaper thread. Once exit has begun, the queue is leaked.
#include "release.h"

#include <pthread.h>
#include <stdatomic.h>

#include "../../core/cuda/fence.h"
#include "../../core/platform.h"

// A release can drop another result, which takes another round. The bound is for a program whose
// other threads never stop dropping results.
enum { MOST_ROUNDS = 64, PAUSE_NANOSECONDS = 50000 };

static atomic_bool exiting;
static atomic_ulong main_thread;
static atomic_bool call_pending;
static atomic_int drains;            // that have taken releases from the queue, and not yet run all
static _Thread_local int own_drains; // those on this thread

static void run(Release *release) {
    Py_DECREF(release->object);
    free(release->memory);
}

void release_queued(void) {
    if (sw_queue_is_empty()) return;
    drains++;
    own_drains++;
    for (sw_queued *item = sw_queue_take(), *next; item; item = next) {
        next = item->next;
        run((Release *)item);
    }
    own_drains--;
    drains--;
}

bool release_everything(sw_error *error) {
    // Inside a release, to wait for the others could be to wait for each other.
    if (own_drains || sw_fences_are_calling()) return true;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        PyThreadState *state = PyEval_SaveThread();
        const bool finished = sw_fences_finish(error);
        PyEval_RestoreThread(state);
        release_queued();
        while (drains) {
            state = PyEval_SaveThread();
            sw_sleep(PAUSE_NANOSECONDS);
            PyEval_RestoreThread(state);
        }
        if (!finished) return false;
        if (!sw_fences_pending() && sw_queue_is_empty() && !drains) break;
    }
    return true;
}

static int drain_on_main_thread(void *Py_UNUSED(argument)) {
    atomic_store_explicit(&call_pending, false, memory_order_relaxed);
    release_queued();
    return 0;
}

static void drain_on_reaper(void) {
    const PyGILState_STATE state = PyGILState_Ensure();
    release_queued();
    PyGILState_Release(state);
}

// Before 3.12 the current state is that of whichever thread holds the GIL.
static bool is_attached(void) {
    const PyThreadState *current = PyThreadState_GetUnchecked();
    return current && current == PyGILState_GetThisThreadState();
}

// Only the main thread asks for a pending call: it cannot be finalising at the same moment, and
// it is known to be running.
static bool schedule_on_main_thread(void) {
    if ((unsigned long)pthread_self() != atomic_load_explicit(&main_thread, memory_order_relaxed))
        return false;
    if (atomic_load_explicit(&call_pending, memory_order_relaxed)) return true;
    const bool scheduled = Py_AddPendingCall(drain_on_main_thread, NULL) == 0;
    atomic_store_explicit(&call_pending, scheduled, memory_order_relaxed);
    return scheduled;
}

void release_anywhere(Release *release) {
    if (is_attached()) {
        run(release);
        return;
    }
    sw_queue_push(&release->link);
    if (!exiting && !schedule_on_main_thread()) sw_queue_wake();
}

static PyObject *stop(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(argument)) {
    exiting = true;
    PyThreadState *state = PyEval_SaveThread();
    sw_fences_close();
    sw_queue_close();
    PyEval_RestoreThread(state);
    release_queued();
    Py_RETURN_NONE;
}

static void become_main_thread(void) {
    main_thread = (unsigned long)pthread_self();
    call_pending = false;
    drains = own_drains;
}

int release_start(void) {
    static PyMethodDef stop_method = {"stop_releasing", stop, METH_NOARGS, NULL};
    PyObject *threading = PyImport_ImportModule("threading");
    PyObject *thread = threading ? PyObject_CallMethod(threading, "main_thread", NULL) : NULL;
    PyObject *ident = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
    PyObject *atexit = ident ? PyImport_ImportModule("atexit") : NULL;
    PyObject *registered =
        atexit ? PyObject_CallMethod(atexit, "register", "N", PyCFunction_New(&stop_method, NULL))
               : NULL;
    // Green threads replace idents with numbers that match no thread; the reaper then does it all.
    if (registered) main_thread = PyLong_AsUnsignedLongMask(ident);
    Py_XDECREF(threading);
    Py_XDECREF(thread);
    Py_XDECREF(ident);
    Py_XDECREF(atexit);
    Py_XDECREF(registered);
    pthread_atfork(NULL, NULL, become_main_thread);
    sw_queue_open(drain_on_reaper);
    return PyErr_Occurred() ? -1 : 0;
}
