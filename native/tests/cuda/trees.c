#include "trees.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/copy/cast.h"
#include "core/copy/copy.h"
#include "core/copy/dispatch.h"

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define __SANITIZE_ADDRESS__ 1
#endif
#endif
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

enum { MEMORY, PINNED, MAPPING, GPU_0, GPU_1, EXPECTED, PLACES };
enum { ROOM = 16 << 20, MOST_ITEMS = 300, MARGIN = 32, CANARY = 0xA5 };

struct player {
    uint64_t random;
    char *rooms[PLACES];
    size_t used[PLACES];
    sw_file file;
    sw_stream streams[2][2];
    int count;
    // The job, and the same with every tensor on the host.
    tensor sources[MOST_ITEMS], destinations[MOST_ITEMS];
    sw_view seen[MOST_ITEMS], expected[MOST_ITEMS];
    sw_copy_item items[MOST_ITEMS], host_items[MOST_ITEMS];
};

player *new_player(int number) {
    player *self = calloc(1, sizeof *self);
    FILE *file = tmpfile();
    self->file = (sw_file){dup(fileno(file)), .size = ROOM};
    CHECK(!fclose(file) && !ftruncate(self->file.descriptor, ROOM));
    for (int place = 0; place < PLACES; place++)
        self->rooms[place] =
            place == GPU_0 || place == GPU_1 ? sim.arena(place - GPU_0) + (size_t)number * ROOM
            : place == MAPPING
                ? mmap(NULL, ROOM, PROT_READ | PROT_WRITE, MAP_PRIVATE, self->file.descriptor, 0)
                : sw_map(ROOM, sw_page_size());
    self->file.mapping = self->rooms[MAPPING];
    sim.pin(number, self->rooms[PINNED], self->rooms[PINNED] + ROOM);
    for (int i = 0; i < 4; i++)
        self->streams[i / 2][i % 2] = (sw_stream){i % 2, sim.new_stream(i % 2, false)};
    return self;
}

void free_player(player *self) {
    close(self->file.descriptor);
    free(self);
}

static int64_t below(player *self, int64_t limit) {
    return (int64_t)(next_random(&self->random) % (uint64_t)limit);
}

#define ONE_OF(self, ...)                                                                          \
    ((const int64_t[]){__VA_ARGS__}[below(self, sizeof((int64_t[]){__VA_ARGS__}) / 8)])

static void choose_shape(player *self, sw_view *view, int64_t most) {
    do {
        view->ndim = (int)ONE_OF(self, 0, 1, 2, 2, 2, 3, 3, 4, 6);
        view->count = 1;
        for (int axis = 0; axis < view->ndim && view->count <= most; axis++)
            view->count *= view->shape[axis] = ONE_OF(self, 1, 2, 3, 3, 4, 4, 5, 8, 16, 16, 17, 32,
                                                      48, 64, 80, 129, 144, 256, 1029, 4096, 70001);
    } while (view->count > most);
    if (view->ndim && !below(self, 60)) view->shape[below(self, view->ndim)] = 0;
}

// Dense in some order of the axes, unless it is `odd`. Only a source may repeat its elements.
static void choose_strides(player *self, sw_view *view, bool is_odd, bool is_source) {
    int order[8];
    const bool permutes = below(self, 2);
    for (int axis = 0; axis < view->ndim; axis++) {
        const int other = permutes ? (int)below(self, axis + 1) : axis;
        order[axis] = axis, order[axis] = order[other], order[other] = axis;
    }
    const int64_t size = sw_itemsize(view->dtype);
    const bool is_fill = is_source && !below(self, 16);
    int64_t inner = size;
    for (int i = view->ndim; i--;) {
        int64_t step = is_odd ? ONE_OF(self, 1, 1, 1, 1, -1, 2, !is_source) : 1;
        if (is_odd)
            inner += ONE_OF(self, 0, 0, 0, 0, 0, 0, 16, 16, size, size, 1,
                            is_source && inner > size ? -size : 0);
        view->strides[order[i]] = is_fill ? 0 : inner * step;
        inner *= step && view->shape[order[i]] ? llabs(step) * view->shape[order[i]] : 1;
    }
    view->data = (char *)(1ull << 40);
    CHECK(sw_view_validate(view, true, &(sw_error){0}));
}

static sw_view moved(sw_view view, char *low) {
    if (!view.count) return view;
    view.data = low + ((uintptr_t)view.data - view.low);
    view.high += (uintptr_t)low - view.low;
    view.low = (uintptr_t)low;
    return view;
}

