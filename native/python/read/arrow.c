#include "arrow.h"

#include "../tensor/release.h"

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

// One allocation for all that an exported array points to.
typedef struct {
    Release release;
    const void *buffers[2];
    ArrowArray numbers, *children[1];
    uint64_t bits[];
} Export;

static void release_numbers(ArrowArray *array) {
    array->release = NULL;
    release_anywhere(&((Export *)array->private_data)->release);
}

static void release_lists(ArrowArray *array) {
    array->release = NULL;
    if (array->children[0]->release) array->children[0]->release(array->children[0]);
}

// Any byte but 0 is true.
static void pack_bits(uint8_t *bits, const char *booleans, int64_t count) {
    const uint64_t low = 0x7F7F7F7F7F7F7F7F;
    for (int64_t at = 0; at + 8 <= count; at += 8) {
        uint64_t eight;
        memcpy(&eight, booleans + at, 8);
        if (PY_BIG_ENDIAN) eight = __builtin_bswap64(eight);
        const uint64_t tops = (((eight & low) + low) | eight) & ~low;
        bits[at / 8] = (uint8_t)((tops >> 7) * 0x0102040810204080 >> 56);
    }
    for (int64_t at = count & ~7; at < count; at++)
        bits[at / 8] = (uint8_t)((at % 8 ? bits[at / 8] : 0) | (booleans[at] != 0) << at % 8);
}

PyObject *export_arrow(const sw_view *view, Owner *owner, PyObject *import) {
    const bool packs = view->dtype == SW_BOOL;
    const size_t words = packs ? (size_t)view->count / 64 + 1 : 0;
    Export *export = sw_malloc(sizeof *export + words * sizeof(uint64_t));
    if (!export) return PyErr_NoMemory();
    if (packs) {
        export->bits[words - 1] = 0;
        pack_bits((uint8_t *)export->bits, view->data, view->count);
    }
    export->release =
        (Release){.object = Py_NewRef(packs ? Py_None : (PyObject *)owner), .memory = export};
    export->buffers[0] = NULL;
    export->buffers[1] = packs ? (void *)export->bits : view->data;
    export->children[0] = &export->numbers;
    ArrowArray array = export->numbers = (ArrowArray){
        .length = view->count,
        .n_buffers = 2,
        .buffers = export->buffers,
        .release = release_numbers,
        .private_data = export,
    };
    if (view->ndim > 1)
        array = (ArrowArray){
            .length = view->shape[0],
            .n_buffers = 1,
            .n_children = 1,
            .buffers = export->buffers,
            .children = export->children,
            .release = release_lists,
        };

    PyObject *address = PyLong_FromVoidPtr(&array);
    PyObject *result = address ? PyObject_CallOneArg(import, address) : NULL;
    Py_XDECREF(address);
    if (array.release) array.release(&array); // it was not taken
    return result;
}
