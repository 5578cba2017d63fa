// Hides the differences between the supported versions of CPython.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

_Static_assert(sizeof(Py_ssize_t) == sizeof(int64_t), "Strideway needs a 64-bit platform");

#define STATIC_TYPE .ob_base = {PyObject_HEAD_INIT(NULL) 0}
#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))

static inline PyObject *or_none(PyObject *object) {
    return object ? object : Py_None;
}

#if PY_VERSION_HEX < 0x030D0000
#define PyObject_GetOptionalAttr _PyObject_LookupAttr
#define PyThreadState_GetUnchecked _PyThreadState_UncheckedGet
#define Py_IsFinalizing _Py_IsFinalizing
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }

static inline int PyDict_GetItemRef(PyObject *dict, PyObject *key, PyObject **value) {
    *value = Py_XNewRef(PyDict_GetItemWithError(dict, key));
    return *value ? 1 : PyErr_Occurred() ? -1 : 0;
}

static inline int PyWeakref_GetRef(PyObject *reference, PyObject **object) {
    PyObject *referent = PyWeakref_GET_OBJECT(reference);
    *object = referent == Py_None ? NULL : Py_NewRef(referent);
    return *object != NULL;
}
#endif

#if PY_VERSION_HEX < 0x030C0000
static inline PyObject *PyErr_GetRaisedException(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    if (!type) return NULL;
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    Py_DECREF(type);
    Py_XDECREF(traceback);
    return error;
}

static inline void PyErr_SetRaisedException(PyObject *error) {
    PyErr_Restore(Py_NewRef(Py_TYPE(error)), error, PyException_GetTraceback(error));
}
#endif

// Guards state that the GIL guards elsewhere. No Python code may run while it is held.
#ifdef Py_GIL_DISABLED
typedef PyMutex Lock;
#define LOCK PyMutex_Lock
#define UNLOCK PyMutex_Unlock
#else
typedef char Lock;
#define LOCK(lock) (void)(lock)
#define UNLOCK(lock) (void)(lock)
#endif
