// Remembers the tensors of one tree, so that leaves which are the same tensor get one result.
#pragma once

#include "../support/arena.h"
#include "convert.h"

enum { FIRST_BUCKETS = 32 };

typedef struct Seen Seen;

typedef struct {
    Seen **buckets;
    size_t bucket_count, count;
    Seen *newest, *newest_weakened;
    Arena arena;
    Seen *first_buckets[FIRST_BUCKETS];
    int64_t first_entries[320]; // where the arena starts
} Ties;

void ties_init(Ties *ties);
void ties_clear(Ties *ties);

// Where the result for this tensor is kept: NULL there if it is the first like it, for the caller
// to fill with a new reference. Returns NULL on failure.
PyObject **ties_result_for(Ties *ties, const Conversion *conversion, PyObject *x,
                           const Reader *reader, PyObject *dtype);

// A remembered source is kept alive, since another tensor could take its address. This lets go of
// those so far, and has each count only while something else keeps its memory.
int ties_weaken(Ties *ties);