static sw_view on_host(sw_view view, char *low) {
    view.device = (sw_dl_device){SW_DL_CPU, 0};
    return moved(view, low);
}

static size_t span_of(const sw_view *view) {
    return view->high - view->low;
}

static char *take_room(player *self, int place, size_t size, int64_t gap) {
    const size_t start =
        gap < 0 ? self->used[place] : ((self->used[place] + MARGIN + 15) & -16) + gap;
    CHECK((self->used[place] = start + size) + MARGIN <= ROOM);
    return self->rooms[place] + start;
}

// A negative gap puts it directly after the tensor before it, as the rows of a batch are.
static void put(player *self, sw_view *view, int place, int64_t gap) {
    *view = moved(*view, take_room(self, place, span_of(view), gap));
    view->device =
        place < GPU_0 ? (sw_dl_device){SW_DL_CPU, 0} : (sw_dl_device){SW_DL_CUDA, place - GPU_0};
}

static void choose_cast(player *self, sw_dtype *from, unsigned *pending, sw_dtype *to) {
    const int64_t kind = below(self, 4);
    *pending = 0;
    if (kind == 0) {
        *from = *to = ONE_OF(self, SW_UINT8, SW_UINT8, SW_FLOAT16, SW_FLOAT32, SW_BOOL,
                             below(self, SW_DTYPE_COUNT));
    } else if (kind == 1) {
        *from = ONE_OF(self, SW_FLOAT32, SW_FLOAT32, SW_BFLOAT16, SW_FLOAT16, SW_FLOAT64, SW_UINT8,
                       SW_INT64, SW_INT32);
        *to = *from == SW_INT64 ? SW_INT32
              : *from == SW_INT32
                  ? SW_INT64
                  : ONE_OF(self, SW_FLOAT32, SW_FLOAT32, SW_BFLOAT16, SW_FLOAT16, SW_FLOAT64);
    } else {
        *from = below(self, SW_DTYPE_COUNT);
        *to = kind == 2 ? *from : below(self, SW_DTYPE_COUNT);
        if (!sw_dtype_casts(*from) || !sw_dtype_casts(*to)) {
            *to = *from;
            return;
        }
        if (below(self, 2))
            *pending = below(self, 32) & (sw_itemsize(*from) > 1 ? ~0 : ~SW_SOURCE_CHANGES);
        if (sw_dtypes[*from].kind == 'c' && sw_dtypes[*to].kind != 'c') *pending |= SW_EXACT;
    }
}

// Drawn from a few values that fit, with one that does not if it is `spoiled`.
static void make_values(player *self, char *bytes, size_t size, const sw_copy_item *item,
                        bool is_spoiled) {
    enum { KINDS = 61 };
    sw_cast cast;
    sw_cast_prepare(&cast, sw_active_kernels(), item->source->dtype, item->pending,
                    item->destination->dtype);
    uint64_t fitting[KINDS][2] = {{0}}, failing[2] = {0}, result[2];
    int found = 0;
    for (int tries = 0; tries < 3 * KINDS && found < KINDS; tries++) {
        const uint64_t mask = ONE_OF(self, -1, -1, 0x3F, 0x43F0000043F00000, 0x40F0000000000000);
        const uint64_t value[2] = {next_random(&self->random) & mask,
                                   below(self, 2) * next_random(&self->random)};
        memcpy(sw_cast_run(&cast, (char *)result, (const char *)value, 1) ? fitting[found++]
                                                                          : failing,
               value, sizeof value);
    }
    const size_t step = cast.from_size;
    for (size_t at = 0; at < size; at += step)
        memcpy(bytes + at, fitting[below(self, found ? found : 1)],
               size - at < step ? size - at : step);
    if (is_spoiled && size) memcpy(bytes + below(self, size / step) * step, failing, step);
}

static int choose_place(player *self, unsigned places) {
    int place;
    while (!(places >> (place = (int)below(self, EXPECTED)) & 1)) {
    }
    return place;
}

