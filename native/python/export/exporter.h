// How memory becomes a framework's tensor.
#pragma once

#include "../read/reader.h"

// The fields of an Exporter, which backend.py describes.
typedef struct {
    Protocol protocol;
    PyObject *descriptor;
    const sw_dl_api *api;
    sw_dtype label;
    PyObject *constructor, *constructor_for, *context, *finish;
    PyObject *current_stream;
    Reader *result_reader;
    PyObject *constructors; // owned: what `constructor_for` has given, by layout
} Exporter;

// The fields are borrowed from `record`. An exporter that is zeroed or half parsed can be cleared.
int exporter_parse(Exporter *exporter, PyObject *record);
void exporter_clear(Exporter *exporter);

// `stream` and `device` may be NULL.
PyObject *exporter_run(const Exporter *exporter, const sw_view *view, Owner *owner, Access access,
                       PyObject *stream, PyObject *device);

// For PROTOCOL_NONE, which is given the source itself.
PyObject *exporter_finish(const Exporter *exporter, PyObject *wrapped, PyObject *device);
