#include "job.h"

#include <unistd.h>

#include "../support/hooks.h"
#include "../support/settings.h"

enum {
    SMALLEST_READ = 16 << 10, // of a mapped file; less is not worth the system calls
    MOST_OPEN_FILES = 64,
};

void job_init(Job *job) {
    memset(job, 0, offsetof(Job, first_writes));
    job->writes = job->first_writes;
    job->items = job->first_items;
    job->capacity = job->item_capacity = 1;
    job->failed_leaf = job->failed_row = -1;
}

void job_clear(Job *job) {
    for (Write *write = job->writes; write < job->writes + job->count; write++) {
        Py_DECREF(write->to);
        Py_DECREF(write->from);
        Py_DECREF(write->decision);
        Py_XDECREF(write->gather);
    }
    for (OpenFile *file = job->files; file; file = file->older)
        Py_DECREF(file->mapping);
    if (job->writes != job->first_writes) PyMem_Free(job->writes);
    if (job->items != job->first_items) PyMem_Free(job->items);
    if (job->streams.used) job_streams_clear(&job->streams);
    arena_clear(&job->views);
    job_init(job);
}

// Building

// A file is read, not touched through its mapping: that is faster, and safe if it is cut short.
static int find_file(Job *job, const Part *from, const sw_file **found) {
    const sw_view *view = &from->view;
    // Touching a few bytes can map megabytes, so a job that reads a file reads its small parts too.
    const bool pays =
        sw_view_nbytes(view) >= SMALLEST_READ || from->marks & MARK_IN_FILE || job->files;
    FileMapping *mapping = pays && sw_on_host(view) ? file_mapping_at(view->low) : NULL;
    if (!mapping) return 0;
    OpenFile *file = job->files;
    for (int age = 0; file && file->mapping != mapping; age++)
        file = age < MOST_OPEN_FILES ? file->older : NULL;
    if (!file && (file = arena_take(&job->views, sizeof *file))) {
        *file = (OpenFile){{-1, (const char *)mapping->start, mapping->size},
                           (FileMapping *)Py_NewRef(mapping),
                           job->files};
        job->files = file;
    }
    Py_DECREF(mapping);
    *found = file ? &file->file : NULL;
    return file ? 0 : -1;
}

static unsigned changes_of(const Write *write, const Part *from) {
    const char kind = sw_dtypes[from->view.dtype].kind;
    return (from->marks & MARKS_PENDING) |
           (write->is_exact && (kind == 'f' || kind == 'c') ? SW_EXACT : 0) |
           (write->to->marks & MARK_BYTE_SWAPPED ? SW_SWAP_RESULT : 0);
}

// `source` is the part's view, at an address that lasts. Room for the item has been made.
static int add_item(Job *job, const Write *write, const Part *from, const sw_view *source,
                    const sw_view *destination, int64_t offset) {
    sw_copy_item *item = &job->items[job->item_count++];
    *item = (sw_copy_item){source, destination, offset, changes_of(write, from), NULL};
    if (source->dtype != destination->dtype &&
        !(sw_dtype_casts(source->dtype) && sw_dtype_casts(destination->dtype))) {
        sw_error error;
        sw_fail_as(&error, SW_ERROR_SUB_BYTE, "Strideway does not cast to or from a 4-bit type");
        return raise_error(&error);
    }
    if (!source->count) return 0;
    if (sw_on_host(source)) return find_file(job, from, &item->file);
    const bool may_change = from->access != ACCESS_IMMUTABLE;
    return job_streams_add(&job->streams, from,
                           !may_change           ? USE_READ_IMMUTABLE
                           : write->must_precede ? USE_READ_FIRST
                                                 : USE_READ);
}

// The value is cast once, so that each fill only moves bytes.
static char *cast_padding(Job *job, const sw_view *value, sw_dtype dtype) {
    sw_view from = *value, to = *value;
    double number; // the engine would make true of any integer but 0
    if (dtype == SW_BOOL && from.dtype == SW_INT64) {
        number = (double)*(const int64_t *)from.data;
        from.data = (char *)&number;
        from.dtype = SW_FLOAT64;
    }
    to.dtype = dtype;
    if (!(to.data = arena_take(&job->views, 16))) return NULL;
    sw_error error;
    (void)sw_view_validate(&from, false, &error);
    (void)sw_view_validate(&to, false, &error);
    sw_job cast = {.items = &(sw_copy_item){&from, &to, .pending = SW_EXACT}, .count = 1};
    if (sw_dtype_casts(dtype) && sw_job_run(&cast) == SW_JOB_DONE) return to.data;
    return (char *)raise_returned(call_hook("padding_does_not_fit", "(i)", dtype));
}

