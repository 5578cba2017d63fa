#include "column.h"

#include "../support/hooks.h"
#include "../support/numpy_api.h"
#include "numbers.h"

void column_clear(Column *self) {
    Py_XDECREF(self->gather);
    Py_XDECREF(self->padding);
    Py_XDECREF(self->element);
    Py_XDECREF(self->holders);
    PyMem_Free(self->row_shapes);
}

// Dtypes

static int kind_rank(sw_dtype dtype) {
    const char kind = sw_dtypes[dtype].kind;
    return kind == 'b' ? 0 : kind == 'f' ? 2 : kind == 'c' ? 3 : 1;
}

static void widen(unsigned char *widest, sw_dtype dtype) {
    const sw_dtype before = *widest ? (sw_dtype)(*widest - 1) : dtype;
    const int order = kind_rank(dtype) - kind_rank(before);
    if (!*widest || order > 0 || (!order && sw_itemsize(dtype) > sw_itemsize(before)))
        *widest = (unsigned char)(dtype + 1);
}

static void note_dtype(Column *self, const sw_view *row) {
    if (row->dtype + 1 == self->first) return;
    if (!row->count && self->padding) { // as from np.array([]), whose dtype nobody chose
        self->of_empty = (unsigned char)(row->dtype + 1);
        return;
    }
    if (!self->first) {
        self->first = (unsigned char)(row->dtype + 1);
    } else if (!self->odd_row) {
        self->odd_row = self->rows + 1;
        self->odd_dtype = row->dtype;
    }
    widen(&self->widest, row->dtype);
}

static void note_numbers(Column *self, const sw_view *row) {
    if (row->count) widen(&self->of_numbers, row->dtype == SW_UINT64 ? SW_INT64 : row->dtype);
}

sw_dtype column_dtype(const Column *self) {
    if (!self->widest && !self->of_numbers)
        return (sw_dtype)(self->of_empty ? self->of_empty - 1 : SW_DTYPE_COUNT);
    const sw_dtype tensors = (sw_dtype)(self->widest - 1),
                   numbers = (sw_dtype)(self->of_numbers - 1);
    if (!self->widest || !self->of_numbers) return self->widest ? tensors : numbers;
    // Python's numbers are as wide as can be, so only that width is sure to keep their values.
    static const sw_dtype widest[] = {SW_BOOL, SW_INT64, SW_FLOAT64, SW_COMPLEX128};
    if (numbers == SW_BOOL || (tensors == SW_UINT64 && numbers == SW_INT64)) return tensors;
    return widest[Py_MAX(kind_rank(numbers), kind_rank(tensors))];
}

// Only where integers have met floats. Those that cannot be read here count as inexact.
static void find_inexact(Column *self) {
    const GatherList *gather = self->gather;
    for (const Part *part = gather->parts; part < gather->parts + gather->count; part++) {
        const sw_view *view = &part->view;
        if (part->is_padding || (view->dtype != SW_INT64 && view->dtype != SW_UINT64)) continue;
        const bool is_plain =
            sw_on_host(view) && !(view->traits & SW_STRIDED) && !(part->marks & MARKS_PENDING);
        for (int64_t i = 0; i < view->count; i++) {
            Number number;
            if (is_plain) memcpy(&number, view->data + 8 * i, 8);
            if (is_plain && is_exact_as_float(view->dtype, &number)) continue;
            const bool is_several = view->ndim > self->ndim;
            self->inexact_row = part->row + (is_several ? i * view->shape[0] / view->count : 0) + 1;
            return;
        }
    }
}

// Shapes

static int refuse_shape(const Column *self, const sw_view *row) {
    raise_returned(call_hook("unlike_shapes", "NN", tuple_of_extents(row->shape, row->ndim),
                             tuple_of_extents(self->shape, self->ndim)));
    return -1;
}

static int set_first_shape(Column *self, const sw_view *row) {
    sw_error error;
    if (!sw_check_rank(row->ndim + 1, &error)) return raise_error(&error);
    const size_t size = (size_t)row->ndim * sizeof *row->shape;
    if (!(self->shape = arena_take(&self->gather->extents, size))) return -1;
    self->ndim = row->ndim;
    if (size) memcpy(self->shape, row->shape, size);
    return 0;
}

