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

// Calls `__dlpack__`, unless `__dlpack_device__` names any device but the CPU. A legacy producer
// takes no `max_version`.
Outcome read_dlpack_on_host(Source *source, PyObject *producer, bool is_legacy);
int dlpack_reader_start(void);

// Py_DECREF, for what may be a capsule whose destructor would wipe out a pending exception.
void drop_amid_error(PyObject *object);

// The table that speaks our major version. NULL, with no exception, if there is none.
const sw_dl_api *exchange_api_from(PyObject *capsule);
