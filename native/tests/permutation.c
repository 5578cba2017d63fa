#include "permutation.h"

#include <string.h>

#include "check.h"
#include "core/copy/cast.h"
#include "core/copy/copy.h"
#include "input.h"

enum { MOST_AXES = 20, MOST_BYTES = 384 << 10, CANARY = 0xA5, CANARY_BYTES = 192 };

// No value overflows these casts, since the noise of a source that is cast is small integers.
static const sw_dtype pairs[][2] = {
    {SW_UINT8, SW_UINT8},     {SW_UINT8, SW_UINT8},           {SW_INT16, SW_INT16},
    {SW_INT16, SW_INT16},     {SW_FLOAT32, SW_FLOAT32},       {SW_FLOAT32, SW_FLOAT32},
    {SW_FLOAT64, SW_FLOAT64}, {SW_COMPLEX128, SW_COMPLEX128}, {SW_UINT8, SW_FLOAT32},
    {SW_UINT8, SW_BFLOAT16},  {SW_UINT8, SW_COMPLEX128},      {SW_INT16, SW_FLOAT32},
    {SW_INT32, SW_INT16},     {SW_INT64, SW_INT32},           {SW_INT64, SW_UINT8},
    {SW_BOOL, SW_BOOL},
};

static int make_shape(input *in, int64_t *shape, int64_t most) {
    static const int64_t longest[] = {2, 4, 8, 16, 32, 64, 128, 256, 512, 2048, 1 << 16};
    const unsigned kinds = take(in) % 11 + 1;
    int ndim = 0;
    while (ndim < MOST_AXES && most > 1) {
        const unsigned choice = take(in), low = take(in), high = take(in);
        const int64_t limit = longest[choice / 4 % kinds];
        const int64_t extent = choice % 4 ? (high << 8 | low) % limit + 2 : limit;
        shape[ndim] = extent < most ? extent : most;
        most /= shape[ndim++];
    }
    return ndim;
}

// Lays the axes out in `order`, the slowest first, from address 1 << 40.
static void lay_out(input *in, sw_view *view, const int *order) {
    const unsigned style = take(in);
    const int padded = style & 1 ? (int)(take(in) % (unsigned)view->ndim) : -1;
    int64_t stride = sw_itemsize(view->dtype);
    for (int i = view->ndim; i--;) {
        if (i == padded) stride += take(in) % 9 * (style & 2 ? 1 : sw_itemsize(view->dtype));
        const bool reversed = style >= 224 || (style >= 160 && take(in) & 1);
        view->strides[order[i]] = reversed ? -stride : stride;
        stride *= view->shape[order[i]];
    }
    view->data = (char *)(1ull << 40);
    CHECK(sw_view_validate(view, true, &(sw_error){0}));
}

static void place(sw_view *view, char *low) {
    view->data = low + ((uintptr_t)view->data - view->low);
    CHECK(sw_view_validate(view, true, &(sw_error){0}));
}

static void fill(const sw_view *view, bool small) {
    char *memory = (char *)view->low;
    uint64_t state = 0;
    for (size_t at = 0, size = view->high - view->low; at < size; at += 8) {
        const uint64_t bits = next_random(&state);
        memcpy(memory + at, &bits, size - at < 8 ? size - at : 8);
    }
    int64_t position[MOST_AXES] = {0}, offset = 0;
    for (int64_t i = 0; small && i < view->count; i++) {
        memset(view->data + offset + 1, 0, sw_itemsize(view->dtype) - 1);
        for (int axis = view->ndim; axis--; position[axis] = 0) {
            offset += view->strides[axis];
            if (++position[axis] < view->shape[axis]) break;
            offset -= view->shape[axis] * view->strides[axis];
        }
    }
}

static void copy_slowly(const sw_cast *cast, char *to, const char *from, const sw_copy_item *item,
                        int axis) {
    if (axis == item->source->ndim) {
        CHECK(sw_cast_run(cast, to, from, 1));
        return;
    }
    for (int64_t i = 0; i < item->source->shape[axis]; i++)
        copy_slowly(cast, to + i * item->destination->strides[axis],
                    from + i * item->source->strides[axis], item, axis + 1);
}

void play_permutation(const uint8_t *bytes, size_t size) {
    input in = {bytes, bytes + size};
    const sw_dtype *pair = pairs[take(&in) % 16];
    const unsigned threads = take(&in) % 3 + 1, cached = take(&in) % 4 == 3, shift = take(&in);
    const int64_t widest = sw_itemsize(pair[sw_itemsize(pair[1]) > sw_itemsize(pair[0])]);
    int64_t shape[MOST_AXES], strides[2][MOST_AXES];
    const int ndim = make_shape(&in, shape, MOST_BYTES / widest >> take(&in) % 3);
    sw_view from = {.dtype = pair[0], .ndim = ndim, .shape = shape, .strides = strides[0]};
    sw_view to = {.dtype = pair[1], .ndim = ndim, .shape = shape, .strides = strides[1]};
    int order[MOST_AXES];
    for (int axis = 0; axis < ndim; axis++)
        order[axis] = axis;
    lay_out(&in, &to, order);
    for (int axis = 0, moved = ndim - (take(&in) % 4 == 3); axis < moved; axis++) {
        const int other = (int)(take(&in) % (unsigned)(axis + 1));
        order[axis] = order[other];
        order[other] = axis;
    }
    lay_out(&in, &from, order);

    // The source fills its allocation, so that a sanitizer sees any read outside it.
    const size_t room = (to.high - to.low + 2 * CANARY_BYTES + 63) / 64 * 64;
    char *source = malloc(from.high - from.low), *got = aligned_alloc(64, room),
         *expected = malloc(room);
    CHECK(source && got && expected);
    place(&from, source);
    place(&to, got + 64 + (shift & 128 ? shift % 64 : shift & 64 ? 16 : 0));
    fill(&from, pair[0] != pair[1]);
    memset(got, CANARY, room);
    memset(expected, CANARY, room);

    from.device = to.device = (sw_dl_device){SW_DL_CPU, 0};
    const sw_copy_item item = {.source = &from, .destination = &to};
    sw_cast cast;
    sw_cast_prepare(&cast, &sw_kernels_portable, pair[0], 0, pair[1]);
    copy_slowly(&cast, expected + (to.data - got), from.data, &item, 0);
    sw_job job = {&item, 1, SW_COPY_WRITE, .uncached = !cached};
    CHECK(sw_host_run_on(&job, (int)threads) == SW_JOB_DONE && !memcmp(got, expected, room));
    free(source), free(got), free(expected);
}

void play_permutations(uint64_t seed, int count) {
    while (count--) {
        uint64_t words[20];
        for (int i = 0; i < 20; i++)
            words[i] = next_random(&seed);
        play_permutation((uint8_t *)words, sizeof words);
    }
}
