// How to read one Python type: a fast protocol and its guards, as data, and a fallback in Python.
#pragma once

#include "request.h"
#include "protocols.h"

enum { MAX_GUARDS = 8 };

// The fields of a Guard, which adapter.py describes.
typedef struct {
    PyObject *question, *arguments, *expected;
    unsigned dtypes; // a bit for each dtype that needs the guard
} Guard;

typedef struct {
    PyObject_HEAD
    PyObject *arguments; // keeps everything below alive
    PyObject *adapter;   // None, unless the type is that framework's tensor
    Protocol protocol;
    const sw_dl_api *api;
    PyObject *fallback; // gives a Tensor, when the protocol fails or a guard does not pass
    PyObject *look;     // takes the place of both for `explain`, if they would change the tensor
    int guard_count;
    Guard guards[MAX_GUARDS];
    // The fields of a Storage; NULL if the tensor itself holds its memory.
    PyObject *storage, *storage_address, *storage_size;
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

// Notes on a new result whose memory it is, for when it comes back as a source.
int reader_tag(Reader *reader, PyObject *result, Owner *owner, bool returning);
