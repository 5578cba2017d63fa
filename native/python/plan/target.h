// What `to` and `device` resolve to. It holds all that C needs of them on every call.
#pragma once

#include "../support/compat.h"

#include "../../core/dlpack.h"

typedef struct {
    PyObject_HEAD
    PyObject *adapter;
    PyObject *setting;        // gives the framework's mutable setting; NULL if it has none
    PyObject *device;         // NULL if none was asked for
    sw_dl_device destination; // `device` as DLPack names it: type 0 for none, number -1 for any
    PyObject *annotate;       // see Adapter.annotate; may be NULL
    PyObject *places;         // by the type of a tensor of its own, what `place` said of it
    int has_host_devices, has_sharding;
    int is_reusable; // an equal `device` means the same
} Target;

extern PyTypeObject TargetType;

int targets_start(void);
void targets_forget(void);

// Strideway's own, which takes any memory as it is. Borrowed.
Target *own_target(void);
void own_target_forget(void);

// `device` may be NULL.
Target *target_for(PyObject *to, PyObject *device);

// For a tensor of the target's own, a tuple: the result's device, whether that is a move, and
// whether the result needs `annotate`.
PyObject *target_place(const Target *target, PyObject *x);