// Most of a file's tensor is in the file alone. Some pages of its mapping are then written to.
static void write_source(player *self, const sw_copy_item *item, char *values) {
    const sw_view *view = item->source;
    const size_t size = span_of(view), offset = view->low - (uintptr_t)self->file.mapping;
    if (!size) return;
    if (!item->file) {
        memcpy(sim.contents((char *)view->low), values, size);
        return;
    }
    const size_t changed = below(self, size);
    const bool is_changed = !below(self, 4);
    values[changed] ^= is_changed;
    CHECK(pwrite(self->file.descriptor, values, size, offset) == (ssize_t)size);
    values[changed] ^= is_changed;
    // A page that an earlier tensor has written to no longer follows the file.
    char *mapped = (char *)view->low;
    for (size_t at = 0; at < size; at++) {
        if (mapped[at] != values[at]) mapped[at] = values[at];
    }
}

static void make_item(player *self, unsigned places, int64_t most, bool is_spoiled) {
    const int i = self->count++;
    tensor *from = &self->sources[i], *to = &self->destinations[i];
    sw_copy_item *item = &self->items[i];
    *item = (sw_copy_item){.source = &from->view, .destination = &to->view};
    from->view = (sw_view){.shape = from->shape, .strides = from->strides};
    choose_shape(self, &from->view, most);
    to->view = (sw_view){.ndim = from->view.ndim, .shape = from->shape, .strides = to->strides};
    choose_cast(self, &from->view.dtype, &item->pending, &to->view.dtype);
    const bool is_odd = !below(self, 3);
    do {
        choose_strides(self, &from->view, is_odd && below(self, 3), true);
        choose_strides(self, &to->view, is_odd && below(self, 3), false);
    } while (span_of(&from->view) + span_of(&to->view) > 48 * (size_t)most);

    const int from_place = choose_place(self, places),
              to_place = choose_place(self, places & ~IN_FILE);
    put(self, &from->view, from_place,
        ONE_OF(self, -1, 0, 0, 0, is_odd * below(self, 16), sw_itemsize(from->view.dtype)));
    put(self, &to->view, to_place,
        ONE_OF(self, -1, 0, 0, 0, is_odd * below(self, 16), sw_itemsize(to->view.dtype)));
    item->file = from_place == MAPPING ? &self->file : NULL;

    const size_t from_span = span_of(&from->view), to_span = span_of(&to->view);
    char *values = take_room(self, EXPECTED, from_span, 0),
         *results = take_room(self, EXPECTED, to_span, 0);
    make_values(self, values, from_span, item, is_spoiled);
    write_source(self, item, values);
    memset(results, CANARY, to_span);
    if (to_span) memset(sim.contents((char *)to->view.low), CANARY, to_span);
    self->seen[i] = on_host(from->view, values), self->expected[i] = on_host(to->view, results);
    self->host_items[i] =
        (sw_copy_item){&self->seen[i], &self->expected[i], .pending = item->pending};
}

bool same_element(const char *got, const char *expected, sw_dtype from, unsigned pending,
                  sw_dtype to) {
    const sw_dtype part = sw_dtype_part(to);
    const bool forgives =
        sw_dtype_part(from) != part && (sw_dtype_part(from) == SW_FLOAT16 || part == SW_FLOAT16);
    if (!forgives) return !memcmp(got, expected, sw_itemsize(to));
    sw_cast widen;
    sw_cast_prepare(&widen, sw_active_kernels(), part, pending & SW_SWAP_RESULT ? SW_BYTE_SWAP : 0,
                    SW_FLOAT64);
    for (int64_t at = 0; at < sw_itemsize(to); at += widen.from_size) {
        double a, b;
        sw_cast_run(&widen, (char *)&a, got + at, 1);
        sw_cast_run(&widen, (char *)&b, expected + at, 1);
        if (memcmp(got + at, expected + at, widen.from_size) && (a == a || b == b)) return false;
    }
    return true;
}

// The gaps between the elements count too.
static bool has_expected_bytes(const sw_copy_item *item, const sw_view *expected) {
    const sw_view *view = item->destination;
    const char *low = sim.contents((char *)view->low);
    if (!view->count || !memcmp(low, (char *)expected->low, span_of(view))) return true;
    for (int64_t index = 0; index < view->count; index++) {
        int64_t offset = 0, rest = index;
        for (int axis = view->ndim; axis--; rest /= view->shape[axis])
            offset += rest % view->shape[axis] * view->strides[axis];
        const char *got = sim.contents(view->data) + offset;
        if (same_element(got, expected->data + offset, item->source->dtype, item->pending,
                         view->dtype))
            memcpy(expected->data + offset, got, sw_itemsize(view->dtype));
    }
    return !memcmp(low, (char *)expected->low, span_of(view));
}

