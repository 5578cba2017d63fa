// Gathers the tasks for one stream, and launches each kernel once for many of them.
#pragma once

#include "ring.h"
#include "tasks.h"

enum { SW_RECENT_LAYOUTS = 16 };
#define SW_NO_FAILURE UINT64_MAX

// Tasks grow from its front, and their layouts from its back.
typedef struct {
    char *bytes;
    uint32_t capacity, tasks, layout_bytes, blocks;
    uint32_t layouts, recent[SW_RECENT_LAYOUTS]; // places, counted from the back
} sw_task_table;

typedef struct {
    sw_stream stream;
    sw_cu_function functions[SW_KERNEL_COUNT];
    unsigned flags;    // of its launches
    bool is_capturing; // so each table must lie in its launch's parameters, which a graph keeps
    bool is_asked;     // failures are to be reported
    sw_error *error;
    // Private, and zero at first.
    sw_ring *ring;
    uintptr_t report;
    sw_task_table tables[SW_KERNEL_COUNT];
} sw_launcher;

// The box is changed. Nothing is sure to be queued before the next flush.
bool sw_launcher_add(sw_launcher *self, sw_box *box, const sw_kernel_layout *values, int64_t item);
bool sw_launcher_flush(sw_launcher *self);

// Flushes, and queues a copy of the least failure so far, which sw_launcher_wait then gives.
typedef struct {
    const uint64_t *failure; // NULL if nothing was asked
    uint64_t slot;
} sw_report;
bool sw_launcher_ask(sw_launcher *self, sw_report *report);
bool sw_launcher_wait(sw_launcher *self, sw_report report, uint64_t *failure);

// Copies a few bytes from the device, and blocks.
bool sw_launcher_fetch(sw_launcher *self, char *to, uintptr_t from, size_t size);

// Drops the tasks that have not been launched.
void sw_launcher_clear(sw_launcher *self);
