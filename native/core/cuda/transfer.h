// Moves a job's items from one device to another, a slot of the ring at a time.
#pragma once

#include "launcher.h"

enum { SW_HOST = -1 };

static inline int sw_place_of(const sw_view *view) {
    return sw_on_host(view) ? SW_HOST : view->device.device_id;
}

// One element on the host, however far it is broadcast, travels in a launch's table.
static inline bool sw_item_is_fill(const sw_copy_item *item) {
    const sw_view *from = item->source;
    return sw_on_host(from) && from->count > 1 &&
           from->high - from->low == (uintptr_t)sw_itemsize(from->dtype);
}

// Takes every item from `first` on that is no fill, and goes between these two devices. The host's
// launcher is NULL. An overflow that the host finds is reported, though it need not be the first;
// one on a GPU is left to its launcher.
sw_job_status sw_transfer(sw_job *job, int64_t first, sw_launcher *from, sw_launcher *to);
