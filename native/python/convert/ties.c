#include "ties.h"

#include "../support/hooks.h"

struct Seen {
    Seen *next_in_bucket, *older;
    uint64_t hash;
    PyObject *result, *device;
    // Either these two keep the memory, or `holder` is a weak reference to what does.
    PyObject *source;
    Owner *owner; // NULL if it held only the source
    PyObject *holder;
    bool is_frameworks;
    int length;
    int64_t words[];
};

enum { FIXED_WORDS = 6 };

static int words_of(int64_t *words, const Conversion *conversion, PyObject *x, PyObject *dtype) {
    const Source *source = &conversion->source;
    const sw_view *view = &source->view;
    words[0] = (intptr_t)view->data;
    words[1] = (intptr_t)source->element;
    words[2] = (intptr_t)dtype;
    words[3] = (int64_t)view->device.device_id * 256 + view->device.device_type;
    words[4] = view->dtype | source->access << 8 | conversion->output.route->step << 12 |
               (int64_t)source->marks << 16;
    words[5] = conversion->output.route->ties == TIE_SAME_OBJECT ? (intptr_t)x : 0;
    for (int axis = 0; axis < view->ndim; axis++) {
        words[FIXED_WORDS + 2 * axis] = view->shape[axis];
        words[FIXED_WORDS + 2 * axis + 1] = view->strides[axis];
    }
    return FIXED_WORDS + 2 * view->ndim;
}

// Neighbouring addresses get neighbouring buckets, which in a large tree saves a cache miss a leaf.
static uint64_t hash_of(const int64_t *words, int length) {
    const uint64_t address = (uint64_t)words[0];
    uint64_t rest = address & 15;
    for (int i = 1; i < length; i++)
        rest = rest * 0x100000001B3u + (uint64_t)words[i];
    return (address >> 4) + (address >> 12) + (address >> 21) +
           ((rest ^ rest >> 32) * 0x9E3779B97F4A7C15u >> 32);
}

void ties_init(Ties *ties) {
    memset(ties, 0, offsetof(Ties, first_entries));
    ties->buckets = ties->first_buckets;
    ties->bucket_count = FIRST_BUCKETS;
    ties->arena.next = (char *)ties->first_entries;
    ties->arena.end = ties->arena.next + sizeof ties->first_entries;
}

static void let_go(Seen *tie) {
    Py_CLEAR(tie->source);
    Py_CLEAR(tie->owner);
}

void ties_clear(Ties *ties) {
    for (Seen *tie = ties->newest, *older; tie; tie = older) {
        older = tie->older;
        let_go(tie);
        Py_XDECREF(tie->holder);
        Py_XDECREF(tie->result);
        Py_XDECREF(tie->device);
    }
    arena_clear(&ties->arena);
    if (ties->buckets != ties->first_buckets) PyMem_Free(ties->buckets);
}

static void add_to_bucket(Ties *ties, Seen *tie) {
    Seen **bucket = &ties->buckets[tie->hash & (ties->bucket_count - 1)];
    tie->next_in_bucket = *bucket;
    *bucket = tie;
}

static bool make_room(Ties *ties) {
    if (ties->count < ties->bucket_count) return true;
    Seen **buckets = PyMem_Calloc(8 * ties->bucket_count, sizeof *buckets);
    if (!buckets) return false;
    if (ties->buckets != ties->first_buckets) PyMem_Free(ties->buckets);
    ties->buckets = buckets;
    ties->bucket_count *= 8;
    for (Seen *tie = ties->newest; tie; tie = tie->older)
        add_to_bucket(ties, tie);
    return true;
}

static bool still_has_its_memory(const Seen *tie) {
    PyObject *holder = NULL;
    if (tie->holder) PyWeakref_GetRef(tie->holder, &holder);
    Py_XDECREF(holder);
    return tie->source || holder;
}

// A target may tell devices apart that DLPack does not.
static int is_for_device(const Seen *tie, PyObject *device) {
    return PyObject_RichCompareBool(or_none(tie->device), or_none(device), Py_EQ);
}

PyObject **ties_result_for(Ties *ties, const Conversion *conversion, PyObject *x,
                           const Reader *reader, PyObject *dtype) {
    int64_t words[FIXED_WORDS + 2 * SW_MAX_RANK];
    const int length = words_of(words, conversion, x, dtype);
    const size_t size = (size_t)length * sizeof *words;
    const uint64_t hash = hash_of(words, length);

    Seen *tie;
    for (Seen **link = &ties->buckets[hash & (ties->bucket_count - 1)]; (tie = *link);) {
        const bool is_alike =
            tie->hash == hash && tie->length == length && !memcmp(tie->words, words, size);
        if (is_alike && !still_has_its_memory(tie)) {
            *link = tie->next_in_bucket; // one address may serve any number of sources in turn
            continue;
        }
        const int found = is_alike ? is_for_device(tie, conversion->output.device) : 0;
        if (found) return found > 0 ? &tie->result : NULL;
        link = &tie->next_in_bucket;
    }

    if (!make_room(ties) || !(tie = arena_take(&ties->arena, sizeof *tie + size))) {
        PyErr_NoMemory();
        return NULL;
    }
    Owner *owner = conversion->source.owner;
    const bool source_suffices = owner->holds == HOLDS_NOTHING && owner->object == x;
    *tie = (Seen){
        .older = ties->newest,
        .hash = hash,
        .device = Py_XNewRef(conversion->output.device),
        .source = Py_NewRef(x),
        .owner = source_suffices ? NULL : (Owner *)Py_NewRef(owner),
        .is_frameworks = reader->adapter != Py_None,
        .length = length,
    };
    memcpy(tie->words, words, size);
    add_to_bucket(ties, tie);
    ties->newest = tie;
    ties->count++;
    return &tie->result;
}

static int weaken(Seen *tie) {
    const Owner *owner = tie->owner;
    // A third party's object can outlive the memory that it exported, so no weak reference will do.
    if (!tie->is_frameworks || Py_IS_TYPE(tie->source, &TensorType)) {
        const bool owner_holds_it =
            owner && (owner->object == tie->source || owner->holds == HOLDS_BUFFER);
        if (Py_REFCNT(tie->source) <= 1 + owner_holds_it) let_go(tie);
        return 0;
    }
    PyObject *holder =
        call_hook("weak_holder", "(O)", owner && owner->object ? owner->object : tie->source);
    if (!holder) return -1;
    if (holder == Py_None) {
        Py_DECREF(holder);
        return 0;
    }
    tie->holder = holder;
    let_go(tie);
    return 0;
}

int ties_weaken(Ties *ties) {
    const Seen *done = ties->newest_weakened;
    ties->newest_weakened = ties->newest;
    for (Seen *tie = ties->newest; tie != done; tie = tie->older) {
        if (weaken(tie) < 0) return -1;
    }
    return 0;
}