// An empty list fits any rank, so until the first shape there have been only such rows.
static int note_padded_shape(Column *self, const sw_view *row) {
    const Py_ssize_t before = self->row_shapes ? self->rows * self->ndim : 0;
    const Py_ssize_t needed = (self->rows + 1) * self->ndim;
    if (RESERVE(self->row_shapes, self->row_capacity, needed, NULL) < 0) return -1;
    memset(self->row_shapes + before, 0, (size_t)(needed - before) * sizeof(int64_t));
    for (int axis = 0; row && axis < self->ndim; axis++) {
        self->row_shapes[needed - self->ndim + axis] = row->shape[axis];
        self->shape[axis] = Py_MAX(self->shape[axis], row->shape[axis]);
    }
    return 0;
}

static int note_shape(Column *self, const sw_view *row) {
    if (!self->shape && set_first_shape(self, row) < 0) return -1;
    if (row->ndim != self->ndim ||
        (self->rows && !self->ndim && self->padding && !self->gather->count))
        return refuse_shape(self, row);
    if (self->padding && self->ndim) return note_padded_shape(self, row);
    for (int axis = 0; axis < self->ndim; axis++) {
        if (row->shape[axis] != self->shape[axis]) return refuse_shape(self, row);
    }
    return 0;
}

// Rows

static Part *add_row_major(Column *self, const sw_view *row, char *values, bool has_row_axis) {
    Part *part = gather_add_empty(self->gather, row->ndim + has_row_axis);
    if (!part) return NULL;
    part->row = self->rows;
    part->view.data = values;
    part->view.dtype = row->dtype;
    if (has_row_axis) part->view.shape[0] = 1;
    for (int axis = 0; axis < row->ndim; axis++)
        part->view.shape[has_row_axis + axis] = row->shape[axis];
    sw_error error;
    (void)sw_view_validate(&part->view, false, &error);
    return part;
}

// For row-major values in the list's own memory. Neighbours that are alike make one part.
static int add_buffered(Column *self, const sw_view *row, char *values) {
    GatherList *gather = self->gather;
    const int64_t nbytes = sw_view_nbytes(row);
    Part *last = gather->count ? &gather->parts[gather->count - 1] : NULL;
    const bool may_join = !(self->padding && self->ndim);
    if (may_join && last && !last->owner && last->view.dtype == row->dtype &&
        last->view.high == (uintptr_t)values && last->view.ndim > self->ndim) {
        last->view.shape[0]++;
        last->view.count += row->count;
        last->view.high += (uintptr_t)nbytes;
    } else if (nbytes && !add_row_major(self, row, values, may_join)) {
        return -1;
    }
    self->rows++;
    return 0;
}

static int buffer(Column *self, const sw_view *row, const void *values) {
    const size_t nbytes = (size_t)sw_view_nbytes(row);
    Arena *arena = &self->gather->values;
    if (!self->rows && arena_reserve(arena, nbytes * (size_t)self->expected_rows) < 0) return -1;
    char *kept = arena_take(arena, nbytes);
    if (kept && nbytes) memcpy(kept, values, nbytes);
    return kept ? add_buffered(self, row, kept) : -1;
}

