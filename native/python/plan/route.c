#include "route.h"

#include "../support/arguments.h"
#include "../support/hooks.h"
#include "planned.h"

// Everything that a decision may depend on: the Facts of facts.py. The small ones are a byte each,
// packed in registers, since bytes stored one by one would stall the loads that compare them.
typedef struct {
    PyObject *source, *target, *element, *wanted_dtype;
    uint64_t layout, options, marks;
} Key;

// Byte numbers in `layout`, and in `options`.
enum {
    DTYPE,
    DEVICE_TYPE,
    NDIM,
    ALIGNMENT_LOG2,
    DENSE_TAIL,
    HEADROOM_LOG2,
    TRAITS /* two bytes */
};
enum { ACCESS, COPY, WRITABLE, DESTINATION, SETTING, SWITCHES, PURPOSE, WRITTEN_DTYPE };
enum { IN_TREE = 1, MOVES = 2, HAS_STREAM = 4, CONTIGUOUS = 8 };

#define PUT(byte, value) ((uint64_t)(value) << 8 * (byte))
#define GET(byte, word) ((int)((word) >> 8 * (byte) & 0xFF))

enum { LARGEST_ALIGNMENT = 256, CACHE_SETS = 256, CACHE_WAYS = 4 };

typedef struct {
    Key key; // the route's decision keeps its objects alive
    Route *route;
} Entry;

static Entry cache[CACHE_SETS][CACHE_WAYS];
static Lock cache_lock;

// How many of the last axes, up to 2, are row-major.
static uint8_t dense_tail_of(const sw_view *view) {
    int64_t dense = sw_itemsize(view->dtype);
    int axes = 0;
    for (int axis = view->ndim; axes < 2 && axis-- && view->strides[axis] == dense; axes++)
        dense *= view->shape[axis];
    return (uint8_t)axes;
}

// A row-major copy has 32-bit strides if its items are smaller than 1 << this.
static uint8_t headroom_of(const sw_view *view) {
    if (view->count == 0 || view->count < INT32_MAX / 16) return 5;
    const int spare_bits = __builtin_clzll((uint64_t)(view->count / view->shape[0])) - 32;
    return (uint8_t)(spare_bits < 0 ? 0 : spare_bits > 5 ? 5 : spare_bits);
}

static Key key_of(const Source *source, const Reader *reader, const Request *request, bool moves) {
    const sw_view *view = &source->view;
    return (Key){
        .source = reader->adapter,
        .target = request->target->adapter,
        .element = source->element ? source->element : Py_None,
        .wanted_dtype = request->dtype ? request->dtype : Py_None,
        .layout = PUT(DTYPE, view->dtype) | PUT(DEVICE_TYPE, view->device.device_type) |
                  PUT(NDIM, view->ndim) |
                  PUT(ALIGNMENT_LOG2, __builtin_ctzll((uintptr_t)view->data | LARGEST_ALIGNMENT)) |
                  PUT(DENSE_TAIL, dense_tail_of(view)) | PUT(HEADROOM_LOG2, headroom_of(view)) |
                  PUT(TRAITS, view->traits),
        .options = PUT(ACCESS, source->access) | PUT(COPY, request->copy) |
                   PUT(WRITABLE, request->writable) |
                   PUT(DESTINATION, request->target->destination.device_type) |
                   PUT(SETTING, request->setting) |
                   PUT(SWITCHES, request->in_tree * IN_TREE | moves * MOVES |
                                     request->contiguous * CONTIGUOUS |
                                     (request->stream ? HAS_STREAM : 0)),
        .marks = source->marks & ~(unsigned)MARK_REQUIRES_GRAD,
    };
}

static bool same_key(const Key *a, const Key *b) {
    return a->layout == b->layout && a->options == b->options && a->marks == b->marks &&
           a->source == b->source && a->target == b->target && a->element == b->element &&
           a->wanted_dtype == b->wanted_dtype;
}

static Entry *set_of(const Key *key) {
    const uint64_t objects = (uintptr_t)key->source + 3 * (uintptr_t)key->target +
                             5 * (uintptr_t)key->element + 9 * (uintptr_t)key->wanted_dtype;
    const uint64_t hash =
        (key->layout ^ objects) * 0x9E3779B97F4A7C15u + (key->options ^ key->marks << 40);
    return cache[(hash ^ hash >> 29) * 0xD6E8FEB86659FD93u >> 56];
}

static Route *ask_planner(const Key *key) {
    const uint64_t layout = key->layout, options = key->options;
    const int switches = GET(SWITCHES, options);
    // clang-format off
    return (Route *)call_hook_with_keywords("find_route", Py_BuildValue(
        "{sO sO si si sO si si si si si si si sO sO sO si si sN sN sN sN}",
        "source", key->source,
        "target", key->target,
        "dtype", GET(DTYPE, layout),
        "access", GET(ACCESS, options),
        "element", key->element,
        "marks", (int)key->marks,
        "device_type", GET(DEVICE_TYPE, layout),
        "ndim", GET(NDIM, layout),
        "traits", (int)(layout >> 8 * TRAITS),
        "alignment", 1 << GET(ALIGNMENT_LOG2, layout),
        "dense_tail", GET(DENSE_TAIL, layout),
        "widest_item", (1 << GET(HEADROOM_LOG2, layout)) / 2,
        "wanted", key->wanted_dtype,
        "copy", choice_object(GET(COPY, options)),
        "writable", choice_object(GET(WRITABLE, options)),
        "destination", GET(DESTINATION, options),
        "setting", GET(SETTING, options),
        "in_tree", PyBool_FromLong(switches & IN_TREE),
        "contiguous", PyBool_FromLong(switches & CONTIGUOUS),
        "moves", PyBool_FromLong(switches & MOVES),
        "has_stream", PyBool_FromLong(switches & HAS_STREAM)));
    // clang-format on
}

