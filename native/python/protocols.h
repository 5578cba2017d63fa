// One reader for each protocol. They return -1 with an exception set; the caller clears `source`.
#pragma once

#include "source.h"

int read_bare_capsule(Source *source, PyObject *capsule);
int read_produced_capsule(Source *source, PyObject *capsule, PyObject *producer);
int read_managed(Source *source, sw_dl_versioned *managed); // takes ownership, even on failure
int read_exchange(Source *source, PyObject *object, const sw_dl_api *api);
int read_exchange_unowned(Source *source, PyObject *object, const sw_dl_api *api);
int read_buffer(Source *source, PyObject *object);
int read_ndarray(Source *source, PyObject *array);

// The table that speaks our major version. NULL, with no exception, if there is none.
const sw_dl_api *exchange_api_from(PyObject *capsule);
