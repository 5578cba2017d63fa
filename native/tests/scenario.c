#include "scenario.h"

#include <string.h>
#include <sys/mman.h>

#include "check.h"
#include "core/copy/cast.h"
#include "core/copy/copy.h"
#include "core/platform.h"

enum { MOST_ELEMENTS = 1 << 14, ROOM = 1 << 20, CANARY = 0xA5, CANARY_BYTES = 64 };

typedef struct {
    const uint8_t *next, *end;
} input;

static unsigned take(input *in) {
    return in->next < in->end ? *in->next++ : 0;
}

// Mostly `usual`; now and then near a power of two, where arithmetic breaks.
static int64_t or_wild(input *in, int64_t usual) {
    if (take(in) < 252) return usual;
    const unsigned shift = take(in), step = take(in);
    const uint64_t value = (1ull << shift % 64) + step % 5 - 2;
    return (int64_t)(shift & 64 ? -value : value);
}

static void make_tensor(input *in, sw_dl_tensor *tensor) {
    static const int64_t extents[] = {1, 2, 3, 3, 4, 4, 5, 7, 8, 16, 17, 33, 64, 70, 131, 600};
    static const int64_t steps[] = {1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, 2, 3, -2, 0, 1};
    const int ndim = (int)(take(in) % 5);
    tensor->dtype = sw_dtypes[take(in) % SW_DTYPE_COUNT].dlpack;
    tensor->dtype.code = (uint8_t)or_wild(in, tensor->dtype.code);
    tensor->dtype.lanes = (uint16_t)or_wild(in, tensor->dtype.lanes);
    tensor->data = (void *)or_wild(in, 1ll << 40);
    tensor->byte_offset = (uint64_t)or_wild(in, take(in));
    tensor->device = (sw_dl_device){(int32_t)or_wild(in, SW_DL_CPU), 0};
    tensor->ndim = (int32_t)or_wild(in, ndim);

    for (int axis = 0; axis < SW_MAX_RANK; axis++)
        tensor->shape[axis] = tensor->strides[axis] = 1;
    int64_t inner = 1;
    for (int axis = ndim; axis--;) {
        const int64_t extent = extents[take(in) % 16], step = steps[take(in) % 16];
        tensor->shape[axis] = or_wild(in, extent);
        tensor->strides[axis] = or_wild(in, inner * step);
        inner = inner * extent * (step ? llabs(step) : 1) +
                (take(in) > 224 ? (int)(take(in) % 5) - 1 : 0);
        const int other = axis + (int)(take(in) % (unsigned)(ndim - axis));
        for (int64_t *list = tensor->shape; list;
             list = list == tensor->shape ? tensor->strides : NULL) {
            const int64_t kept = list[axis];
            list[axis] = list[other];
            list[other] = kept;
        }
    }
    if (take(in) > 250) tensor->strides = NULL;
    if (take(in) > 253) tensor->shape = NULL;
}

static void check_bounds(const sw_view *view) {
    __int128 low = (uintptr_t)view->data, high = low + sw_itemsize(view->dtype), count = 1;
    for (int axis = 0; axis < view->ndim; axis++) {
        const __int128 reach = (__int128)view->strides[axis] * (view->shape[axis] - 1);
        CHECK(view->shape[axis] >= 0);
        *(reach < 0 ? &low : &high) += reach;
        count *= view->shape[axis];
    }
    CHECK(count == view->count);
    CHECK(count ? low > 0 && low == view->low && high == view->high : view->low == view->high);
}

// ROOM bytes of noise between two pages that cannot be touched.
static char *guarded_room(void) {
    const size_t page = sw_page_size();
    char *room = (char *)sw_map(ROOM + 2 * page, page) + page;
    CHECK(!mprotect(room - page, page, PROT_NONE) && !mprotect(room + ROOM, page, PROT_NONE));
    uint64_t state = 1;
    for (size_t at = 0; at < ROOM; at += 8)
        memcpy(room + at, &(uint64_t){next_random(&state)}, 8);
    return room;
}

