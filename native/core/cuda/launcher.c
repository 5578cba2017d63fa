#include "launcher.h"

#include <stdlib.h>
#include <string.h>

#include "../memory.h"

// The report lies at the start of the ring's buffer on the device, and the table after it.
enum { REPORT_BYTES = 256 };

static bool need_ring(sw_launcher *self) {
    return self->ring || sw_ring_borrow(&self->ring, SW_RING_TABLES, self->stream, self->error);
}

static bool start_report(sw_launcher *self) {
    return need_ring(self) && sw_ring_device_buffer(self->ring, &self->report, self->error) &&
           sw_stream_set(self->stream, self->report, 0xFF, sizeof(uint64_t), self->error);
}

static uint32_t size_of(const sw_task_table *table) {
    return table->tasks * sizeof(sw_kernel_task) + table->layout_bytes;
}

static void write_table(char *to, const sw_task_table *table) {
    const uint32_t size = size_of(table);
    for (uint32_t i = 0; i < table->tasks; i++, to += sizeof(sw_kernel_task)) {
        sw_kernel_task task = ((const sw_kernel_task *)table->bytes)[i];
        task.layout = size - task.layout;
        memcpy(to, &task, sizeof task);
    }
    memcpy(to, table->bytes + table->capacity - table->layout_bytes, table->layout_bytes);
}

static bool send_table(sw_launcher *self, const sw_task_table *table, uint64_t *address) {
    char *slot;
    uintptr_t buffer;
    if (!need_ring(self) || !sw_ring_device_buffer(self->ring, &buffer, self->error) ||
        !sw_ring_open(self->ring, size_of(table), &slot, self->error))
        return false;
    write_table(slot, table);
    *address = buffer + REPORT_BYTES;
    return sw_stream_copy(self->stream, *address, (uintptr_t)slot, self->stream.device,
                          size_of(table), self->error);
}

static bool launch(sw_launcher *self, sw_kernel kernel) {
    sw_task_table *table = &self->tables[kernel];
    if (!table->tasks) return true;
    if (self->is_asked && !self->report && !start_report(self)) return false;
    sw_launch parameter = {.report = self->report, .tasks = table->tasks, .flags = self->flags};
    if (size_of(table) <= SW_INLINE_TABLE)
        write_table((char *)parameter.inline_table, table);
    else if (!send_table(self, table, &parameter.table))
        return false;
    const uint32_t blocks = table->blocks;
    *table = (sw_task_table){table->bytes, .capacity = table->capacity};
    // The buffer is asked for anew, so that the ring knows that this launch uses it.
    return (!self->report || sw_ring_device_buffer(self->ring, &self->report, self->error)) &&
           sw_stream_launch(self->stream, self->functions[kernel], blocks, SW_BLOCK_THREADS,
                            &parameter, self->error) &&
           (!parameter.table || sw_ring_close(self->ring, NULL, self->error));
}

bool sw_launcher_flush(sw_launcher *self) {
    for (sw_kernel kernel = 0; kernel < SW_KERNEL_COUNT; kernel++) {
        if (!launch(self, kernel)) return false;
    }
    return true;
}

// A table starts as large as a launch's parameters can hold, and grows once.
static bool make_room(sw_launcher *self, const sw_task_plan *plan, uint32_t needed) {
    sw_task_table *table = &self->tables[plan->kernel];
    if (plan->blocks > INT32_MAX - table->blocks && !launch(self, plan->kernel)) return false;
    if (size_of(table) + needed <= table->capacity) return true;
    const uint32_t capacity = !table->bytes || self->is_capturing
                                  ? SW_INLINE_TABLE
                                  : sw_ring_slot_size(SW_RING_TABLES) - REPORT_BYTES;
    if (capacity <= table->capacity) return launch(self, plan->kernel);
    char *bytes = sw_malloc(capacity);
    if (!bytes) return sw_fail_for_memory(self->error);
    if (table->bytes) {
        memcpy(bytes, table->bytes, table->tasks * sizeof(sw_kernel_task));
        memcpy(bytes + capacity - table->layout_bytes,
               table->bytes + table->capacity - table->layout_bytes, table->layout_bytes);
    }
    free(table->bytes);
    table->bytes = bytes, table->capacity = capacity;
    return true;
}

