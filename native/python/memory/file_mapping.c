#include "file_mapping.h"

#include <fcntl.h>
#include <sys/mman.h>

static const char CAPSULE_NAME[] = "strideway.file_mapping";

// The capsule's pointer is the start of the mapping, and its context is the size.
static void unmap(PyObject *capsule) {
    munmap(PyCapsule_GetPointer(capsule, CAPSULE_NAME), (size_t)PyCapsule_GetContext(capsule));
}

static PyObject *core_map_file(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int descriptor;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "in", &descriptor, &size)) return NULL;
    void *start = mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                       descriptor, 0);
    if (start == MAP_FAILED) return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *capsule = PyCapsule_New(start, CAPSULE_NAME, unmap);
    if (!capsule) {
        munmap(start, (size_t)size);
        return NULL;
    }
    PyCapsule_SetContext(capsule, (void *)size);
    return Py_BuildValue("KN", (unsigned long long)(uintptr_t)start, capsule);
}

// Only a hint: a full disk shows when the file is written. Not posix_fallocate, which writes to
// every block of a file system that cannot reserve them, such as many on a network.
static PyObject *core_reserve_file_space(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int descriptor;
    long long size;
    if (!PyArg_ParseTuple(arguments, "iL", &descriptor, &size)) return NULL;
#ifdef FALLOC_FL_KEEP_SIZE
    PyThreadState *state = PyEval_SaveThread();
    fallocate(descriptor, FALLOC_FL_KEEP_SIZE, 0, size);
    PyEval_RestoreThread(state);
#endif
    Py_RETURN_NONE;
}

int add_file_mapping_functions(PyObject *module) {
    static PyMethodDef functions[] = {
        {"map_file", core_map_file, METH_VARARGS, NULL},
        {"reserve_file_space", core_reserve_file_space, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
