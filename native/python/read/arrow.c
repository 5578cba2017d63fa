#include "arrow.h"

// These two layouts are fixed by the specification.
typedef struct ArrowArray {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void **buffers; // the first holds a bit for each entry that is valid
    struct ArrowArray **children, *dictionary;
    void (*release)(struct ArrowArray *);
    void *private_data;
} ArrowArray;

typedef struct {
    ArrowArray array;
    int64_t device_id;
    int32_t device_type; // as DLPack numbers them
    void *sync_event;
    int64_t reserved[3];
} ArrowDeviceArray;

static bool may_have_nulls(const ArrowArray *array) {
    return array->n_buffers < 1 || (array->null_count && array->buffers[0]);
}

static Outcome describe(Source *source, const ArrowArray *array, const Item *item) {
    if (array->n_children != (item->ndim > 0)) return READ_DECLINED;
    const ArrowArray *numbers = item->ndim ? array->children[0] : array;
    int64_t per_row = 1;
    for (int axis = 0; axis < item->ndim; axis++)
        per_row *= item->shape[axis];
    if (may_have_nulls(array) || may_have_nulls(numbers) || numbers->n_buffers != 2 ||
        !array->length || !per_row)
        return READ_DECLINED;

    sw_view *view = &source->view;
    const int64_t size = sw_itemsize(item->dtype);
    const int64_t first = numbers->offset + (item->ndim ? array->offset * per_row : 0);
    view->data = (char *)((uintptr_t)numbers->buffers[1] + (uintptr_t)(first * size));
    view->ndim = 1;
    view->shape[0] = array->length;
    view->strides[0] = per_row * size;
    source->access = ACCESS_READ_ONLY;
    return source_append_item(source, item);
}

// An array never changes its buffers, so it is held in place of the export.
Outcome read_arrow(Source *source, PyObject *array, PyObject *export, const Item *item) {
    ArrowDeviceArray exported = {0};
    PyObject *arguments[] = {array, PyLong_FromVoidPtr(&exported)};
    PyObject *done = arguments[1] ? PyObject_Vectorcall(export, arguments, 2, NULL) : NULL;
    Outcome outcome = done ? READ_DECLINED : READ_FAILED;
    if (done && exported.array.release && exported.device_type == SW_DL_CPU)
        outcome = describe(source, &exported.array, item);
    if (exported.array.release) exported.array.release(&exported.array);
    Py_XDECREF(arguments[1]);
    Py_XDECREF(done);
    return outcome == READ_DONE ? source_keep(source, array) : outcome;
}