static const sw_view *padding_view(Job *job, const Part *part, char *value, sw_dtype dtype) {
    sw_view *view = arena_take(&job->views, sizeof *view);
    if (!view) return NULL;
    *view = part->view;
    view->dtype = dtype;
    view->low = (uintptr_t)(view->data = value);
    view->high = view->low + (uintptr_t)sw_itemsize(dtype);
    return view;
}

static int add_parts(Job *job, const Write *write) {
    const GatherList *gather = write->gather;
    const sw_view *whole = &write->to->view;
    char *value = gather->padding.data ? cast_padding(job, &gather->padding, whole->dtype) : NULL;
    if (gather->padding.data && !value) return -1;
    sw_view *placed = NULL; // neighbours of one shape share it
    for (const Part *part = gather->parts; part < gather->parts + gather->count; part++) {
        if (!placed || part->axes || part[-1].axes || !same_shape(placed, &part->view)) {
            placed =
                arena_take(&job->views, sizeof *placed + (size_t)part->view.ndim * sizeof(int64_t));
            if (!placed) return -1;
            placed->strides = (int64_t *)(placed + 1);
            place_part(placed, whole, part);
        }
        const int64_t offset =
            placed->count ? whole->data + offset_of_part(whole, part) - placed->data : 0;
        const sw_view *source =
            part->is_padding ? padding_view(job, part, value, whole->dtype) : &part->view;
        if (!source || add_item(job, write, part, source, placed, offset) < 0) return -1;
    }
    return 0;
}

static Part part_of_tensor(const Tensor *tensor) {
    return (Part){.view = tensor->view,
                  .marks = tensor->marks,
                  .access = tensor->access,
                  .owner = tensor->owner,
                  .stream = tensor->stream};
}

static int add_items(Job *job, Write *write) {
    const Tensor *to = write->to;
    const bool is_in_pieces = write->from->marks & MARK_IN_PIECES;
    if (is_in_pieces && !(write->gather = gather_of(write->from))) return -1;
    const Py_ssize_t count = job->item_count + (is_in_pieces ? write->gather->count : 1);
    if (RESERVE(job->items, job->item_capacity, count, job->first_items) < 0) return -1;
    if (is_cuda(&to->view) && to->view.count) {
        const Part whole = part_of_tensor(to);
        if (job_streams_add(&job->streams, &whole, write->is_new ? USE_WRITE_NEW : USE_WRITE) < 0)
            return -1;
    }
    if (is_in_pieces) return add_parts(job, write);
    const Part whole = part_of_tensor(write->from);
    return add_item(job, write, &whole, &write->from->view, &to->view, 0);
}

int job_add(Job *job, Write write) {
    if (RESERVE(job->writes, job->capacity, job->count + 1, job->first_writes) < 0) return -1;
    Py_INCREF(write.to);
    Py_INCREF(write.from);
    Py_INCREF(write.decision);
    write.first_item = job->item_count;
    job->writes[job->count] = write;
    job->writes_existing |= !write.is_new;
    const Owner *owner = write.to->owner;
    job->bytes += sw_view_nbytes(&write.to->view);
    if (write.is_new && owner->holds == HOLDS_BLOCK && owner->block.cold)
        job->cold_bytes += sw_view_nbytes(&write.to->view);
    return add_items(job, &job->writes[job->count++]);
}

// Failures

static PyObject *offender_of(const sw_job *run) {
    switch (run->offender_dtype) {
    case SW_INT64: return PyLong_FromLongLong(run->offender.integer);
    case SW_UINT64: return PyLong_FromUnsignedLongLong(run->offender.natural);
    case SW_FLOAT64: return PyFloat_FromDouble(run->offender.parts[0]);
    default: return PyComplex_FromDoubles(run->offender.parts[0], run->offender.parts[1]);
    }
}

