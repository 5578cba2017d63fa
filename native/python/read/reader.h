// How to read one Python type: a spec, which C carries out, and a fallback in Python.
#pragma once

#include "read_spec.h"
#include "../plan/request.h"
#include "protocols.h"

typedef struct {
    PyObject_HEAD
    PyObject *arguments; // keeps everything below alive
    PyObject *adapter;   // None, unless the type is that framework's tensor
    PyObject *spec;      // a ReadSpec, None, or a Memo that gives either
    PyObject *fallback;  // gives a Tensor, when the spec does not
    PyObject *look;      // takes the place of both for `explain`, if they would change the tensor
    PyObject *storage;   // a Storage (see pin.h); NULL if the tensor itself holds its memory
    int immutable, tagged;
} Reader;

extern PyTypeObject ReaderType;

int readers_start(void);
void readers_forget(void);

// The Reader for the object's type, or None.
PyObject *reader_of_type(PyObject *object);

// The same, but with a Reader that tries every protocol in place of None.
Reader *reader_for(PyObject *object);

// Fills `source`, which needs clearing only on success. Some producers on a GPU must be told which
// stream will use the memory, and only for those is `request` needed.
int reader_read(Reader *reader, PyObject *object, Source *source, const Request *request);

// The same, as a Tensor that keeps its marks.
PyObject *reader_read_tensor(Reader *reader, PyObject *object, const Request *request);

// Notes on a new result whose memory it is, for when it comes back as a source.
int reader_tag(Reader *reader, PyObject *result, Owner *owner, bool returning);