static bool copy_one_by_one(const sw_copy_job *job, char *to) {
    const sw_view *view = job->source;
    sw_cast cast;
    sw_cast_prepare(&cast, &sw_kernels_portable, view->dtype, job->pending, job->dtype);
    for (int64_t index = 0; index < view->count; index++) {
        int64_t offset = 0, rest = index;
        for (int axis = view->ndim; axis--; rest /= view->shape[axis])
            offset += rest % view->shape[axis] * view->strides[axis];
        if (!sw_cast_run(&cast, to + index * cast.to_size, view->data + offset, 1)) return false;
    }
    return true;
}

// A cast keeps a NaN a NaN; its payload is the processor's business.
static bool same_but_for_nans(const char *got, const char *expected, int64_t bytes,
                              sw_dtype dtype) {
    sw_cast widen;
    sw_cast_prepare(&widen, &sw_kernels_portable, sw_dtype_part(dtype), 0, SW_FLOAT64);
    for (int64_t at = 0; at < bytes; at += widen.from_size) {
        double a, b;
        if (!memcmp(got + at, expected + at, widen.from_size)) continue;
        sw_cast_run(&widen, (char *)&a, got + at, 1);
        sw_cast_run(&widen, (char *)&b, expected + at, 1);
        if (a == a || b == b) return false;
    }
    return true;
}

static void choose_change(input *in, sw_copy_job *job) {
    const sw_dtype from = job->source->dtype, to = take(in) % SW_INT4;
    const unsigned choice = take(in), pending = take(in);
    job->dtype = from;
    if (!sw_dtype_casts(from)) return;
    if (choice > 150 && (sw_dtypes[from].kind != 'c' || sw_dtypes[to].kind == 'c')) job->dtype = to;
    if (choice % 4 == 0 && sw_itemsize(from) > 1) job->pending = pending % 8;
}

static outcome check_copy(input *in, sw_view *view) {
    static char *source_room, *result_room, expected[MOST_ELEMENTS * 16];
    if (!source_room) source_room = guarded_room(), result_room = guarded_room();

    sw_copy_job job = {.source = view, .threads = (int)(take(in) % 8 / 3 + 1)};
    choose_change(in, &job);
    const int64_t bytes = view->count * sw_itemsize(job.dtype),
                  span = (int64_t)(view->high - view->low);
    const bool at_end = take(in) & 1;
    view->data = source_room + (at_end ? ROOM - span : 0) + ((uintptr_t)view->data - view->low);
    char *result = job.destination = result_room + (at_end ? ROOM - bytes : 0);
    char *canary = at_end ? result - CANARY_BYTES : result + bytes;
    const bool fits = copy_one_by_one(&job, expected);

    for (int kernel = 0; sw_kernel_name(kernel); kernel++) {
        CHECK(sw_use_kernel(sw_kernel_name(kernel)));
        memset(result, 0, bytes);
        memset(canary, CANARY, CANARY_BYTES);
        CHECK(sw_copy(&job) == (fits ? SW_COPY_DONE : SW_COPY_OVERFLOW));
        for (int i = 0; i < CANARY_BYTES; i++)
            CHECK((uint8_t)canary[i] == CANARY);
        CHECK(!fits || !memcmp(result, expected, bytes) ||
              (job.dtype != view->dtype && same_but_for_nans(result, expected, bytes, job.dtype)));
    }
    return fits ? COPIED : OVERFLOWED;
}

outcome play_scenario(const uint8_t *bytes, size_t size) {
    input in = {bytes, bytes + size};
    int64_t given[2][SW_MAX_RANK], shape[SW_MAX_RANK], strides[SW_MAX_RANK];
    sw_dl_tensor tensor = {.shape = given[0], .strides = given[1]};
    make_tensor(&in, &tensor);

    sw_view view = {.shape = shape, .strides = strides};
    sw_error error = {""};
    if (!sw_view_from_dlpack(&view, &tensor, take(&in), &error)) {
        CHECK(error.message[0]);
        return REJECTED;
    }
    check_bounds(&view);
    return view.count > MOST_ELEMENTS || view.high - view.low > ROOM ? TOO_LARGE
                                                                     : check_copy(&in, &view);
}
