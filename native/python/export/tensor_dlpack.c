#include "tensor_dlpack.h"

#include "dlpack.h"
#include "../support/hooks.h"
#include "../support/settings.h"
#include "../cuda/streams.h"
#include "../read/protocols.h"

static uint64_t flags_of(const Tensor *tensor) {
    return access_allows_writes(tensor->access) ? 0 : SW_DL_READ_ONLY;
}

static int refuse(const char *message) {
    PyErr_SetString(PyExc_BufferError, message);
    return -1;
}

static int check_exportable(const Tensor *tensor, bool versioned) {
    if (tensor->view.traits & SW_SPLIT_STRIDE)
        return refuse("DLPack cannot describe strides that are not a multiple of the item size; "
                      "pass copy=True");
    if (!versioned && tensor->access == ACCESS_READ_ONLY)
        return refuse("a legacy capsule cannot say that the tensor is read-only; pass "
                      "max_version=(1, 0) or copy=True");
    if (!versioned && sw_dtype_padded(tensor->view.dtype))
        return refuse(
            "a legacy capsule cannot say that 4-bit elements are padded; pass max_version=(1, 1)");
    return 0;
}

// Reads an optional pair of integers, leaving the defaults for None.
static int parse_pair(PyObject *pair, const char *name, int *first, int *second) {
    if (pair == Py_None) return 0;
    if (PyTuple_Check(pair) && PyTuple_GET_SIZE(pair) == 2)
        return PyArg_ParseTuple(pair, "ii", first, second) ? 0 : -1;
    PyErr_Format(PyExc_TypeError, "%s must be None or a tuple of two integers", name);
    return -1;
}

// Leaves NULL for -1, which asks for no order.
static int parse_stream(PyObject **stream, int device_type) {
    int overflow = 0;
    const bool is_number = PyLong_Check(*stream);
    const long number = is_number ? PyLong_AsLongAndOverflow(*stream, &overflow) : 0;
    if (number == -1 && !overflow) {
        *stream = NULL;
        return 0;
    }
    // The standard forbids 0, which producers nevertheless take for the legacy stream.
    if (*stream == Py_None || (device_type == SW_DL_CUDA && is_number && number >= 0)) return 0;
    PyErr_Format(PyExc_ValueError,
                 device_type == SW_DL_CUDA ? "stream must be None, -1 or a stream's handle, not %R"
                                           : "stream must be None for host memory, not %R",
                 *stream);
    return -1;
}

// What an export for `stream` holds. None is the legacy stream, and NULL is no order.
static Owner *owner_for(const Tensor *tensor, PyObject *stream) {
    if (!stream || !is_cuda(&tensor->view)) return (Owner *)Py_NewRef(tensor->owner);
    const int device = tensor->view.device.device_id;
    if (stream == Py_None) stream = NULL;
    if (stream_on(device, stream).handle <= SW_PER_THREAD_STREAM)
        return share_with_stream(&tensor->view, tensor->owner, tensor->stream, stream);
    // The consumer may destroy its stream before it lets go, so no fence can be set on that.
    if (order_streams(stream_on(device, tensor->stream), stream_on(device, stream)) < 0)
        return NULL;
    return (Owner *)Py_NewRef(tensor->owner);
}

PyObject *tensor_dlpack(Tensor *self, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"stream", "max_version", "dl_device", "copy", NULL};
    PyObject *stream = Py_None, *max_version = Py_None, *dl_device = Py_None, *copy = Py_None;
    int major = 0, minor = 0;
    sw_dl_device device = self->view.device;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|$OOOO:__dlpack__", names, &stream,
                                     &max_version, &dl_device, &copy) ||
        parse_pair(max_version, "max_version", &major, &minor) < 0 ||
        parse_pair(dl_device, "dl_device", &device.device_type, &device.device_id) < 0)
        return NULL;
    if (parse_stream(&stream, device.device_type) < 0) return NULL;
    if (PyUnicode_Check(copy))
        return PyErr_Format(PyExc_ValueError, "copy must be True, False or None, not %R", copy);
    const int wants_copy = PyObject_IsTrue(copy);
    if (wants_copy < 0) return NULL;
    const bool moves = device.device_type != self->view.device.device_type ||
                       device.device_id != self->view.device.device_id;
    if (moves && (device.device_type != SW_DL_CPU || device.device_id))
        return PyErr_Format(PyExc_BufferError,
                            "unsupported device requested: %R; convert it with device= first",
                            dl_device);
    if (moves && !wants_copy && copy != Py_None)
        return PyErr_Format(PyExc_BufferError, "copy=False, but the tensor is on a GPU");

    const bool copies = wants_copy || moves;
    Tensor *tensor = (Tensor *)(copies ? call_hook("copy_of", "Oi", self, moves) : Py_NewRef(self));
    if (!tensor) return NULL;
    Owner *owner = check_exportable(tensor, major >= 1) < 0 ? NULL : owner_for(tensor, stream);
    PyObject *capsule = owner ? export_capsule(&tensor->view, owner, major >= 1,
                                               flags_of(tensor) | (copies ? SW_DL_IS_COPIED : 0))
                              : NULL;
    Py_XDECREF(owner);
    Py_DECREF(tensor);
    return capsule;
}