static bool is_untouched(const sw_view *view) {
    const char *low = sim.contents((char *)view->low);
    return !view->count || ((uint8_t)*low == CANARY && !memcmp(low, low + 1, span_of(view) - 1));
}

// While a job runs, AddressSanitizer guards all that lies between its tensors.
static void guard(player *self, bool guards) {
    for (int place = 0; place < EXPECTED; place++) {
        ASAN_UNPOISON_MEMORY_REGION(sim.contents(self->rooms[place]), self->used[place] + MARGIN);
        if (guards)
            ASAN_POISON_MEMORY_REGION(sim.contents(self->rooms[place]), self->used[place] + MARGIN);
    }
    for (int i = 0; guards && i < self->count; i++) {
        ASAN_UNPOISON_MEMORY_REGION(sim.contents((char *)self->sources[i].view.low),
                                    span_of(&self->sources[i].view));
        ASAN_UNPOISON_MEMORY_REGION(sim.contents((char *)self->destinations[i].view.low),
                                    span_of(&self->destinations[i].view));
    }
}

// Sources on the host are spoiled as soon as a write returns, before the GPU has done anything.
static sw_job_status run(player *self, sw_job *job) {
    guard(self, true);
    const sw_job_status status = sw_job_run(job);
    for (int i = 0; job->mode == SW_COPY_WRITE && i < self->count; i++) {
        const sw_view *view = self->items[i].source;
        if (sw_on_host(view) && view->count && !self->items[i].file)
            memset((char *)view->low, 0x77, span_of(view));
    }
    for (int device = 0; device < 2; device++)
        sim.finish(device, job->streams[device].handle);
    guard(self, false);
    return status;
}

// The offender, as the source's type again, must be a value that fails.
static bool names_an_offender(const sw_job *job) {
    const sw_copy_item *item = &job->items[job->failed];
    const sw_dtype from = item->source->dtype;
    char element[16], result[16];
    sw_cast back, again;
    sw_cast_prepare(&back, sw_active_kernels(), job->offender_dtype, 0,
                    from == SW_BOOL ? SW_UINT8 : from);
    sw_cast_prepare(&again, sw_active_kernels(), from, item->pending & SW_EXACT,
                    item->destination->dtype);
    return sw_cast_run(&back, element, (const char *)&job->offender, 1) &&
           !sw_cast_run(&again, result, element, 1);
}

static verdict judge(player *self, sw_job *job, const sw_job *host, sw_job_status expected) {
    const sw_job_status status = run(self, job);
    if (status == SW_JOB_FAILED || status == SW_JOB_NO_MEMORY) return FAILED;
    if (status != expected) return DIFFERENT;
    for (int i = 0; i < self->count; i++) {
        if (job->mode == SW_COPY_CHECK
                ? !is_untouched(self->items[i].destination)
                : status == SW_JOB_DONE && !has_expected_bytes(&self->items[i], &self->expected[i]))
            return DIFFERENT;
    }
    return status == SW_JOB_DONE                                   ? SAME
           : job->failed == host->failed && names_an_offender(job) ? OVERFLOWED
                                                                   : DIFFERENT;
}

verdict play_tree(player *self, uint64_t seed, unsigned places) {
    self->random = seed;
    self->count = 0;
    memset(self->used, 0, sizeof self->used);
    madvise(self->rooms[MAPPING], ROOM, MADV_DONTNEED);
    const int64_t count =
        ONE_OF(self, 1, 1, 1, 1, 2, 2, 3, 3, 5, 8, 20, below(self, 4) ? 1 : MOST_ITEMS);
    const int64_t most =
        count == MOST_ITEMS ? 64 : ONE_OF(self, 5000, 20000, 20000, 150000) / count;
    const bool spoils = !below(self, 5);
    while (self->count < count)
        make_item(self, places, most, spoils && below(self, count) < 2);

    sw_job host = {.items = self->host_items, .count = count};
    const sw_job_status expected = sw_host_run(&host);
    sw_job job = {self->items, count, SW_COPY_CHECK, .streams = self->streams[below(self, 2)],
                  .stream_count = 2};
    if (below(self, 2)) {
        const verdict checked = judge(self, &job, &host, expected);
        if (checked != SAME) return checked;
        job.checked = true;
    }
    job.mode = SW_COPY_WRITE;
    return judge(self, &job, &host, expected);
}
