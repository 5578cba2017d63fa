#include "overlaps.h"

#include <stdlib.h>

// The length of the stretch that a view covers in each period, if addresses are taken modulo that.
static uint64_t width_modulo(const sw_view *view, int64_t period) {
    uint64_t width = sw_itemsize(view->dtype);
    for (int axis = 0; axis < view->ndim; axis++) {
        if (view->strides[axis] % period)
            width += sw_magnitude(view->strides[axis]) * (view->shape[axis] - 1);
    }
    return width;
}

// Whether, with one of a's strides as the period, the two keep to different parts of each period.
static bool interleave(const sw_view *a, const sw_view *b) {
    for (int axis = 0; axis < a->ndim; axis++) {
        const int64_t period = sw_magnitude(a->strides[axis]);
        if (a->shape[axis] == 1 || period == 0) continue;
        const uint64_t ahead = (b->low % period + period - a->low % period) % period;
        if (width_modulo(a, period) <= ahead && width_modulo(b, period) <= period - ahead)
            return true;
    }
    return false;
}

static bool may_overlap(const sw_view *a, const sw_view *b) {
    return a->low < b->high && b->low < a->high && a->device.device_type == b->device.device_type &&
           a->device.device_id == b->device.device_id && !interleave(a, b) && !interleave(b, a);
}

// A destination, in the order of their lowest addresses.
typedef struct {
    const sw_view *view;
    Py_ssize_t write;
    uintptr_t highest; // of this one and all before it
} Span;

static int by_address(const void *first, const void *second) {
    const uintptr_t a = ((const Span *)first)->view->low, b = ((const Span *)second)->view->low;
    return (a > b) - (a < b);
}

static Py_ssize_t count_starting_below(const Span *spans, Py_ssize_t count, uintptr_t address) {
    Py_ssize_t below = 0;
    while (below < count) {
        const Py_ssize_t middle = below + (count - below) / 2;
        if (spans[middle].view->low < address)
            below = middle + 1;
        else
            count = middle;
    }
    return below;
}

// Compares a view of write `write` with the first `count` spans.
static int compare(const Span *spans, Py_ssize_t count, const sw_view *view, Py_ssize_t write,
                   bool is_source, OverlapFound found, void *context) {
    int status = 0;
    while (!status && count-- && spans[count].highest > view->low) {
        if (may_overlap(spans[count].view, view))
            status = found(context, spans[count].write, write, is_source);
    }
    return status;
}

int find_overlaps(const Write *writes, Py_ssize_t count, OverlapFound found, void *context) {
    Span *spans = PyMem_New(Span, count);
    if (!spans) return PyErr_NoMemory(), -1;
    for (Py_ssize_t i = 0; i < count; i++)
        spans[i] = (Span){.view = &writes[i].destination->view, .write = i};
    qsort(spans, (size_t)count, sizeof *spans, by_address);

    int status = 0;
    uintptr_t highest = 0;
    for (Py_ssize_t i = 0; i < count && !status; i++) {
        status = compare(spans, i, spans[i].view, spans[i].write, false, found, context);
        spans[i].highest = highest = Py_MAX(highest, spans[i].view->high);
    }
    for (Py_ssize_t i = 0; i < count && !status; i++) {
        for (Py_ssize_t row = 0; row < writes[i].count && !status; row++) {
            const sw_view *source = &writes[i].sources[row]->view;
            status = compare(spans, count_starting_below(spans, count, source->high), source, i,
                             true, found, context);
        }
    }
    PyMem_Free(spans);
    return status;
}