// One item may be several rows of a batch, which were small enough to be joined as they were read.
static int64_t first_failing_row(const sw_copy_item *item) {
    sw_view row = *item->source;
    const int64_t rows = *row.shape++, step = *row.strides++;
    row.ndim--;
    for (int64_t i = 0; i < rows; i++, row.data += step) {
        sw_error error;
        (void)sw_view_validate(&row, true, &error);
        sw_view result = row;
        result.dtype = item->destination->dtype;
        const sw_copy_item alone = {&row, &result, .pending = item->pending};
        if (sw_job_run(&(sw_job){.items = &alone, .count = 1, .mode = SW_COPY_CHECK}) !=
            SW_JOB_DONE)
            return i;
    }
    return 0;
}

static const Write *blame(Job *job, Py_ssize_t item) {
    const Write *write = job->writes + job->count - 1;
    while (write->first_item > item)
        write--;
    job->failed_leaf = write->leaf;
    if (!write->gather || !write->gather->has_rows) return write;
    const Part *part = &write->gather->parts[item - write->first_item];
    const bool is_several = !part->axes && part->view.ndim == write->to->view.ndim;
    job->failed_row = part->row + (is_several ? first_failing_row(&job->items[item]) : 0);
    return write;
}

static int raise_failure(Job *job, const sw_job *run, sw_job_status status) {
    if (status == SW_JOB_INTERRUPTED) return -1;
    if (status == SW_JOB_NO_MEMORY) return PyErr_NoMemory(), -1;
    const sw_copy_item *item = run->failed < 0 ? NULL : &run->items[run->failed];
    const Write *write = item ? blame(job, item - job->items) : NULL;
    if (status == SW_JOB_FAILED || !write) return raise_error(&run->error);
    raise_returned(
        call_hook("overflowed", "OiN", write->decision, item->source->dtype, offender_of(run)));
    return -1;
}

// Running

static bool is_interrupted(void *context) {
    PyThreadState **state = context;
    PyEval_RestoreThread(*state);
    const bool raised = PyErr_CheckSignals() < 0;
    *state = PyEval_SaveThread();
    return raised;
}

// Opens the files of the items from `first` on, as far as descriptors are spared. Returns how far.
static Py_ssize_t open_files(Job *job, Py_ssize_t first) {
    int opened = 0;
    for (Py_ssize_t at = first; at < job->item_count; at++) {
        OpenFile *file = (OpenFile *)job->items[at].file;
        if (!file || file->file.descriptor >= 0) continue;
        if (opened == MOST_OPEN_FILES) return at;
        if ((file->file.descriptor = file_mapping_open(file->mapping)) >= 0)
            opened++;
        else // it has been replaced or deleted, and lives on in the mapping
            job->items[at].file = NULL;
    }
    return job->item_count;
}

static void close_files(Job *job) {
    for (OpenFile *file = job->files; file; file = file->older) {
        if (file->file.descriptor >= 0) close(file->file.descriptor);
        file->file.descriptor = -1;
    }
}

static int run_items(Job *job, sw_copy_mode mode) {
    // A fill of host memory from host memory is short, and is better finished than left half done.
    const bool may_stop =
        mode == SW_COPY_CHECK || !job->writes_existing || job->files || job->streams.count;
    for (Py_ssize_t first = 0, end; first < job->item_count; first = end) {
        end = job->files ? open_files(job, first) : job->item_count;
        PyThreadState *state = NULL;
        sw_job run = {.items = job->items + first,
                      .count = end - first,
                      .mode = mode,
                      .checked = job->is_checked,
                      .uncached = 2 * job->cold_bytes > job->bytes,
                      .thread_limit = settings.threads,
                      .streams = job->streams.working,
                      .stream_count = job->streams.working_count,
                      .context = &state};
        if (!sw_job_is_brief(&run)) state = PyEval_SaveThread();
        run.interrupted = state && may_stop ? is_interrupted : NULL;
        const sw_job_status status = sw_job_run(&run);
        if (state) PyEval_RestoreThread(state);
        close_files(job);
        if (status != SW_JOB_DONE) return raise_failure(job, &run, status);
    }
    return 0;
}

int job_check(Job *job) {
    if (job->streams.count && job_streams_begin(&job->streams) < 0) return -1;
    if (run_items(job, SW_COPY_CHECK) < 0)
        return job->streams.count ? job_streams_end(&job->streams) : -1;
    job->is_checked = true;
    return 0;
}

int job_run(Job *job) {
    if (!job->streams.count) return run_items(job, SW_COPY_WRITE);
    if (job_streams_begin(&job->streams) < 0) return -1;
    (void)run_items(job, SW_COPY_WRITE);
    return job_streams_end(&job->streams);
}
