// A list of writes, which the engines make together. Every copy that Strideway makes is one.
#pragma once

#include "../cuda/job_streams.h"
#include "../memory/file_mapping.h"

typedef struct {
    Tensor *to, *from;           // of one shape; only the source may be in pieces
    PyObject *decision;          // words an overflow
    Py_ssize_t leaf;             // says where it was met
    bool is_exact, must_precede; // as in a Route
    bool is_new;                 // nobody has seen the destination, so a failure can spoil nothing

    // Set by job_add.
    GatherList *gather;
    Py_ssize_t first_item;
} Write;

typedef struct OpenFile {
    sw_file file;
    FileMapping *mapping;
    struct OpenFile *older;
} OpenFile;

typedef struct {
    Write *writes;
    Py_ssize_t count, capacity;
    sw_copy_item *items;
    Py_ssize_t item_count, item_capacity;
    Arena views;
    JobStreams streams;
    OpenFile *files;
    int64_t bytes, cold_bytes; // of the destinations, and of those that no cache holds
    bool writes_existing, is_checked;
    Py_ssize_t failed_leaf, failed_row; // after a failure; negative where there is none to blame
    Write first_writes[1];
    sw_copy_item first_items[1];
} Job;

void job_init(Job *job);
void job_clear(Job *job); // which leaves it empty, and ready for more

// The job takes references of its own.
int job_add(Job *job, Write write);

// Both return -1 with an exception set. A check finds what would make the run fail.
int job_check(Job *job);
int job_run(Job *job);
