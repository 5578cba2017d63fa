// The enums that C and Python share. They are defined here, and Python gets them from the module.
#pragma once

#include "compat.h"

#include "../../core/copy/job.h"

// Who may write to a tensor's memory.
typedef enum {
    ACCESS_WRITABLE,
    ACCESS_UNSTATED,  // a legacy capsule cannot say; it is taken to be writable
    ACCESS_READ_ONLY, // declared so: a write may crash
    ACCESS_IMMUTABLE, // by its framework's convention
} Access;

static inline bool access_allows_writes(Access access) {
    return access <= ACCESS_UNSTATED;
}

// What a reader knows about a tensor that its bytes do not say.
enum {
    MARK_NONE = 0,
    MARK_NEGATED = SW_NEGATE,
    MARK_CONJUGATED = SW_CONJUGATE,
    MARK_BYTE_SWAPPED = SW_BYTE_SWAP,
    MARK_IN_GRAPH = 1 << 3,       // gradients would be lost
    MARK_COPIED = 1 << 4,         // the producer gave a copy
    MARK_ALSO_IMMUTABLE = 1 << 5, // it is READ_ONLY only because the memory behind it is
    MARK_NO_STREAM = 1 << 6,      // it is on a device, and its producer names no stream
    MARK_CHUNKED = 1 << 7,
    MARK_SHARDED = 1 << 8,
    MARK_BIT_PACKED = 1 << 9,
    MARK_LOOSE_BOOLEANS = 1 << 10, // any byte but 0 is true
    MARK_ON_SEVERAL = 1 << 11,     // devices
    MARK_DISTRIBUTED = 1 << 12,    // over processes
    MARK_INCOMPLETE = 1 << 13,     // some of its values are in other processes only
    MARK_IS_SHARD = 1 << 14,       // it is the part of a tensor that one device is to get
    MARK_MAPPED = 1 << 15,         // it is made of blocks of other tensors
    MARK_STACKED = 1 << 16,        // its rows are the items of a batch
    MARK_NUMPY_OWNED = 1 << 17, // NumPy's allocator gave it whatever alignment it happens to have
    MARK_REQUIRES_GRAD = 1 << 18,
    MARK_IN_FILE = 1 << 19, // `load` must not hand out the file's own pages

    MARK_UNAPPLIED = MARK_NEGATED | MARK_CONJUGATED | MARK_BYTE_SWAPPED | MARK_LOOSE_BOOLEANS,
    MARK_IN_PIECES = MARK_CHUNKED | MARK_SHARDED | MARK_BIT_PACKED | MARK_MAPPED | MARK_STACKED,
};
// What the copy engine must be told. It writes booleans as 0 or 1 unasked.
#define MARKS_PENDING (MARK_UNAPPLIED & ~MARK_LOOSE_BOOLEANS)

// A way for a tensor to come in, or to go out.
typedef enum {
    PROTOCOL_NONE, // Python code does it all
    PROTOCOL_TENSOR,
    PROTOCOL_CAPSULE,
    PROTOCOL_NDARRAY,
    PROTOCOL_BUFFER,
    PROTOCOL_EXCHANGE_API,
    PROTOCOL_DLPACK,     // the two methods
    PROTOCOL_ATTRIBUTES, // an address, a shape and strides
    PROTOCOL_ARROW,      // its C data interface
    PROTOCOL_COMPOSITE,  // blocks of other tensors
} Protocol;

// What a route does with its source.
typedef enum { STEP_RETURN, STEP_SHARE, STEP_COPY, STEP_SPLIT, STEP_REFUSE } Step;

// What a tensor is planned for: a conversion, or one side of a write into memory that exists.
typedef enum { PURPOSE_CONVERT, PURPOSE_SOURCE, PURPOSE_DESTINATION } Purpose;

// Which leaves of a tree get one result.
typedef enum { TIE_NEVER, TIE_SAME_MEMORY, TIE_SAME_OBJECT } Tie;

// Sets of addresses that have been shared with a target which cannot be asked about them later.
typedef enum {
    TRACKED_NONE,
    TRACKED_READ_ONLY, // the target has forgotten that they are
    TRACKED_BORROWED,  // they are writable, and work that the target has queued may read them
    TRACKED_SETS,
} Tracked;

int add_enums(PyObject *module);