static Route *ask_about_write(const Key *key) {
    const uint64_t layout = key->layout, options = key->options;
    return (Route *)call_hook("find_write_route", "iiiiiii", GET(PURPOSE, options),
                              GET(DTYPE, layout), GET(WRITTEN_DTYPE, options), GET(ACCESS, options),
                              (int)key->marks, GET(DEVICE_TYPE, layout),
                              (int)(layout >> 8 * TRAITS));
}

static Route *cached_route(const Key *key) {
    Entry *set = set_of(key);
    Route *route = NULL;
    LOCK(&cache_lock);
    for (int way = 0; way < CACHE_WAYS && !route; way++) {
        if (same_key(&set[way].key, key)) route = (Route *)Py_NewRef(set[way].route);
    }
    UNLOCK(&cache_lock);
    if (route) return route;
    route = GET(PURPOSE, key->options) == PURPOSE_CONVERT ? ask_planner(key) : ask_about_write(key);
    if (!route) return NULL;

    LOCK(&cache_lock);
    Route *oldest = set[CACHE_WAYS - 1].route;
    memmove(set + 1, set, (CACHE_WAYS - 1) * sizeof *set);
    set[0] = (Entry){*key, (Route *)Py_NewRef(route)};
    UNLOCK(&cache_lock);
    Py_XDECREF(oldest);
    return route;
}

Route *route_for(const Source *source, const Reader *reader, const Request *request, bool moves) {
    const Key key = key_of(source, reader, request, moves);
    Route *route = cached_route(&key);
    if (!route || !route->tail_ndim) return route;
    const int leading = source->view.ndim - route->tail_ndim;
    if (leading < 0 || memcmp(source->view.shape + leading, route->tail,
                              (size_t)route->tail_ndim * sizeof(int64_t)))
        Py_SETREF(route, (Route *)Py_NewRef(route->otherwise));
    return route;
}

Route *route_for_write(const Tensor *tensor, Purpose purpose, sw_dtype dtype) {
    const sw_view *view = &tensor->view;
    const Key key = {
        .layout = PUT(DTYPE, view->dtype) | PUT(DEVICE_TYPE, view->device.device_type) |
                  PUT(TRAITS, view->traits & (SW_EMPTY | SW_BROADCAST | SW_OVERLAPPING)),
        .options = PUT(ACCESS, tensor->access) | PUT(PURPOSE, purpose) | PUT(WRITTEN_DTYPE, dtype),
        .marks = tensor->marks,
    };
    Route *route = cached_route(&key);
    if (!route || route->step != STEP_REFUSE) return route;
    raise_returned(call_hook("refused", "(N)", planned_tensor(route->decision, view)));
    Py_DECREF(route);
    return NULL;
}

PyObject *forget_routes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    for (int i = 0; i < CACHE_SETS * CACHE_WAYS; i++) {
        Entry *entry = &cache[i / CACHE_WAYS][i % CACHE_WAYS];
        LOCK(&cache_lock);
        Route *route = entry->route;
        *entry = (Entry){.route = NULL};
        UNLOCK(&cache_lock);
        Py_XDECREF(route);
    }
    Py_RETURN_NONE;
}

static PyObject *route_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {
        "decision",     "step",     "dtype",           "access",       "alignment",
        "ties",         "tracks",   "warns",           "is_copy",      "is_exact",
        "must_precede", "tail",     "otherwise",       "exporter",     "allocate",
        "is_filled",    "if_loose", "stream_recorder", "allocates_if", NULL};
    Route *self = (Route *)type->tp_alloc(type, 0);
    PyObject *tail = NULL, *exporter = NULL, *allocate = Py_None;
    if (!self ||
        !PyArg_ParseTupleAndKeywords(
            arguments, keywords, "Oi|$iiniippppOO!OOpO!OO", names, &self->decision, &self->step,
            &self->dtype, &self->access, &self->alignment, &self->ties, &self->tracks, &self->warns,
            &self->is_copy, &self->is_exact, &self->must_precede, &tail, &RouteType,
            &self->otherwise, &exporter, &allocate, &self->is_filled, &RouteType, &self->if_loose,
            &self->stream_recorder, &self->allocates_if))
        goto failed;
    self->arguments =
        Py_BuildValue("ON", arguments, keywords ? PyDict_Copy(keywords) : PyDict_New());
    if (!self->arguments || (exporter && exporter_parse(&self->exporter, exporter) < 0) ||
        (tail && (self->tail_ndim = parse_extents(tail, "tail", self->tail)) < 0))
        goto failed;
    self->allocate = allocate == Py_None ? NULL : allocate;
    return (PyObject *)self;
failed:
    Py_XDECREF(self);
    return NULL;
}

static void route_dealloc(PyObject *self) {
    exporter_clear(&((Route *)self)->exporter);
    Py_XDECREF(((Route *)self)->arguments);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject RouteType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.Route",
    .tp_basicsize = sizeof(Route),
    .tp_dealloc = route_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = route_new,
};
