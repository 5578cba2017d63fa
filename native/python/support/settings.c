#include "settings.h"

#include "../../core/pages.h"

struct settings settings = {.alignment = 64};

static PyObject *configure(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_ssize_t alignment, cache_bytes;
    int threads;
    if (!PyArg_ParseTuple(arguments, "nin", &alignment, &threads, &cache_bytes)) return NULL;
    settings.alignment = (size_t)alignment;
    settings.threads = threads;
    sw_pages_limit_cache((size_t)cache_bytes);
    Py_RETURN_NONE;
}

static PyObject *set_watching(PyObject *Py_UNUSED(module), PyObject *watching) {
    settings.watching = watching == Py_True;
    Py_RETURN_NONE;
}

PyMethodDef settings_functions[] = {
    {"configure", configure, METH_VARARGS, NULL},
    {"set_watching", set_watching, METH_O, NULL},
    {0},
};
