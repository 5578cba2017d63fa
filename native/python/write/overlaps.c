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

// A view is compared with at most so many destinations. If there are more, it counts as meeting
// one.
enum { MOST_COMPARED = 256 };

typedef struct {
    const sw_view *view;
    Py_ssize_t write;
    uintptr_t highest; // of this destination and all before it
} Span;

// By address, and so that equal views are neighbours, with the first write of them in front.
static int compare_spans(const void *first, const void *second) {
    const Span *x = first, *y = second;
    const sw_view *a = x->view, *b = y->view;
    if (a->low != b->low) return a->low < b->low ? -1 : 1;
    if (a->high != b->high) return a->high < b->high ? -1 : 1;
    return (x->write > y->write) - (x->write < y->write);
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

static bool meets_any(const Span *spans, Py_ssize_t count, const sw_view *view) {
    count = count_starting_below(spans, count, view->high);
    for (int compared = 0; count-- && spans[count].highest > view->low; compared++) {
        if (compared == MOST_COMPARED || may_overlap(spans[count].view, view)) return true;
    }
    return false;
}

static int append(PyObject **list, PyObject *entry) {
    const int status =
        entry && (*list || (*list = PyList_New(0))) ? PyList_Append(*list, entry) : -1;
    Py_XDECREF(entry);
    return status;
}

// Keeps the first of each run of equal destinations. Returns how many are left.
static Py_ssize_t drop_tied(Span *spans, Py_ssize_t count, PyObject **tied) {
    Py_ssize_t kept = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!kept || !same_view(spans[kept - 1].view, spans[i].view))
            spans[kept++] = spans[i];
        else if (append(tied, Py_BuildValue("nn", spans[kept - 1].write, spans[i].write)) < 0)
            return -1;
    }
    return kept;
}

// A cluster is a run of destinations whose address ranges are linked. If two of them meet, all of
// it is reported.
static int find_clusters(Span *spans, Py_ssize_t count, PyObject **clusters) {
    bool is_entangled = false;
    for (Py_ssize_t i = 0, first = 0; i < count; i++) {
        is_entangled = is_entangled || meets_any(spans, i, spans[i].view);
        spans[i].highest = Py_MAX(i ? spans[i - 1].highest : 0, spans[i].view->high);
        if (i + 1 < count && spans[i + 1].view->low < spans[i].highest) continue;
        PyObject *cluster = NULL;
        for (; first <= i; first++) {
            if (is_entangled && append(&cluster, PyLong_FromSsize_t(spans[first].write)) < 0) {
                Py_XDECREF(cluster);
                return -1;
            }
        }
        if (cluster && append(clusters, cluster) < 0) return -1;
        is_entangled = false;
    }
    return 0;
}

static int find_overwritten(const Job *job, const Span *spans, Py_ssize_t count, PyObject **found) {
    for (Py_ssize_t write = 0; write < job->count; write++) {
        const Py_ssize_t end =
            write + 1 < job->count ? job->writes[write + 1].first_item : job->item_count;
        Py_ssize_t item = job->writes[write].first_item;
        while (item < end && !meets_any(spans, count, job->items[item].source))
            item++;
        if (item < end && append(found, PyLong_FromSsize_t(write)) < 0) return -1;
    }
    return 0;
}

PyObject *find_overlaps(const Job *job) {
    Span *spans = PyMem_New(Span, job->count);
    if (!spans) return PyErr_NoMemory();
    Py_ssize_t count = 0;
    for (Py_ssize_t i = 0; i < job->count; i++) {
        const sw_view *view = &job->writes[i].to->view;
        if (view->count) spans[count++] = (Span){.view = view, .write = i};
    }
    qsort(spans, (size_t)count, sizeof *spans, compare_spans);
    PyObject *tied = NULL, *clusters = NULL, *overwritten = NULL, *result = NULL;
    if ((count = drop_tied(spans, count, &tied)) >= 0 &&
        find_clusters(spans, count, &clusters) == 0 &&
        find_overwritten(job, spans, count, &overwritten) == 0)
        result = tied || clusters || overwritten
                     ? PyTuple_Pack(3, or_none(tied), or_none(clusters), or_none(overwritten))
                     : Py_NewRef(Py_None);
    Py_XDECREF(tied);
    Py_XDECREF(clusters);
    Py_XDECREF(overwritten);
    PyMem_Free(spans);
    return result;
}
