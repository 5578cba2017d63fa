#include "scenario.h"

#include <string.h>
#include <sys/mman.h>

#include "check.h"
#include "core/copy/cast.h"
#include "core/copy/copy.h"
#include "core/copy/dispatch.h"
#include "core/platform.h"
#include "input.h"

enum { MOST_ELEMENTS = 1 << 15, ROOM = 2 << 20, CANARY = 0xA5, CANARY_BYTES = 128 };
enum { MOST_LAYOUTS = 3, MOST_REPEATS = 3, MOST_ITEMS = MOST_LAYOUTS * MOST_REPEATS };

typedef struct {
    sw_view view;
    int64_t shape[SW_MAX_RANK], strides[SW_MAX_RANK];
} layout;

typedef struct {
    layout sources[MOST_ITEMS], destinations[MOST_LAYOUTS];
    sw_copy_item items[MOST_ITEMS];
    int count;
    int64_t span; // of all the destinations, which lie end to end
} batch;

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
    const int ndim = (int)(take(in) % 7);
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
        const int64_t extent = extents[take(in) % (ndim > 4 ? 10 : 16)],
                      step = steps[take(in) % 16];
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

// ROOM bytes between two pages that cannot be touched. Tame noise has few bytes above 1, so that it
// survives most casts.
static char *guarded_noise(bool tame) {
    const size_t page = sw_page_size();
    char *room = (char *)sw_map(ROOM + 2 * page, page) + page;
    CHECK(!mprotect(room - page, page, PROT_NONE) && !mprotect(room + ROOM, page, PROT_NONE));
    uint64_t state = 1;
    for (size_t at = 0; at < ROOM; at += 8) {
        uint64_t bits = next_random(&state);
        if (tame) bits = (bits & 0x0101010101010101) | (bits % 251 ? 0 : 2ull << (bits >> 58));
        memcpy(room + at, &bits, 8);
    }
    return room;
}

static char *element(const sw_view *view, int64_t index) {
    int64_t offset = 0;
    for (int axis = view->ndim; axis--; index /= view->shape[axis])
        offset += index % view->shape[axis] * view->strides[axis];
    return view->data + offset;
}

// `shift` leads from the destination to where the result is wanted.
static bool copy_one_by_one(const sw_copy_item *item, int64_t shift) {
    const sw_view *from = item->source, *to = item->destination;
    sw_cast cast;
    sw_cast_prepare(&cast, &sw_kernels_portable, from->dtype, item->pending, to->dtype);
    for (int64_t index = 0; index < from->count; index++) {
        char *result = (char *)((uintptr_t)element(to, index) + item->offset + shift);
        if (!sw_cast_run(&cast, result, element(from, index), 1)) return false;
        CHECK(to->dtype != SW_BOOL || (uint8_t)*result <= 1);
    }
    return true;
}

// A cast keeps a NaN a NaN; its payload is the processor's business.
static bool same_but_for_nans(const char *got, const char *expected, int64_t bytes, sw_dtype dtype,
                              bool swapped) {
    sw_cast widen;
    sw_cast_prepare(&widen, &sw_kernels_portable, sw_dtype_part(dtype), swapped ? SW_BYTE_SWAP : 0,
                    SW_FLOAT64);
    for (int64_t at = 0; at < bytes; at += widen.from_size) {
        double a, b;
        if (!memcmp(got + at, expected + at, widen.from_size)) continue;
        sw_cast_run(&widen, (char *)&a, got + at, 1);
        sw_cast_run(&widen, (char *)&b, expected + at, 1);
        if (a == a || b == b) return false;
    }
    return true;
}

static void forgive_nans(const sw_copy_item *item, int64_t shift) {
    const sw_view *to = item->destination;
    const int64_t size = sw_itemsize(to->dtype);
    for (int64_t index = 0; to->dtype != item->source->dtype && index < to->count; index++) {
        const char *got = element(to, index) + item->offset;
        char *expected = (char *)((uintptr_t)got + shift);
        CHECK(same_but_for_nans(got, expected, size, to->dtype, item->pending & SW_SWAP_RESULT));
        memcpy(expected, got, size);
    }
}

static unsigned choose_change(input *in, sw_dtype *dtype) {
    const sw_dtype from = *dtype, to = take(in) % SW_DTYPE_COUNT;
    const unsigned choice = take(in), pending = take(in);
    if (!sw_dtype_casts(from) || !sw_dtype_casts(to)) return 0;
    const unsigned changes =
        choice % 4 ? 0 : pending % 32 & (sw_itemsize(from) > 1 ? ~0 : ~SW_SOURCE_CHANGES);
    if (choice > 150 &&
        (sw_dtypes[from].kind != 'c' || sw_dtypes[to].kind == 'c' || changes & SW_EXACT))
        *dtype = to;
    return changes;
}

static void move_to(sw_view *view, uintptr_t low) {
    if (!view->count) return;
    view->data = (char *)((uintptr_t)view->data - view->low + low);
    view->high += low - view->low;
    view->low = low;
}

// Row-major, or with axes in any order and direction, and gaps of any number of bytes.
static void make_destination(input *in, sw_view *view) {
    static const int64_t steps[] = {1, 1, 1, 1, 1, -1, -1, 2};
    const bool strided = take(in) & 1 && view->count;
    int order[SW_MAX_RANK];
    for (int axis = 0; strided && axis < view->ndim; axis++) {
        const unsigned choice = take(in);
        const int other = choice & 1 ? axis : (int)(choice / 2 % (unsigned)(axis + 1));
        order[axis] = axis;
        order[axis] = order[other];
        order[other] = axis;
    }
    int64_t inner = sw_itemsize(view->dtype);
    for (int i = view->ndim; strided && i--;) {
        const unsigned choice = view->shape[order[i]] > 1 ? take(in) : 0;
        if (choice >= 224) inner += take(in) % 70;
        view->strides[order[i]] = inner * steps[choice % 8];
        inner *= llabs(steps[choice % 8]) * view->shape[order[i]];
    }
    view->data = (char *)(1ull << 40);
    CHECK(sw_view_validate(view, strided, &(sw_error){0}));
}

