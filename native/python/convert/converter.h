// Converts any number of tensors, with one job for all their copies.
//
// A tensor that is shared gets its result at once. One that is copied gets its memory, and a
// placeholder stands for its result until the job has run.
#pragma once

#include "../tree/structure.h"
#include "../write/job.h"
#include "ties.h"

typedef struct {
    Job job;
    struct Pending *first, *last;
    Ties *ties;           // NULL if no two tensors are to get one result
    Structure *structure; // names a leaf in an error; may be NULL
    Py_ssize_t leaf;      // the one in hand
} Converter;

int converters_start(void);

void converter_init(Converter *converter, Structure *structure, Ties *ties);
void converter_clear(Converter *converter);

// Carries out a conversion that has been planned, and ends it. Gives the result or its placeholder.
PyObject *converter_add(Converter *converter, Conversion *conversion, PyObject *x,
                        const Reader *reader, const Request *request);

// Runs the job, and makes the results of all that have been added.
int converter_flush(Converter *converter);

// Flushes, and replaces each placeholder in a list by its result.
int converter_finish(Converter *converter, PyObject *results);

// One tensor, from start to finish.
PyObject *convert_tensor(PyObject *x, Reader *reader, const Request *request);

// `convert_each` of _core.pyi.
PyObject *convert_each(PyObject *conversions, Structure *structure);