// Each of the row's own parts moves one axis along.
static int add_parts(Column *self, const Source *source) {
    Tensor *tensor = (Tensor *)tensor_from_source(source);
    GatherList *inner = tensor ? gather_of(tensor) : NULL;
    Py_XDECREF(tensor);
    Owner *keeper = inner ? owner_new((PyObject *)inner) : NULL;
    Arena *arena = &self->gather->extents;
    int status = keeper ? 0 : -1;
    for (Py_ssize_t i = 0; status == 0 && i < inner->count; i++) {
        const Part *own = &inner->parts[i];
        int64_t *start = arena_take(arena, (size_t)(self->ndim + 1) * sizeof *start);
        AxisStep *axes = start ? arena_take(arena, (size_t)own->view.ndim * sizeof *axes) : NULL;
        Part *part = axes ? gather_add_empty(self->gather, 0) : NULL;
        if ((status = part ? 0 : -1) < 0) break;
        *part = *own;
        part->owner = (Owner *)Py_NewRef(keeper);
        Py_XINCREF(part->stream);
        for (int axis = 0; axis <= self->ndim; axis++)
            start[axis] = axis && own->start ? own->start[axis - 1] : 0;
        for (int axis = 0; axis < own->view.ndim; axis++)
            axes[axis] = own->axes ? (AxisStep){own->axes[axis].axis + 1, own->axes[axis].step}
                                   : (AxisStep){axis + 1, 1};
        part->row = self->rows;
        part->start = start;
        part->axes = axes;
    }
    Py_XDECREF(keeper);
    Py_XDECREF(inner);
    self->rows++;
    return status;
}

bool is_buffered(const Source *source, int64_t most_bytes) {
    const sw_view *view = &source->view;
    return sw_view_nbytes(view) <= most_bytes && !(view->traits & SW_STRIDED) && sw_on_host(view) &&
           !(source->marks & (MARKS_PENDING | MARK_IN_PIECES));
}

int column_add(Column *self, const Source *source, int64_t most_buffered) {
    const sw_view *row = &source->view;
    if (note_shape(self, row) < 0) return -1;
    note_dtype(self, row);
    self->marks |= source->marks & MARK_REQUIRES_GRAD;
    if (!self->rows) self->element = Py_XNewRef(source->element);
    if (is_buffered(source, most_buffered)) return buffer(self, row, row->data);
    if (source->marks & MARK_IN_PIECES) return add_parts(self, source);
    Part *part = gather_add(self->gather, source);
    if (part) part->row = self->rows++;
    return part ? 0 : -1;
}

int column_add_dense(Column *self, const sw_view *row, PyObject *holder) {
    if (note_shape(self, row) < 0) return -1;
    note_dtype(self, row);
    if (!holder) return buffer(self, row, row->data);
    if (!self->holders) {
        PyObject *list = PyList_New(0);
        self->holders = list ? owner_new(list) : NULL;
        Py_XDECREF(list);
    }
    const bool is_held = self->holders && PyList_Append(self->holders->object, holder) == 0;
    Part *part = is_held ? add_row_major(self, row, row->data, false) : NULL;
    if (!part) return -1;
    part->owner = (Owner *)Py_NewRef(self->holders);
    self->rows++;
    return 0;
}

int column_add_number(Column *self, PyObject *x) {
    Number number;
    const sw_view row = {.dtype = read_number(x, &number), .count = 1};
    if (row.dtype == SW_DTYPE_COUNT || note_shape(self, &row) < 0) return -1;
    note_numbers(self, &row);
    return buffer(self, &row, &number);
}

int column_add_scalar(Column *self, PyObject *scalar, sw_dtype dtype) {
    Number number;
    PyArray_ScalarAsCtype(scalar, &number);
    return buffer(self, &(sw_view){.dtype = dtype, .count = 1}, &number);
}

int column_add_list(Column *self, PyObject *list) {
    int64_t extents[2 * SW_MAX_RANK];
    sw_view row = {.shape = extents, .strides = extents + SW_MAX_RANK};
    if (read_numbers(list, &self->gather->values, &row) < 0) return -1;
    if (row.ndim == 1 && !row.count && !(self->shape && !self->ndim)) {
        const int status = self->shape ? note_padded_shape(self, NULL) : 0;
        self->rows++;
        return status;
    }
    if (note_shape(self, &row) < 0) return -1;
    note_numbers(self, &row);
    return add_buffered(self, &row, row.data);
}

// Padding

static int set_padding(Column *self) {
    GatherList *gather = self->gather;
    Number *number = arena_take(&gather->extents, sizeof *number);
    const sw_dtype dtype = number ? read_number(self->padding, number) : SW_DTYPE_COUNT;
    if (dtype == SW_DTYPE_COUNT) return -1;
    gather->padding = (sw_view){.data = (char *)number, .device = {SW_DL_CPU, 0}, .dtype = dtype};
    return 0;
}

