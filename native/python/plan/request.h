// The target and options of one call, resolved.
#pragma once

#include "target.h"

typedef enum { UNSET, NO, YES } Choice;

typedef struct {
    Target *target;
    PyObject *dtype;          // NULL if none was asked for
    PyObject *dtypes_by_path; // in its place, if `dtype=` was a dict
    PyObject *stream;         // NULL if none was asked for; see streams.h
    Choice copy, writable;
    bool contiguous, in_tree;
    bool explains;   // nothing may be changed, nor any value read
    uint8_t setting; // the target's mutable setting, as read for this call
    // Where a call that reads many tensors notes the spec whose guards on the thread's state have
    // passed, so that they need not run again. May be NULL.
    const struct ReadSpec **passed;
} Request;

int requests_start(void);
void requests_forget(void);

// Parses convert's arguments. On success `x` is borrowed, and `request` needs clearing.
int request_parse(Request *request, PyObject **x, PyObject *const *arguments, Py_ssize_t count,
                  PyObject *keywords);

// From the fields of a Conversion, which options.py describes. All of it is borrowed.
int request_from_record(Request *request, PyObject **x, PyObject *record);

void request_clear(Request *request);

PyObject *choice_object(Choice choice); // borrowed

// The WantedDType for one of the many spellings of a dtype.
PyObject *dtype_for(PyObject *module, PyObject *spelled);
