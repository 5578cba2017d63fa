// How memory becomes a framework's tensor.
#pragma once

#include "reader.h"

// The fields of a Handover, which backend.py describes.
typedef struct {
    Protocol protocol;
    PyObject *descriptor;
    const sw_dl_api *api;
    sw_dtype label;
    PyObject *adopt, *adopter_for, *context, *finish;
    PyObject *current_stream;
    Reader *result_reader;
    PyObject *adopters; // owned: what `adopter_for` has given, by layout
} Handover;

// The fields are borrowed from `record`. A handover that is zeroed or half parsed can be cleared.
int handover_parse(Handover *handover, PyObject *record);
void handover_clear(Handover *handover);

// `stream` and `device` may be NULL.
PyObject *handover_run(const Handover *handover, const sw_view *view, Owner *owner, Access access,
                       PyObject *stream, PyObject *device);

// For PROTOCOL_NONE, which is given the source itself.
PyObject *handover_finish(const Handover *handover, PyObject *wrapped, PyObject *device);