// The padding along one axis: beside the row's values on the axes before, and whole on those after.
static int add_padding(Column *self, Py_ssize_t row, int padded, const int64_t *full, bool left) {
    const int64_t *own = self->row_shapes + row * self->ndim;
    int64_t *start = arena_take(&self->gather->extents, (size_t)(self->ndim + 1) * sizeof *start);
    Part *part = start ? gather_add_empty(self->gather, self->ndim) : NULL;
    if (!part) return -1;
    start[0] = 0;
    for (int axis = 0; axis < self->ndim; axis++) {
        const int64_t rest = full[axis] - own[axis];
        part->view.shape[axis] = axis < padded ? own[axis] : axis == padded ? rest : full[axis];
        part->view.strides[axis] = 0;
        start[axis + 1] = axis < padded && left ? rest : axis == padded && !left ? own[axis] : 0;
    }
    part->view.data = self->gather->padding.data;
    part->view.dtype = self->gather->padding.dtype;
    sw_error error;
    (void)sw_view_validate(&part->view, true, &error);
    part->row = row;
    part->start = start;
    part->is_padding = true;
    return 0;
}

static int move_behind_padding(Column *self, Part *part, const int64_t *full) {
    const int64_t *own = self->row_shapes + part->row * self->ndim;
    int64_t *start = arena_take(&self->gather->extents, (size_t)(self->ndim + 1) * sizeof *start);
    if (!start) return -1;
    start[0] = 0;
    for (int axis = 0; axis < self->ndim; axis++)
        start[axis + 1] = full[axis] - own[axis] + (part->start ? part->start[axis + 1] : 0);
    part->start = start;
    return 0;
}

static int pad(Column *self, const int64_t *full, bool left) {
    GatherList *gather = self->gather;
    for (Py_ssize_t i = 0; left && i < gather->count; i++) {
        if (move_behind_padding(self, &gather->parts[i], full) < 0) return -1;
    }
    if (set_padding(self) < 0) return -1;
    for (Py_ssize_t row = 0; row < self->rows; row++) {
        const int64_t *own = self->row_shapes + row * self->ndim;
        for (int axis = 0; axis < self->ndim && (!axis || own[axis - 1]); axis++) {
            if (own[axis] < full[axis] && add_padding(self, row, axis, full, left) < 0) return -1;
        }
    }
    return 0;
}

int column_settle_rank(Column *self, int ndim) {
    static const int64_t zeros[SW_MAX_RANK];
    if (self->shape) return 0;
    if (set_first_shape(self, &(sw_view){.ndim = ndim, .shape = (int64_t *)zeros}) < 0) return -1;
    self->rows--;
    const int status = note_padded_shape(self, NULL);
    self->rows++;
    return status;
}

PyObject *column_finish(Column *self, const int64_t *shape, bool left) {
    if (shape && pad(self, shape, left) < 0) return NULL;
    Source whole;
    source_init(&whole);
    sw_view *view = &whole.view;
    view->dtype = column_dtype(self);
    if (view->dtype == SW_DTYPE_COUNT) view->dtype = self->gather->padding.dtype;
    if (self->of_numbers && kind_rank(view->dtype) > 1 &&
        sw_itemsize(sw_dtype_part(view->dtype)) == 8)
        find_inexact(self);
    view->ndim = self->ndim + 1;
    view->shape[0] = self->rows;
    for (int axis = 0; axis < self->ndim; axis++)
        view->shape[axis + 1] = (shape ? shape : self->shape)[axis];
    whole.element = Py_XNewRef(self->element);
    self->gather->has_rows = true;
    const int status = gather_finish(self->gather, &whole, MARK_STACKED | self->marks);
    whole.access = ACCESS_WRITABLE; // it is always copied
    PyObject *tensor = status == 0 ? tensor_from_source(&whole) : NULL;
    source_clear(&whole, true);
    return tensor;
}
