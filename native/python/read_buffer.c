// Reads the buffer protocol.
#include "hooks.h"
#include "protocols.h"

static char kind_of(const char *format) {
    if (format[0] == 'Z') return (format[1] == 'f' || format[1] == 'd') && !format[2] ? 'c' : 0;
    if (!format[0] || format[1]) return 0;
    switch (format[0]) {
    case 'e':
    case 'f':
    case 'd': return 'f';
    case 'F':
    case 'D': return 'c';
    case 'b':
    case 'h':
    case 'i':
    case 'l':
    case 'q':
    case 'n': return 'i';
    case 'B':
    case 'H':
    case 'I':
    case 'L':
    case 'Q':
    case 'N':
    case 'c': return 'u';
    case '?': return 'b';
    default: return 0;
    }
}

static int read_format(Source *source, const Py_buffer *buffer) {
    const char *format = buffer->format ? buffer->format : "B";
    const bool big = *format == '>' || *format == '!', little = *format == '<';
    const bool has_order = big || little || *format == '=' || *format == '@';
    source->view.dtype = sw_dtype_from_kind(kind_of(format + has_order), buffer->itemsize);
    if ((PY_LITTLE_ENDIAN ? big : little) && buffer->itemsize > 1) source->marks |= SW_BYTE_SWAP;
    if (source->view.dtype != SW_DTYPE_COUNT) return 0;
    raise_returned(
        CALL_HOOK("unknown_dtype", "N", PyUnicode_FromFormat("buffer format '%s'", format)));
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
    return 0;
}
