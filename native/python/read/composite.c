#include "composite.h"

#include "gather.h"

// A BlockMap's `table` has the rank and the shape of the whole, and then for each block: a Header,
// the shape of its source, where it starts in that, where it starts in the whole, and its Axes.
typedef struct {
    int64_t source, source_ndim, ndim;
} Header;

typedef struct {
    int64_t extent;
    AxisStep from, to;
} Axis;

typedef struct {
    const Header *header;
    const int64_t *source_shape, *source_start, *start;
    const Axis *axes;
} Block;

static PyObject *table_name, *sources_name;

int composites_start(void) {
    table_name = PyUnicode_InternFromString("table");
    sources_name = PyUnicode_InternFromString("sources");
    return table_name && sources_name ? 0 : -1;
}

static const int64_t *next_block(Block *block, const int64_t *at, int whole_ndim) {
    block->header = (const Header *)at;
    block->source_shape = (const int64_t *)(block->header + 1);
    block->source_start = block->source_shape + block->header->source_ndim;
    block->start = block->source_start + block->header->source_ndim;
    block->axes = (const Axis *)(block->start + whole_ndim);
    return (const int64_t *)(block->axes + block->header->ndim);
}

// The source may have been resized since the blocks were worked out.
static bool fits(const Block *block, const Source *source) {
    const sw_view *view = &source->view;
    return !(source->marks & (MARK_IN_PIECES | MARK_ON_SEVERAL)) &&
           view->ndim == block->header->source_ndim &&
           !memcmp(view->shape, block->source_shape, (size_t)view->ndim * sizeof(int64_t));
}

static int add_block(GatherList *gather, const Block *block, const Source *source, int whole_ndim) {
    const int ndim = (int)block->header->ndim;
    int64_t *start = arena_take(&gather->extents, (size_t)whole_ndim * sizeof *start);
    AxisStep *axes = start ? arena_take(&gather->extents, (size_t)ndim * sizeof *axes) : NULL;
    Part *part = axes ? gather_add_empty(gather, ndim) : NULL;
    if (!part) return -1;
    const sw_view *from = &source->view;
    sw_view *view = &part->view;
    view->data = from->data;
    view->device = from->device;
    view->dtype = from->dtype;
    for (int axis = 0; axis < from->ndim; axis++)
        view->data += block->source_start[axis] * from->strides[axis];
    for (int axis = 0; axis < ndim; axis++) {
        const Axis *each = &block->axes[axis];
        view->shape[axis] = each->extent;
        view->strides[axis] = each->from.step * from->strides[each->from.axis];
        axes[axis] = each->to;
    }
    sw_error error;
    (void)sw_view_validate(view, true, &error); // a part of a valid view is valid
    part->start = memcpy(start, block->start, (size_t)whole_ndim * sizeof *start);
    part->axes = axes;
    part->marks = source->marks;
    part->access = source->access;
    part->owner = (Owner *)Py_NewRef(source->owner);
    part->stream = Py_XNewRef(source->stream);
    return 0;
}

// Whether the one part is all of the whole, with one stride for each axis, which it then gives it.
static bool find_strides(sw_view *whole, const Part *part) {
    int64_t count = 1;
    for (int axis = 0; axis < whole->ndim; axis++) {
        count *= whole->shape[axis];
        whole->strides[axis] = 0;
    }
    for (int axis = 0; axis < part->view.ndim; axis++) {
        if (part->axes[axis].step == 1)
            whole->strides[part->axes[axis].axis] = part->view.strides[axis];
    }
    for (int axis = 0; axis < part->view.ndim; axis++) {
        const AxisStep along = part->axes[axis];
        if (part->view.strides[axis] != along.step * whole->strides[along.axis]) return false;
    }
    return count == part->view.count;
}

static Outcome finish(Source *source, GatherList *gather) {
    const Part *only = gather->parts;
    if (gather->count != 1 || !find_strides(&source->view, only))
        return gather_finish(gather, source, MARK_MAPPED);
    sw_error error;
    source->view.data = only->view.data;
    source->view.device = only->view.device;
    (void)sw_view_validate(&source->view, true, &error);
    source->marks = only->marks;
    source->access = only->access;
    source->owner = (Owner *)Py_NewRef(only->owner);
    source->stream = Py_XNewRef(only->stream);
    return READ_DONE;
}

static Outcome read_blocks(Source *whole, GatherList *gather, PyObject *table, PyObject *sources,
                           ReadTensor read, const Request *request) {
    const int64_t *at = (const int64_t *)PyBytes_AS_STRING(table);
    const int64_t *end = at + (size_t)PyBytes_GET_SIZE(table) / sizeof *at;
    const int ndim = whole->view.ndim = (int)*at++;
    memcpy(whole->view.shape, at, (size_t)ndim * sizeof *at);
    at += ndim;

    // Each source is read once, since its blocks are neighbours.
    Outcome outcome = READ_DONE;
    for (Py_ssize_t index = 0; outcome == READ_DONE && index < PyTuple_GET_SIZE(sources); index++) {
        Source source;
        if (read(PyTuple_GET_ITEM(sources, index), &source, request) < 0) return READ_FAILED;
        if (index && source.view.dtype != whole->view.dtype) outcome = READ_DECLINED;
        whole->view.dtype = source.view.dtype;
        while (outcome == READ_DONE && at < end && ((const Header *)at)->source == index) {
            Block block;
            at = next_block(&block, at, ndim);
            outcome =
                fits(&block, &source) ? add_block(gather, &block, &source, ndim) : READ_DECLINED;
        }
        source_clear(&source, true);
    }
    return outcome;
}

Outcome read_composite(Source *source, PyObject *composite, ReadTensor read,
                       const Request *request) {
    PyObject *table = PyObject_GetAttr(composite, table_name);
    PyObject *sources = table ? PyObject_GetAttr(composite, sources_name) : NULL;
    GatherList *gather = sources ? gather_new() : NULL;
    Outcome outcome =
        gather ? read_blocks(source, gather, table, sources, read, request) : READ_FAILED;
    if (outcome == READ_DONE) outcome = finish(source, gather);
    Py_XDECREF(gather);
    Py_XDECREF(sources);
    Py_XDECREF(table);
    return outcome;
}