static void check_booleans(const sw_view *source) {
    sw_view view = *source;
    view.dtype = SW_BOOL;
    int64_t strides[SW_MAX_RANK];
    view.strides = memcpy(strides, source->strides, sizeof strides);
    CHECK(sw_view_validate(&view, true, &(sw_error){0}));
    bool canonical = true;
    for (int64_t index = 0; index < view.count; index++)
        canonical &= (uint8_t)*element(&view, index) <= 1;
    for (int kernel = 0; sw_kernel_name(kernel); kernel++) {
        CHECK(sw_use_kernel(sw_kernel_name(kernel)));
        CHECK(sw_booleans_are_canonical(&view) == canonical);
    }
}

// Adds items of one layout, whose sources lie at either end of the noise or anywhere in it.
static outcome add_items(input *in, batch *work, layout *destination) {
    static char *noise[2];
    if (!noise[0]) noise[0] = guarded_noise(false), noise[1] = guarded_noise(true);

    int64_t given[2][SW_MAX_RANK];
    sw_dl_tensor tensor = {.shape = given[0], .strides = given[1]};
    make_tensor(in, &tensor);
    layout *first = &work->sources[work->count];
    sw_view *from = &first->view, *to = &destination->view;
    *from = (sw_view){.shape = first->shape, .strides = first->strides};
    sw_error error = {0};
    if (!sw_view_from_dlpack(from, &tensor, take(in), &error)) {
        CHECK(error.message[0]);
        return REJECTED;
    }
    check_bounds(from);
    from->device = (sw_dl_device){SW_DL_CPU, 0};
    if (from->count > MOST_ELEMENTS || from->high - from->low > ROOM) return TOO_LARGE;

    *to = *from;
    to->strides = destination->strides;
    const unsigned pending = choose_change(in, &to->dtype);
    make_destination(in, to);
    const int64_t spare = ROOM - (int64_t)(from->high - from->low),
                  span = (int64_t)(to->high - to->low);
    const int repeats = take(in) < 200 ? 1 : (int)(take(in) % MOST_REPEATS + 1);
    if (work->span + repeats * span > ROOM - 3 * CANARY_BYTES) return TOO_LARGE;
    move_to(to, 1 + (uintptr_t)work->span);
    for (int i = 0; i < repeats; i++, work->span += span) {
        const unsigned place = take(in);
        sw_view *source = &work->sources[work->count].view;
        *source = *from;
        move_to(source, (uintptr_t)noise[place & 1] + (place & 2   ? spare * place / 256
                                                       : place & 4 ? spare
                                                                   : 0));
        work->items[work->count++] = (sw_copy_item){source, to, i * span, pending, NULL};
    }
    check_booleans(from);
    return COPIED;
}

static outcome check_copy(input *in, batch *work, int layouts) {
    static char *room, expected[ROOM], untouched[ROOM];
    if (!room) room = guarded_noise(false), memset(untouched, CANARY, ROOM);

    // The destinations touch an end of the room, or start anywhere in a cache line.
    const unsigned place = take(in), threads = take(in) % 8 / 3 + 1;
    const bool uncached = take(in) & 1;
    const int64_t watched = work->span + 3 * CANARY_BYTES;
    char *start = place % 4 == 0 ? room + ROOM - watched : room;
    const int64_t offset = place % 4 == 0 ? 3 * CANARY_BYTES
                           : place % 4 == 1
                               ? 0
                               : CANARY_BYTES + (place & 1 ? place / 4 : place / 64 * 16);
    for (int i = 0; i < layouts; i++) {
        sw_view *view = &work->destinations[i].view;
        move_to(view, view->low - 1 + (uintptr_t)start + offset);
    }
    const int64_t shift = (int64_t)((uintptr_t)expected - (uintptr_t)start);
    memset(expected, CANARY, watched);
    int fitting = 0;
    while (fitting < work->count && copy_one_by_one(&work->items[fitting], shift))
        fitting++;
    const bool fits = fitting == work->count;

    for (int kernel = 0; sw_kernel_name(kernel); kernel++) {
        CHECK(sw_use_kernel(sw_kernel_name(kernel)));
        memset(start, CANARY, watched);
        for (int writes = 0; writes < 2; writes++) {
            CHECK(!memcmp(start, untouched, watched));
            sw_job job = {work->items, work->count, writes ? SW_COPY_WRITE : SW_COPY_CHECK,
                          .uncached = uncached};
            CHECK(sw_host_run_on(&job, (int)threads) == (fits ? SW_JOB_DONE : SW_JOB_OVERFLOW));
            CHECK(fits || job.failed == fitting);
        }
        if (!fits || !memcmp(start, expected, watched)) continue;
        for (int i = 0; i < work->count; i++)
            forgive_nans(&work->items[i], shift);
        CHECK(!memcmp(start, expected, watched));
    }
    return fits ? COPIED : OVERFLOWED;
}

outcome play_scenario(const uint8_t *bytes, size_t size) {
    input in = {bytes, bytes + size};
    static batch work;
    work.count = work.span = 0;
    const outcome first = add_items(&in, &work, &work.destinations[0]);
    if (first != COPIED) return first;
    int layouts = 1;
    while (layouts < MOST_LAYOUTS && take(&in) > 200 &&
           add_items(&in, &work, &work.destinations[layouts]) == COPIED)
        layouts++;
    return check_copy(&in, &work, layouts);
}