// A model has few layouts, so most tasks share theirs.
static uint32_t place_layout(sw_task_table *table, const void *layout, uint32_t size) {
    char *end = table->bytes + table->capacity;
    for (uint32_t i = 0; i < SW_RECENT_LAYOUTS && i < table->layouts; i++) {
        if (table->recent[i] >= size && !memcmp(end - table->recent[i], layout, size))
            return table->recent[i];
    }
    table->layout_bytes += size;
    memcpy(end - table->layout_bytes, layout, size);
    return table->recent[table->layouts++ % SW_RECENT_LAYOUTS] = table->layout_bytes;
}

static bool add_task(sw_launcher *self, sw_box *box, const sw_kernel_layout *values, int64_t item) {
    sw_box_follow_destination(box);
    sw_task_plan plan;
    const int64_t left_out = sw_plan_task(&plan, box, values, self->flags);
    const uint32_t size = sizeof plan.layout + plan.layout.ndim * sizeof *plan.axes;
    if (!make_room(self, &plan, sizeof(sw_kernel_task) + size)) return false;
    sw_task_table *table = &self->tables[plan.kernel];
    const uint32_t layout =
        place_layout(table, (char *)&plan + offsetof(sw_task_plan, layout), size);
    ((sw_kernel_task *)table->bytes)[table->tasks++] =
        (sw_kernel_task){table->blocks, layout, box->from, box->to, (uint64_t)item};
    table->blocks += plan.blocks;
    if (!left_out) return true;
    sw_axis *inner = &box->axes[box->ndim - 1];
    box->from += (inner->extent - left_out) * inner->from_stride;
    box->to += (inner->extent - left_out) * inner->to_stride;
    inner->extent = left_out;
    return add_task(self, box, values, item);
}

bool sw_launcher_add(sw_launcher *self, sw_box *box, const sw_kernel_layout *values, int64_t item) {
    if (sw_box_count(box, 0) <= SW_LARGEST_TASK) return add_task(self, box, values, item);
    const int64_t parts = sw_box_cut(box, 0, SW_LARGEST_TASK);
    for (int64_t number = 0; number < parts; number++) {
        sw_box part;
        sw_box_part(&part, box, number);
        if (!add_task(self, &part, values, item)) return false;
    }
    return true;
}

static bool queue_fetch(sw_launcher *self, uintptr_t from, size_t size, char **slot,
                        uint64_t *number) {
    return need_ring(self) && sw_ring_open(self->ring, size, slot, self->error) &&
           sw_stream_copy(self->stream, (uintptr_t)*slot, from, self->stream.device, size,
                          self->error) &&
           sw_ring_close(self->ring, number, self->error);
}

bool sw_launcher_ask(sw_launcher *self, sw_report *report) {
    char *slot = NULL;
    const bool asked =
        sw_launcher_flush(self) &&
        (!self->report || queue_fetch(self, self->report, sizeof(uint64_t), &slot, &report->slot));
    report->failure = (const uint64_t *)slot;
    self->report = 0;
    return asked;
}

bool sw_launcher_wait(sw_launcher *self, sw_report report, uint64_t *failure) {
    if (report.failure && !sw_ring_wait(self->ring, report.slot, self->error)) return false;
    *failure = report.failure ? *report.failure : SW_NO_FAILURE;
    return true;
}

bool sw_launcher_fetch(sw_launcher *self, char *to, uintptr_t from, size_t size) {
    char *slot;
    uint64_t number;
    if (!queue_fetch(self, from, size, &slot, &number) ||
        !sw_ring_wait(self->ring, number, self->error))
        return false;
    memcpy(to, slot, size);
    return true;
}

void sw_launcher_clear(sw_launcher *self) {
    for (sw_kernel kernel = 0; kernel < SW_KERNEL_COUNT; kernel++)
        free(self->tables[kernel].bytes);
    sw_ring_return(self->ring);
}