// The exchange API has one stream for a whole framework, and ours is the legacy one.
static int to_managed(void *object, sw_dl_versioned **managed) {
    const Tensor *tensor = object;
    Owner *owner = check_exportable(tensor, true) < 0 ? NULL : owner_for(tensor, Py_None);
    *managed = owner ? export_versioned(&tensor->view, owner, flags_of(tensor)) : NULL;
    Py_XDECREF(owner);
    return *managed ? 0 : -1;
}

static int from_managed(sw_dl_versioned *managed, void **object) {
    Source source;
    source_init(&source);
    *object = NULL;
    if (read_managed(&source, managed) == 0) {
        if (source.view.device.device_type > SW_DL_CUDA)
            refuse("a strideway.Tensor holds host or CUDA memory only");
        else if (!is_cuda(&source.view) || (source.stream = PyLong_FromLong(SW_LEGACY_STREAM)))
            *object = tensor_new(&source.view, source.owner, source.access, source.stream);
    }
    source_clear(&source, true);
    return *object ? 0 : -1;
}

typedef struct {
    sw_dl_versioned managed;
    sw_block block;
    int64_t extents[];
} Allocation;

static void free_allocation(sw_dl_versioned *managed) {
    sw_block_free(&((Allocation *)managed)->block);
    free(managed);
}

// May be called without the GIL.
static int allocate(sw_dl_tensor *prototype, sw_dl_versioned **managed, void *context,
                    sw_dl_set_error set_error) {
    int64_t shape[SW_MAX_RANK], strides[SW_MAX_RANK];
    sw_view view = {.shape = shape, .strides = strides};
    sw_dl_tensor wanted = {
        (void *)1, prototype->device, prototype->ndim, prototype->dtype, prototype->shape, NULL, 0};
    sw_error error = {.message = "Strideway allocates plain host memory only"};
    if (wanted.device.device_type != SW_DL_CPU || !sw_view_from_dlpack(&view, &wanted, 0, &error)) {
        set_error(context, "ValueError", error.message);
        return -1;
    }
    Allocation *allocation =
        sw_malloc(sizeof *allocation + 2 * (size_t)view.ndim * sizeof(int64_t));
    if (!allocation ||
        !sw_block_allocate(&allocation->block, sw_view_nbytes(&view), settings.alignment, false)) {
        free(allocation);
        set_error(context, "MemoryError", "Strideway could not allocate the tensor");
        return -1;
    }
    sw_view_place(&view, allocation->block.data);
    allocation->managed =
        (sw_dl_versioned){.version = {SW_DL_MAJOR, SW_DL_MINOR}, .deleter = free_allocation};
    sw_view_to_dlpack(&view, &allocation->managed.dl_tensor, allocation->extents);
    *managed = &allocation->managed;
    return 0;
}

static int legacy_stream(int32_t Py_UNUSED(device_type), int32_t Py_UNUSED(device_id),
                         void **stream) {
    *stream = NULL;
    return 0;
}

// The optional borrowing entry is left out: a bare DLTensor cannot say that it is read-only.
PyObject *tensor_exchange_api(void) {
    static sw_dl_api api = {.header.version = {SW_DL_MAJOR, SW_DL_MINOR},
                            .managed_tensor_allocator = allocate,
                            .managed_tensor_from_py_object_no_sync = to_managed,
                            .managed_tensor_to_py_object_no_sync = from_managed,
                            .current_work_stream = legacy_stream};
    return PyCapsule_New(&api, EXCHANGE_NAME, NULL);
}
