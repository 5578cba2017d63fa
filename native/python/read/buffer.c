// Reads the buffer protocol.
#include "../support/hooks.h"
#include "ndarray.h"
#include "protocols.h"

// What a format's letter stands for. Producers differ on the size of a C long, so it has two.
static const struct {
    char code[3], kind, size;
} formats[] = {
    {"f", 'f', 4}, {"d", 'f', 8},  {"l", 'i', 8}, {"q", 'i', 8},   {"i", 'i', 4},  {"?", 'b', 1},
    {"B", 'u', 1}, {"e", 'f', 2},  {"b", 'i', 1}, {"h", 'i', 2},   {"l", 'i', 4},  {"n", 'i', 8},
    {"c", 'u', 1}, {"H", 'u', 2},  {"I", 'u', 4}, {"L", 'u', 4},   {"L", 'u', 8},  {"Q", 'u', 8},
    {"N", 'u', 8}, {"Zf", 'c', 8}, {"F", 'c', 8}, {"Zd", 'c', 16}, {"D", 'c', 16},
};

// The size must agree with the letter: ctypes calls a union or a packed structure "B".
static sw_dtype dtype_of(const char *code, Py_ssize_t itemsize) {
    for (size_t i = 0; i < Py_ARRAY_LENGTH(formats); i++) {
        if (formats[i].size == itemsize && formats[i].code[0] == code[0] &&
            !strcmp(formats[i].code, code))
            return sw_dtype_from_kind(formats[i].kind, itemsize);
    }
    return SW_DTYPE_COUNT;
}

static int read_format(Source *source, const Py_buffer *buffer) {
    const char *format = buffer->format ? buffer->format : "B";
    const bool big = *format == '>' || *format == '!', little = *format == '<';
    const bool has_order = big || little || *format == '=' || *format == '@';
    source->view.dtype = dtype_of(format + has_order, buffer->itemsize);
    if ((PY_LITTLE_ENDIAN ? big : little) && buffer->itemsize > 1) source->marks |= SW_BYTE_SWAP;
    if (source->view.dtype != SW_DTYPE_COUNT) return 0;
    raise_returned(call_hook(
        "unknown_dtype", "N",
        PyUnicode_FromFormat("buffer format '%s' with %zd-byte items", format, buffer->itemsize)));
    return -1;
}

int read_buffer(Source *source, PyObject *object) {
    Owner *owner = source->owner = owner_new(NULL);
    if (!owner || PyObject_GetBuffer(object, &owner->buffer, PyBUF_RECORDS_RO) < 0) return -1;
    owner->holds = HOLDS_BUFFER;

    const Py_buffer *buffer = &owner->buffer;
    sw_view *view = &source->view;
    sw_error error;
    if (read_format(source, buffer) < 0) return -1;
    if (!sw_check_rank(buffer->ndim, &error)) return raise_error(&error);
    view->data = buffer->buf;
    view->ndim = buffer->ndim;
    for (int axis = 0; axis < view->ndim; axis++) {
        view->shape[axis] = buffer->shape ? buffer->shape[axis] : buffer->len / buffer->itemsize;
        if (buffer->strides) view->strides[axis] = buffer->strides[axis];
    }
    if (!sw_view_validate(view, buffer->strides != NULL, &error)) return raise_error(&error);

    source->access = buffer->readonly ? ACCESS_READ_ONLY : ACCESS_WRITABLE;
    owner_set_range(owner, view, !buffer->readonly);
    owner->is_numpys = is_in_numpys_memory(object);
    return 0;
}
