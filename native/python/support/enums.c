#include "enums.h"

#include "../../core/cuda/streams.h"

typedef struct {
    const char *name;
    long value;
} Member;

#define MEMBER(prefix, name) {#name, prefix##name}

static const Member traits[] = {
    {"NONE", 0},
    MEMBER(SW_, EMPTY),
    MEMBER(SW_, STRIDED),
    MEMBER(SW_, REVERSED),
    MEMBER(SW_, GAPPED),
    MEMBER(SW_, BROADCAST),
    MEMBER(SW_, OVERLAPPING),
    MEMBER(SW_, SPLIT_STRIDE),
    MEMBER(SW_, WIDE_EXTENT),
    MEMBER(SW_, WIDE_STRIDE),
    MEMBER(SW_, OFFSET),
    {0},
};

static const Member accesses[] = {
    MEMBER(ACCESS_, WRITABLE),
    MEMBER(ACCESS_, UNSTATED),
    MEMBER(ACCESS_, READ_ONLY),
    MEMBER(ACCESS_, IMMUTABLE),
    {0},
};

static const Member marks[] = {
    MEMBER(MARK_, NONE),           MEMBER(MARK_, NEGATED),       MEMBER(MARK_, CONJUGATED),
    MEMBER(MARK_, BYTE_SWAPPED),   MEMBER(MARK_, IN_GRAPH),      MEMBER(MARK_, COPIED),
    MEMBER(MARK_, ALSO_IMMUTABLE), MEMBER(MARK_, NO_STREAM),     MEMBER(MARK_, CHUNKED),
    MEMBER(MARK_, SHARDED),        MEMBER(MARK_, BIT_PACKED),    MEMBER(MARK_, LOOSE_BOOLEANS),
    MEMBER(MARK_, ON_SEVERAL),     MEMBER(MARK_, DISTRIBUTED),   MEMBER(MARK_, INCOMPLETE),
    MEMBER(MARK_, IS_SHARD),       MEMBER(MARK_, MAPPED),        MEMBER(MARK_, STACKED),
    MEMBER(MARK_, NUMPY_OWNED),    MEMBER(MARK_, REQUIRES_GRAD), MEMBER(MARK_, IN_FILE),
    MEMBER(MARK_, UNAPPLIED),      MEMBER(MARK_, IN_PIECES),     {0},
};

static const Member protocols[] = {
    MEMBER(PROTOCOL_, NONE),
    MEMBER(PROTOCOL_, TENSOR),
    MEMBER(PROTOCOL_, CAPSULE),
    MEMBER(PROTOCOL_, NDARRAY),
    MEMBER(PROTOCOL_, BUFFER),
    MEMBER(PROTOCOL_, EXCHANGE_API),
    MEMBER(PROTOCOL_, DLPACK),
    MEMBER(PROTOCOL_, ATTRIBUTES),
    MEMBER(PROTOCOL_, ARROW),
    MEMBER(PROTOCOL_, COMPOSITE),
    {0},
};

static const Member steps[] = {
    MEMBER(STEP_, RETURN), MEMBER(STEP_, SHARE),  MEMBER(STEP_, COPY),
    MEMBER(STEP_, SPLIT),  MEMBER(STEP_, REFUSE), {0},
};

static const Member purposes[] = {
    MEMBER(PURPOSE_, CONVERT),
    MEMBER(PURPOSE_, SOURCE),
    MEMBER(PURPOSE_, DESTINATION),
    {0},
};

static const Member ties[] = {
    MEMBER(TIE_, NEVER),
    MEMBER(TIE_, SAME_MEMORY),
    MEMBER(TIE_, SAME_OBJECT),
    {0},
};

static const Member tracked[] = {
    MEMBER(TRACKED_, NONE),
    MEMBER(TRACKED_, READ_ONLY),
    MEMBER(TRACKED_, BORROWED),
    {0},
};

static const Member stream_states[] = {
    MEMBER(SW_STREAM_, LIVE),
    MEMBER(SW_STREAM_, CAPTURING),
    MEMBER(SW_STREAM_, BARRED),
    {0},
};

static const Member error_codes[] = {
    MEMBER(SW_ERROR_, MALFORMED),     MEMBER(SW_ERROR_, SUB_BYTE), MEMBER(SW_ERROR_, CUDA_DRIVER),
    MEMBER(SW_ERROR_, GRAPH_CAPTURE), MEMBER(SW_ERROR_, FILE),     {0},
};

static int add_enum(PyObject *module, const char *base, const char *name, const Member *members) {
    PyObject *values = PyDict_New();
    for (; values && members->name; members++) {
        PyObject *value = PyLong_FromLong(members->value);
        if (!value || PyDict_SetItemString(values, members->name, value) < 0) Py_CLEAR(values);
        Py_XDECREF(value);
    }
    PyObject *library = values ? PyImport_ImportModule("enum") : NULL;
    PyObject *type = library ? PyObject_CallMethod(library, base, "sO", name, values) : NULL;
    PyObject *home = type ? PyModule_GetNameObject(module) : NULL;
    const bool added = home && PyObject_SetAttrString(type, "__module__", home) == 0 &&
                       PyModule_AddObjectRef(module, name, type) == 0;
    Py_XDECREF(values);
    Py_XDECREF(library);
    Py_XDECREF(type);
    Py_XDECREF(home);
    return added ? 0 : -1;
}

int add_enums(PyObject *module) {
    return add_enum(module, "IntFlag", "Trait", traits) ||
                   add_enum(module, "IntFlag", "Mark", marks) ||
                   add_enum(module, "IntEnum", "Access", accesses) ||
                   add_enum(module, "IntEnum", "Protocol", protocols) ||
                   add_enum(module, "IntEnum", "Step", steps) ||
                   add_enum(module, "IntEnum", "Purpose", purposes) ||
                   add_enum(module, "IntEnum", "Tie", ties) ||
                   add_enum(module, "IntEnum", "Tracked", tracked) ||
                   add_enum(module, "IntEnum", "StreamState", stream_states) ||
                   add_enum(module, "IntEnum", "ErrorCode", error_codes)
               ? -1
               : 0;
}
